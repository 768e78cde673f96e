"""What a client or a file says of its tracks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_runtime.arrays import Floats, spans
from edge_runtime.errors import DataError

MAX_BATCH_ROWS = 4096  # a push of this size stays in the processor's cache


class Updates(NamedTuple):
    """Track updates, oldest first. A track may appear more than once.

    Attributes:
        ids: n track ids. An empty one is no id, and nor is a word such as `NaN` or `null`.
        times: [n] seconds, on any clock.
        values: [n, features] in the schema's order and units. A category is its index, and NaN
            is missing.
        ended: Tracks to forget after these updates.
        positions: Optionally [n, 2] latitudes and longitudes, or NaN, for events and the map.
    """

    ids: Sequence[str]
    times: ArrayLike
    values: ArrayLike
    ended: Sequence[str] = ()
    positions: ArrayLike | None = None

    def as_arrays(self, features: int) -> tuple[Floats, Floats]:
        """The times and the values. Raises `DataError` unless they fit the ids."""
        try:
            times = np.asarray(self.times, np.float64)
            values = np.asarray(self.values, np.float32)
        except (TypeError, ValueError) as error:
            raise DataError(f"times and values are numbers: {error}") from error
        count = len(self.ids)
        if not count and not times.size and not values.size:
            return times.reshape(0), values.reshape(0, features)
        if times.shape != (count,) or values.shape != (count, features):
            raise DataError(
                f"{count} ids need times [{count}] and values [{count}, {features}], "
                f"not {list(times.shape)} and {list(values.shape)}"
            )
        return times, values

    def split(self, rows: int, features: int) -> Iterator["Updates"]:
        """The same updates in one or more parts of at most `rows`."""
        times, values = self.as_arrays(features)
        for part in spans(0, max(len(times), 1), rows):
            ended = self.ended if part.stop >= len(times) else ()
            positions = None if self.positions is None else np.asarray(self.positions)[part]
            yield Updates(self.ids[part], times[part], values[part], ended, positions)
