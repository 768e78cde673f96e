"""The two learnt checks: for wrong units, and for kinds of track that have no label."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.dataset import effective_count
from cloud_trainer.data.sequences import mean_by
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import sampler
from cloud_trainer.memory.network import Tamed
from cloud_trainer.novelty.discriminator import (
    Contrast,
    Discriminator,
    Magnitudes,
    Telling,
    train_discriminator,
)
from cloud_trainer.settings import NoveltySettings

FALSE_ALARM_COST = 20  # in missed rows of another unit
UNIT_LIMITS = torch.arange(2, 22, 0.1)  # in log-odds, like the other limits and scores
KIND_LIMITS = torch.arange(0.5, 20, 0.1)
KIND_FALSE_ALARMS = 0.03  # of held-out labelled windows
FALSE_DISCOVERIES = 0.3  # the most that chance may explain of the unlabelled rows picked out
UNLIKE_WEIGHT = 0.3  # where the labelled rows weigh 1, and the unlabelled ones at most as much
POOLED = 0.7  # of a row's score is the mean of its piece of track
POOLED_RANGE = (-4.0, 6.0)  # so that a few rows cannot decide for a piece
MIN_UNLIKE_ROWS = 50
FOREST_ROWS = 3000
FOREST_TREES = 30
TREE_ROWS = 10_000
LEAF_GROUPS = 4  # a leaf holds the rows of so many, or the trees would learn aircraft by heart
LEAF_SHARES = (0.01, 0.08)  # but no fewer of the rows, and no more
TREES = {
    "n_estimators": 40,
    "num_leaves": 8,
    "learning_rate": 0.2,
    "colsample_bytree": 0.25,
    "reg_lambda": 10,
    "extra_trees": True,
}


@dataclass(frozen=True)
class Sample:
    """Rows drawn so that each label is as common as any other."""

    features: Tensor  # [n, features]
    labels: Tensor  # [n], like the rest
    groups: Tensor
    folds: Tensor  # the number of the one that holds it out
    pieces: Tensor  # of tracks, each likely to be of one kind
    shares: Tensor  # weights that give the labels their own frequency again
    is_real: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def evenly(self) -> Tensor:
        return torch.full((len(self),), 1 / len(self))

    def leading(self, count: int) -> "Sample":
        """With only so many of the features."""
        return replace(self, features=self.features[:, :count])


def check_of_units(
    run: Run, stage: str, labelled: Sample, mistaken: Sample, settings: NoveltySettings
) -> Discriminator:
    """`mistaken` are labelled rows in other units."""
    run.reseed(f"{stage} features")
    data = _contrast(labelled, labelled.evenly(), mistaken, mistaken.evenly())
    scale = Telling(data, settings.features, Magnitudes)

    def fit_and_score(fold: int, training: Contrast, tested: Tensor) -> Tensor:
        network = train_discriminator(run.in_fold(fold), stage, scale, training, settings)
        return network.score(tested)

    known, wrong = _out_of_fold(data, labelled, mistaken, fit_and_score)
    # A fixed rate of false alarms would let one track with a broken sensor set the limit.
    false_alarms = _passing(UNIT_LIMITS, known, labelled.is_real.float())
    found = _passing(UNIT_LIMITS, wrong, mistaken.shares)
    limit = UNIT_LIMITS[(found - FALSE_ALARM_COST * false_alarms).argmax()]
    return train_discriminator(run, stage, scale, data, settings).with_limit(float(limit))


def check_of_kind(
    run: Run, stage: str, labelled: Sample, unlabelled: Sample, settings: NoveltySettings
) -> Discriminator | None:
    """None where the unlabelled rows hold nothing that is unlike the labelled ones.

    Told simply to tell the two apart, a network would learn unlabelled aircraft of known kinds by
    heart. So it learns only those rows that stood out when their own group was held out.
    """
    run.reseed(f"{stage} trees")
    is_unlike = _stand_out(labelled, unlabelled, run.seed)
    if is_unlike.sum() < MIN_UNLIKE_ROWS:
        return None
    shares = unlabelled.shares
    weights = shares.where(~is_unlike, UNLIKE_WEIGHT * shares / shares[is_unlike].sum())
    data = _contrast(labelled, labelled.evenly(), unlabelled, weights)
    data.is_other[len(labelled) :] = is_unlike
    return train_discriminator(run, stage, Telling(data, settings.features, Tamed), data, settings)


def _stand_out(labelled: Sample, unlabelled: Sample, seed: int) -> Tensor:
    """The unlabelled rows that boosted trees tell from labelled ones, as they do few of those."""
    shares = _mixed_like(labelled, unlabelled, seed)
    groups = effective_count(labelled.groups, shares)
    leaf = int(TREE_ROWS * min(max(LEAF_GROUPS / groups, LEAF_SHARES[0]), LEAF_SHARES[1]))

    def fit_and_score(_: int, training: Contrast, tested: Tensor) -> Tensor:
        drawn = training.take(sampler(training.weights, TREE_ROWS)())
        trees = boosted_trees(seed, **TREES).set_params(min_child_samples=leaf, max_bin=31)
        trees.fit(drawn.features.numpy(), drawn.is_other.numpy())
        return torch.tensor(trees.booster_.predict(tested.numpy(), raw_score=True)).float()

    # Rare labels count for more than their share, so that the trees learn them as known too.
    weights = (labelled.evenly() + shares) / 2
    data = _contrast(labelled, weights, unlabelled, unlabelled.shares)
    known, unknown = _out_of_fold(data, labelled, unlabelled, fit_and_score)
    unknown = _pooled(unknown, unlabelled.pieces)
    real_shares = shares * labelled.is_real
    false_alarms = _passing(KIND_LIMITS, _pooled(known, labelled.pieces), real_shares)
    by_chance = false_alarms + 1 / (groups + 1)  # so often a new group passes all that were seen
    found = _passing(KIND_LIMITS, unknown, unlabelled.shares)
    holds = (false_alarms <= KIND_FALSE_ALARMS) & (by_chance <= FALSE_DISCOVERIES * found)
    return unknown > KIND_LIMITS.where(holds, torch.inf).min()


def _mixed_like(labelled: Sample, unlabelled: Sample, seed: int) -> Tensor:
    """Weights that make each label as common as it seems among the unlabelled rows.

    Without them, a known kind would stand out only for being commoner there.
    """
    drawn = torch.randperm(len(labelled))[:FOREST_ROWS]
    forest = ExtraTreesClassifier(FOREST_TREES, min_samples_leaf=3, random_state=seed)
    forest.fit(labelled.features[drawn].numpy(), labelled.labels[drawn].numpy())
    guesses = torch.from_numpy(forest.predict(unlabelled.features.numpy()))
    sizes = labelled.labels.bincount()
    return (guesses.bincount(unlabelled.shares, len(sizes)) / sizes)[labelled.labels]


def _contrast(known: Sample, weights: Tensor, other: Sample, other_weights: Tensor) -> Contrast:
    is_other = torch.arange(len(known) + len(other)) >= len(known)
    features = torch.cat([known.features, other.features])
    return Contrast(features, is_other, torch.cat([weights, other_weights]))


def _out_of_fold(
    data: Contrast,
    known: Sample,
    other: Sample,
    fit_and_score: Callable[[int, Contrast, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """The scores of the two samples in `data`, from models that never saw the rows' groups."""
    folds = torch.cat([known.folds, other.folds])
    scores = torch.zeros(len(folds))
    for number in folds.unique().tolist():
        is_held_out = folds == number
        training = data.take(~is_held_out)
        if len(training.is_other.unique()) == 2:
            scores[is_held_out] = fit_and_score(number, training, data.features[is_held_out])
    return scores[: len(known)], scores[len(known) :]


def _pooled(scores: Tensor, pieces: Tensor) -> Tensor:
    return scores.lerp(mean_by(pieces, scores.clamp(*POOLED_RANGE)), POOLED)


def _passing(limits: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
    """For each limit, the share of the scores that are above it."""
    return (scores > limits[:, None]).float() @ weights / weights.sum()
