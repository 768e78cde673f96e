"""Each row's way into its track: the clock, the screening, the steps, and a window."""

import math

import numpy as np

from edge_runtime.answers import Status
from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.compiled import Record, compiled, inlined
from edge_runtime.tracking import clock
from edge_runtime.tracking.resampling import hold, make_steps, number_steps
from edge_runtime.tracking.screening import screen
from edge_runtime.tracking.state import NEW_COLUMN, NEW_TRACK, Rules

# Where a window stands in its track.
PLACE = np.dtype(
    [
        ("slot", "i8"),
        ("origin", "f8"),  # the time of step 0 of its unbroken run
        ("step", "i8"),  # the number of its last step in that run
        ("elapsed", "f8"),  # steps since the track's window before, and infinite for its first
        ("advances", "?"),  # false where it is made again, in place of the one before it
    ],
    align=True,
)

_OK, _UNFAMILIAR, _WARMING_UP, _STALE = map(int, tuple(Status)[:4])
_NEW_TRACKS = NEW_TRACK[None]
_NEW_COLUMNS = NEW_COLUMN[None]


@compiled
def advance(
    rules: Rules,
    features: Array,
    store: tuple[Array, Array, Floats],
    rows: tuple[Ints, Floats, Floats],
    results: tuple[Array, Ints, Floats, Array],
    faults: Ints,
) -> int:
    """Take rows into their tracks, in order, and return how many windows they have.

    Args:
        rules: Of the schema.
        features: Its `feature_table`.
        store: Each slot's track, columns and steps.
        rows: Their slots, times and values. The values are used up.
        results: To fill in: each row's status and the number of its window, and the windows and
            their `PLACE`s. A row whose status is not `OK` to begin with is passed over.
        faults: Their counts.
    """
    tracks, all_columns, all_steps = store
    slots, times, all_values = rows
    status, window_of_row, windows, places = results
    waited = np.empty(len(features), np.float32)
    count = 0
    for row in range(len(slots)):
        window_of_row[row] = -1
        if status[row] != _OK:
            continue
        slot, time, values = slots[row], times[row], all_values[row]
        track, columns, steps = tracks[slot], all_columns[slot], all_steps[slot]
        if clock.confirms_pending(track, time):
            for at in range(len(columns)):
                waited[at] = columns[at].pending
            _take(rules, features, track, columns, steps, track.pending, waited, faults)
            track.pending = math.nan

        fate = clock.check_time(rules, track, columns, time, values, faults)
        if fate < clock.ACCEPTED:
            status[row] = _WARMING_UP if fate == clock.WAITS else _STALE
            continue
        if fate == clock.RESTARTS:
            tracks[slot] = _NEW_TRACKS[0]
            for at in range(len(columns)):
                columns[at] = _NEW_COLUMNS[0]

        status[row] = _take(rules, features, track, columns, steps, time, values, faults)
        if status[row] <= _UNFAMILIAR:
            if track.window < 0:  # rows between two steps share one
                track.window = count
                _give_window(rules, track, steps, windows[count], places[count])
                places[count].slot = slot
                count += 1
            window_of_row[row] = track.window
    for at in range(count):
        tracks[places[at].slot].window = -1
    return count


@inlined
def _take(
    rules: Rules,
    features: Array,
    track: Record,
    columns: Array,
    steps: Floats,
    time: float,
    values: Floats,
    faults: Ints,
) -> int:
    """The status of a row that is on its track's clock."""
    doubted = rules.has_limits and screen(rules, features, track, columns, time, values, faults)
    if not hold(track, columns, time, values):
        return _STALE
    advance = number_steps(rules, track, columns, time, faults)
    if make_steps(rules, features, track, columns, steps, advance):
        track.window = -1
    if track.newest < rules.window - 1:
        return _WARMING_UP
    return _UNFAMILIAR if doubted else _OK


@inlined
def _give_window(rules: Rules, track: Record, steps: Floats, window: Floats, place: Record) -> None:
    for step in range(rules.window):
        for at in range(steps.shape[1]):
            window[step, at] = steps[step, at]
    time = track.origin + track.newest * rules.period
    place.origin = track.origin
    place.step = track.newest
    place.advances = time > track.window_time
    if place.advances:
        track.window_time_before = track.window_time
    track.window_time = time
    place.elapsed = (time - track.window_time_before) / rules.period
