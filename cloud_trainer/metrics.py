"""How well a recognizer's probabilities match the true labels."""

from collections.abc import Sequence

import numpy as np
import torch
from msgspec import Struct
from scipy.sparse import coo_array
from scipy.stats import t as student
from torch import Tensor

RESAMPLES = 500
TAIL = 0.025  # on each side of an interval
CALIBRATION_BINS = 15


class Estimate(Struct, frozen=True):
    """A figure with its 95% interval, from resampling whole groups."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high


class Difference(Struct, frozen=True):
    """A figure under two models, and the 95% interval of its gain, from resampling whole groups."""

    before: float
    now: float
    low: float
    high: float


class LabelScores(Struct, frozen=True):
    windows: int
    groups: int
    precision: Estimate
    recall: Estimate
    f1: Estimate
    set_coverage: float


class Scores(Struct, frozen=True):
    """Calibration and the sets are scored under the prior that the probabilities assume."""

    windows: int
    accuracy: float
    balanced_accuracy: float
    accuracy_interval: tuple[float, float]
    balanced_accuracy_interval: tuple[float, float]
    calibration_error: float
    set_coverage: float
    mean_set_size: float
    labels: dict[str, LabelScores]  # those that occur
    confusion: list[list[int]]  # [true][answered]


def accuracy(answered: Tensor, labels: Tensor) -> float:
    return float((answered == labels).double().mean())


def balanced_accuracy(answered: Tensor, labels: Tensor) -> float:
    """The mean recall of the labels that occur."""
    hits = labels.bincount((answered == labels).double())
    return float((hits / labels.bincount()).nanmean())


def calibration_error(probabilities: Tensor, labels: Tensor, weights: Tensor) -> float:
    """The gap between confidence and accuracy, over bins of equal width. `weights` sum to 1."""
    confidence, answered = probabilities.max(1)
    bins = (confidence * CALIBRATION_BINS).long().clamp(max=CALIBRATION_BINS - 1)
    gaps = bins.bincount(weights * (confidence.double() - (answered == labels).double()))
    return float(gaps.abs().sum())


def changes_per_100(answered: Tensor, tracks: Tensor) -> float:
    """How often an answer differs from the one before it, for answers track after track."""
    return 100 * float((answered.diff() != 0)[tracks.diff() == 0].double().mean().nan_to_num())


def score(
    probabilities: Tensor,
    plausible: Tensor,
    labels: Tensor,
    groups: Tensor,
    names: Sequence[str],
    prior: Sequence[float] = (),
) -> Scores:
    """Score answers, [n, labels] each, against the true `labels` of windows from these `groups`.

    Without a `prior`, the labels count as often as they occur.
    """
    count = len(names)
    sizes = labels.bincount(minlength=count).double()
    weights = (sizes.new_tensor(prior) / sizes if prior else torch.ones_like(sizes))[labels]
    weights /= weights.sum()
    covered = plausible.gather(1, labels[:, None])[:, 0].double()
    answers = probabilities.argmax(1)
    distinct, groups = groups.unique(return_inverse=True)
    shape = (count, len(distinct))
    right = answers == labels
    hits, _ = _resample(labels[right], groups[right], shape)  # [1 + RESAMPLES, labels]
    actual, actual_groups = _resample(labels, groups, shape)
    answered, answered_groups = _resample(answers, groups, shape)

    overall = _estimate(hits.sum(1) / actual.sum(1), len(distinct))
    balanced = _estimate((hits / actual).nanmean(1), len(distinct))
    by_label = {
        name: LabelScores(
            windows=int(actual[0, i]),
            groups=actual_groups[i],
            precision=_estimate(hits[:, i] / answered[:, i], answered_groups[i]),
            recall=_estimate(hits[:, i] / actual[:, i], actual_groups[i]),
            f1=_estimate(2 * hits[:, i] / (actual[:, i] + answered[:, i]), actual_groups[i]),
            set_coverage=float(covered[labels == i].mean()),
        )
        for i, name in enumerate(names)
        if actual[0, i]
    }
    confusion = (labels * count + answers).bincount(minlength=count**2)
    return Scores(
        windows=len(labels),
        accuracy=overall.value,
        balanced_accuracy=balanced.value,
        accuracy_interval=overall.interval,
        balanced_accuracy_interval=balanced.interval,
        calibration_error=calibration_error(probabilities, labels, weights),
        set_coverage=float(covered @ weights),
        mean_set_size=float(plausible.sum(1).double() @ weights),
        labels=by_label,
        confusion=confusion.reshape(count, count).tolist(),
    )


def paired_recalls(
    was_right: Tensor, is_right: Tensor, labels: Tensor, groups: Tensor
) -> tuple[Difference, dict[int, Difference]]:
    """Two models' balanced accuracy on the same rows, and the recall of each label that occurs."""
    distinct, groups = groups.unique(return_inverse=True)
    shape = (int(labels.max()) + 1, len(distinct))
    actual, actual_groups = _resample(labels, groups, shape)
    before, now = (
        _resample(labels[right], groups[right], shape)[0] / actual  # [1 + RESAMPLES, labels]
        for right in (was_right, is_right)
    )
    overall = _difference(before.nanmean(1), now.nanmean(1), len(distinct))
    occurring = [label for label, count in enumerate(actual_groups) if count]
    return overall, {i: _difference(before[:, i], now[:, i], actual_groups[i]) for i in occurring}


def _difference(before: Tensor, now: Tensor, groups: int) -> Difference:
    """Resampling a few groups understates their spread, so the interval is Student's."""
    gains = now - before
    resampled = gains[1:][gains[1:].isfinite()]
    reach = 2.0  # one group says nothing of another
    if groups > 1:
        error = float(resampled.std()) * (groups / (groups - 1)) ** 0.5
        reach = error * float(student.ppf(1 - TAIL, groups - 1))
    gain = float(gains[0])
    return Difference(float(before[0]), float(now[0]), max(gain - reach, -1), min(gain + reach, 1))


def _resample(labels: Tensor, groups: Tensor, shape: tuple[int, int]) -> tuple[Tensor, list[int]]:
    """Each label's count as it is and in Poisson resamples of the groups; and its number of groups.

    `shape` is how many labels and groups there are. Every call draws the same resamples.
    """
    entries = (np.ones(len(labels)), (labels.numpy(), groups.numpy()))
    counts = coo_array(entries, shape=shape).tocsr()
    random = np.random.default_rng(0)
    resampled = [counts @ random.poisson(size=shape[1]) for _ in range(RESAMPLES)]
    return torch.from_numpy(np.stack([counts.sum(1), *resampled])), (counts > 0).sum(1).tolist()


def _estimate(values: Tensor, groups: int) -> Estimate:
    """From a figure and then its resamples, which rest on so many groups.

    Resampling cannot show a kind of group that the data lacks, and a few groups may well miss a
    common kind. So the interval allows for the largest such share being all wrong, or all right.
    """
    value = float(values[0].nan_to_num())
    seen = TAIL ** (1 / groups) if groups else 0.0
    tails = values.new_tensor([TAIL, 1 - TAIL])
    low, high = values.nanquantile(tails).nan_to_num().tolist()
    return Estimate(value, min(low, seen * value), max(high, 1 - seen * (1 - value)))
