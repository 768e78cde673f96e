"""Irregular rows to evenly spaced steps, for many tracks at once.

With a period of 10 and a window of 3, one feature goes like this:

    row's time   value     newest step   steps made        window
             0   100       0             100
             4   missing   0
            26   320       2             160, 260          100, 160, 260
            28   300       2                               100, 160, 260

The second row holds the value 100, and the third makes the steps at 10 and 20 by interpolating
between itself and the second. A run is a track's steps since its last gap or incomplete row.
"""

from collections import Counter
from typing import NamedTuple, TypeVar

import numpy as np

from edge_runtime.arrays import Floats, Ints, Mask, marked_rows
from edge_runtime.features import Features
from edge_runtime.schema import Schema
from edge_runtime.tracking.rows import Fields, TrackRows, unless_all

# Two times are the same if they differ by a few roundings, or by a millionth of a period.
TIME_ROUNDING = 4 * float(np.finfo(np.float64).eps)
_PERIOD_ROUNDING = 1e-6

Times = TypeVar("Times", float, Floats)


def time_slack(time: Times, period: float) -> Times:
    return abs(time) * TIME_ROUNDING + period * _PERIOD_ROUNDING


class Held(NamedTuple):
    """Rows with their missing values filled in."""

    values: Floats  # [rows, features]
    earlier: Floats  # [rows, features]; as they stood at the row before
    measured_earlier: Floats  # [rows, features]; when those were measured
    complete: Mask  # [rows]; no value is older than `max_gap`
    time_before: Floats  # [rows]; of the row before
    adds: Mask  # [rows]; it has a later time than that one, or a value that that time lacked


class Resampled(NamedTuple):
    window_of_row: Ints  # [rows]; -1 where it has none
    windows: Floats  # [windows, steps, features]
    origin: Floats  # [windows]; the time of step 0 of its run
    newest: Ints  # [windows]; the number of its last step
    row: Ints  # [windows]; the first that has it


class _Made(NamedTuple):
    """The steps that rows have made, in the rows' order."""

    row: Ints  # [steps]
    back: Ints  # [steps]; how far it lies before its row's newest step
    values: Floats  # [steps, features]


class Resampler:
    """Rows of one time are merged: each fills in values, and makes that time's steps again."""

    def __init__(self, schema: Schema, faults: Counter[str]) -> None:
        self._period, self._max_gap = schema.timing()
        self._window = schema.window
        self._features = Features(schema.features.values())
        self._faults = faults
        # With so short a gap allowed, even a row on its step may have to start the track afresh.
        allows_a_step = self._max_gap > 1.5 * self._period
        self._first_tick = max(self._window - 1, 1) if allows_a_step else np.inf
        count = len(schema.features)
        self.fields: Fields = {
            "time": np.array(-np.inf),
            "values": np.full(count, np.nan, np.float32),
            "measured": np.full(count, -np.inf),
            "origin": np.array(0.0),
            "newest": np.array(-1, np.int64),
            "steps": np.zeros((self._window, count), np.float32),
            # What the steps of the last time were made from, should another row of that time come.
            "base_time": np.array(-np.inf),
            "base_values": np.full(count, np.nan, np.float32),
            "base_newest": np.array(-1, np.int64),
        }

    def hold(self, rows: TrackRows, values: Floats) -> Held:
        """Fill in each missing value with the last one measured. At one time, the first counts."""
        time = rows.value_times
        time_before = rows.carry("time", rows.time)[0]
        present = unless_all(values == values)
        measured_earlier, measured = rows.carry("measured", time, present)
        adds = rows.time > time_before
        if np.count_nonzero(adds) < len(rows):
            present = (values == values) & (measured_earlier < time)
            adds |= present.any(axis=1)
        earlier, held = rows.carry("values", values, present)
        complete = np.ones(len(rows), bool)
        if present is not None:
            complete[marked_rows(measured < self._oldest(rows.time)[:, None])] = False
        return Held(held, earlier, measured_earlier, complete, time_before, adds)

    def resample(self, rows: TrackRows, held: Held) -> Resampled:
        """Make the steps that the rows reach, and give each row its newest complete window."""
        if rows.one_each and (ticked := self._tick(rows, held)):
            return ticked
        origin, newest, newest_before = self._number(rows, held)
        made = self._make(rows, held, origin, newest, newest_before)
        advance = np.minimum(newest - newest_before, self._window)
        return self._assemble(rows, made, advance, origin, newest)

    def _oldest(self, time: Floats) -> Floats:
        return time - (time_slack(time, self._period) + self._max_gap)

    def _tick(self, rows: TrackRows, held: Held) -> Resampled | None:
        """A short cut for a feed that keeps time: every row is on the next step of a warm track."""
        origin = rows.read("origin")
        newest_before = rows.read("newest")
        newest = newest_before + 1
        off_step = np.abs(rows.time - origin - newest * self._period)
        ticks = held.complete & (2 * off_step <= time_slack(rows.time, self._period))
        ticks &= newest >= self._first_tick
        if np.count_nonzero(ticks) < len(rows):
            return None
        windows = np.concatenate([rows.read("steps")[:, 1:], held.values[:, None]], axis=1)
        rows.write("base_newest", newest_before)  # a step on its row's time needs no other base
        rows.write("newest", newest)
        rows.write("steps", windows)
        return Resampled(rows.track, windows, origin, newest, rows.track)

    def _number(self, rows: TrackRows, held: Held) -> tuple[Floats, Ints, Ints]:
        """Each row's origin and newest step, and the newest of its run before it."""
        gap = held.time_before < self._oldest(rows.time)
        self._faults["gap"] += int(np.count_nonzero(gap & (held.time_before > -np.inf)))
        in_run = rows.previous(held.complete, rows.read("newest") >= 0)
        continues = in_run & held.complete & ~gap
        origin = rows.carry("origin", rows.time, ~continues)[1]
        elapsed = rows.time - origin + time_slack(rows.time, self._period)
        newest = np.where(held.complete, (elapsed / self._period).astype(np.int64), -1)
        newest_before = np.where(continues, rows.carry("newest", newest)[0], -1)
        return origin, newest, newest_before

    def _make(
        self, rows: TrackRows, held: Held, origin: Floats, newest: Ints, newest_before: Ints
    ) -> _Made:
        """Up to a window of the steps since each row's base: the last row of an earlier time."""
        later = unless_all(rows.time > held.time_before)
        base_time = rows.carry("base_time", held.time_before, later)[1]
        base_newest = rows.carry("base_newest", newest_before, later)[1]
        of_later = None if later is None else np.broadcast_to(later[:, None], held.earlier.shape)
        base_values = rows.carry("base_values", held.earlier, of_later)[1]
        counts = np.minimum(newest - base_newest, self._window) * held.adds

        row = np.arange(len(rows)).repeat(counts)
        back = counts.cumsum()[row] - np.arange(1, len(row) + 1)
        lag = (rows.time - origin)[row] - (newest[row] - back) * self._period
        values = held.values.take(row, axis=0)
        between = lag > time_slack(rows.time, self._period)[row]
        if np.count_nonzero(between):
            maker = row[between]
            share = lag[between] / (rows.time - base_time)[maker]
            values[between] = self._features.interpolate(values[between], base_values[maker], share)
        return _Made(row, back, values)

    def _assemble(
        self, rows: TrackRows, made: _Made, advance: Ints, origin: Floats, newest: Ints
    ) -> Resampled:
        """Join the stored and the made steps into windows. `advance` is each row's new steps."""
        window = self._window
        # On one tape, each track has its stored steps and then its new ones: any window is a slice.
        start = advance.cumsum() + rows.track * window
        length = (len(rows.slots) + 1) * window + advance.sum()
        features = made.values.shape[1]
        tape = np.empty((length, features), "f4")
        shape = (length - window + 1, window, features)
        slices: Floats = np.ndarray(shape, "f4", tape, strides=(tape.strides[0], *tape.strides))
        slices[(start - advance)[rows.first]] = rows.read("steps")
        place = start[made.row] + (window - 1) - made.back
        tape[place] = made.values  # of several makings of one step, the last stands
        rows.write("steps", slices[start[rows.last]])

        ready = newest >= window - 1
        distinct = rows.opens.copy()
        distinct[made.row] = True
        distinct &= ready
        window_of_row = np.where(ready, distinct.cumsum() - 1, -1)
        windows = slices[start[distinct]]
        if len(place) > advance.sum():  # but an earlier row of a time must not see a later one's
            own = ready[made.row]
            windows[window_of_row[made.row[own]], window - 1 - made.back[own]] = made.values[own]
        row = distinct.nonzero()[0]
        return Resampled(window_of_row, windows, origin[row], newest[row], row)
