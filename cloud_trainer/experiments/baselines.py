"""What one would try without this product: each at its library's defaults, with our weights."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import combinations
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from edge_runtime.arrays import Floats
from edge_runtime.features import Features, short_way
from edge_runtime.schema import Schema

MINIROCKET = "MiniRocket"
SHORTEST_FOR_MINIROCKET = 10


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


def baseline_answers(training: Examples, test: Tensor, seed: int) -> Iterator[tuple[str, Tensor]]:
    """Each baseline's name, and the labels that it gives to the `test` windows."""
    weights = training.weights().numpy() * len(training)
    for name, (*transforms, classifier) in _baselines(training.schema, seed).items():
        features = make_pipeline(*transforms)
        x = features.fit_transform(training.windows.numpy())
        classifier.fit(x, training.labels.numpy(), sample_weight=weights)
        yield name, torch.from_numpy(classifier.predict(features.transform(test.numpy())))


def _baselines(schema: Schema, seed: int) -> dict[str, list[Any]]:
    """Each one's transforms and classifier. MiniRocket is among them if aeon is installed."""
    flattened = FunctionTransformer(lambda windows: windows.reshape(len(windows), -1))
    summaries = FunctionTransformer(partial(peer_summaries, schema))
    boosted = partial(HistGradientBoostingClassifier, random_state=seed)
    extra = ExtraTreesClassifier(300, random_state=seed, n_jobs=-1)
    baselines = {
        "boosted trees, raw": [flattened, boosted()],
        "boosted trees, summaries": [summaries, boosted()],
        "extra trees, summaries": [summaries, extra],
    }
    if find_spec("aeon"):
        from aeon.transformations.collection.convolution_based import MiniRocket

        # The parts of aeon's MiniRocketClassifier, which itself takes no sample weights.
        baselines[MINIROCKET] = [
            FunctionTransformer(_for_minirocket),
            MiniRocket(n_kernels=2000, random_state=seed, n_jobs=-1),
            StandardScaler(with_mean=False),
            RidgeClassifierCV(alphas=np.logspace(-3, 3, 10)),
        ]
    return baselines


def _for_minirocket(windows: Floats) -> Floats:
    """[n, features, steps], with the last step repeated where there are too few."""
    missing = max(0, SHORTEST_FOR_MINIROCKET - windows.shape[1])
    return np.pad(windows, [(0, 0), (0, missing), (0, 0)], "edge").transpose(0, 2, 1)
