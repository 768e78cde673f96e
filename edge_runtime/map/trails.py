"""What the live map remembers of each track: its recent answers, places and episodes."""

from collections import defaultdict, deque

import numpy as np

from edge_runtime.answers import Answers
from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.backends.base import Arrays
from edge_runtime.bundle.manifest import Manifest
from edge_runtime.episodes.following import Change
from edge_runtime.map.content import MAX_TRACKS, point_type, points_of
from edge_runtime.tracking.store import TrackStore

POINTS = 180  # one for each period
EPISODES = 20


class Trails:
    """By the tracks' slots, of which those past `MAX_TRACKS` are not kept."""

    def __init__(self, manifest: Manifest) -> None:
        self._period, _ = manifest.schema.timing()
        points = np.zeros(POINTS, point_type(len(manifest.labels)))
        self._store = TrackStore({"points": points, "count": np.array(0), "step": np.array(np.nan)})
        self._past: dict[int, deque[Array]] = defaultdict(lambda: deque(maxlen=EPISODES))
        self._inputs: TrackStore | None = None

    def __contains__(self, slot: int) -> bool:
        return bool(self._store.arrays["count"][slot : slot + 1].any())

    def note(self, changes: Array) -> None:
        """Keep the episodes that are over, and forget the tracks that are."""
        for change in changes[changes["track"] < MAX_TRACKS]:
            slot = int(change["track"])
            if change["change"] == Change.REPLACED:
                self._past[slot].append(change.copy())
            elif change["change"] == Change.ENDED:
                self._past.pop(slot, None)
                self._store.arrays["count"][slot : slot + 1] = 0

    def extend(self, slots: Ints, times: Floats, positions: Floats, answers: Answers) -> None:
        """Each track's first answer in each period becomes a point."""
        rows = np.flatnonzero(slots < self._store.reserve(slots.max(initial=0) + 1, MAX_TRACKS))
        rows = rows[slots[rows].argsort(kind="stable")]
        state = self._store.arrays
        steps = times[rows] // self._period
        opens = np.diff(slots[rows], prepend=-1) != 0
        stored = np.where(state["count"][slots[rows]] > 0, state["step"][slots[rows]], np.nan)
        is_new = steps != np.where(opens, stored, np.roll(steps, 1))
        rows, steps = rows[is_new], steps[is_new]

        own = slots[rows]
        numbers = state["count"][own] + np.arange(len(own)) - own.searchsorted(own)
        points = points_of(times[rows], positions[rows], answers[rows])
        state["points"][own, numbers % POINTS] = points
        state["count"][own] = numbers + 1
        state["step"][own] = steps

    def keep_inputs(self, slots: Ints, inputs: Arrays) -> None:
        """What each track's latest answer rests on, from which its reasons follow when asked."""
        if self._inputs is None:
            blanks = {name: np.zeros(own.shape[1:], own.dtype) for name, own in inputs.items()}
            self._inputs = TrackStore(blanks | {"known": np.array(False)})
        is_kept = slots < self._inputs.reserve(slots.max(initial=0) + 1, MAX_TRACKS)
        for name, array in inputs.items():
            self._inputs.arrays[name][slots[is_kept]] = array[is_kept]
        self._inputs.arrays["known"][slots[is_kept]] = True

    def forget_inputs(self) -> None:
        self._inputs = None

    def inputs(self, slot: int) -> Arrays | None:
        kept = self._inputs.arrays if self._inputs else {}
        if not kept or not kept["known"][slot : slot + 1].any():
            return None
        return {name: array[[slot]] for name, array in kept.items() if name != "known"}

    def latest(self, slots: Ints, count: int) -> Array:
        """[slots, count] of their newest points. A short trail repeats its first."""
        numbers = self._store.arrays["count"][slots, None] + np.arange(-count, 0)
        points: Array = self._store.arrays["points"][slots[:, None], numbers.clip(0) % POINTS]
        return points

    def points(self, slot: int) -> Array:
        count = min(self._store.arrays["count"][slot], POINTS)
        points: Array = self.latest(np.array([slot]), count)[0]
        return points

    def past_episodes(self, slot: int) -> list[Array]:
        return list(self._past.get(slot, ()))
