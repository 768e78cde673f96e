"""IGC and GPX, which loggers on board write. They have positions and altitudes alone."""

from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

import numpy as np
import pyarrow as pa

from edge_runtime.errors import DataError
from edge_runtime.formats.reports import POSITION, Reports
from edge_runtime.quantities import FOOT
from edge_runtime.tables.times import DAY

IGC_SIGNATURE = rb"(?s)\A\s*A\w{3}.*[\r\n]H[FOP]DTE"
GPX_SIGNATURE = rb"(?s)\A\s*(<\?xml.*)?<gpx[\s>]"


def read_igc(content: bytes, name: str) -> Reports:
    """Pressure altitude, as a transponder gives, or else the satellites' if the logger has none."""
    from aerofiles.igc.reader import LowLevelReader

    header: dict[str, Any] = {}
    fixes = []
    damaged = 0
    # Records are ASCII, but for the names in the header, which may be in any encoding.
    for kind, record, error in LowLevelReader(
        content.decode("ascii", "ignore").splitlines(keepends=True)
    ):
        if kind == "H" and not error:
            header |= record
        elif kind == "B":
            fixes += [] if error else [record]
            damaged += bool(error)
    if not (day := header.get("utc_date")):
        raise DataError("its HFDTE record has no date")
    times = np.array(
        [datetime.combine(day, fix["time"], timezone.utc).timestamp() for fix in fixes]
    )
    times += DAY * np.cumsum(np.diff(times, prepend=times[:1]) < -DAY / 2)  # past midnight
    has_barometer = any(fix["pressure_alt"] for fix in fixes)

    def row(time: float, fix: dict[str, Any]) -> tuple[float | None, ...]:
        is_sure = fix["validity"] == "A"  # `V` is a flat fix, or none at all
        metres = fix["pressure_alt"] if has_barometer else fix["gps_alt"] if is_sure else np.nan
        return time, metres / FOOT, *((fix["lat"], fix["lon"]) if is_sure else (None, None))

    rows = list(map(row, times.tolist(), fixes))
    reports = Reports.of_rows([name] * len(rows), rows, ("altitude", *POSITION))
    reports.skipped["cut or garbled"] = damaged
    return replace(
        reports, aircraft=pa.repeat(header.get("glider_registration") or name, len(rows))
    )


def read_gpx(content: bytes, name: str) -> Reports:
    """Each of several tracks gets its number after the name. Routes and waypoints have no times."""
    import gpxpy
    from gpxpy.gpx import GPXException

    try:
        tracks = gpxpy.parse(content.decode("utf-8-sig")).tracks
    except (GPXException, UnicodeError, ValueError) as error:
        raise DataError(str(error)) from error
    ids = []
    rows = []
    for number, track in enumerate(tracks, 1):
        for point in track.walk(only_points=True):
            moment = point.time
            time = moment and moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
            altitude = None if point.elevation is None else point.elevation / FOOT
            ids.append(name if len(tracks) == 1 else f"{name}#{number}")
            rows.append((time, altitude, point.latitude, point.longitude))
    return Reports.of_rows(ids, rows, ("altitude", *POSITION))
