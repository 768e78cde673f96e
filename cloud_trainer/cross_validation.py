"""Committees and recognizers trained without each fold, and then in the same way on them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.folds import Fold, out_of_fold
from cloud_trainer.fitting.run import Run
from cloud_trainer.pseudo_labels.committee import (
    Weights,
    combine,
    fit_committee,
    train_member,
    weigh_members,
)
from cloud_trainer.pseudo_labels.members import LogProbs, member_log_probs
from cloud_trainer.pseudo_labels.sources import Drawn, Jittered, WindowSource, synthetic_windows
from cloud_trainer.recognizer.network import Recognizer
from cloud_trainer.recognizer.train import TrainingSet, train_recognizer
from cloud_trainer.settings import RecognizerSettings, Settings


@dataclass(frozen=True)
class CommitteeValidation:
    log_probs: LogProbs  # each member's, out of fold
    probabilities: Tensor  # the committee's, out of fold, under the other folds' weights
    weights: Weights  # from all the folds
    synthetic: list[TrainingSet]  # each fold's, labelled by its own committee


def validate_committee(run: Run, folds: Sequence[Fold], settings: Settings) -> CommitteeValidation:
    """Fit a committee without each fold, and weigh the members by what they say of that fold.

    A generator has seen every fold, so they get jittered windows in its place.
    """
    asked = run.each(ask_committee_without, folds, repeat(settings))
    return weigh_out_of_fold(folds, *zip(*asked, strict=True))


def ask_committee_without(
    run: Run, fold: Fold, settings: Settings
) -> tuple[Tensor, list[LogProbs]]:
    """A fold's synthetic windows, and what its committee says of its held-out ones and of those."""
    run = run.in_fold(fold.number)
    training = fold.training()
    drawn = synthetic_windows(run, Jittered(), training, settings.recognizer.generated)
    asked = [fold.held_out().windows, drawn.windows]
    return drawn.windows, ask_committee(run, training, drawn, asked, settings)


def weigh_out_of_fold(
    folds: Sequence[Fold], synthetic: Sequence[Tensor], answers: Sequence[list[LogProbs]]
) -> CommitteeValidation:
    on_held_out, on_synthetic = zip(*answers, strict=True)
    examples = folds[0].examples
    log_probs = {
        name: out_of_fold(folds, [part[name] for part in on_held_out]) for name in on_held_out[0]
    }
    probabilities = []
    labelled = []
    for fold, windows, own, said in zip(folds, synthetic, on_held_out, on_synthetic, strict=True):
        others = {name: part[~fold.is_held_out] for name, part in log_probs.items()}
        weights = weigh_members(others, fold.training())
        probabilities.append(combine(own, weights))
        labelled.append(TrainingSet.synthetic(examples, windows, combine(said, weights)))
    weights = weigh_members(log_probs, examples)
    return CommitteeValidation(log_probs, out_of_fold(folds, probabilities), weights, labelled)


def train_in_fold(
    run: Run, fold: Fold, synthetic: TrainingSet, settings: RecognizerSettings
) -> Recognizer:
    data = synthetic.with_real(fold.training())
    steps = settings.fold_steps or settings.steps
    return train_recognizer(run.in_fold(fold.number), data, settings, steps)


def start_in_folds(
    run: Run, folds: Sequence[Fold], committee: CommitteeValidation, settings: RecognizerSettings
) -> list[Callable[[], Recognizer]]:
    """For each fold, a function that waits for its recognizer."""
    pairs = zip(folds, committee.synthetic, strict=True)
    return [run.start(train_in_fold, fold, synthetic, settings) for fold, synthetic in pairs]


def train_on_all(
    run: Run, examples: Examples, source: WindowSource, weights: Weights, settings: Settings
) -> Recognizer:
    """The recognizer that ships."""
    drawn = synthetic_windows(run, source, examples, settings.recognizer.generated)
    (log_probs,) = ask_committee(run, examples, drawn, [drawn.windows], settings)
    targets = combine(log_probs, weights)
    data = TrainingSet.synthetic(examples, drawn.windows, targets).with_real(examples)
    return train_recognizer(run, data, settings.recognizer, settings.recognizer.steps)


def ask_committee(
    run: Run, training: Examples, drawn: Drawn, asked: list[Tensor], settings: Settings
) -> list[LogProbs]:
    """What a committee fitted on `training` says of each set of windows. Only that is kept."""
    recognizer = train_member(run, training, drawn, settings.recognizer)

    def fit_and_ask() -> list[LogProbs]:
        committee = fit_committee(training, recognizer, settings.committee, run.seed)
        return [member_log_probs(committee, windows) for windows in asked]

    return run.cached("committee", fit_and_ask, asked)


def out_of_fold_logits(folds: Sequence[Fold], recognizers: Sequence[Recognizer]) -> Tensor:
    pairs = zip(folds, recognizers, strict=True)
    return out_of_fold(folds, [model.predict(fold.held_out().windows) for fold, model in pairs])
