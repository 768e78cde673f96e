"""The signals of a step, whose moving averages a track remembers."""

import numpy as np

from edge_runtime.arrays import Array, Floats, Mask
from edge_runtime.bundle.manifest import Averaging
from edge_runtime.features import Category, Features
from edge_runtime.schema import Schema

MAX_PAIRED = 8  # with more numbers than this, their products would outgrow a track's state
REACH = 8.0  # a signal goes no further from 0, so that one wild value cannot outweigh a track


class StepSignals:
    """Each is 0 while its features hold still at their centres, but for the first, which is 1.

    Attributes:
        blocks: Where each kind of signal lies among them all.
        factors: [2, products]; which of the numbers make each product. The squares come first.
        without: [features, signals]; those that do not depend on each feature.
    """

    def __init__(self, schema: Schema, averaging: Averaging) -> None:
        kinds = list(schema.features.values())
        self._features = Features(kinds)
        self._centre = np.array(averaging.centres, np.float32)[:, None]
        units = np.array([averaging.level_units, averaging.change_units], np.float32)
        self._per_unit = 1 / units[:, :, None]
        self.angles = self._features.angles
        self.numbers = np.setdiff1d(np.flatnonzero(~self._features.is_category), self.angles)
        self._moving = np.concatenate([self.numbers, self.angles])
        count = len(self.numbers)
        pairs = np.triu_indices(count if count <= MAX_PAIRED else 0, 1)
        self.factors = np.hstack([np.diag_indices(count), pairs])
        indicators = [
            (column, value)
            for column, kind in enumerate(kinds)
            if isinstance(kind, Category)
            for value in range(len(kind.values))
            if value != self._centre[column, 0]
        ]
        self._indicated, values = np.array(indicators, int).reshape(-1, 2).T
        self._indicated_value = values[:, None].astype(np.float32)

        sources = {  # [features that each depends on, signals], in the order of `of_newest`
            "one": np.full((1, 1), -1),
            "level": self.numbers[None],
            "product": self.numbers[self.factors],
            "change": self._moving[None],
            "size of change": self._moving[None],
            "sine": np.tile(self.angles, 2)[None],  # of each angle, and then of twice each
            "versine": np.tile(self.angles, 2)[None],
            "category": self._indicated[None],
        }
        stops = np.cumsum([source.shape[1] for source in sources.values()]).tolist()
        self.count: int = stops[-1]
        self.blocks = dict(zip(sources, map(slice, [0, *stops], stops), strict=False))
        columns = np.arange(len(kinds))[:, None, None]
        self.without: Mask = np.hstack([(own != columns).all(1) for own in sources.values()])

    def of_newest(self, windows: Floats) -> Floats:
        """[n, signals], for the last step of each window."""
        # The batch is the last axis throughout, since NumPy is slow along a short one.
        last = windows[:, -1].T.copy()  # [features, n]
        origins = np.empty((2, *last.shape), np.float32)  # of the levels, and of the changes
        origins[0] = self._centre
        origins[1] = windows[:, -2:][:, 0].T
        with np.errstate(all="ignore"):
            moves = self._features.change(last.T, origins.swapaxes(1, 2)).swapaxes(1, 2)
            moves *= self._per_unit
        level = _within_reach(moves[0].take(self.numbers, 0))
        change = _within_reach(np.arcsinh(moves[1].take(self._moving, 0)))
        turn = np.radians((last - self._centre).take(self.angles, 0))
        turns = np.concatenate([turn, turn + turn])
        factors = level.take(self.factors, 0)
        parts: list[Array] = [
            np.ones((1, len(windows)), np.float32),
            level,
            factors[0] * factors[1],
            change,
            np.abs(change),
            np.sin(turns),
            1 - np.cos(turns),
            last.take(self._indicated, 0) == self._indicated_value,
        ]
        return np.concatenate(parts).T.copy()


def _within_reach(signals: Floats) -> Floats:
    """NaN too comes out finite."""
    bounded: Floats = np.fmin(np.fmax(signals, -REACH), REACH)
    return bounded
