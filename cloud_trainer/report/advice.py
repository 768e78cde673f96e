"""What to do next: the tracks that went worst, doubtful labels, and whether to label more."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor

from cloud_trainer.data.tracks import Origins
from cloud_trainer.metrics import Difference, paired_recalls
from cloud_trainer.novelty.checks import Sample
from cloud_trainer.recognizer.calibration import Validated
from edge_runtime.arrays import Ints, Mask

WORST_TRACKS = 5
SUSPECTS = 20
SUSPECT_BELOW = 0.1  # the mean probability of a stretch's own label
SUSPECT_ABOVE = 0.8  # and of another
TREES = 30
TREE_ROWS = 3000


@dataclass(frozen=True)
class Stretch:
    """Windows of one track under one label, and what models that never saw them answered."""

    id: str
    start: float  # seconds
    end: float
    rows: Ints  # among the validated windows
    label: int
    other: int  # the likeliest of the other labels
    other_belief: float  # its mean probability
    wrong: float  # the share of its answers
    cost: float  # to the balanced accuracy


@dataclass(frozen=True)
class Misread:
    """The costliest come first."""

    worst: list[Stretch]
    suspects: list[Stretch]  # whose labels look wrong


def misread_stretches(answers: Validated, origins: Origins) -> Misread:
    labels = answers.examples.labels.numpy()
    probabilities = answers.probabilities.numpy()
    opens = (np.diff(origins.track, prepend=-1) != 0) | (np.diff(labels, prepend=-2) != 0)
    starts = np.flatnonzero(opens)
    sizes = np.diff(starts, append=len(labels))
    own = labels[starts]
    mistakes = np.add.reduceat(probabilities.argmax(1) != labels, starts, dtype=int)
    costs = np.where(own < 0, 0, mistakes / np.bincount(labels + 1)[own + 1])
    costs /= probabilities.shape[1]
    beliefs = np.add.reduceat(probabilities, starts) / sizes[:, None]  # [stretches, labels]
    is_own = np.arange(beliefs.shape[1]) == own[:, None]
    others = np.where(is_own, 0, beliefs)

    def stretch(at: int) -> Stretch:
        rows = starts[at] + np.arange(sizes[at])
        return Stretch(
            id=origins.ids[origins.track[rows[0]]],
            start=origins.times[rows[0]],
            end=origins.times[rows[-1]],
            rows=rows,
            label=own[at],
            other=others[at].argmax(),
            other_belief=others[at].max(),
            wrong=mistakes[at] / sizes[at],
            cost=costs[at],
        )

    ranked = np.argsort(-costs, kind="stable")[: np.count_nonzero(costs)]
    is_suspect = ((beliefs * is_own).sum(1) < SUSPECT_BELOW) & (others.max(1) > SUSPECT_ABOVE)
    return Misread(
        worst=list(map(stretch, ranked[:WORST_TRACKS])),
        suspects=list(map(stretch, ranked[is_suspect[ranked]][:SUSPECTS])),
    )


def gain_from_doubling(sample: Sample, seed: int) -> Difference:
    """A quick forest's balanced accuracy, out of fold, from half of the groups and from them all.

    What the second half added is the best guess at what as many again would add, at most.
    """
    random = np.random.default_rng(seed)
    tested = []
    by_half = []
    by_all = []
    for number in sample.folds.unique().tolist():
        is_training = (sample.folds != number).numpy()
        rows = torch.nonzero(sample.is_real & (sample.folds == number))[:, 0]
        if not len(rows) or not is_training.any():
            continue
        with_all = _is_right(sample, np.flatnonzero(is_training), rows, random)
        for half in _halves(sample, is_training, random):
            tested.append(rows)
            by_half.append(_is_right(sample, half, rows, random))
            by_all.append(with_all)
    rows = torch.cat(tested)
    rights = (torch.cat(by_half), torch.cat(by_all))
    return paired_recalls(*rights, sample.labels[rows], sample.groups[rows])[0]


def _halves(sample: Sample, is_training: Mask, random: np.random.Generator) -> list[Ints]:
    """Rows of every other group of each label. A label's only group is in both."""
    rows = pd.DataFrame({"label": sample.labels.numpy(), "group": sample.groups.numpy()})
    rows = rows[is_training]
    shuffled = rows["group"].map(pd.Series(random.random(rows["group"].max() + 1)))
    rank = shuffled.groupby(rows["label"]).rank(method="dense")
    is_only = rank.groupby(rows["label"]).transform("max") == 1
    return [rows.index[is_only | (rank % 2 == side)].to_numpy() for side in range(2)]


def _is_right(
    sample: Sample, training: Ints, tested: Tensor, random: np.random.Generator
) -> Tensor:
    training = random.permutation(training)[:TREE_ROWS]
    forest = ExtraTreesClassifier(
        TREES, min_samples_leaf=3, class_weight="balanced", random_state=random.integers(2**31)
    )
    forest.fit(sample.features.numpy()[training], sample.labels.numpy()[training])
    return (
        torch.from_numpy(forest.predict(sample.features[tested].numpy())) == sample.labels[tested]
    )
