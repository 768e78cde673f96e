"""What one would try without this product: classifiers from libraries, under our weights."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.folds import Fold
from cloud_trainer.data.summaries import peer_summaries
from cloud_trainer.metrics import balanced_accuracy
from cloud_trainer.recognizer.signals import Encoder
from edge_runtime.arrays import Floats, Ints

MINIROCKET = "MiniRocket"
SHORTEST_SERIES = 10  # that aeon's kernels take
MAX_KERNEL_WINDOWS = 4000  # where the work grows as their square

Answered = Iterator[tuple[str, Tensor]]  # each row's name, and the label that it gives each window


def baseline_answers(folds: Sequence[Fold], test: Tensor, seed: int) -> Answered:
    examples = folds[0].examples
    for name, peer in _peers(examples, seed).items():
        training = examples.subsample(peer.max_windows)
        weights = training.weights().numpy() * len(training)
        x = peer.features.fit_transform(training.windows.numpy())
        classifier = peer.classifier
        if peer.choices:
            masks = [fold.of(training).is_held_out.numpy() for fold in folds]
            splits = [((~mask).nonzero()[0], mask.nonzero()[0]) for mask in masks if mask.any()]
            classifier = GridSearchCV(classifier, peer.choices, scoring=_mean_recall, cv=splits)
        weighted = {"sample_weight": weights} if peer.takes_weights else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The scoring .* does not support sample_weight")
            classifier.fit(x, training.labels.numpy(), **weighted)
        parts = (peer.features.transform(part.numpy()) for part in test.split(peer.at_once))
        yield name, torch.from_numpy(np.concatenate(list(map(classifier.predict, parts))))


@dataclass(frozen=True)
class _Peer:
    features: Any
    classifier: Any
    choices: dict[str, list[Any]] | None = None  # of settings, made on the folds
    max_windows: int = sys.maxsize
    at_once: int = 50_000
    takes_weights: bool = True


def _peers(examples: Examples, seed: int) -> dict[str, _Peer]:
    encoder = Encoder(examples.schema, examples.directions)

    def encode(windows: Floats) -> Floats:
        return encoder.forward(torch.from_numpy(windows)).summary().T.numpy()

    flattened = FunctionTransformer(lambda windows: windows.reshape(len(windows), -1))
    summaries = FunctionTransformer(partial(peer_summaries, examples.schema))
    encoded = make_pipeline(FunctionTransformer(encode), StandardScaler())
    boosted = partial(HistGradientBoostingClassifier, random_state=seed)
    extra = ExtraTreesClassifier(300, random_state=seed, n_jobs=-1)
    tree = DecisionTreeClassifier(random_state=seed)
    peers = {
        "boosted trees, raw": _Peer(flattened, boosted()),
        "boosted trees, summaries": _Peer(summaries, boosted()),
        "extra trees, summaries": _Peer(summaries, extra),
        "SVM": _Peer(encoded, SVC(), {"C": [0.3, 3.0, 30.0]}, MAX_KERNEL_WINDOWS),
        "decision tree": _Peer(encoded, tree, {"max_leaf_nodes": [16, 64, 256, 1024]}, 20_000),
    }
    return peers | _from_aeon(seed) if find_spec("aeon") else peers


def _from_aeon(seed: int) -> dict[str, _Peer]:
    from aeon.classification.convolution_based import MultiRocketHydraClassifier
    from aeon.classification.interval_based import QUANTClassifier
    from aeon.transformations.collection.convolution_based import MiniRocket

    series = FunctionTransformer(_as_series)
    # The parts of aeon's MiniRocketClassifier, which itself takes no sample weights.
    kernels = MiniRocket(n_kernels=2000, random_state=seed, n_jobs=-1)
    minirocket = make_pipeline(series, kernels, StandardScaler(with_mean=False))
    ridge = RidgeClassifierCV(alphas=np.logspace(-3, 3, 10))
    options = {"class_weight": "balanced", "random_state": seed}
    unweighted = partial(_Peer, series, at_once=2000, takes_weights=False)
    return {
        MINIROCKET: _Peer(minirocket, ridge),
        "QUANT": unweighted(QUANTClassifier(**options), max_windows=20_000),
        "MultiRocket-Hydra": unweighted(
            MultiRocketHydraClassifier(**options), max_windows=MAX_KERNEL_WINDOWS
        ),
    }


def _mean_recall(classifier: Any, x: Floats, labels: Ints) -> float:
    return balanced_accuracy(torch.from_numpy(classifier.predict(x)), torch.from_numpy(labels))


def _as_series(windows: Floats) -> Floats:
    """[n, features, steps], with the last step repeated where there are too few."""
    missing = max(0, SHORTEST_SERIES - windows.shape[1])
    return np.pad(windows, [(0, 0), (0, missing), (0, 0)], "edge").transpose(0, 2, 1)
