"""The plain summaries of windows that anyone would give to trees."""

from itertools import combinations

import numpy as np

from edge_runtime.arrays import Floats
from edge_runtime.features import Features, short_way
from edge_runtime.schema import Schema


def peer_summaries(schema: Schema, windows: Floats) -> Floats:
    """The mean, extremes and spread of each feature, its changes, and each two angles' gap."""
    changes, gaps = changes_and_gaps(schema, windows)
    return summarise(windows, changes, *gaps)


def changes_and_gaps(schema: Schema, windows: Floats) -> tuple[Floats, list[Floats]]:
    """Each feature's change from step to step, and how far apart each two angles are."""
    angles = Features(schema.features.values()).angles
    changes = np.diff(windows, axis=1)
    changes[..., angles] = short_way(changes[..., angles])
    pairs = combinations(angles, 2)
    return changes, [np.abs(short_way(windows[..., [a]] - windows[..., [b]])) for a, b in pairs]


def summarise(*series: Floats) -> Floats:
    """[n, summaries], of series that are [n, steps, columns]."""
    filled = [part for part in series if part.size]
    measures = (np.mean, np.min, np.max, np.std)
    return np.hstack([measure(part, axis=1) for part in filled for measure in measures])
