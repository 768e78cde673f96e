"""Training the look-ahead, and scoring it on the answers that users would get."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.data.dataset import HORIZON, Examples
from cloud_trainer.data.features import Columns
from cloud_trainer.data.folds import Fold
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import sample_within, sampler
from cloud_trainer.look_ahead.network import Forecaster, Outlook, Transitions
from cloud_trainer.look_ahead.scores import AheadScores, score_look_ahead
from cloud_trainer.recognizer.calibration import Validated
from cloud_trainer.settings import LookAheadSettings

MIN_WINDOWS = 50  # with later steps, on each side of the split
MAX_VALIDATED = 2500
STRETCHES = 35  # of the training windows, in their tracks' order
STOPPING_EVERY = 7  # of those say when to stop
UNSEEN_CHANGES = 0.3  # from each label, so that any change stays possible

Error = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # of the parts that `_on_device` gives


@dataclass(frozen=True)
class TrainedLookAhead:
    model: Outlook
    scores: AheadScores  # on the fold, which had no part in it


def train_look_ahead(
    run: Run,
    fold: Fold,
    settings: LookAheadSettings,
    unlabelled: Examples | None = None,
) -> Outlook | None:
    """It learns from true labels alone, so it goes with any recognizer, with memory or without.

    The forecaster needs no label, so it learns from the `unlabelled` windows too. None where the
    tracks are too short, or hold categories alone.
    """
    usable = fold.examples[fold.examples.has_future() & ~fold.is_held_out]
    if len(usable) < MIN_WINDOWS or not Columns(usable.schema).count:
        return None
    stops = torch.arange(len(usable)) * STRETCHES // len(usable) % STOPPING_EVERY == 0
    training = usable[~stops]
    stopping = sample_within(usable[stops].subsample(MAX_VALIDATED))
    run.reseed("forecaster")
    sample = sample_within(training.subsample(MAX_VALIDATED))
    forecaster = Forecaster(sample, settings.width).to(run.device)
    transitions = Transitions(forecaster, usable.schema.window, settings.width, _counts(usable))
    transitions.to(run.device)

    def forecast_error(windows: Tensor, later_steps: Tensor, *_: Tensor) -> Tensor:
        error: Tensor = forecaster(windows) - forecaster.movements(windows, later_steps)
        return (error.abs() / forecaster.unit).mean((1, 2))

    def change_error(windows: Tensor, _: Tensor, labels: Tensor, later_labels: Tensor) -> Tensor:
        from_any = transitions.logits(windows).permute(3, 1, 2, 0)  # [n, HORIZON, now, later]
        logits = from_any.take_along_dim(labels[:, None, None, None], 2)[:, :, 0]
        return F.cross_entropy(logits.mT, later_labels, reduction="none").mean(1)

    stopping_parts = _on_device(run, stopping)
    stopping_weights = stopping.weights().to(run.device)

    def train(
        stage: str, module: nn.Module, error: Error, data: list[Examples], steps: int
    ) -> None:
        sets = [_on_device(run, examples) for examples in data]
        parts = sets[0] if len(sets) == 1 else list(map(torch.cat, zip(*sets, strict=True)))
        weights = torch.cat([examples.weights() for examples in data])
        draw = sampler(weights.to(run.device), settings.batch)

        def loss() -> Tensor:
            rows = draw()
            return error(*(part[rows] for part in parts)).mean()

        def validate() -> Tensor:
            return error(*stopping_parts) @ stopping_weights

        rate = settings.learning_rate
        fit(run, stage, module, loss, steps=steps, learning_rate=rate, validate=validate)
        module.requires_grad_(False)

    moving = [training]
    if unlabelled is not None:
        is_usable = unlabelled.has_future() & (unlabelled.labels >= 0)
        is_usable &= ~fold.of(unlabelled).is_held_out
        moving += [sample_within(unlabelled[is_usable])] if is_usable.any() else []
    train("forecaster", forecaster, forecast_error, moving, settings.steps)
    train("look-ahead-head", transitions, change_error, [training], max(1, settings.steps // 4))
    return Outlook(forecaster, transitions)


def with_scores(model: Outlook | None, fold: Fold, answers: Validated) -> TrainedLookAhead | None:
    """None too where the fold that it was trained without has too little to score it on."""
    tested = answers.examples
    is_tested = fold.of(tested).is_held_out & tested.has_future() & (tested.labels >= 0)
    if model is None or is_tested.sum() < MIN_WINDOWS:
        return None
    present = answers.probabilities[is_tested]
    tested = tested[is_tested]
    scores = score_look_ahead(tested, present, *model.predict(tested.windows, present))
    return TrainedLookAhead(model, scores)


def _counts(examples: Examples) -> Tensor:
    """[HORIZON, now, later]: how often each label follows each."""
    count = len(examples.names)
    cells = (torch.arange(HORIZON) * count + examples.labels[:, None]) * count
    counts = (cells + examples.later_labels).flatten().bincount(minlength=HORIZON * count**2)
    return counts.reshape(HORIZON, count, count) + torch.eye(count) + UNSEEN_CHANGES / count


def _on_device(run: Run, examples: Examples) -> list[Tensor]:
    parts = (examples.windows, examples.later_steps, examples.labels, examples.later_labels)
    return [part.to(run.device) for part in parts]
