"""Soft thresholds on a window's summaries, so that a small network can follow trees' edges."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.features import safe_std, usual_range
from cloud_trainer.recognizer.operations import standardised

MIN_WIDTH = 1e-3  # of a summary's spread; on a steeper slope, rounding would change answers
PLACING_ROWS = 4000


class Thresholds(nn.Module):
    """[summaries, batch] to [count, batch]. Each unit compares one summary with a learnt value.

    The first `wide` of them are so soft that each passes on the whole usual range of its summary.
    """

    def __init__(self, count: int, wide: int = 0) -> None:
        super().__init__()
        self.wide = wide
        self.chosen = nn.Buffer(torch.zeros(count, dtype=torch.long))
        self.start = nn.Buffer(torch.zeros(count, 1))
        self.width = nn.Buffer(torch.ones(count, 1))
        self.shift = nn.Parameter(torch.zeros(count, 1))
        self.sharpness = nn.Parameter(torch.zeros(count, 1))

    def initialise(self, summaries: Tensor, labels: Tensor) -> None:
        """Start the units where boosted trees gain most by splitting these, [n, summaries]."""
        splits = Splits(summaries, labels)
        summaries = splits.table
        telling = splits.most_telling(self.wide)
        medians, reaches = usual_range(summaries)
        sharp, values = splits.in_proportion(len(self.chosen) - self.wide)
        self.chosen.copy_(torch.cat([telling, sharp]))
        self.start.copy_(torch.cat([medians[telling], values])[:, None])
        widths = torch.cat([2 * reaches[telling], _slope_widths(summaries, sharp, values)])
        narrowest = MIN_WIDTH * (safe_std(summaries)[self.chosen, None] + self.start.abs() / 10)
        self.width.copy_(widths[:, None].maximum(narrowest))

    def forward(self, summaries: Tensor) -> Tensor:
        value = self.start + self.shift * self.width
        slope = self.sharpness.exp() / self.width
        return standardised(summaries.index_select(0, self.chosen), value, slope).tanh()


class Splits:
    """Where a few boosted trees split a table, [n, columns], to tell its labels apart."""

    def __init__(self, table: Tensor, labels: Tensor) -> None:
        trees = boosted_trees(
            0,
            n_estimators=25,
            learning_rate=0.2,
            num_leaves=10,
            colsample_bytree=0.5,
            reg_lambda=1,
            class_weight="balanced",
        )
        rows = slice(None, None, math.ceil(len(labels) / PLACING_ROWS))
        self.table = table[rows]
        self._booster = trees.fit(self.table.numpy(), labels[rows].numpy()).booster_

    def most_telling(self, count: int) -> Tensor:
        """The columns whose splits gain most, in their own order."""
        gains = torch.tensor(self._booster.feature_importance("gain"))
        return gains.argsort(descending=True, stable=True)[:count].sort().values

    def in_proportion(self, count: int) -> tuple[Tensor, Tensor]:
        """The columns and values of `count` splits, picked in proportion to their gain's root."""
        splits: pd.DataFrame = self._booster.trees_to_dataframe().dropna(subset="threshold")
        if splits.empty or not count:
            chosen = torch.arange(count) % self.table.shape[1]
            return chosen, self.table.mean(0)[chosen]
        splits = splits.sort_values(["split_feature", "threshold"])
        cumulative = np.sqrt(splits["split_gain"].to_numpy(float)).cumsum()
        marks = (np.arange(count) + 0.5) / count * cumulative[-1]
        picked = splits.iloc[cumulative.searchsorted(marks)]
        columns = list(map(self._booster.feature_name().index, picked["split_feature"]))
        return torch.tensor(columns), torch.tensor(picked["threshold"].to_numpy(np.float32))


def _slope_widths(summaries: Tensor, chosen: Tensor, values: Tensor) -> Tensor:
    """The more units share a summary, the fewer windows each one's slope spans."""
    ordered = summaries.T[chosen].sort().values.contiguous()  # [units, n]
    rank = torch.searchsorted(ordered, values[:, None])
    share = (0.5 / chosen.bincount()[chosen, None]).clamp(0.02, 0.25)
    reach = (share * len(summaries)).long()
    low = ordered.gather(1, (rank - reach).clamp(0, len(summaries) - 1))[:, 0]
    high = ordered.gather(1, (rank + reach).clamp(0, len(summaries) - 1))[:, 0]
    return ((high - low) / 2).where(high > low, safe_std(summaries)[chosen])
