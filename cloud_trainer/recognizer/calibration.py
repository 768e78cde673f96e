"""Making confidence mean what it says, from out-of-fold answers, with all labels equally common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from cloud_trainer.data.dataset import Examples, balanced_weights, effective_count
from cloud_trainer.data.folds import Fold, out_of_fold
from edge_runtime.answers import plausible
from edge_runtime.arrays import Floats
from edge_runtime.bundle.manifest import PlausibleSets

TEMPERATURES = (0.5, 20.0)
TEMPERATURE_COST = 0.02  # of its squared logarithm, for one group
BIAS_COST = 0.5  # of a label's squared bias, for one of its groups
POOLED_GROUPS = 30  # a label's threshold is shrunk as if by this many groups of all the labels
HIGHEST_THRESHOLD = 1 / 3  # so likely a label is never ruled out, whatever the coverage allows
FITTED_WINDOWS = 50_000


@dataclass(frozen=True)
class Scaling:
    temperature: float
    bias: Tensor  # [labels]

    def probabilities(self, logits: Tensor) -> Tensor:
        return (logits / self.temperature + self.bias).softmax(1)


@dataclass(frozen=True)
class Validated:
    """Answers whose models, calibration and sets all come from other folds."""

    examples: Examples
    probabilities: Tensor  # [n, labels]
    plausible: Tensor


@dataclass(frozen=True)
class Calibration:
    scaling: Scaling
    sets: PlausibleSets
    validated: Validated


def calibrate(logits: Tensor, folds: Sequence[Fold], coverage: float) -> Calibration:
    """From the recognizers' out-of-fold logits, for whole windows."""
    examples = folds[0].examples

    def fit_on(rows: Tensor) -> tuple[Scaling, PlausibleSets]:
        truth = (examples.labels[rows], examples.groups[rows])
        scaling = fit_scaling(logits[rows], *truth)
        return scaling, fit_plausible_sets(scaling.probabilities(logits[rows]), *truth, coverage)

    probabilities = []
    members = []
    for fold in folds:
        scaling, sets = fit_on(~fold.is_held_out)
        probabilities.append(scaling.probabilities(logits[fold.is_held_out]))
        members.append(sets_of(probabilities[-1], sets))
    validated = Validated(examples, out_of_fold(folds, probabilities), out_of_fold(folds, members))
    return Calibration(*fit_on(torch.ones(len(examples), dtype=torch.bool)), validated)


def equal_prior(names: Sequence[str]) -> tuple[float, ...]:
    return (1 / len(names),) * len(names)


def brier_score(probabilities: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Unlike the log loss it is bounded, so one odd aircraft cannot set the scale of confidence."""
    right = probabilities.gather(1, labels[:, None])[:, 0]
    return (probabilities.square().sum(1) - 2 * right + 1) @ weights


def fit_scaling(logits: Tensor, labels: Tensor, groups: Tensor) -> Scaling:
    """A temperature, and a bias for each label. The fewer the groups, the less either moves."""
    count = logits.shape[1]
    weights = balanced_weights(labels, groups).double()
    temperature_cost = TEMPERATURE_COST / effective_count(groups, weights)
    bias_costs = BIAS_COST / count / _groups_of_labels(labels, groups, weights, count).clamp(min=1)
    rows = slice(None, None, math.ceil(len(labels) / FITTED_WINDOWS))
    logits, labels, weights = logits[rows].double(), labels[rows], weights[rows]
    weights = weights / weights.sum()

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        parameters = torch.tensor(values, requires_grad=True)
        log_temperature, bias = parameters[0], parameters[1:]
        probabilities = (logits / log_temperature.exp() + bias).softmax(1)
        penalty = temperature_cost * log_temperature.square() + bias_costs @ bias.square()
        loss = brier_score(probabilities, labels, weights) + penalty
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    bounds = [np.log(TEMPERATURES), *[(None, None)] * count]
    best = minimize(loss_and_gradient, np.zeros(1 + count), jac=True, bounds=bounds).x
    return Scaling(math.exp(best[0]), torch.from_numpy(best[1:]).float())


def fit_plausible_sets(
    probabilities: Tensor, labels: Tensor, groups: Tensor, coverage: float
) -> PlausibleSets:
    """Conformal prediction: for each label, the highest threshold that lets it in at this rate.

    A label of few groups leans on the others, as its own would give any threshold at all.
    """
    count = probabilities.shape[1]
    true = probabilities.gather(1, labels[:, None])[:, 0]
    needed = true.where(probabilities.argmax(1) != labels, 1).clamp(max=HIGHEST_THRESHOLD)
    thresholds, order = needed.sort(descending=True)
    weights = balanced_weights(labels, groups).double()
    rate = conformal_rank(len(labels), coverage) / len(labels)

    def threshold_under(shares: Tensor) -> float:
        covered = shares[order].cumsum(0)
        return float(thresholds[covered >= rate * covered[-1]][0])

    by_label = []
    for label, own_groups in enumerate(_groups_of_labels(labels, groups, weights, count)):
        own = weights * (labels == label)
        own *= own_groups / own.sum().clamp(min=1e-12)
        by_label.append(threshold_under(own + POOLED_GROUPS * weights))
    pooled = threshold_under(weights)
    return PlausibleSets(coverage=coverage, threshold=pooled, by_label=tuple(by_label))


def sets_of(probabilities: Tensor, sets: PlausibleSets) -> Tensor:
    return torch.from_numpy(plausible(probabilities.numpy(), sets.by_label))


def conformal_rank(count: int, coverage: float) -> int:
    """The rank, from 1, that a fresh score stays within at the rate `coverage`; at most `count`."""
    return min(count, math.ceil((count + 1) * coverage))


def _groups_of_labels(labels: Tensor, groups: Tensor, weights: Tensor, count: int) -> Tensor:
    masks = (labels == label for label in range(count))
    return weights.new_tensor([effective_count(groups[own], weights[own]) for own in masks])
