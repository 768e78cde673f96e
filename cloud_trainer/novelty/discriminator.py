"""A small network that tells rows of some other kind from the labelled ones."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.data.features import safe_std
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import in_chunks, sampler
from cloud_trainer.recognizer.layers import Dense
from cloud_trainer.recognizer.operations import standardised
from cloud_trainer.recognizer.thresholds import PLACING_ROWS, Splits
from cloud_trainer.settings import NoveltySettings

SMALLEST = 3e-4  # of a feature's mean size; below this, it is as good as 0
MIN_SPREAD = 0.1  # of its logarithm
NOISE = 0.25  # on the scaled features
WEIGHT_DECAY = 0.05


class Magnitudes(nn.Module):
    """Nearly the log of each feature's size, so that another unit is a shift. [features, batch]."""

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        floor = SMALLEST * sample.abs().mean(0).clamp(min=1e-20)
        roots = _sixteenth_root(sample.abs() + floor)
        centre = roots.mean(0)
        self.floor = nn.Buffer(floor[:, None])
        self.centre = nn.Buffer(centre[:, None])
        self.gain = nn.Buffer(1 / safe_std(roots).maximum(MIN_SPREAD / 16 * centre)[:, None])

    def forward(self, features: Tensor) -> Tensor:
        return standardised(_sixteenth_root(features.abs() + self.floor), self.centre, self.gain)


def _sixteenth_root(sizes: Tensor) -> Tensor:
    """Within a few decades it has a logarithm's shape, at a fifth of its cost."""
    return sizes.sqrt().sqrt().sqrt().sqrt()


class Contrast(NamedTuple):
    """Rows of two kinds, to learn to tell apart."""

    features: Tensor  # [n, features]
    is_other: Tensor  # [n]
    weights: Tensor

    def take(self, rows: Tensor) -> "Contrast":
        return Contrast._make(part[rows] for part in self)


class Telling(nn.Module):
    """Only the features that best tell a contrast's two kinds apart, on a scale of the known."""

    def __init__(self, data: Contrast, count: int, scale: Callable[[Tensor], nn.Module]) -> None:
        super().__init__()
        drawn = data.take(sampler(data.weights, PLACING_ROWS)())
        self.chosen = nn.Buffer(Splits(drawn.features, drawn.is_other).most_telling(count))
        self.scale = scale(data.features[~data.is_other][:, self.chosen])

    def forward(self, features: Tensor) -> Tensor:
        scaled: Tensor = self.scale(features.index_select(0, self.chosen))
        return scaled


class Discriminator(nn.Module):
    """[features, batch] to the log-odds of the other kind, [batch]."""

    def __init__(self, scale: Telling, width: int) -> None:
        super().__init__()
        self.scale = scale
        self.hidden = Dense(len(scale.chosen), width)
        self.classify = Dense(width, 1, gain=0.3)

    def forward(self, features: Tensor) -> Tensor:
        return self.log_odds(self.scale(features))

    def log_odds(self, scaled: Tensor) -> Tensor:
        log_odds: Tensor = self.classify(self.hidden(scaled).relu())
        return log_odds[0]

    def score(self, table: Tensor) -> Tensor:
        """[n, features] to [n], on the CPU."""
        return in_chunks(lambda part: self(part.T), self.hidden.weight.device, table)

    def with_limit(self, limit: float) -> "Discriminator":
        """Shift its scores, so that they pass 0 where they passed the `limit`."""
        self.classify.bias.sub_(limit)
        return self


def train_discriminator(
    run: Run, stage: str, scale: Telling, data: Contrast, settings: NoveltySettings
) -> Discriminator:
    run.reseed(stage)
    network = Discriminator(scale, settings.width).to(run.device)
    scaled = scale(data.features.T.to(run.device)).T.contiguous()
    targets = data.is_other.float().to(run.device)
    draw = sampler(data.weights.to(run.device), settings.batch)

    def loss() -> Tensor:
        rows = draw()
        inputs = scaled[rows]
        inputs += NOISE * torch.randn_like(inputs)
        return F.binary_cross_entropy_with_logits(network.log_odds(inputs.T), targets[rows])

    steps, rate = settings.steps, settings.learning_rate
    fit(run, stage, network, loss, steps=steps, learning_rate=rate, weight_decay=WEIGHT_DECAY)
    return network.requires_grad_(False)
