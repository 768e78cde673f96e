"""Soft thresholds on a window's summaries, so that a small network can follow trees' edges."""

import numpy as np
import torch
from torch import Tensor, nn

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.features import safe_std

MIN_WIDTH = 1e-3  # of a summary's spread; on a steeper slope, rounding would change answers
PLACING_ROWS = 6000


class Thresholds(nn.Module):
    """[summaries, batch] to [count, batch]. Each unit compares one summary with a learnt value."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.chosen = nn.Buffer(torch.zeros(count, dtype=torch.long))
        self.start = nn.Buffer(torch.zeros(count, 1))
        self.width = nn.Buffer(torch.ones(count, 1))
        self.shift = nn.Parameter(torch.zeros(count, 1))
        self.sharpness = nn.Parameter(torch.zeros(count, 1))

    def initialise(self, summaries: Tensor, labels: Tensor) -> None:
        """Start the units where boosted trees gain most by splitting these, [n, summaries]."""
        chosen, values = _spread_over_splits(summaries, labels, len(self.chosen))
        ordered = summaries.T[chosen].sort().values.contiguous()  # [units, n]
        rank = torch.searchsorted(ordered, values[:, None])
        # The more units share a summary, the fewer windows each one's slope spans.
        share = (0.5 / chosen.bincount()[chosen, None]).clamp(0.02, 0.25)
        reach = (share * len(summaries)).long()
        low = ordered.gather(1, (rank - reach).clamp(0, len(summaries) - 1))
        high = ordered.gather(1, (rank + reach).clamp(0, len(summaries) - 1))
        self.chosen.copy_(chosen)
        self.start.copy_(values[:, None])
        spread = safe_std(summaries)[chosen, None]
        narrowest = MIN_WIDTH * (spread + self.start.abs() / 10)
        self.width.copy_(((high - low) / 2).where(high > low, spread).maximum(narrowest))

    def forward(self, summaries: Tensor) -> Tensor:
        beyond = summaries.index_select(0, self.chosen) - (self.start + self.shift * self.width)
        return (beyond * (self.sharpness.exp() / self.width)).tanh()


def _spread_over_splits(summaries: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The summaries and values of `count` splits, picked in proportion to their gain's root."""
    trees = boosted_trees(
        0,
        n_estimators=25,
        learning_rate=0.2,
        num_leaves=10,
        colsample_bytree=0.5,
        reg_lambda=1,
        class_weight="balanced",
    )
    rows = slice(None, None, len(labels) // PLACING_ROWS + 1)
    booster = trees.fit(summaries[rows].numpy(), labels[rows].numpy()).booster_
    splits = booster.trees_to_dataframe().dropna(subset="threshold")
    if splits.empty:
        chosen = torch.arange(count) % summaries.shape[1]
        return chosen, summaries.mean(0)[chosen]
    splits = splits.sort_values(["split_feature", "threshold"])
    cumulative = np.sqrt(splits["split_gain"].to_numpy(float)).cumsum()
    marks = (np.arange(count) + 0.5) / count * cumulative[-1]
    picked = splits.iloc[cumulative.searchsorted(marks)]
    features = list(map(booster.feature_name().index, picked["split_feature"]))
    return torch.tensor(features), torch.tensor(picked["threshold"].to_numpy(np.float32))
