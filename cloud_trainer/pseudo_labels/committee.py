"""The strong models that label synthetic windows together, and how much say each has."""

import torch
from scipy.optimize import minimize
from torch import Tensor

from cloud_trainer.data.dataset import Examples, effective_count
from cloud_trainer.fitting.run import Run
from cloud_trainer.pseudo_labels.members import Committee, LogProbs, new_members
from cloud_trainer.pseudo_labels.sources import Drawn
from cloud_trainer.recognizer.network import Recognizer
from cloud_trainer.recognizer.train import TrainingSet, train_recognizer
from cloud_trainer.settings import CommitteeSettings, RecognizerSettings
from edge_runtime.arrays import Floats

RECOGNIZER = "recognizer on drawn labels"
PRIOR_WEIGHTS = {
    "boosted trees": 0.3,
    "weighted naive Bayes": 0.3,
    "random convolutions": 0.2,
    RECOGNIZER: 0.2,
}
MEMBER_REAL_SHARE = 0.4
PRIOR_GROUPS = 2.0  # the prior counts as much as this many groups
SHARPNESS_COST = 0.1  # keeps the weights finite where no fold makes a mistake

Weights = dict[str, float]


def train_member(
    run: Run, real: Examples, drawn: Drawn, settings: RecognizerSettings
) -> Recognizer:
    """A recognizer to which synthetic windows keep their labels, as if other aircraft flew them."""
    data = TrainingSet.as_drawn(real, *drawn).with_real(real, MEMBER_REAL_SHARE)
    return train_recognizer(run, data, settings, settings.real_steps, "member-recognizer")


def fit_committee(
    examples: Examples, recognizer: Recognizer, settings: CommitteeSettings, seed: int
) -> Committee:
    """`recognizer` comes from `train_member`."""
    members = new_members(settings, seed)
    fitted = {name: member.fit(examples).predict_proba for name, member in members.items()}
    return fitted | {RECOGNIZER: recognizer.predict_proba}


def combine(log_probs: LogProbs, weights: Weights) -> Tensor:
    """The committee's probabilities: a weighted product of its members'."""
    return torch.stack([weights[name] * log_probs[name] for name in log_probs]).sum(0).softmax(1)


def weigh_members(log_probs: LogProbs, examples: Examples) -> Weights:
    """The weights under which out-of-fold answers fit best, nearer to even the fewer the groups."""
    stacked = torch.stack(list(log_probs.values()), -1).double()  # [n, labels, members]
    prior = stacked.new_tensor([PRIOR_WEIGHTS[name] for name in log_probs])
    shares = examples.weights().double()
    effective_groups = effective_count(examples.groups, shares)

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        weights = torch.tensor(values, requires_grad=True)
        right = (stacked @ weights).softmax(1).gather(1, examples.labels[:, None])[:, 0]
        # A Dirichlet prior on the proportions, so that a few lucky groups cannot silence a member.
        unevenness = -(prior / prior.sum()) @ (weights / weights.sum()).log()
        penalty = PRIOR_GROUPS * unevenness + SHARPNESS_COST * weights.sum().square()
        loss = penalty / effective_groups - (right + 1e-3).log() @ shares
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    best = minimize(loss_and_gradient, prior.numpy(), jac=True, bounds=[(1e-4, 3)] * len(prior))
    return dict(zip(log_probs, best.x.tolist(), strict=True))
