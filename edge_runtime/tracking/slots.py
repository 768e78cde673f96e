"""Where each live track's state is stored, by its source and id."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse, repeat

import numpy as np

from edge_runtime.arrays import Array, Ints

NO_SLOT = -1


class Slots:
    """Which slot each live track has. Freed ones are used first, so slots stay below the peak."""

    TRACK_BYTES = 400  # here, with an id of the usual length

    def __init__(self) -> None:
        self._sources: dict[str, dict[str, int]] = {}
        self._free: list[int] = []
        self._allocated = 0
        self._keys = np.empty((0, 2), object)  # source and id, by slot
        self._heard = np.empty(0)  # when the track last advanced; infinite for a free slot

    def __len__(self) -> int:
        return self._allocated - len(self._free)

    def find(self, source: str, ids: Sequence[str]) -> Ints:
        known = self._sources.get(source, {})
        return np.fromiter(map(known.get, ids, repeat(NO_SLOT)), np.int64, len(ids))

    def admit(self, source: str, ids: Iterable[str], room: int, now: float) -> Ints:
        """Give slots to the first `room` ids that have none, and return those slots."""
        known = self._sources.get(source, {})
        names = list(filterfalse(known.__contains__, dict.fromkeys(ids)))[:room]
        slots = self._allocate(len(names))
        if names:
            self._sources.setdefault(source, {}).update(zip(names, slots.tolist(), strict=True))
            self._keys[slots, 0] = np.array(source, object)
            self._keys[slots, 1] = np.array(names, object)
            self._heard[slots] = now
        return slots

    def keys(self, slots: Ints) -> Array:
        """[n, 2]; each one's source and id."""
        return self._keys[slots]

    def touch(self, slots: Ints, now: float) -> None:
        self._heard[slots] = now

    def silent_since(self, moment: float) -> Ints:
        return np.flatnonzero(self._heard < moment)

    def release(self, slots: Ints) -> None:
        for source, name in self._keys[slots].tolist():
            tracks = self._sources[source]
            del tracks[name]
            if not tracks:
                del self._sources[source]
        self._keys[slots] = None
        self._heard[slots] = np.inf
        self._free += slots.tolist()

    def _allocate(self, count: int) -> Ints:
        kept = max(len(self._free) - count, 0)
        reused = np.array(self._free[kept:], np.int64)
        needed = self._allocated + count - len(reused)
        if needed > len(self._heard):
            keys = np.concatenate([self._keys, np.empty((needed, 2), object)])
            self._heard = np.concatenate([self._heard, np.full(needed, np.inf)])
            self._keys = keys
        unused = np.arange(self._allocated, needed)
        del self._free[kept:]
        self._allocated = needed
        return np.concatenate([reused, unused])
