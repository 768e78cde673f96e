"""A small network that tells rows of some other kind from the labelled ones."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.data.features import safe_std
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import in_chunks, sampler
from cloud_trainer.recognizer.layers import Dense
from cloud_trainer.settings import NoveltySettings

SMALLEST = 3e-4  # of a feature's mean size; below this, it is as good as 0
NOISE = 0.25  # on the scaled features
WEIGHT_DECAY = 0.05


class Magnitudes(nn.Module):
    """The logarithm of each feature's size, so that another unit is a shift. [features, batch]."""

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        floor = SMALLEST * sample.abs().mean(0).clamp(min=1e-20)
        logarithms = (sample.abs() + floor).log()
        self.floor = nn.Buffer(floor[:, None])
        self.centre = nn.Buffer(logarithms.mean(0)[:, None])
        self.gain = nn.Buffer(1 / safe_std(logarithms).clamp(min=0.1)[:, None])

    def forward(self, features: Tensor) -> Tensor:
        return ((features.abs() + self.floor).log() - self.centre) * self.gain


class Discriminator(nn.Module):
    """[features, batch] to the log-odds of its last class over the likeliest other, [batch]."""

    def __init__(self, scale: nn.Module, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.scale = scale
        self.hidden = Dense(inputs, width)
        self.classify = Dense(width, classes, gain=0.3)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.logits(self.scale(features))
        return logits[-1] - logits[:-1].amax(0)

    def logits(self, scaled: Tensor) -> Tensor:
        logits: Tensor = self.classify(self.hidden(scaled).relu())
        return logits

    def score(self, table: Tensor) -> Tensor:
        """[n, features] to [n], on the CPU."""
        return in_chunks(lambda part: self(part.T), self.hidden.weight.device, table)

    def with_limit(self, limit: float) -> "Discriminator":
        """Shift its scores, so that they pass 0 where they passed the `limit`."""
        self.classify.bias[-1] -= limit
        return self


class Classes(NamedTuple):
    """What a discriminator learns. The highest class is the one that it looks for."""

    features: Tensor  # [n, features]
    classes: Tensor  # [n]
    weights: Tensor

    def take(self, rows: Tensor) -> "Classes":
        return Classes._make(part[rows] for part in self)


def train_discriminator(
    run: Run, stage: str, scale: nn.Module, data: Classes, settings: NoveltySettings
) -> Discriminator:
    run.reseed(stage)
    count = int(data.classes.max()) + 1
    network = Discriminator(scale, data.features.shape[1], settings.width, count).to(run.device)
    scaled = scale(data.features.T.to(run.device)).T.contiguous()
    classes = data.classes.to(run.device)
    draw = sampler(data.weights.to(run.device), settings.batch)

    def loss() -> Tensor:
        rows = draw()
        inputs = scaled[rows]
        inputs += NOISE * torch.randn_like(inputs)
        return F.cross_entropy(network.logits(inputs.T).T, classes[rows])

    steps, rate = settings.steps, settings.learning_rate
    fit(run, stage, network, loss, steps=steps, learning_rate=rate, weight_decay=WEIGHT_DECAY)
    return network.requires_grad_(False)
