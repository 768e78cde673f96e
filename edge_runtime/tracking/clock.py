"""Keeps each track on one clock, which a single row cannot move.

A row more than `max_gap` ahead waits for the next. It then starts the window afresh, unless that
one is on the old clock again. Rows behind the clock are stale. If they are more than a window
behind and go on for half a window, the clock was set back, and the track starts afresh.
"""

import math

from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.compiled import Record, inlined
from edge_runtime.tracking.state import PERIOD_ROUNDING, TIME, TIME_ROUNDING, Rules

STALE, WAITS, ACCEPTED, RESTARTS = range(4)


@inlined
def time_slack(rules: Rules, time: float) -> float:
    return abs(time) * TIME_ROUNDING + rules.period * PERIOD_ROUNDING


@inlined
def is_too_old(rules: Rules, earlier: float, time: float) -> bool:
    return earlier < time - (time_slack(rules, time) + rules.max_gap)


@inlined
def confirms_pending(track: Record, time: float) -> bool:
    """Whether the row that waited was right about the time."""
    return bool(track.time < track.pending <= time)


@inlined
def check_time(
    rules: Rules, track: Record, columns: Array, time: float, values: Floats, faults: Ints
) -> int:
    """The row's fate. One that is off the clock is kept as pending."""
    span = (rules.window - 1) * rules.period
    has_pending = not math.isnan(track.pending)
    # A new track has nothing to lose by a gap, and nor has a window of one step.
    if is_too_old(rules, track.time, time) and math.isfinite(track.time) and rules.window > 1:
        fate = WAITS
    elif time >= track.time:
        fate = ACCEPTED
    elif track.time - time <= span:
        return STALE  # only late
    elif time - track.pending > span / 2:
        fate = RESTARTS
    elif time >= track.pending:
        return STALE  # the clock may have been set back, but it is too soon to tell
    else:
        fate = STALE

    faults[TIME] += has_pending
    track.pending = math.nan
    if fate < ACCEPTED:
        track.pending = time
        for at in range(len(values)):
            columns[at].pending = values[at]
    return fate
