"""Times as seconds, however they are written. With no zone they are UTC, wherever we run."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_runtime.arrays import Array, Floats, Ints, Mask
from edge_runtime.schema import PER_SECOND, TimeUnit
from edge_runtime.tables.cells import distinct_cells, present
from edge_runtime.tables.sources import Column

DAY = 86_400
LATEST_SECOND = 1e11  # the year 5138: later epoch times are in a finer unit
FIRST_EPOCH_TIME = 1e8  # seconds, in 1973; a smaller number counts from some other start
CLOCK_ONLY = r"^\d\d?:\d\d"
DAY_ORDERS = {  # each with what shows it
    "%d/%m/%Y": r"^ *(1[3-9]|[23]\d)[-/. ]\d\d?[-/. ]\d{4}",
    "%m/%d/%Y": r"^ *\d\d?[-/. ](1[3-9]|[23]\d)[-/. ]\d{4}",
}

_WRAP = DAY - 3600  # the least jump that seconds of the day make at midnight
_DATE_OR_CLOCK = r"^\d+[-/]\w+[-/]\d|^\d\d?\.\d\d?\.\d{4}|\d:\d\d"
_PACKED = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[T _]?([0-2]\d)([0-5]\d)([0-5]\d)(\d{3}|\.\d+)?(Z?)$"
_UNSET = r"^(-1|0|9+|0000[-/]?00[-/]?00.*|)$"  # what a logger writes before it knows the time
_MINUTES = r":(?P<minute>[0-5]?\d)(?::(?P<second>(?:60|[0-5]?\d)(?:[.,]\d*)?))?"
_DATE_AND_HOUR = re.compile(  # what is left of a date-time without its `_MINUTES`
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<date>.*?)(?:[T, ]+(?P<hour>[01]?\d|2[0-4]): *(?P<half>[AP]M\b)? *(?P<zone>.*))?"
)
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y%m%d")
_OFFSETS: dict[str, float] = {"": 0, "z": 0, "ist": 5.5, "jst": 9}  # names that IANA lacks
_OFFSETS |= {"bst": 1, "west": 1, "cest": 2, "eest": 3, "msk": 3}
_OFFSETS |= {"aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_OFFSETS |= {"ast": -4, "edt": -4, "cdt": -5, "cst": -6, "mdt": -6, "pdt": -7, "pst": -8}
_ADVICE = (
    'Write times as 2024-03-14T09:30:05Z, or give the schema a `time_format`, such as "%d/%m/%Y", '
    '"%m/%d/%Y" or "%H:%M:%S"'
)

log = logging.getLogger(__name__)


def share_matching(column: Column, pattern: str) -> float:
    """The share of a column's first cells, empty ones aside, that match."""
    cells = column.cells.drop_null()
    cells = cells.filter(pc.not_equal(cells, "")) if column.is_text else cells
    sample = present(replace(column, cells=cells[:1000]).cast(pa.string())).drop_null()
    return float(pc.match_substring_regex(sample, pattern).true_count / max(len(sample), 1))


def holds_date_times(column: Column) -> bool:
    if pa.types.is_temporal(column.cells.type):
        return True
    return share_matching(column, _DATE_OR_CLOCK) > 0.5 or holds_packed_times(column)


def holds_packed_times(column: Column) -> bool:
    return share_matching(column, _PACKED) >= 0.9


def has_clock(time_format: str | None) -> bool:
    return bool(re.search("%[HIMSXc]", time_format or ""))


def join_date_and_clock(date: Column, clock: Column) -> Column:
    # Dates often come as timestamps at midnight.
    days = pc.replace_substring_regex(present(date.cast(pa.string())), r"[T ]00:00[:.0]*Z?$", "")
    cells = pc.binary_join_element_wise(days, present(clock.cast(pa.string())), " ")
    return replace(clock, cells=cells.fill_null(""))


def epoch_unit(number: float) -> TimeUnit | None:
    """The unit in which a number is a time since 1970, from about 1990 to 2100."""
    units: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns")
    return next((unit for unit in units if 6e8 < number / PER_SECOND[unit] < 4.2e9), None)


def date_times(seconds: Floats) -> Array:
    """ISO 8601 in UTC, with no more decimals than each needs. None where there is no time."""
    known = np.abs(seconds) < LATEST_SECOND
    moments = np.rint(np.where(known, seconds, 0) * 1e6).astype("datetime64[us]")
    texts = pa.array(np.datetime_as_string(moments, timezone="UTC").ravel(), mask=~known.ravel())
    short = pc.replace_substring_regex(texts, r"(\.000)?000Z$", "Z")
    return np.asarray(short).reshape(seconds.shape)


def time_cells(seconds: Floats, unit: TimeUnit) -> Array:
    """As a label sheet reads them. Epoch times are spelt out, or a spreadsheet would round them."""
    if unit != "d" and (seconds >= FIRST_EPOCH_TIME).all():
        return date_times(seconds)
    numbers: Floats = seconds * PER_SECOND[unit]
    return numbers


def as_seconds(batches: Sequence[Column | Floats], time_format: str | None = None) -> Floats:
    """One file's times, NaN where a cell is missing. Batches of numbers are seconds already.

    They are read together, since any row may show whether the day or the month comes first.
    """
    texts = [batch.cells for batch in batches if isinstance(batch, Column) and batch.is_text]
    orders = [
        order
        for order, sign in DAY_ORDERS.items()
        if any(pc.match_substring_regex(cells, sign).true_count for cells in texts)
    ]
    formats = [time_format] if time_format else [*_CLEAR_DATES, *(orders or DAY_ORDERS)]
    parts = [_parse(part, formats) if isinstance(part, Column) else part for part in batches]
    return np.concatenate([[], *parts])


def _parse(column: Column, formats: Sequence[str]) -> Floats:
    if pa.types.is_temporal(column.cells.type):
        return _typed_seconds(column.cells)
    cells = present(column.cast(pa.string()))
    if "%Y-%d" not in formats[0]:  # which looks like ISO 8601, and is not
        zone = "UTC" if share_matching(column, ":.*[-+Z]") else None
        with suppress(pa.ArrowInvalid):  # ISO 8601, the usual form, is far quicker this way
            return _typed_seconds(cells.cast(pa.timestamp("us", zone)))
    if not has_clock(formats[0]):
        return _parse_any_clock(column, cells, formats)
    codes, texts = distinct_cells(cells)
    times: Floats = np.array([_strptime(text, formats[0]) for text in texts.to_pylist()])[codes]
    is_given = ~_matching(texts, _UNSET)[codes]
    column.refuse(is_given & np.isnan(times), f"does not fit time_format {formats[0]!r}")
    return times


def _parse_any_clock(column: Column, cells: pa.Array, date_formats: Sequence[str]) -> Floats:
    """Without their minutes and seconds few cells differ, and Python can read each one."""
    cells = pc.replace_substring_regex(cells, _PACKED, r"\1-\2-\3 \4:\5:\6.\7\8")
    cells = pc.replace_substring(cells, "..", ".").fill_null("")
    hours = pc.replace_substring_regex(cells, _MINUTES, ":", max_replacements=1)
    codes, texts = distinct_cells(hours)
    is_given = ~_matching(texts, _UNSET)[codes]
    readings = [_hour_readings(text, date_formats) for text in texts.to_pylist()]
    is_ambiguous = np.array([len(found) > 1 for found in readings])[codes]
    lacks_date = _matching(cells, CLOCK_ONLY)
    column.refuse(is_ambiguous | lacks_date, f"is not a clear date-time. {_ADVICE}")
    times: Floats = np.array([min(found, default=np.nan) for found in readings])[codes]
    column.refuse(is_given & np.isnan(times), f"is not a date-time. {_ADVICE}")
    is_zoned = is_given & ~_matching(texts, "(?i)^[^:]*(:( *[AP]M)?)?$")[codes]
    column.refuse(is_given & ~is_zoned & is_zoned.any(), "has no time zone, though others have one")

    minutes, seconds = pc.extract_regex(cells, _MINUTES).flatten()
    return times + 60 * _number_or_zero(minutes) + _number_or_zero(seconds)


def _matching(cells: pa.Array, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def _number_or_zero(cells: pa.Array) -> Floats:
    digits = pc.replace_substring(cells, ",", ".").fill_null("")
    return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.float64()))


def _typed_seconds(moments: pa.Array) -> Floats:
    if pa.types.is_date(moments.type):
        moments = moments.cast(pa.timestamp("ms"))
    if pa.types.is_time32(moments.type):
        moments = moments.cast(pa.time64("us"))
    ticks: Floats = np.asarray(moments.cast(pa.int64()).cast(pa.float64(), safe=False))
    return ticks / PER_SECOND[moments.type.unit]


def _strptime(text: str, time_format: str, zone: tzinfo = timezone.utc) -> float:
    if "%H%M%S" in time_format:  # saved as a number, a clock loses its leading zeros
        text = re.sub(r"(?<!\S)\d+(?=(\.\d+)?$)", lambda clock: clock[0].zfill(6), text)
    with suppress(ValueError):
        moment = datetime.strptime(text, time_format)
        year = 1970 if moment.year == 1900 else moment.year  # strptime's year for none
        return moment.replace(year, tzinfo=moment.tzinfo or zone, fold=1).timestamp()
    return np.nan


def _hour_readings(text: str, date_formats: Sequence[str]) -> set[float]:
    """Every time that a text such as "3/14/2024 9: PM CET" may mean."""
    parts = _DATE_AND_HOUR.fullmatch(text)
    if not parts or not (zone := _zone((parts["zone"] or "").lower())):
        return set()
    hour = int(parts["hour"] or 0)
    if half := parts["half"]:
        if hour > 12:
            return set()
        hour = hour % 12 + (12 if half.upper() == "PM" else 0)
    days, hour = divmod(hour, 24)  # 24:00 is the next day's midnight
    date, *forms = (re.sub("[-/., ]+", " ", form) for form in (parts["date"], *date_formats))
    if not re.fullmatch(r"(19|20)\d{6}", date):  # strptime would take 240314 for 2403-1-4
        forms = [form for form in forms if form != "%Y%m%d"]
    readings = (_strptime(f"{date} {hour}", f"{form} %H", zone) for form in forms)
    return {seconds + DAY * days for seconds in readings if not np.isnan(seconds)}


@cache
def _zone(name: str) -> tzinfo | None:
    if name in _OFFSETS:
        return timezone(timedelta(hours=_OFFSETS[name]))
    if offset := re.fullmatch(r"(?:utc|gmt)? ?([-+])([01]?\d)(?::?([0-5]\d))?(:00)?", name):
        sign, hours, minutes, _ = offset.groups("0")
        size = timedelta(hours=int(hours), minutes=int(minutes))
        return timezone(size if sign == "+" else -size)
    return ZoneInfo(_zone_names()[name]) if name in _zone_names() else None


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def track_steps(track: Ints, times: Floats) -> Floats:
    """[2, steps]: the earlier and the later of every two successive times of a track."""
    order = np.lexsort((times, track))
    track = track[order]
    times = times[order]
    is_step = (track[1:] == track[:-1]) & (track[1:] >= 0) & (times[1:] > times[:-1])
    return np.stack([times[:-1][is_step], times[1:][is_step]])


def nearly_all(fits: Mask, times: Floats) -> bool:
    """Whether all times fit but one, or one in 50."""
    fitting = np.count_nonzero(fits)
    odd = np.count_nonzero(~np.isnan(times)) - fitting
    return bool(odd < fitting and odd <= max(1, fitting / 50))


def unwrap_midnight(track: Ints, times: Floats) -> Floats:
    """Count seconds of the day on past midnight, in each track whose rows are in order."""
    is_of_day = (times >= 0) & (times < DAY + 1)
    if not nearly_all(is_of_day, times) or np.ptp(times[is_of_day]) <= _WRAP:
        return times
    rows = np.flatnonzero((track >= 0) & is_of_day)
    rows = rows[track[rows].argsort(kind="stable")]
    steps = _steps_into(rows, track, times)
    onward = np.roll(steps, -1)
    is_unset = (times[rows] == 0) & (onward > 60) & (steps + onward > 0)  # a 0 that is no midnight
    rows = rows[~is_unset]
    steps = _steps_into(rows, track, times)
    owner = track[rows]
    wraps = np.cumsum(steps < -_WRAP)
    days = wraps - wraps[np.searchsorted(owner, owner)]  # since the track's first row
    is_disorder = (steps > _WRAP) | ((steps < -60) & (steps >= -_WRAP))  # a minute late is in order
    is_unclear = np.isin(owner, owner[is_disorder])
    unclear_steps = np.diff(track_steps(owner[is_unclear], times[rows[is_unclear]]), axis=0)
    if (unclear_steps > _WRAP).any():
        log.warning(
            "seconds of the day may wrap round at midnight in some tracks, whose rows' order does "
            "not show it, so they are cut there. Give times with their dates"
        )
    times = times.copy()
    times[rows] += DAY * days * ~is_unclear
    return times


def _steps_into(rows: Ints, track: Ints, times: Floats) -> Floats:
    """The seconds to each row from the one before it, or 0 where a track begins."""
    is_same_track = np.diff(track[rows], prepend=-1) == 0
    return np.where(is_same_track, np.diff(times[rows], prepend=0), 0)
