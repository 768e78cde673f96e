"""Where synthetic windows come from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.features import Columns, robust_scale, safe_std
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import rows_within, sampler
from edge_runtime.schema import Schema

MAX_VALUES = 25_000_000  # in one set of windows, which bounds the memory that long ones take
MAX_JITTERED_VALUES = 2**22  # at once
SHIFT = 0.25  # of a feature's spread
STRETCH = 0.3  # of the logarithm of its changes
NOISE = 0.3  # of its typical change
SWAP = 0.12  # the chance that it comes from another window


class Drawn(NamedTuple):
    windows: Tensor  # [n, steps, features]
    labels: Tensor  # [n]; those that they were drawn for, which they may no longer deserve


class Jittered:
    """Real windows, moved a little."""

    def draw(self, real: Examples, count: int) -> Drawn:
        """For a recognizer that may see `real`."""
        windows, labels = _draw_real(real, count)
        return Drawn(jitter(real.schema, windows), labels)


@dataclass(frozen=True)
class Generated:
    """Half come straight from the student or the teachers.

    The others are generated and real ones in equal parts, jittered to reach past the data's edges.
    """

    sample: Callable[[Tensor], Tensor]  # from labels to windows

    def draw(self, real: Examples, count: int) -> Drawn:
        real_windows, real_labels = _draw_real(real, count // 4)
        labels = torch.arange(count - count // 4) % len(real.names)
        windows = torch.cat([self.sample(labels), real_windows])
        windows[count // 2 :] = jitter(real.schema, windows[count // 2 :])
        return Drawn(windows, torch.cat([labels, real_labels]))


WindowSource = Jittered | Generated


def synthetic_windows(run: Run, source: WindowSource, real: Examples, count: int) -> Drawn:
    """`count` windows, or as many as memory allows."""
    run.reseed("synthetic")
    count = min(count, rows_within(MAX_VALUES, real.windows.shape[1:]))
    return source.draw(real, max(4, count))


def jitter(schema: Schema, windows: Tensor) -> Tensor:
    """Shift, stretch and roughen each feature, by an amount that differs from window to window."""
    parts = math.ceil(len(windows) / rows_within(MAX_JITTERED_VALUES, windows.shape[1:]))
    jittered = torch.empty_like(windows)
    for rows in torch.randperm(len(windows)).tensor_split(parts):
        jittered[rows] = _jitter_together(Columns(schema), windows[rows])
    return jittered


def _jitter_together(columns: Columns, windows: Tensor) -> Tensor:
    count, steps, features = windows.shape
    strength = 2 * torch.rand(count, 1, 1)
    swapped = torch.rand(count, 1, features) < SWAP * strength
    windows = torch.where(swapped, windows[torch.randperm(count)], windows)

    continuous = columns.continuous(windows)
    changes = columns.changes(continuous)
    course = torch.cat([torch.zeros_like(continuous[:, :1]), changes.cumsum(1)], 1)
    course -= course.mean(1, keepdim=True)
    # An angle matters mostly beside another, so it moves on the scale of its turns.
    number_spreads, _ = columns.by_kind(safe_std(continuous))
    _, turns = columns.by_kind(robust_scale(changes))
    reach = columns.cat(number_spreads, 10 * turns)
    shift, stretch = strength * torch.randn(2, count, 1, columns.count)
    noise = strength * torch.randn_like(course) * changes.abs().sum(1, keepdim=True) / steps
    moved = continuous + SHIFT * reach * shift
    moved += course * (STRETCH * stretch).expm1()
    moved += NOISE * noise
    return columns.join(moved, [windows[..., index] for index in columns.categories])


def _draw_real(real: Examples, count: int) -> Drawn:
    rows = sampler(real.weights(), count)()
    return Drawn(real.windows[rows], real.labels[rows])
