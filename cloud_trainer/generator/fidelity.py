"""How like real windows the generated ones are."""

from itertools import product

import numpy as np
import torch
from msgspec import Struct
from sklearn.metrics import roc_auc_score
from torch import Tensor

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.summaries import peer_summaries
from cloud_trainer.fitting.sampling import windows_within
from cloud_trainer.generator.memorisation import Memorisation, Neighbours
from edge_runtime.arrays import Floats

MAX_WINDOWS = 10_000
MMD_WINDOWS = 2000
FOLDS = 3


class Fidelity(Struct, frozen=True):
    """Generated windows beside held-out real ones."""

    windows: int
    auc: float | None  # of boosted trees telling them apart, ideally 0.5; None with too few groups
    mmd: float  # squared, unbiased, under a Gaussian kernel
    bandwidth: float  # of that kernel: the median distance between standardised windows
    distance_ratio: float
    near_share: float


def measure_fidelity(generated: Tensor, real: Examples, training: Examples) -> Fidelity:
    """Compare generated windows with real ones. Of many long windows, an even sample is used.

    The generator learnt from `training`, has not seen `real`, and made a window for each of those,
    of the same label.
    """
    if len(real) > (limit := windows_within(real)):
        kept = torch.arange(limit) * len(real) // limit
        generated = generated[kept]
        real = real[kept]
    neighbours = Neighbours(training)
    nearness = Memorisation.of(neighbours.distances(generated), neighbours.distances(real.windows))
    rows = torch.randperm(len(real))[:MMD_WINDOWS]
    real_points = neighbours.place(real.windows[rows])
    mmd, bandwidth = squared_mmd(real_points, neighbours.place(generated[rows]))
    auc = _discriminate(round_like(generated.numpy(), real.windows.numpy()), real)
    return Fidelity(len(real), auc, mmd, bandwidth, nearness.distance_ratio, nearness.near_share)


def squared_mmd(x: Tensor, y: Tensor) -> tuple[float, float]:
    """The squared maximum mean discrepancy of two samples of one size, and its bandwidth."""
    bandwidth = float(torch.cdist(x, y).median()) or 1.0

    def similarity(a: Tensor, b: Tensor) -> Tensor:
        kernel = (-torch.cdist(a, b).square() / (2 * bandwidth**2)).exp().double()
        return (kernel.sum() - kernel.trace()) / max(1, len(a) * (len(a) - 1))

    return float(similarity(x, x) + similarity(y, y) - 2 * similarity(x, y)), bandwidth


def round_like(generated: Floats, real: Floats) -> Floats:
    """Round each feature to the real values' decimals or digits, lest those give it away."""
    rounded = generated.astype(float)
    for feature, significant in product(range(real.shape[-1]), (False, True)):
        values = real[..., feature].astype(float)
        for digits in range(6):
            if np.allclose(_round(values, digits, significant), values, rtol=2e-7, atol=0):
                rounded[..., feature] = _round(rounded[..., feature], digits, significant)
                break
    return rounded.astype(np.float32)


def _round(values: Floats, digits: int, significant: bool) -> Floats:
    magnitude = np.floor(np.log10(np.maximum(np.abs(values), 1e-30))) if significant else 0
    unit = 10.0 ** (magnitude - digits)
    rounded: Floats = np.round(values / unit) * unit
    return rounded


def _discriminate(generated: Floats, real: Examples) -> float | None:
    """The AUC of trees that tell generated windows from real ones, over folds of the groups."""
    groups = np.unique(real.groups.numpy(), return_inverse=True)[1]
    if groups.max() < FOLDS:
        return None
    x = peer_summaries(real.schema, np.concatenate([real.windows.numpy(), generated]))
    is_generated = np.arange(len(x)) >= len(real)
    folds = np.tile(groups % FOLDS, 2)
    scores = np.empty(len(x))
    for fold in range(FOLDS):
        trees = boosted_trees(0).fit(x[folds != fold], is_generated[folds != fold])
        scores[folds == fold] = np.asarray(trees.predict_proba(x[folds == fold]))[:, 1]
    return float(roc_auc_score(is_generated, scores))
