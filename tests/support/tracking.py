"""The rules of docs/tracks.md applied one row at a time, to hold the runtime to."""

import math
from dataclasses import dataclass, field

import msgspec
import numpy as np
from hypothesis import strategies as st

from edge_runtime.answers import Status
from edge_runtime.bundle.manifest import ChangeLimit
from edge_runtime.features import Angle, Category, Number
from edge_runtime.schema import Schema
from edge_runtime.updates import Updates

NAN, INF = math.nan, math.inf
FEATURES = {
    "speed": Number(min=0, max=100),
    "heading": Angle(),
    "radar": Category(values=("off", "on", "jam")),
}
SCHEMA = Schema(id="id", time="t", label="y", window=3, period=10, max_gap=45, features=FEATURES)
LIMITS = {
    "speed": ChangeLimit(usual=4.5, spike=14.5, max=20.5, seconds=10),
    "heading": ChangeLimit(usual=15.5, spike=40.5, max=60.5, seconds=10),
}


def schema_with(**changes):
    return msgspec.structs.replace(SCHEMA, **changes)


@st.composite
def messy_rows(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    mess = draw(st.sampled_from([0, 0.05, 0.3]))
    absent = draw(st.sampled_from([0, 0, 0.5]))
    second_aircraft = draw(st.sampled_from([0, 0, 0.5]))
    spacings = draw(st.sampled_from([[10], [10] * 8 + [3, 7], [1, 4, 10, 17, 31], [0, 0, 10, 13]]))

    def mostly(usual, *odd):
        return random.choice(odd).item() if random.random() < mess else usual

    clocks, rows = dict.fromkeys("abc", -50.0), []
    for name in random.choice(list("abc"), draw(st.integers(0, 120))).tolist():
        clocks[name] += mostly(random.choice(spacings).item(), 0, -3, -25, -31, -500, 45, 46, 200)
        time = mostly(clocks[name], clocks[name], NAN, clocks[name] + 3600, clocks[name] - 3600)
        apart = 15.0 * (random.random() < second_aircraft)
        speed = mostly(50 + apart + random.integers(3), NAN, -1, 0, 0, 100, math.inf)
        # Multiples of 7 are never half a turn apart.
        heading = 7.0 * mostly(
            random.integers(-1, 2), NAN, -math.inf, *random.integers(-60, 110, 3)
        )
        radar = mostly(float(random.integers(3)), NAN, NAN, NAN, NAN, -1, 3, 0.5)
        values = np.where(random.random(3) < absent, NAN, [speed, heading, radar])
        rows.append((mostly(name, name, ""), time, *values.tolist()))
    return rows


def updates_of(rows, ended=()):
    """From (id, time, speed, heading, radar) rows."""
    numbers = np.array([row[1:] for row in rows], float).reshape(-1, 4)
    return Updates([row[0] for row in rows], numbers[:, 0], numbers[:, 1:], ended)


def push(windower, rows):
    """Each row's status and window."""
    return per_row(windower.push([("", updates_of(rows))]))


def per_row(windowed):
    pairs = zip(windowed.status, windowed.window_of_row, strict=True)
    return [
        (Status(status), windowed.windows[at].tolist() if at >= 0 else None) for status, at in pairs
    ]


def statuses(results):
    return [status.name.lower() for status, _ in results]


def plainly(rows, schema, limits, max_tracks=INF):
    """Each row's status and window."""
    tracks, results = {}, []
    for name, time, *values in rows:
        speed, heading, radar = values
        allowed = not (speed < 0 or speed > 100 or math.isinf(heading))
        allowed &= math.isnan(radar) or radar in (0, 1, 2)
        if not (name and math.isfinite(time) and allowed):
            results.append((Status.INVALID, None))
        elif name not in tracks and len(tracks) >= max_tracks:
            results.append((Status.OVER_LIMIT, None))
        else:
            results.append(tracks.setdefault(name, Clock(schema, limits)).take(time, values))
    return results


class Clock:
    def __init__(self, schema, limits):
        self.schema, self.limits = schema, limits
        self.track = Track(schema, limits)
        self.waiting = self.behind_since = None

    def take(self, time, values):
        schema = self.schema
        if self.waiting and time >= self.waiting[0]:
            self.track.take(*self.waiting)
            self.waiting = None
        ahead = time - self.track.time
        if -(schema.window - 1) * schema.period <= ahead < 0:
            return Status.STALE, None
        self.waiting = None
        if ahead < 0:
            if self.behind_since is None or time < self.behind_since:
                self.behind_since = time
            if time - self.behind_since <= (schema.window - 1) * schema.period / 2:
                return Status.STALE, None
            self.track = Track(schema, self.limits)
        self.behind_since = None
        if schema.max_gap < ahead < INF and schema.window > 1:
            self.waiting = time, values
            return Status.WARMING_UP, None
        return self.track.take(time, values)


@dataclass
class Track:
    schema: Schema
    limits: dict
    time: float = -INF
    heard: list = field(default_factory=lambda: [[(NAN, -INF)] * 2 for _ in FEATURES])
    held: list = field(default_factory=lambda: [(NAN, -INF)] * len(FEATURES))
    leap: list = field(default_factory=lambda: [0] * len(FEATURES))
    leap_at: float = -INF
    alternations: int = 0
    foreign_at: float = -INF
    doubted_at: float = -INF
    origin: float = NAN
    steps: list = field(default_factory=list)
    base: tuple = ()

    def take(self, time, given):
        schema = self.schema
        span = max(schema.window, 4) * schema.period
        second_last = [heard[0][0] for heard in self.heard]
        values, leaps, set_aside = self.screen(time, given)
        if set_aside > 1:
            values = {}
            if time - self.foreign_at < 2 * span:
                self.doubted_at = time
            self.foreign_at = time
        length = sum(leap**2 for leap in leaps.values())
        if length > 1:
            left = sum((leap + self.leap[column]) ** 2 for column, leap in leaps.items())
            undoes = left < length / 4 and time - self.leap_at < span
            self.alternations = self.alternations + 1 if undoes else 0
            self.leap = [leaps.get(column, old) for column, old in enumerate(self.leap)]
            self.leap_at = time
            if self.alternations >= 3:
                self.doubted_at = time

        if time > self.time:
            self.base = self.time, [value for value, _ in self.held], len(self.steps)
        values = {column: value for column, value in values.items() if self.held[column][1] < time}
        if time == self.time and not values:
            return Status.STALE, None
        for column, value in values.items():
            earlier, measured = self.held[column]
            moved = abs(change(column, value, earlier))
            reach = self.reach(column, time - measured)
            is_back = abs(change(column, value, second_last[column])) < 0.3 * moved
            if moved > reach or (is_back and reach < INF and moved > self.limit(column).spike):
                self.doubted_at = time
            self.held[column] = value, time
        self.resample(time)
        if len(self.steps) < schema.window:
            return Status.WARMING_UP, None
        doubted = set_aside or time - self.doubted_at < span
        return Status.UNFAMILIAR if doubted else Status.OK, self.steps[-schema.window :]

    def screen(self, time, given):
        values, leaps, set_aside = {}, {}, 0
        for column, (name, value) in enumerate(zip(FEATURES, given, strict=True)):
            (second_last, _), (last, last_time) = self.heard[column]
            if math.isnan(value) or (value, time) == (last, last_time):
                continue
            self.heard[column] = [(last, last_time), (value, time)]
            moved, reach = change(column, value, last), self.reach(column, time - last_time)
            if name in self.limits and time - last_time <= self.schema.max_gap:
                leaps[column] = moved / self.limits[name].usual
            if abs(moved) > reach and not abs(change(column, value, second_last)) <= reach:
                set_aside += 1
            else:
                values[column] = value
        return values, leaps, set_aside

    def limit(self, column):
        return self.limits.get(list(FEATURES)[column])

    def reach(self, column, seconds):
        limit = self.limit(column)
        if limit is None or seconds > self.schema.max_gap:
            return INF
        return limit.max * max(1, seconds / limit.seconds)

    def resample(self, time):
        schema, (base_time, before, base_steps) = self.schema, self.base
        complete = all(time - measured <= schema.max_gap for _, measured in self.held)
        if not complete or not self.steps or time - base_time > schema.max_gap:
            self.origin, base_steps = time, 0
            self.base = base_time, before, 0
        self.time, self.steps = time, self.steps[:base_steps]
        now = [value for value, _ in self.held]
        while complete and (at := self.origin + len(self.steps) * schema.period) <= time:
            share = (at - base_time) / (time - base_time)
            moved = [before[0] + (now[0] - before[0]) * share]
            moved.append(before[1] + short_way(now[1] - before[1]) * share)
            self.steps.append(now if at == time else [*moved, before[2]])


def short_way(turn):
    return (turn + 180) % 360 - 180


def change(column, later, earlier):
    if column != 1:
        return later - earlier
    if (abs(later) > 360.5) != (abs(earlier) > 360.5) and abs(later - earlier) > 90:
        return math.copysign(1e6, later - earlier)
    return short_way(later - earlier)
