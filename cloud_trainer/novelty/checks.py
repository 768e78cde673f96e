"""The two learnt checks: for wrong units, and for kinds of track that have no label."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cloud_trainer.data.sequences import mean_by
from cloud_trainer.fitting.run import Run
from cloud_trainer.memory.network import Tamed
from cloud_trainer.novelty.discriminator import (
    Classes,
    Discriminator,
    Magnitudes,
    train_discriminator,
)
from cloud_trainer.settings import NoveltySettings

UNIT_FALSE_ALARMS = 0.01  # of held-out labelled windows
MIN_UNIT_LIMIT = 2.0  # in log-odds, like the other limits and scores
KIND_FALSE_ALARMS = 0.05
FALSE_DISCOVERIES = 0.5  # the most that chance may explain of the unlabelled rows picked out
MIN_KIND_LIMIT = 0.5
UNLABELLED_WEIGHT = 3.0  # where each label weighs 1
UNLIKE_WEIGHT = 0.3  # where the labelled rows weigh 1, and the unlabelled ones at most as much
POOLED = 0.7  # of a row's score is the mean of its piece of track
POOLED_RANGE = (-4.0, 6.0)  # so that a few rows cannot decide for a piece
MIN_UNLIKE_ROWS = 50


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

    def leading(self, count: int) -> "Sample":
        """With only so many of the features."""
        return replace(self, features=self.features[:, :count])


def check_of_units(
    run: Run, stage: str, labelled: Sample, mistaken: Sample, settings: NoveltySettings
) -> Discriminator:
    """`mistaken` are labelled rows in other units."""
    scale = Magnitudes(labelled.features)
    data = _classes(
        (labelled.features, 0, torch.ones(len(labelled)) / len(labelled)),
        (mistaken.features, 1, torch.ones(len(mistaken)) / len(mistaken)),
    )
    folds = torch.cat([labelled.folds, mistaken.folds])
    scores = _out_of_fold(run, stage, scale, data, folds, settings)[: len(labelled)]
    limit = float(scores[labelled.is_real].quantile(1 - UNIT_FALSE_ALARMS))
    network = train_discriminator(run, stage, scale, data, settings)
    return network.with_limit(max(limit, MIN_UNIT_LIMIT))


def check_of_kind(
    run: Run, stage: str, labelled: Sample, unlabelled: Sample, settings: NoveltySettings
) -> Discriminator | None:
    """None where the unlabelled rows hold nothing that is unlike the labelled ones.

    Told simply to tell the two apart, a network would learn unlabelled aircraft of known kinds by
    heart. So it learns only those rows that stood out when their own group was held out.
    """
    scale = Tamed(labelled.features)
    count = int(labelled.labels.max()) + 1
    evenly = torch.ones(len(labelled)) / len(labelled)
    data = _classes(
        (labelled.features, labelled.labels, count * evenly),
        (unlabelled.features, count, UNLABELLED_WEIGHT * unlabelled.shares),
    )
    folds = torch.cat([labelled.folds, unlabelled.folds])
    scores = _out_of_fold(run, stage, scale, data, folds, settings)
    scores -= torch.tensor(UNLABELLED_WEIGHT).log()
    known = _pooled(scores[: len(labelled)], labelled.pieces)
    unknown = _pooled(scores[len(labelled) :], unlabelled.pieces)

    real = labelled.is_real
    is_unlike = unknown > _limit(known[real], labelled.shares[real], unknown, unlabelled.shares)
    if is_unlike.sum() < MIN_UNLIKE_ROWS:
        return None
    is_alike = unknown < 0
    unlike_shares = unlabelled.shares[is_unlike] / unlabelled.shares[is_unlike].sum()
    sifted = _classes(
        (labelled.features, 0, evenly),
        (unlabelled.features[is_alike], 0, unlabelled.shares[is_alike]),
        (unlabelled.features[is_unlike], 1, UNLIKE_WEIGHT * unlike_shares),
    )
    return train_discriminator(run, stage, scale, sifted, settings)


def _classes(*parts: tuple[Tensor, Tensor | int, Tensor]) -> Classes:
    """Join features, their class or classes, and their weights."""
    features, classes, weights = zip(*parts, strict=True)
    spread = [torch.as_tensor(own).expand(len(w)) for own, w in zip(classes, weights, strict=True)]
    return Classes(torch.cat(features), torch.cat(spread), torch.cat(weights))


def _out_of_fold(
    run: Run, stage: str, scale: nn.Module, data: Classes, folds: Tensor, settings: NoveltySettings
) -> Tensor:
    """Each row's score from a network that never saw its group."""
    scores = torch.zeros(len(folds))
    for number in folds.unique().tolist():
        is_held_out = folds == number
        training = data.take(~is_held_out)
        if (training.classes == data.classes.max()).any():
            network = train_discriminator(run.in_fold(number), stage, scale, training, settings)
            scores[is_held_out] = network.score(data.features[is_held_out])
    return scores


def _pooled(scores: Tensor, pieces: Tensor) -> Tensor:
    return scores.lerp(mean_by(pieces, scores.clamp(*POOLED_RANGE)), POOLED)


def _limit(known: Tensor, known_shares: Tensor, unknown: Tensor, unknown_shares: Tensor) -> float:
    """The lowest that few labelled rows pass, and clearly more of the unlabelled ones."""
    limits = MIN_KIND_LIMIT + torch.arange(200)[:, None] / 10
    by_chance = (known > limits).float() @ known_shares / known_shares.sum()
    found = (unknown > limits).float() @ unknown_shares
    holds = (by_chance <= KIND_FALSE_ALARMS) & (by_chance <= FALSE_DISCOVERIES * found)
    return float(limits[holds].min()) if holds.any() else torch.inf
