"""Checks each row against its track: its time must be on the clock, and its values in reach."""

import math
from collections import Counter
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import Floats, Ints, Mask, marked_rows
from edge_runtime.bundle.manifest import ChangeLimits
from edge_runtime.features import Features
from edge_runtime.limits import Limits
from edge_runtime.schema import Schema
from edge_runtime.tracking.resampling import Held, time_slack
from edge_runtime.tracking.rows import Fields, TrackRows, unless_all

UNDONE_SHARE = 0.5  # a leap undoes the last if they cancel to within this share of its length
SPIKE_SHARE = 0.3  # likewise for the two sides of one value's spike
ALTERNATIONS = 3  # leaps in a row that each undo the last; one wild value makes only one
MIN_DOUBT_STEPS = 4  # even under a shorter window, doubt lasts from one alternation to the next


class Fate(IntEnum):
    STALE = 0
    WAITS = 1
    ACCEPTED = 2
    RESTARTS = 3


class TimeCheck:
    """Keeps each track on one clock, which a single row cannot move.

    A row more than `max_gap` ahead waits for the next. It then starts the track afresh, unless
    that one is on the old clock again. Rows behind the clock are stale. If they are more than a
    window behind and go on for half a window, the clock was set back, and the track starts afresh.
    """

    def __init__(self, schema: Schema, faults: Counter[str]) -> None:
        self._period, self._max_gap = schema.timing()
        self._window = schema.window
        self._faults = faults
        self._none = (np.nan, np.empty(len(schema.features), np.float32))
        # By slot, the time and values of the row that waits, or of the first one far behind.
        self._pending: dict[int, tuple[float, Floats]] = {}

    def forget(self, slots: Ints) -> None:
        for slot in self._pending.keys() & slots.tolist():
            del self._pending[slot]

    def check(self, rows: TrackRows) -> tuple[TrackRows, Ints]:
        """The rows to go on with, whose times never fall, and the indices of those that waited."""
        clocks = rows.read("time")
        tracks = self._suspect_tracks(rows, clocks)
        if not len(tracks):
            return rows, tracks
        # Below the push's rows stands the one that each of these tracks had pending, if any.
        slots = rows.slots[tracks]
        pending = [self._pending.pop(slot, self._none) for slot in slots.tolist()]
        time = np.concatenate([rows.time, [time for time, _ in pending]])
        values = np.concatenate([rows.values, [values for _, values in pending]])
        index = np.concatenate([rows.index, np.full(len(tracks), -1)])
        slots = np.concatenate([rows.slots[rows.track], slots])

        fates = np.full(len(time), Fate.ACCEPTED)
        for extra, track in enumerate(tracks.tolist(), len(rows)):
            own = [extra, *range(rows.first[track], rows.last[track] + 1)]
            fates[own], left = self._follow(time[own].tolist(), clocks[track])
            if left is not None:
                self._pending[slots[extra]] = time[own[left]], values[own[left]].copy()
        kept = np.flatnonzero(fates >= Fate.ACCEPTED)
        kept = kept[np.lexsort((index[kept], slots[kept]))]
        restarts = fates[kept] == Fate.RESTARTS
        accepted = TrackRows(
            rows.store, slots[kept], index[kept], time[kept], values[kept], restarts
        )
        return accepted, rows.index[fates[: len(rows)] == Fate.WAITS]

    def _suspect_tracks(self, rows: TrackRows, clocks: Floats) -> Ints:
        """All but those whose every row is sure to be accepted."""
        elapsed = rows.time - rows.previous(rows.time, clocks)
        falls = elapsed < 0
        leaps = (elapsed > self._max_gap) & (elapsed < np.inf)
        suspect = leaps[rows.last]  # an earlier gap has a row to confirm it
        if np.count_nonzero(falls):
            suspect[rows.track[falls]] = True
        if self._pending:
            suspect |= np.fromiter(map(self._pending.__contains__, rows.slots.tolist()), bool)
        return suspect.nonzero()[0]

    def _follow(self, times: list[float], clock: float) -> tuple[list[Fate], int | None]:
        """The fates of one track's rows, and which is left pending. The first was, or is NaN."""
        span = (self._window - 1) * self._period
        fates = [Fate.STALE] * len(times)
        pending = None if math.isnan(times[0]) else 0
        for row, time in enumerate(times[1:], 1):
            if pending is not None and clock < times[pending] <= time:
                fates[pending] = Fate.ACCEPTED
                clock = times[pending]
                pending = None
            since_pending = -math.inf if pending is None else time - times[pending]
            gap = time - clock > self._max_gap + time_slack(time, self._period)
            # A new track has nothing to lose by a gap, and nor has a window of one step.
            if gap and math.isfinite(clock) and self._window > 1:
                fates[row] = Fate.WAITS
            elif time >= clock:
                fates[row] = Fate.ACCEPTED
            elif clock - time <= span:
                continue  # only late
            elif since_pending > span / 2:
                fates[row] = Fate.RESTARTS

            if pending is not None and (fates[row] != Fate.STALE or since_pending < 0):
                self._faults["time"] += 1
                pending = None
            if fates[row] >= Fate.ACCEPTED:
                clock = time
            elif pending is None:
                pending = row
        return fates, pending


class Screened(NamedTuple):
    values: Floats  # [rows, features]; NaN where missing, repeated or set aside
    last: Floats  # [rows, features]; the value heard before each
    second_last: Floats
    fast: Mask  # [rows, features]; it moved further from the last than a spike may
    alternates: Mask  # [rows]
    set_aside: Ints  # the rows that had a wild value


class ValueCheck:
    """Sets aside values that jump, and doubts the windows of a track that jumps for good.

    A value is set aside, as if missing, unless it is within reach of one of the two heard before
    it. So one wild value never enters a window, and a true jump does once a second row confirms it.

    A wrong value within reach does enter, and shows as a spike when the next is back. Two aircraft
    under one id show as rows set aside again and again, or as leaps that each undo the last.
    """

    def __init__(self, schema: Schema, limits: ChangeLimits, faults: Counter[str]) -> None:
        period, self._max_gap = schema.timing()
        self._doubt_seconds = max(schema.window, MIN_DOUBT_STEPS) * period
        self._features = Features(schema.features.values())
        self._faults = faults
        self.has_limits = bool(limits)
        self._limits = Limits(schema, limits)
        count = len(schema.features)
        self.fields: Fields = {
            "heard": np.full(count, np.nan, np.float32),  # last, whether set aside or not
            "heard_at": np.full(count, -np.inf),
            "heard_before": np.full(count, np.nan, np.float32),
            "leap": np.zeros(count, np.float32),  # the last, in usual changes
            "leap_at": np.array(-np.inf),
            "alternations": np.array(0, np.int64),
            "foreign_at": np.array(-np.inf),
            "doubted_at": np.array(-np.inf),
        }

    def screen(self, rows: TrackRows) -> Screened:
        values = rows.values
        present = unless_all(values == values)
        last = rows.carry("heard", values, present)[0]
        elapsed = rows.value_times - rows.carry("heard_at", rows.value_times, present)[0]
        if np.count_nonzero(elapsed == 0):  # a second receiver's copy confirms nothing
            values = np.where((elapsed > 0) | (values != last), values, np.float32("nan"))
            present = values == values
        second_last = rows.carry("heard_before", last, present)[0]

        change = self._features.change(values, last)
        alternates = self._alternates(rows, change, (values == values) & (elapsed <= self._max_gap))
        fast = np.abs(change) > self._limits.spike
        few = marked_rows(fast)
        if len(few):
            wild = self._jumps(values[few], last[few], elapsed[few])
            wild &= self._jumps(values[few], second_last[few], elapsed[few])
            foreign = wild.sum(axis=1) > 1  # likely another aircraft's row, so none of it is used
            wild[foreign] = True
            alternates |= self._recurs(rows, few[foreign])
            values = values.copy()
            values[few] = np.where(wild, np.nan, values[few])
            few = few[wild.any(axis=1)]
            self._faults["jump"] += len(few)
        return Screened(values, last, second_last, fast, alternates, few)

    def doubt(self, rows: TrackRows, screened: Screened, held: Held) -> Mask:
        """The rows that had a value set aside, or whose window holds a fault."""
        doubted = screened.alternates
        # Elsewhere the values that entered the track are those heard, and have passed already.
        few = marked_rows(screened.fast | (screened.last != held.earlier))
        if len(few):
            values = held.values[few]
            earlier = held.earlier[few]
            elapsed = rows.time[few, None] - held.measured_earlier[few]
            moved = np.abs(self._features.change(values, earlier))
            left = np.abs(self._features.change(values, screened.second_last[few]))
            is_back = (left < SPIKE_SHARE * moved) & (elapsed <= self._max_gap)
            spikes = is_back & (moved > self._limits.spike)
            doubted[few] |= (spikes | self._jumps(values, earlier, elapsed)).any(axis=1)
        doubted_at = rows.carry("doubted_at", rows.time, doubted)[1]
        recent: Mask = rows.time - doubted_at < self._doubt_seconds
        recent[screened.set_aside] = True
        return recent

    def _recurs(self, rows: TrackRows, foreign_rows: Ints) -> Mask:
        """The foreign rows that come soon after another."""
        foreign = np.zeros(len(rows), bool)
        foreign[foreign_rows] = True
        since_last = rows.time - rows.carry("foreign_at", rows.time, foreign)[0]
        soon: Mask = since_last < 2 * self._doubt_seconds
        return foreign & soon

    def _jumps(self, later: Floats, earlier: Floats, elapsed: Floats) -> Mask:
        """The values that cannot have moved so far in so many seconds. After a gap, any can."""
        reach = self._limits.reach(elapsed)
        within: Mask = np.abs(self._features.change(later, earlier)) <= reach
        comparable: Mask = ~np.isnan(later) & (elapsed <= self._max_gap)
        return comparable & ~within

    def _alternates(self, rows: TrackRows, change: Floats, known: Mask) -> Mask:
        """The rows that end a series of leaps, each undoing the last, by the changes `known`."""
        leaps = np.where(known, change * self._limits.per_usual, np.float32(0))
        squared_length = np.einsum("ij,ij->i", leaps, leaps)
        leaping: Mask = squared_length > 1
        if not np.count_nonzero(leaping):
            return leaping
        left = (leaps + rows.carry("leap", leaps, known & leaping[:, None])[0]) * known
        undoes = leaping & (np.einsum("ij,ij->i", left, left) < UNDONE_SHARE**2 * squared_length)
        undoes &= rows.time - rows.carry("leap_at", rows.time, leaping)[0] < self._doubt_seconds
        in_a_row = rows.count("alternations", undoes, resets=leaping ^ undoes)
        alternates: Mask = undoes & (in_a_row >= ALTERNATIONS)
        return alternates
