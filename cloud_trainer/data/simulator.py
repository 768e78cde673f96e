"""Coarse synthetic tracks in the default schema, for trying the product without data.

Speeds, altitudes and cross-sections follow the ranges in the IDERDL paper's prose. The kinematics,
the rates and the noise are invented, so these tracks say nothing about real aircraft.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.errors import DataError
from edge_runtime.schema import DEFAULT_SCHEMA

PERIOD = 5.0  # seconds between rows
MIN_ROWS = 12
MAX_ROWS = 30
CHANGING_SHARE = 0.2
KMH_PER_MS = 3.6
KM_PER_DEGREE = 111.2
SITE = (35.0, -40.0)  # latitude and longitude, in the open Atlantic
SWITCHES = ("air_radar", "ground_radar", "jamming", "iff_response")

Range = tuple[float, float]


class Conduct(NamedTuple):
    """How an aircraft with one intention flies. Each track draws its own values from the ranges."""

    speed: Range  # km/h
    altitudes: tuple[Range, Range]  # m; either band, with equal chance
    distance: Range  # km from the site, at the start
    course: Range  # degrees off the line to the site, to either side
    agility: float  # m/s2, the standard deviation of its accelerations
    rcs: tuple[float, float]  # m2; either airframe, with equal chance
    switches: tuple[float, float, float, float]  # the chance that each of SWITCHES is on
    profile: float = 0.15  # how much the range profile grows close to the site


FIGHTER = 0.01
BOMBER = 0.1
TRANSPORT = 100.0
_COMBAT = (1000, 6000)
_CRUISE = (5000, 10000)

# fmt: off
CONDUCTS = {
    "attack": Conduct(
        speed=(735, 1470), altitudes=(_COMBAT, _COMBAT), distance=(60, 200), course=(0, 12),
        agility=2.5, rcs=(FIGHTER, BOMBER), switches=(0.85, 0.7, 0.3, 0.03), profile=0.6),
    "feint": Conduct(
        speed=(735, 1300), altitudes=(_COMBAT, _COMBAT), distance=(70, 240), course=(0, 30),
        agility=3.0, rcs=(FIGHTER, FIGHTER), switches=(0.8, 0.35, 0.4, 0.4)),
    "interference": Conduct(
        speed=(600, 900), altitudes=(_CRUISE, _CRUISE), distance=(100, 300), course=(40, 110),
        agility=0.6, rcs=(BOMBER, TRANSPORT), switches=(0.5, 0.4, 0.95, 0.3)),
    "penetrate": Conduct(
        speed=(700, 1300), altitudes=((50, 200), (10000, 11000)), distance=(60, 220),
        course=(0, 20), agility=2.2, rcs=(FIGHTER, BOMBER), switches=(0.3, 0.4, 0.3, 0.03)),
    "reconnaissance": Conduct(
        speed=(600, 1000), altitudes=((100, 1000), (15000, 19000)), distance=(60, 260),
        course=(15, 120), agility=0.5, rcs=(BOMBER, BOMBER), switches=(0.9, 0.9, 0.15, 0.3)),
    "retreat": Conduct(
        speed=(700, 1470), altitudes=(_COMBAT, _CRUISE), distance=(40, 200), course=(140, 180),
        agility=2.2, rcs=(FIGHTER, BOMBER), switches=(0.4, 0.15, 0.3, 0.3)),
    "surveillance": Conduct(
        speed=(750, 950), altitudes=(_CRUISE, _CRUISE), distance=(140, 340), course=(60, 120),
        agility=0.4, rcs=(TRANSPORT, TRANSPORT), switches=(0.9, 0.6, 0.15, 0.35)),
}
# fmt: on
INTENTIONS = tuple(CONDUCTS)


def simulate(tracks: int = 1000, seed: int = 0) -> pa.Table:
    """A long table of tracks, with a row every 5 s. They start evenly among the intentions.

    Args:
        tracks: How many.
        seed: The same seed gives the same table.

    Raises:
        DataError: There would be no track, or the seed is negative.
    """
    if tracks < 1 or seed < 0:
        raise DataError("the simulator needs at least one track, and a seed of 0 or more")
    rng = np.random.default_rng(seed)
    lengths = rng.integers(MIN_ROWS, MAX_ROWS + 1, tracks)
    intentions = _intentions(lengths, rng)
    truth = _fly(intentions, rng)
    track, step = np.nonzero(np.arange(MAX_ROWS) < lengths[:, None])
    measured = _measure({name: values[track, step] for name, values in truth.items()}, rng)
    # Tracks of another seed are other tracks, so they get other ids.
    ids = [f"S{seed or ''}{index:06d}" for index in range(tracks)]
    return pa.table(
        {
            DEFAULT_SCHEMA.id: pa.array(ids).take(track),
            str(DEFAULT_SCHEMA.time): step * PERIOD,
            **measured,
            **_places(truth["distance"][track, step], truth["azimuth"][track, step]),
            DEFAULT_SCHEMA.label: pa.array(INTENTIONS).take(intentions[track, step]),
        }
    )


def _intentions(lengths: Ints, rng: np.random.Generator) -> Ints:
    """Each row's intention, [tracks, MAX_ROWS]. A change is random, with no sign beforehand."""
    count = len(lengths)
    first = rng.permutation(count) % len(INTENTIONS)
    second = (first + rng.integers(1, len(INTENTIONS), count)) % len(INTENTIONS)
    changes = rng.random(count) < CHANGING_SHARE
    change_row = np.where(changes, rng.integers(4, lengths - 3), MAX_ROWS)
    return np.where(np.arange(MAX_ROWS) < change_row[:, None], first[:, None], second[:, None])


def _aims(intentions: Ints, rng: np.random.Generator) -> dict[str, Array]:
    """What each pilot aims for at each row, [tracks, MAX_ROWS]. It follows the intention."""
    count = len(intentions)
    conduct = {
        name: np.array([getattr(each, name) for each in CONDUCTS.values()])
        for name in Conduct._fields
    }

    def either() -> Ints:
        return rng.integers(0, 2, (count, 1))

    def within(ranges: Floats) -> Array:
        low, high = np.moveaxis(ranges, -1, 0)
        return np.asarray(low + rng.random((count, 1)) * (high - low))

    return {
        "speed": within(conduct["speed"][intentions]),
        "altitude": within(conduct["altitudes"][intentions, either()]),
        "distance": within(conduct["distance"][intentions]),
        "course": within(conduct["course"][intentions]) * (2 * either() - 1),
        "agility": conduct["agility"][intentions] * rng.lognormal(0, 0.3, (count, 1)),
        "rcs": conduct["rcs"][intentions[:, :1], either()] * rng.lognormal(0, 0.7, (count, 1)),
        "switches": conduct["switches"][intentions],
        "profile": conduct["profile"][intentions],
    }


def _fly(intentions: Ints, rng: np.random.Generator) -> dict[str, Array]:
    """The true state at each row, as aircraft steer to their aims. The site is at the origin."""
    count = len(intentions)
    aims = _aims(intentions, rng)
    azimuth = rng.uniform(0, 360, count)
    position = aims["distance"][:, 0] * np.exp(1j * np.radians(azimuth))  # km: north + i east
    heading = azimuth + 180 + aims["course"][:, 0]
    speed = aims["speed"][:, 0]
    altitude = aims["altitude"][:, 0]
    habits = rng.random((count, len(SWITCHES)))
    rows = []
    for step in range(MAX_ROWS):
        agility = aims["agility"][:, step]
        catching_up = np.clip((aims["speed"][:, step] - speed) / KMH_PER_MS / 20, -4, 4)
        acceleration = catching_up + rng.normal(0, agility)
        speed = speed + acceleration * PERIOD * KMH_PER_MS
        off_course = (azimuth + aims["course"][:, step] - heading) % 360 - 180
        heading = heading + np.clip(off_course / 2, -35, 35) + rng.normal(0, 1.5 * agility)
        climb = np.clip((aims["altitude"][:, step] - altitude) / 3, -600, 400)
        altitude = np.maximum(altitude + climb + rng.normal(0, 8 * agility), 30)
        position = position + speed * PERIOD / 3600 * np.exp(1j * np.radians(heading))
        azimuth = np.angle(position, deg=True)
        distance = np.abs(position)
        habits = np.where(rng.random(habits.shape) < 0.04, rng.random(habits.shape), habits)
        rows.append(
            {
                "altitude": altitude,
                "speed": speed,
                "acceleration": acceleration,
                "heading": heading,
                "azimuth": azimuth,
                "distance": distance,
                "range_profile": 0.2 + aims["profile"][:, step] * np.exp(-distance / 150),
                "rcs": aims["rcs"][:, 0],
                "switches": habits < aims["switches"][:, step],
            }
        )
    return {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}


def _places(distance: Floats, azimuth: Floats) -> dict[str, Array]:
    """Latitudes and longitudes, from kilometres and degrees as the site sees them."""
    offset = distance * np.exp(1j * np.radians(azimuth)) / KM_PER_DEGREE
    latitude = SITE[0] + offset.real
    longitude = SITE[1] + offset.imag / np.cos(np.radians(latitude))
    return {"latitude": latitude.round(5), "longitude": longitude.round(5)}


def _measure(truth: dict[str, Array], rng: np.random.Generator) -> dict[str, Array | pa.Array]:
    """What a sensor reports: noisy, and rounded to its resolution."""

    def noisy(name: str, std: float) -> Array:
        return np.asarray(rng.normal(truth[name], std))

    def bearing(name: str, std: float) -> Array:
        return np.asarray(np.round(noisy(name, std) * 10) % 3600 / 10)

    return {
        "altitude": np.maximum(noisy("altitude", 20), 0).round(),
        "speed": np.maximum(noisy("speed", 8), 0).round(1),
        "acceleration": noisy("acceleration", 0.3).round(2),
        "heading": bearing("heading", 1.5),
        "azimuth": bearing("azimuth", 0.2),
        "distance": np.abs(noisy("distance", 0.1)).round(2),
        "range_profile": noisy("range_profile", 0.07).clip(0, 1).round(3),
        "rcs": np.maximum(rng.lognormal(np.log(truth["rcs"]), 0.5), 1e-4).round(4),
        **{
            name: pa.array(["off", "on"]).take(state.astype(np.int8))
            for name, state in zip(SWITCHES, truth["switches"].T, strict=True)
        },
    }
