"""Sets aside values that jump, and doubts the windows of a track that jumps for good.

A value is set aside, as if missing, unless it is within reach of one of the two heard before it.
So one wild value never enters a window, and a true jump does once a second row confirms it.

A wrong value within reach does enter, and shows as a spike when the next is back. Two aircraft
under one id show as rows set aside again and again, or as leaps that each undo the last.
"""

import math

from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.compiled import Record, inlined
from edge_runtime.tracking.moves import change, reach
from edge_runtime.tracking.state import JUMP, Rules

UNDONE_SHARE = 0.5  # a leap undoes the last if they cancel to within this share of its length
SPIKE_SHARE = 0.3  # likewise for the two sides of one value's spike
ALTERNATIONS = 3  # leaps in a row that each undo the last; one wild value makes only one


@inlined
def screen(
    rules: Rules,
    features: Array,
    track: Record,
    columns: Array,
    time: float,
    values: Floats,
    faults: Ints,
) -> bool:
    """Blank the row's repeated and wild values. True if its answer is in doubt."""
    wild = 0
    leap = left = 0.0  # squared lengths: of this row's leap, and of it and the last together
    for at in range(len(values)):
        feature, column, value = features[at], columns[at], values[at]
        if value == column.heard and time == column.heard_at:
            values[at] = math.nan  # a second receiver's copy confirms nothing
        elif not math.isnan(value) and time - column.heard_at <= rules.max_gap:
            moved = change(feature, value, column.heard)
            wild += abs(moved) > feature.spike and _is_wild(rules, feature, column, time, value)
            leap += (moved * feature.per_usual) ** 2
            left += (moved * feature.per_usual + column.leap) ** 2

    doubted = leap > 1 and _alternates(rules, track, time, left < UNDONE_SHARE**2 * leap)
    is_foreign = wild > 1  # likely another aircraft's row, so none of it is used
    if is_foreign:
        doubted |= time - track.foreign_at < 2 * rules.doubt_seconds
        track.foreign_at = time

    for at in range(len(values)):
        feature, column, value = features[at], columns[at], values[at]
        if math.isnan(value):
            continue
        if leap > 1 and time - column.heard_at <= rules.max_gap:
            column.leap = change(feature, value, column.heard) * feature.per_usual
        if is_foreign or (wild and _is_wild(rules, feature, column, time, value)):
            values[at] = math.nan
        elif column.measured_at < time:
            doubted |= _is_jump_or_spike(rules, feature, column, time, value)
        column.heard_before = column.heard
        column.heard = value
        column.heard_at = time

    if doubted:
        track.doubted_at = time
    faults[JUMP] += wild > 0
    return wild > 0 or time - track.doubted_at < rules.doubt_seconds


@inlined
def _is_wild(rules: Rules, feature: Record, column: Record, time: float, value: float) -> bool:
    """Out of reach of both of the last two heard. After a gap, nothing is."""
    elapsed = time - column.heard_at
    furthest = reach(feature, elapsed)
    if elapsed > rules.max_gap or abs(change(feature, value, column.heard)) <= furthest:
        return False
    return not abs(change(feature, value, column.heard_before)) <= furthest


@inlined
def _is_jump_or_spike(
    rules: Rules, feature: Record, column: Record, time: float, value: float
) -> bool:
    """For a value that enters the track, beside the last that did."""
    elapsed = time - column.measured_at
    moved = abs(change(feature, value, column.held))
    if elapsed > rules.max_gap or moved <= feature.spike:
        return False
    is_back = abs(change(feature, value, column.heard_before)) < SPIKE_SHARE * moved
    return is_back or moved > reach(feature, elapsed)


@inlined
def _alternates(rules: Rules, track: Record, time: float, cancels: bool) -> bool:
    """Count a leap. True if it ends a series that each undo the last."""
    undoes = cancels and time - track.leap_at < rules.doubt_seconds
    track.alternations = track.alternations + 1 if undoes else 0
    track.leap_at = time
    return bool(track.alternations >= ALTERNATIONS)
