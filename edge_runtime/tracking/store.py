"""The state of many tracks, in arrays that grow."""

from contextlib import suppress

import numpy as np

from edge_runtime.arrays import Array, Ints

Fields = dict[str, Array]  # the parts of a track's state, each as a new track has it


class TrackStore:
    """Each slot's state, in an array for each field."""

    def __init__(self, fields: Fields) -> None:
        self.blank = fields
        self.track_bytes = sum(blank.nbytes for blank in fields.values())
        self.arrays = {
            field: np.zeros((0, *blank.shape), blank.dtype) for field, blank in fields.items()
        }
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
