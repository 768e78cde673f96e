"""Encoded windows on the training device, and the denoising loss on them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.fitting.sampling import SAMPLE_VALUES, in_chunks, rows_within, sampler
from cloud_trainer.generator.codec import Codec
from cloud_trainer.generator.diffusion import add_noise
from cloud_trainer.generator.unet import UNet

WITH_START = 0.35  # of the windows in training are told their first steps
ENOUGH_WINDOWS = 1000
RECOMBINED = 20_000
FITTED_PARAMETERS = 12  # about as many as the codec spends on one latent
MAX_WIDENING = 1.15
VALIDATION_DRAWS = 2048
MAX_VALIDATION_ACTIVATIONS = 2**23  # values in one layer; long windows get fewer draws


class Noised(NamedTuple):
    """A network's inputs and its target, each [labels, batch, ...]."""

    x_t: Tensor
    t: Tensor
    label: Tensor
    start: Tensor
    v: Tensor

    def for_members(self, members: int) -> "Noised":
        """[members, batch, ...]: one network takes every label's batch, and a stack one each."""
        return Noised(*(part.reshape(members, -1, *part.shape[2:]) for part in self))


class Latents:
    def __init__(self, codec: Codec, examples: Examples) -> None:
        device = codec.device
        inputs = (examples.windows, examples.labels)
        self.x_0 = in_chunks(codec.encode, device, *inputs).to(device)
        self.starts = in_chunks(codec.describe_start, device, *inputs).to(device)
        self.labels = examples.labels.to(device)
        self.weights = examples.weights().to(device)

    def recombine(self, codec: Codec) -> None:
        """Where windows are few, add ones that take some features from others of their label.

        A denoiser then learns how each feature moves before it can learn the windows by heart.
        """
        count, _, channels = self.x_0.shape
        if count >= ENOUGH_WINDOWS:
            return
        every_label = list(range(len(codec.one_hots)))
        wanted = min(RECOMBINED, rows_within(SAMPLE_VALUES, codec.shape))
        draw = self.rows(every_label, wanted // len(every_label) + 1)
        own = draw().flatten()
        donors = torch.stack([draw().flatten() for _ in range(channels)], 1)  # [n, channels]
        chance = 1 - count / ENOUGH_WINDOWS
        is_swapped = torch.rand_like(donors, dtype=torch.float) < chance
        sources = donors.where(is_swapped, own[:, None])[:, codec.feature_of_channel]
        self.x_0 = self.x_0.gather(0, sources[:, None].expand(-1, codec.shape[0], -1))
        # New windows lie further out than those that the codec was fitted to.
        self.x_0[..., : codec.columns.count] *= min(1 + FITTED_PARAMETERS / count, MAX_WIDENING)
        self.labels = self.labels[own]
        self.weights = torch.full_like(own, 1 / len(own), dtype=torch.float)
        windows = in_chunks(codec.decode, codec.device, self.x_0, self.labels)
        starts = in_chunks(codec.describe_start, codec.device, windows, self.labels)
        self.starts = starts.to(codec.device)

    def batches(self, labels: list[int], batch: int) -> Callable[[], Noised]:
        """A function that draws `batch` noised windows of each label."""
        draw = self.rows(labels, batch)

        def noised() -> Noised:
            rows = draw()
            x_0 = self.x_0[rows]
            t = torch.rand(rows.shape, device=rows.device)
            x_t, v = add_noise(x_0, t, torch.randn_like(x_0))
            return Noised(x_t, t, self.labels[rows], self.some_starts(rows), v)

        return noised

    def rows(self, labels: list[int], batch: int) -> Callable[[], Tensor]:
        """A function that draws [labels, batch] indices. A label with no window gets others'."""
        own = self.labels == torch.tensor(labels, device=self.labels.device)[:, None]  # [labels, n]
        absent = ~own.any(1, keepdim=True)
        return sampler(self.weights * (own | absent), batch)

    def some_starts(self, rows: Tensor) -> Tensor:
        return self.starts[rows] * (torch.rand(*rows.shape, 1, device=rows.device) < WITH_START)

    def validator(self, network: UNet, labels: list[int]) -> Callable[[], Tensor]:
        """A function that gives each member's loss on one fixed draw."""
        steps, channels = network.shape
        layer = (len(labels), steps, max(network.width, channels))
        wanted = VALIDATION_DRAWS // len(labels) + 64
        fixed = self.batches(labels, min(wanted, rows_within(MAX_VALIDATION_ACTIVATIONS, layer)))()
        return lambda: denoising_loss(network, fixed)


def denoising_loss(network: UNet, noised: Noised) -> Tensor:
    """Eq. 12, on v, for each member."""
    *inputs, v = noised.for_members(network.members)
    predicted: Tensor = network(*inputs)[0]
    return (predicted - v).square().mean((1, 2, 3))
