"""Irregular rows to evenly spaced steps.

With a period of 10 and a window of 3, one feature goes like this:

    row's time   value     newest step   steps made        window
             0   100       0             100
             4   missing   0
            26   320       2             160, 260          100, 160, 260
            28   300       2                               100, 160, 260

The second row holds the value 100, and the third makes the steps at 10 and 20 by interpolating
between itself and the second. A run is a track's steps since its last gap or incomplete row.
Rows of one time are merged: each fills in values, and makes that time's steps again.
"""

import math

from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.compiled import Record, inlined
from edge_runtime.tracking.clock import is_too_old, time_slack
from edge_runtime.tracking.moves import between
from edge_runtime.tracking.state import GAP, Rules


@inlined
def hold(track: Record, columns: Array, time: float, values: Floats) -> bool:
    """Take in the row's values. At one time, the first counts. False if it adds nothing."""
    is_later = time > track.time
    adds = is_later
    for at in range(len(values)):
        column = columns[at]
        if is_later:
            column.base = column.held
        if column.measured_at < time and not math.isnan(values[at]):
            column.held = values[at]
            column.measured_at = time
            adds = True
    return bool(adds)


@inlined
def number_steps(rules: Rules, track: Record, columns: Array, time: float, faults: Ints) -> int:
    """Move the track on to this time, and return by how many steps."""
    is_complete = True
    for at in range(len(columns)):
        is_complete &= not is_too_old(rules, columns[at].measured_at, time)
    is_gap = is_too_old(rules, track.time, time)
    faults[GAP] += is_gap and math.isfinite(track.time)
    before = track.newest
    if is_gap or not is_complete or before < 0:
        track.origin = time
        before = -1
    if time > track.time:
        track.base_time = track.time
        track.base_newest = before
    track.time = time
    steps = int((time - track.origin + time_slack(rules, time)) / rules.period)
    track.newest = steps if is_complete else -1
    return int(track.newest - before)


@inlined
def make_steps(
    rules: Rules, features: Array, track: Record, columns: Array, steps: Floats, advance: int
) -> bool:
    """Bring the track's last window of `steps` up to date. False if the row makes none."""
    for step in range(rules.window - advance if advance else 0):
        for at in range(len(columns)):
            steps[step, at] = steps[step + advance, at]
    count = min(track.newest - track.base_newest, rules.window)
    for back in range(count):
        lag = track.time - track.origin - (track.newest - back) * rules.period
        is_between = lag > time_slack(rules, track.time)
        share = lag / (track.time - track.base_time)
        for at in range(len(columns)):
            value = columns[at].held
            if is_between:
                value = between(features[at], value, columns[at].base, share)
            steps[rules.window - 1 - back, at] = value
    return bool(count > 0)
