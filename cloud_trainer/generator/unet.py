"""A stack of 1D U-Nets that runs as one batched pass. A tensor's first axis is the member."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.generator.diffusion import QUARTER_TURN, Denoiser

FREQUENCIES = 8
BOTTOM_BLOCKS = 3


class Linear(nn.Module):
    """[members, ..., inputs] to [members, ..., outputs], with each member's own weights."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(1, -2)  # [members, rows, inputs]
        return torch.unflatten(torch.baddbmm(self.bias, rows, self.weight), 1, x.shape[1:-1])


class StepBlock(nn.Module):
    """A residual convolution over three steps, on [members, batch, steps, width]."""

    def __init__(self, members: int, width: int, condition: int) -> None:
        super().__init__()
        self.modulate = Linear(members, condition, 2 * width, gain=0.3)
        self.convolve = Linear(members, 3 * width, width)
        self.mix = Linear(members, width, width, gain=0.3)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        padded = F.pad(x, (0, 0, 1, 1))
        hidden = self.convolve(torch.cat([padded[:, :, :-2], x, padded[:, :, 2:]], -1))
        scale, shift = self.modulate(condition)[:, :, None].chunk(2, -1)
        out: Tensor = self.mix(F.silu(torch.addcmul(shift, hidden, 1 + scale)))
        return x + out


class BottomBlock(nn.Module):
    """A residual gated layer on [members, batch, width]: one position stands for the window."""

    def __init__(self, members: int, width: int, condition: int) -> None:
        super().__init__()
        self.expand = Linear(members, width + condition, 2 * width)
        self.mix = Linear(members, width, width, gain=0.3)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        normalised = F.layer_norm(x, x.shape[-1:])
        gate, value = self.expand(torch.cat([normalised, condition], -1)).chunk(2, -1)
        out: Tensor = self.mix(F.silu(gate) * value)
        return x + out


class UNet(nn.Module):
    """A U of two levels: each step at `width` channels, and the window at four times that."""

    def __init__(
        self, members: int, shape: tuple[int, int], labels: int, start_width: int, width: int
    ) -> None:
        super().__init__()
        steps, channels = shape
        self.members = members
        self.shape = shape
        self.labels = labels
        self.start_width = start_width
        self.width = width
        self.bottom_width = 4 * width
        self.condition = Linear(members, 2 * FREQUENCIES + labels, width, gain=2.0)
        self.enter = Linear(members, channels, width)
        self.position = nn.Parameter(torch.zeros(members, 1, steps, width))
        self.encoder = StepBlock(members, width, width)
        self.down = Linear(members, steps * (width + channels), self.bottom_width)
        self.from_start = Linear(members, start_width, self.bottom_width + width, gain=0.5)
        self.bottom = nn.ModuleList(
            BottomBlock(members, self.bottom_width, width) for _ in range(BOTTOM_BLOCKS)
        )
        self.up = Linear(members, self.bottom_width, steps * (width + channels), gain=0.1)
        self.decoder = StepBlock(members, width, self.bottom_width)
        self.leave = Linear(members, width, channels, gain=0.1)
        self.passthrough = Linear(members, width, steps * channels, gain=0.0)

    @property
    def size(self) -> int:
        """The number of its weights."""
        return sum(weight.numel() for weight in self.parameters())

    @staticmethod
    def size_of(shape: tuple[int, int], labels: int, width: int) -> int:
        """About as many weights as one member would have."""
        steps, channels = shape
        return width * (8 * steps * (width + channels) + steps * channels + 186 * width + labels)

    def like(self, members: int, width: int) -> "UNet":
        """A new one for the same data."""
        return UNet(members, self.shape, self.labels, self.start_width, width)

    def forward(
        self, x: Tensor, time: Tensor, label: Tensor, start: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The predicted v, shaped like `x`, and the features at the bottom.

        `x` is noised latents, [members, batch, steps, channels]. `time`, from 0 to 1, and `label`
        are [members, batch]. `start`, [members, batch, start_width], describes the steps to go on
        from. Zeros stand for none.
        """
        steps, channels = self.shape
        frequencies = torch.arange(1, FREQUENCIES + 1, device=x.device)
        phases = time[..., None] * frequencies * QUARTER_TURN
        every_label = torch.arange(self.labels, device=x.device, dtype=label.dtype)
        one_hot = (label[..., None] == every_label).to(x.dtype)
        told = self.from_start.bias if start is None else self.from_start(start)
        to_bottom, to_condition = told.split([self.bottom_width, self.width], -1)
        asked = torch.cat([phases.sin(), phases.cos(), 2 * one_hot], -1)
        condition = F.silu(self.condition(asked) + to_condition)

        skip = self.encoder(self.enter(x) + self.position, condition)  # [..., steps, width]
        features = self.down(torch.cat([skip, x], -1).flatten(2)) + to_bottom
        for block in self.bottom:
            features = block(features, condition)
        by_step = self.up(features).unflatten(2, (steps, -1))  # [..., steps, width + channels]
        rising, direct = by_step.split([self.width, channels], -1)
        v = self.leave(self.decoder(skip + rising, features)) + direct
        gain = self.passthrough(condition).unflatten(2, self.shape)
        return torch.addcmul(v, x, gain), features

    def denoiser(self, label: Tensor, start: Tensor | None = None) -> Denoiser:
        """The network as a sampler calls it."""
        return lambda x, t: self(x, torch.full_like(label, t, dtype=x.dtype), label, start)[0]
