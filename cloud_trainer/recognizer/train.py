"""Training a recognizer, on real windows alone or with synthetic ones under soft labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from cloud_trainer.data.dataset import Directions, Examples
from cloud_trainer.data.features import Columns
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import SAMPLE_VALUES, rows_within, sampler
from cloud_trainer.recognizer.network import Reader, Recognizer
from cloud_trainer.settings import RecognizerSettings
from edge_runtime.schema import Schema

REAL_SHARE = 0.05  # of a batch, beside the synthetic windows
CLEAR_CASE_WEIGHT = 0.05
INITIAL_SAMPLE = 8000
# On real windows alone, longer training only memorises them.
REAL_EPOCHS = 80
MIN_REAL_STEPS = 200


@dataclass(frozen=True)
class TrainingSet:
    """Windows, the probabilities to give them, and how often to draw each."""

    schema: Schema
    directions: Directions
    windows: Tensor  # [n, steps, features]
    targets: Tensor  # [n, labels]
    weights: Tensor  # [n]; they sum to 1

    @staticmethod
    def real(examples: Examples) -> "TrainingSet":
        targets = F.one_hot(examples.labels, len(examples.names)).float()
        return TrainingSet(
            examples.schema, examples.directions, examples.windows, targets, examples.weights()
        )

    @staticmethod
    def synthetic(like: Examples, windows: Tensor, targets: Tensor) -> "TrainingSet":
        """Close calls are drawn more often: most windows are clear cases, which teach little."""
        weights = CLEAR_CASE_WEIGHT + (1 - targets.amax(1)).clamp(min=0).sqrt()
        return TrainingSet(like.schema, like.directions, windows, targets, weights / weights.sum())

    @staticmethod
    def as_drawn(like: Examples, windows: Tensor, labels: Tensor) -> "TrainingSet":
        targets = F.one_hot(labels, len(like.names)).float()
        evenly = torch.full(labels.shape, 1 / len(labels))
        return TrainingSet(like.schema, like.directions, windows, targets, evenly)

    def with_real(self, examples: Examples, share: float = REAL_SHARE) -> "TrainingSet":
        real = TrainingSet.real(examples)
        return TrainingSet(
            self.schema,
            self.directions,
            torch.cat([self.windows, real.windows]),
            torch.cat([self.targets, real.targets]),
            torch.cat([(1 - share) * self.weights, share * real.weights]),
        )


def train_recognizer(
    run: Run,
    data: TrainingSet,
    settings: RecognizerSettings,
    steps: int,
    stage: str = "recognizer",
    reader: Reader | None = None,
) -> Recognizer:
    run.reseed(stage)
    shape = (data.schema.window, Columns(data.schema).channels)
    sample_size = min(INITIAL_SAMPLE, rows_within(SAMPLE_VALUES, shape))
    sample = sampler(data.weights, sample_size)().unique()
    recognizer = Recognizer(data.schema, data.directions, data.targets.shape[1], settings, reader)
    recognizer.initialise(data.windows[sample], data.targets[sample].argmax(1))
    recognizer.to(run.device)
    windows = data.windows.to(run.device)
    targets = data.targets.to(run.device)
    draw = sampler(data.weights.to(run.device), settings.batch)

    def loss() -> Tensor:
        rows = draw()
        return F.cross_entropy(recognizer(windows[rows]), targets[rows])

    fit(
        run,
        stage,
        recognizer,
        loss,
        steps=steps,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
    )
    return recognizer.requires_grad_(False)


def train_on_real(run: Run, examples: Examples, settings: RecognizerSettings) -> Recognizer:
    enough = MIN_REAL_STEPS + REAL_EPOCHS * len(examples) // settings.batch
    steps = min(settings.real_steps, enough)
    return train_recognizer(run, TrainingSet.real(examples), settings, steps, "real-recognizer")
