"""Names for the array types that cross module boundaries, and ways to pick their rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def marked_rows(mask: Mask) -> Ints:
    """The numbers of the rows that have a mark. It is quick where few have."""
    marks = mask.ravel().nonzero()[0]
    return np.unique(marks // mask.shape[1]) if len(marks) else marks


def row_maxima(values: Floats) -> Floats:
    """[n, 1]. NumPy is slow to reduce along a short last axis."""
    highest: Floats = np.maximum.reduce(values.T.copy())
    return highest[:, None]


def spans(start: int, stop: int, size: int) -> Iterator[slice]:
    """Cut a range into slices of at most `size`."""
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))
