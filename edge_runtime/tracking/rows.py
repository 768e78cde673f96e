"""Rows sorted by track, beside what their tracks remember.

What a row needs of the past is in a row above it or, for a track's first row, in the track's
state. So each stage of tracking is a few array operations over the rows of all tracks at once.
"""

from contextlib import suppress

import numpy as np

from edge_runtime.arrays import Array, Floats, Ints, Mask

Fields = dict[str, Array]  # the parts of a track's state, each as a new track has it


class TrackStore:
    """Each slot's state, in an array for each field."""

    def __init__(self, fields: Fields) -> None:
        self.blank = fields
        self.track_bytes = sum(blank.nbytes for blank in fields.values())
        self.arrays = {field: blank[None][:0] for field, blank in fields.items()}
        self.capacity = 0

    def reserve(self, wanted: int, most: int) -> int:
        """Try to have `wanted` slots, though never more than `most`. Returns how many there are."""
        if self.capacity < min(wanted, most):
            capacity = min(2 * wanted, most)
            with suppress(MemoryError):
                self.arrays = {field: _grown(old, capacity) for field, old in self.arrays.items()}
                self.capacity = capacity
        return self.capacity

    def clear(self, slots: Ints) -> None:
        for field, blank in self.blank.items():
            self.arrays[field][slots] = blank


def _grown(array: Array, length: int) -> Array:
    grown = np.zeros((length, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


class TrackRows:
    """The rows of one push, with each track's together and in the order of their arrival.

    Attributes:
        index: [rows]; each one's position in the push, or -1 if it came with an earlier push.
        time: [rows], seconds.
        values: [rows, features], NaN where missing.
        value_times: [rows, features]; the time of each.
        opens: [rows]; the row is the first of its track here.
        track: [rows]; its track, counted from 0.
        first, last: [tracks]; their first and last rows.
        slots: [tracks]; where their state is stored.
        one_each: Whether every track has a single row, as is usual live.
    """

    def __init__(
        self,
        store: TrackStore,
        slots: Ints,
        index: Ints,
        time: Floats,
        values: Floats,
        restarts: Mask | None = None,
    ) -> None:
        """A row that `restarts` is the first of a new track, in the same slot."""
        self.store = store
        self.index = index
        self.time = time
        self.values = values
        self.value_times = time.repeat(values.shape[1]).reshape(values.shape)
        edges = np.empty(len(slots) + 1, bool)
        edges[0] = edges[-1] = True
        np.not_equal(slots[1:], slots[:-1], out=edges[1:-1])
        if restarts is not None:
            edges[:-1] |= restarts
        bounds = edges.nonzero()[0]
        self.opens = edges[:-1]
        self.first = bounds[:-1]
        self.last = bounds[1:] - 1
        self.slots = slots[self.first]
        self.one_each = len(self.slots) == len(slots)
        self.track = self.first if self.one_each else self.opens.cumsum() - 1
        self._snapshot: Fields = {}
        if restarts is not None and restarts.any():
            self._restart(restarts[self.first])

    def __len__(self) -> int:
        return len(self.time)

    def read(self, field: str) -> Array:
        """[tracks, ...]; a part of their state, which must not have been written yet."""
        if self._snapshot:
            return self._snapshot[field].copy()
        return self.store.arrays[field].take(self.slots, 0)

    def write(self, field: str, values: Array) -> None:
        self.store.arrays[field][self.slots] = values  # of a slot's two tracks, the later stands

    def previous(self, column: Array, stored: Array) -> Array:
        """Each row's predecessor in `column`. A track's first row gets what was `stored`."""
        if self.one_each:
            return stored
        shifted = np.empty_like(column)
        shifted[1:] = column[:-1]
        shifted[self.first] = stored
        return shifted

    def carry(self, field: str, column: Array, present: Mask | None = None) -> tuple[Array, Array]:
        """Write `column` to the state's `field` row after row, but only where it is `present`.

        Returns what the field holds before each row, and after it.
        """
        stored = self.read(field)
        after = column if present is None else self._fill(column, present, stored)
        if self.one_each:
            self.write(field, after)
            return stored, after
        self.write(field, after.take(self.last, 0))
        return self.previous(after, stored), after

    def count(self, field: str, adds: Mask, resets: Mask) -> Ints:
        """Keep a counter in the state's `field`, and return it as it stands after each row."""
        added = adds.cumsum()
        start = (added - adds)[self.first] - self.read(field)
        counts: Ints = added - self._fill(added, resets, start)
        self.write(field, counts[self.last])
        return counts

    def _restart(self, restarted: Mask) -> None:
        """Blank these tracks' state, but keep it for the tracks before them in the same slots."""
        self._snapshot = {field: self.read(field) for field in self.store.blank}
        for field, blank in self.store.blank.items():
            self._snapshot[field][restarted] = blank
        self.store.clear(self.slots[restarted])

    def _fill(self, column: Array, present: Mask, stored: Array) -> Array:
        """Fill each gap from above, or else from what its track had `stored`."""
        if self.one_each:
            return np.where(present, column, stored)
        if present.all():
            return column
        filled = column.copy()
        filled[self.first] = np.where(present[self.first], column[self.first], stored)
        sources = present.copy()
        sources[self.first] = True
        places = np.arange(column.size).reshape(column.shape)
        return filled.take(np.maximum.accumulate(places * sources))


def unless_all(mask: Mask) -> Mask | None:
    """None for a mask that marks everything, which spares `carry` its search."""
    return None if np.count_nonzero(mask) == mask.size else mask
