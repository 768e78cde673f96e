"""readsb's traces, the `aircraft.json` of readsb and dump1090, and OpenSky's `states`."""

from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from edge_runtime.errors import DataError
from edge_runtime.formats.reports import MOTION, POSITION, STALE_SECONDS, Reports
from edge_runtime.quantities import per_usual_unit

TRACE_SIGNATURE = rb'(?s)\A\s*\{.*"trace"\s*:\s*\['
AIRCRAFT_SIGNATURE = rb'(?s)\A\s*\{.*"(aircraft|ac)"\s*:\s*\[\s*(\]|\{.*"hex"\s*:)'
STATES_SIGNATURE = rb'(?s)\A\s*\{.*"states"\s*:\s*(\[\s*[][]|null)'

_IN_MILLISECONDS = 1e11  # and above, as the aggregators' web services give `now`

T = TypeVar("T")
Measure = float | None
Altitude = float | Literal["ground"] | None


class _Point(Struct, array_like=True):
    seconds: float  # after the trace's timestamp
    latitude: Measure
    longitude: Measure
    altitude: Altitude
    groundspeed: Measure
    track: Measure
    flags: Any = None  # "stale" among them marks a gap before the point, which the times show too
    vertical_rate: Measure = None


class _Trace(Struct):
    icao: str
    timestamp: float
    trace: list[_Point]


class _Aircraft(Struct):
    hex: str
    seen: float = 0  # seconds before `now`
    seen_pos: float = 0
    lat: Measure = None
    lon: Measure = None
    track: Measure = None
    alt_baro: Altitude = None
    alt_geom: Measure = None
    gs: Measure = None
    baro_rate: Measure = None
    geom_rate: Measure = None
    # As dump1090 named them before its version 3.6.
    altitude: Altitude = None
    speed: Measure = None
    vert_rate: Measure = None


class _Snapshot(Struct):
    now: float
    aircraft: list[_Aircraft] = []
    ac: list[_Aircraft] = []


class _State(Struct, array_like=True):
    icao24: str
    callsign: Any
    origin_country: Any
    time_position: Measure
    last_contact: float
    longitude: Measure
    latitude: Measure
    baro_altitude: Measure  # m
    on_ground: bool
    velocity: Measure  # m/s
    true_track: Measure
    vertical_rate: Measure  # m/s


class _States(Struct):
    time: float
    states: list[_State] | None


def read_trace(content: bytes) -> Reports:
    document = _decode(content, _Trace)
    rows = [
        (
            round(document.timestamp + point.seconds, 3),
            *(_aloft(point.altitude), point.groundspeed, point.track, point.vertical_rate),
            *(point.latitude, point.longitude),
        )
        for point in document.trace
    ]
    return Reports.of_rows([document.icao.lower()] * len(rows), rows, MOTION + POSITION)


def read_aircraft(content: bytes) -> Reports:
    """Each aircraft that was heard lately, at the time when it was."""
    snapshot = _decode(content, _Snapshot)
    now = snapshot.now / 1000 if snapshot.now > _IN_MILLISECONDS else snapshot.now
    heard = [each for each in (*snapshot.aircraft, *snapshot.ac) if each.seen <= STALE_SECONDS]
    rows = [
        (
            round(now - each.seen, 3),
            _aloft(_first(each.alt_baro, each.altitude, each.alt_geom)),
            _first(each.gs, each.speed),
            each.track,
            _first(each.baro_rate, each.vert_rate, each.geom_rate),
            *((each.lat, each.lon) if each.seen_pos <= STALE_SECONDS else (None, None)),
        )
        for each in heard
    ]
    return Reports.of_rows([each.hex.lower() for each in heard], rows, MOTION + POSITION)


def read_states(content: bytes) -> Reports:
    document = _decode(content, _States)
    since = document.time - STALE_SECONDS
    heard = [state for state in document.states or () if state.last_contact >= since]
    rows = [
        (
            document.time,
            None if state.on_ground else state.baro_altitude,
            *(state.velocity, state.true_track, state.vertical_rate),
            *(
                (state.latitude, state.longitude)
                if (state.time_position or 0) >= since
                else [None] * 2
            ),
        )
        for state in heard
    ]
    reports = Reports.of_rows([state.icao24.lower() for state in heard], rows, MOTION + POSITION)
    reports["altitude"][:] /= per_usual_unit("altitude", "m")
    reports["groundspeed"][:] /= per_usual_unit("groundspeed", "m/s")
    reports["vertical_rate"][:] /= per_usual_unit("vertical_rate", "m/s")
    return reports


def _decode(content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content.decode("utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DataError(str(error)) from error


def _first(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)


def _aloft(altitude: float | str | None) -> Measure:
    return None if isinstance(altitude, str) else altitude
