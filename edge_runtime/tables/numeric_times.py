"""Times that are bare numbers: packed clocks, day numbers, and clocks beside a date."""

import logging

import numpy as np

from edge_runtime.arrays import Floats, Ints, Mask, spans
from edge_runtime.schema import Schema
from edge_runtime.tables.times import DAY, nearly_all, track_steps, unwrap_midnight

LAST_CLOCK = 240_000  # as hhmmss

_ROWS_AT_ONCE = 2**15
_SPREADSHEET_EPOCH = 25_569  # the day number of 1970-01-01
_USUAL_SPACING = (8e-4, 900.0)  # seconds between rows, for a schema that has no period yet

log = logging.getLogger(__name__)


def unpack_numbers(track: Ints, times: Floats, period: float | None) -> Floats:
    """Seconds, for times that their spacing shows to be a spreadsheet's day numbers or hhmmss.

    The odd time that does not fit the form, such as 999999, becomes NaN.
    """
    is_recent = (times > 30_000) & (times < 60_000)  # 1982 to 2064
    if nearly_all(is_recent, times):
        days: Floats = np.where(is_recent, times, np.nan)
        if _are_day_numbers(track, days, period):
            log.warning("the times are read as a spreadsheet's day numbers")
            return ((days - _SPREADSHEET_EPOCH) * DAY).round(3)
    is_clock = (times >= 0) & (times < LAST_CLOCK)
    for span in spans(0, len(times), _ROWS_AT_ONCE):
        is_clock[span] &= _fit_60(np.where(is_clock[span], times[span], 0))
    if nearly_all(is_clock, times):
        clocks = np.where(is_clock, times, np.nan)
        passes_midnight = np.nanmin(clocks) < 100 and np.nanmax(clocks) >= 235_900
        if passes_midnight or _skips_like_a_clock(track_steps(track, clocks)):
            log.warning("the times are read as hhmmss")
            return _hhmmss(clocks)
    return times


def _fit_60(times: Floats) -> Mask:
    """Whether each number may end in minutes and seconds."""
    whole: Ints = times.astype(int)  # far quicker to divide
    return (whole % 100 < 60) & (whole % 10_000 < 6000)


def _are_day_numbers(track: Ints, times: Floats, period: float | None) -> bool:
    """Only where they cannot be seconds, since no track would then last for one step."""
    if not (abs(times.round(3) - times) > 0).any():  # they need finer decimals
        return False
    if _longest_span(track, times) >= (period or 1):
        return False
    steps = np.diff(track_steps(track, times), axis=0)
    # Halfway, by ratio, between a period in seconds and one in days.
    finest = period / DAY**0.5 if period else _USUAL_SPACING[0]
    return bool(steps.size and np.median(steps) < finest)


def _longest_span(track: Ints, times: Floats) -> float:
    spans = times - _least_of_track(track, times)
    return float(np.fmax.reduce(spans[track >= 0], initial=0))


def _least_of_track(track: Ints, values: Floats) -> Floats:
    """For each row, the least value in its track."""
    least = np.full(track.max() + 2, np.nan)
    np.fmin.at(least, track, values)
    return least[track]


def _skips_like_a_clock(ends: Floats) -> bool:
    """Whether the steps from one hundred to the next are of the usual size only as hhmmss."""
    crosses = ends[0] // 100 != ends[1] // 100
    if crosses.all():  # rows a minute apart show it only at the hour
        crosses = ends[0] // 10_000 != ends[1] // 10_000
    # Plain seconds may have a gap or two just there, but they seldom start late.
    if crosses.all() or crosses.sum() < (1 if ends.max() >= 10_000 else 3):
        return False
    steps = np.diff([ends, _hhmmss(ends)], axis=1)[:, 0]  # [plain or packed, steps]
    usual = np.median(steps[:, ~crosses], axis=1)
    plain_error, packed_error = abs(np.median(steps[:, crosses], axis=1) - usual)
    return bool(packed_error < min(plain_error, 2 * usual[1]))


def _hhmmss(times: Floats) -> Floats:
    return times // 10_000 * 3600 + times // 100 % 100 * 60 + times % 100


def warn_of_odd_spacing(track: Ints, times: Floats, schema: Schema) -> None:
    """Say so if the first tracks show that the times are in some other unit or form."""
    rows = np.flatnonzero((track >= 0) & (track < 100))[:5000]
    ends = track_steps(track[rows], times[rows])
    if not ends.size:
        return
    spacing = np.median(np.diff(ends, axis=0))
    finest, widest = _USUAL_SPACING
    misfit = "is unusual"
    if schema.period:
        finest = schema.period / 1000
        widest = 10 * schema.timing()[1]
        misfit = f"does not fit the period, {schema.period:g} s"
    is_burst = schema.period and spacing < finest and _longest_span(track, times) >= schema.period
    is_long = ends.min() >= LAST_CLOCK and ends.max() < 1e12  # such as ddhhmmss
    advice = "Check the schema's `time_unit`, or give it a `time_format`"
    if not finest <= spacing <= widest and not is_burst:
        log.warning(f"the rows' spacing, {spacing:.3g} s, {misfit}. {advice}")
    elif is_long and _fit_60(ends).all() and _skips_like_a_clock(ends):
        log.warning(f"the times skip from 59 to 00, as if they ended in hhmmss. {advice}")


def add_dates(track: Ints, times: Floats, dates: Floats, *, is_declared: bool) -> Floats:
    """Seconds of the day, joined with their dates' midnights.

    A date that the schema does not declare only sets a track's days apart, and is ignored where
    the times run on as it changes, like seconds since take-off.
    """
    if not is_declared:
        dates = np.nan_to_num(dates - _least_of_track(track, dates))
        if not dates.any() or _run_on_across_dates(track, times, dates):
            return unwrap_midnight(track, times)
    # The date may be that of the track's start, so each date's rows may still pass midnight.
    _, day = np.unique(dates, return_inverse=True)
    track_day = np.where(track >= 0, track * (day.max() + 1) + day, -1)
    return dates + unwrap_midnight(track_day, times)


def _run_on_across_dates(track: Ints, times: Floats, dates: Floats) -> bool:
    order = np.lexsort((times, dates, track))
    is_new_date = (np.diff(track[order]) == 0) & (np.diff(dates[order]) > 0)
    steps = np.diff(times[order])[is_new_date]
    return bool(np.mean((steps >= 0) & (steps < 300)) > 0.5)
