"""How far each feature may move, for the checks on tracks and on whole windows alike."""

import numpy as np

from edge_runtime.arrays import Floats
from edge_runtime.bundle.manifest import ChangeLimit, ChangeLimits
from edge_runtime.schema import Schema

_UNLIMITED = ChangeLimit(usual=np.inf, spike=np.inf, max=np.inf, seconds=1)


class Limits:
    """A bundle's change limits, as arrays with a value for each feature."""

    def __init__(self, schema: Schema, limits: ChangeLimits) -> None:
        columns = [limits.get(name, _UNLIMITED) for name in schema.features]
        self._max = np.array([limit.max for limit in columns], np.float32)
        self._seconds = np.array([limit.seconds for limit in columns])
        self.spike = np.minimum([limit.spike for limit in columns], self._max, dtype=np.float32)
        self.per_usual = 1 / np.array([limit.usual for limit in columns], np.float32)

    def reach(self, elapsed: Floats | float) -> Floats:
        """The furthest move in so many seconds. It grows in proportion to a longer silence."""
        reach: Floats = self._max * np.maximum(elapsed / self._seconds, 1)
        return reach
