"""What the models see of a raw window.

The batch is the last axis, here and in the networks: [steps, channels, batch]. A window is a few
dozen numbers, so only along the batch are there runs long enough for a CPU's vector units, and
every layer is one large product.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cloud_trainer.data.dataset import Directions
from cloud_trainer.data.features import Columns, robust_scale, safe_std, wrap
from cloud_trainer.recognizer.operations import (
    batch_last,
    mean_over_steps,
    pool,
    segment_means,
    standardised,
    sum_first,
)
from edge_runtime.features import Angle
from edge_runtime.schema import Schema

SEGMENTS = 16  # in the profile, which is each measure's course over the window
STRAIGHT = 1e-3  # degrees; a smaller turn may be rounding


class Signals(NamedTuple):
    """The "measures" are the numbers, and the separations of angles that count."""

    levels: Tensor  # measures, the angles' sines and cosines, and the categories' one-hots
    changes: Tensor  # of numbers and angles, from each step to the next
    summaries: dict[str, Tensor]  # blocks of [channels, batch], less those that would be empty

    def summary(self) -> Tensor:
        """[summaries, batch]: the blocks joined."""
        return torch.cat(list(self.summaries.values()))

    def brief(self) -> Tensor:
        """Likewise without the profile, whose near-copies of the levels are mostly noise."""
        return torch.cat([block for name, block in self.summaries.items() if name != "profile"])


class Encoder(nn.Module):
    """Raw windows, [batch, steps, features], to `Signals`. It learns nothing.

    An angle that is not `absolute` is measured from the window's last step. One that is not
    `handed` is mirrored wherever the window turns left.
    """

    def __init__(self, schema: Schema, directions: Directions) -> None:
        super().__init__()
        self.columns = Columns(schema, axis=-2)
        names = [name for name, kind in schema.features.items() if isinstance(kind, Angle)]
        pairs = [list(map(names.index, pair)) for pair in directions.separations]
        first, second = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        self.first = nn.Buffer(first.clone())
        self.second = nn.Buffer(second.clone())
        is_relative = [name not in directions.absolute for name in names]
        is_mirrored = [name not in directions.handed for name in names]
        self.has_relative = any(is_relative)
        self.has_mirrored = any(is_mirrored) and schema.window > 1
        self.relative = nn.Buffer(torch.tensor(is_relative).float()[:, None])
        self.mirrored = nn.Buffer(torch.tensor(is_mirrored).float()[:, None])
        self.segments = nn.Buffer(segment_means(schema.window, SEGMENTS))

    def forward(self, windows: Tensor) -> Signals:
        columns = self.columns
        measures, levels, changes = self._by_step(windows)
        means = mean_over_steps(levels)
        first_direction = measures.shape[1]
        first_category = first_direction + 2 * columns.angles
        blocks = {
            "mean": means[:first_direction],
            "direction": means[first_direction:first_category],
            "categories": means[first_category:],
        }
        if len(levels) > 1 and columns.count:
            drift = mean_over_steps(changes)
            is_long = len(levels) > SEGMENTS
            blocks |= {
                "lowest": measures.amin(0),
                "highest": measures.amax(0),
                "spread": _spread(measures, blocks["mean"]),
                "last": measures[-1],
                "drift": drift,
                "size of drift": drift.abs(),
                "lowest change": changes.amin(0),
                "highest change": changes.amax(0),
                "spread of changes": _spread(changes, drift),
                "roughness": mean_over_steps(changes.abs()),
                "profile": pool(self.segments, measures) if is_long else measures.flatten(0, 1),
            }
        filled = {name: block for name, block in blocks.items() if block.shape[0]}
        return Signals(levels, changes, filled)

    def steps(self, windows: Tensor) -> Signals:
        """With no summaries, for a model that reads none."""
        _, levels, changes = self._by_step(windows)
        return Signals(levels, changes, {})

    def _by_step(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The measures, the levels and the changes."""
        columns = self.columns
        raw = batch_last(windows)  # [steps, features, batch]
        continuous = columns.continuous(raw)
        numbers, angles = columns.by_kind(continuous)
        separations = wrap(angles.index_select(1, self.first) - angles.index_select(1, self.second))
        measures = columns.cat(numbers, separations.abs())
        changes = columns.changes(continuous)
        if self.has_relative:
            angles = angles - self.relative * angles[-1]
        if self.has_mirrored:
            number_changes, turns = columns.by_kind(changes)
            side = 1 - 2 * self.mirrored * (sum_first(turns) < -STRAIGHT).to(turns.dtype)
            angles = angles * side
            changes = columns.cat(number_changes, turns * side)
        return measures, columns.embed(measures, angles, raw), changes


class StepInputs(nn.Module):
    """Each step's levels and latest changes, brought into (-1, 1) by the scales of a sample."""

    def __init__(self, sample: Signals) -> None:
        super().__init__()
        levels = sample.levels.mT  # [steps, batch, channels]
        changes = sample.changes.mT
        centre = levels.mean((0, 1))
        width = 2 * safe_std(levels)
        self.has_changes = changes.numel() > 0
        if self.has_changes:
            centre = torch.cat([centre, torch.zeros_like(changes[0, 0])])
            width = torch.cat([width, 5 * robust_scale(changes)])
        self.centre = nn.Buffer(centre[:, None])
        self.gain = nn.Buffer(1 / width[:, None])
        self.channels = len(centre)

    def forward(self, signals: Signals) -> Tensor:
        steps = signals.levels
        if self.has_changes:
            changes = torch.cat([signals.changes[:1], signals.changes])  # one for each step
            steps = torch.cat([steps, changes], 1)
        return standardised(steps, self.centre, self.gain).tanh()


def _spread(x: Tensor, mean: Tensor) -> Tensor:
    centred = x - mean
    return sum_first(centred * centred).sqrt()
