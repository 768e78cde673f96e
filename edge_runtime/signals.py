"""The signals of a step, whose moving averages a track remembers."""

import numpy as np

from edge_runtime.arrays import Mask
from edge_runtime.bundle.manifest import Averaging
from edge_runtime.features import Category, Features
from edge_runtime.schema import Schema

MAX_PAIRED = 8  # with more numbers than this, their products would outgrow a track's state


class StepSignals:
    """Each is 0 while its features hold still at their centres, but for the first, which is 1.

    Attributes:
        blocks: Where each kind of signal lies among them all.
        factors: [2, products]; which of the numbers make each product. The squares come first.
        indicators: [2, signals of categories]; each one's feature, and its value.
        without: [features, signals]; those that do not depend on each feature.
    """

    def __init__(self, schema: Schema, averaging: Averaging) -> None:
        kinds = list(schema.features.values())
        features = Features(kinds)
        self.angles = features.angles
        self.numbers = np.setdiff1d(np.flatnonzero(~features.is_category), self.angles)
        moving = np.concatenate([self.numbers, self.angles])
        count = len(self.numbers)
        pairs = np.triu_indices(count if count <= MAX_PAIRED else 0, 1)
        self.factors = np.hstack([np.diag_indices(count), pairs])
        indicators = [
            (column, value)
            for column, kind in enumerate(kinds)
            if isinstance(kind, Category)
            for value in range(len(kind.values))
            if value != averaging.centres[column]
        ]
        self.indicators = np.array(indicators, int).reshape(-1, 2).T

        sources = {  # [features that each depends on, signals], block after block
            "one": np.full((1, 1), -1),
            "level": self.numbers[None],
            "product": self.numbers[self.factors],
            "change": moving[None],
            "size of change": moving[None],
            "sine": np.tile(self.angles, 2)[None],  # of each angle, and then of twice each
            "versine": np.tile(self.angles, 2)[None],
            "category": self.indicators[:1],
        }
        stops = np.cumsum([source.shape[1] for source in sources.values()]).tolist()
        self.count: int = stops[-1]
        self.blocks = dict(zip(sources, map(slice, [0, *stops], stops), strict=False))
        columns = np.arange(len(kinds))[:, None, None]
        self.without: Mask = np.hstack([(own != columns).all(1) for own in sources.values()])
