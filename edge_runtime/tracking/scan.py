"""A recurrence along each track, computed for many tracks at once.

A step's result needs the one before, so steps go in rounds: every track's first, then every
track's second. Each result comes from the same arithmetic however the steps are batched.

A later row may revise a track's newest step. So a track keeps two states: the one before that step,
from which a revision starts again, and the one after it.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from edge_runtime.arrays import Array, Ints, Mask


class Scan:
    """The order in which to take some steps.

    Args:
        slots: [n]; whose each step is. A slot's steps lie together, oldest first.
        advances: [n]; false where a step revises the one before it.
    """

    def __init__(self, slots: Ints, advances: Mask) -> None:
        self._slots = slots
        self._stored = 2 * slots + advances  # the state that a slot's first step starts from
        self._one_each = not np.count_nonzero(slots[1:] == slots[:-1])
        if not self._one_each:
            self._plan_rounds(slots, advances)

    def __len__(self) -> int:
        return len(self._slots)

    def run(self, states: Array, step: Callable[..., Array], *inputs: Array) -> Array:
        """Advance `states`, [slots, 2, ...], and return the state after each step, [n, ...].

        `step` takes a copy of some rows' states, which it may overwrite, and their rows of each
        input. It gives their new states.
        """
        stored = states.reshape(-1, *states.shape[2:])
        if self._one_each:
            before = stored.take(self._stored, 0)
            states[self._slots, 0] = before
            after = step(before, *inputs)
            states[self._slots, 1] = after
            return after

        # On one tape lie the results, round after round, and then each slot's two stored states.
        count = len(self)
        slots = self._slots[self._last]
        tape = np.empty((count + 2 * len(slots), *stored.shape[1:]), stored.dtype)
        tape[count:] = states[slots].reshape(tape[count:].shape)
        ordered = [column.take(self._order, 0) for column in (self._source, *inputs)]
        by_round = [map(column.__getitem__, self._rounds) for column in ordered]
        for rows, sources, *own in zip(self._rounds, *by_round, strict=True):
            tape[rows] = step(tape.take(sources, 0), *own)
        states[slots, 0] = tape[self._source[self._last]]
        states[slots, 1] = tape[self._place[self._last]]
        return tape.take(self._place, 0)

    def _plan_rounds(self, slots: Ints, advances: Mask) -> None:
        """A revision shares the round of the step that it revises, and its source on the tape."""
        count = len(slots)
        opens = np.diff(slots, prepend=-1) != 0
        track = opens.cumsum() - 1
        begins = opens | advances
        original = np.flatnonzero(begins)[begins.cumsum() - 1]
        round_of = begins.cumsum() - begins.cumsum()[opens][track]
        self._last = np.append(np.flatnonzero(opens)[1:], count) - 1
        self._order = round_of.argsort(kind="stable")
        self._place = np.empty(count, np.int64)
        self._place[self._order] = np.arange(count)
        stored = count + 2 * track + advances[original]
        self._source = np.where(round_of == 0, stored, self._place[original - 1])
        bounds = [0, *np.bincount(round_of).cumsum().tolist()]
        self._rounds = [slice(*pair) for pair in pairwise(bounds)]
