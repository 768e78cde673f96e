"""Monotone maps that take a trained generator's small errors out of what it makes.

Those errors add up to too many windows at some levels, and too few that are very calm or rough.
"""

import torch
from torch import Tensor, nn

from cloud_trainer.generator.levels import KNOTS, MAX_SCORE, look_up

NORMAL_WINDOWS = 200  # a correction of levels is shrunk as if by so many windows that need none
POOLED_WINDOWS = 100  # a label's roughness is shrunk as if by so many windows of all the labels
RAREST = 1e-3  # no roughness is taken from further out in the real windows' tails
CALMEST = 1e-6  # of the residuals' mean square

_KNOTS = torch.linspace(-MAX_SCORE, MAX_SCORE, KNOTS)


class ScoreCorrection(nn.Module):
    """Makes a generator's scores, [batch, continuous], standard normal for each label again."""

    def __init__(self, scores: Tensor, labels: Tensor, label_count: int) -> None:
        super().__init__()
        corrected = []
        for label in range(label_count):
            own = scores[labels == label]
            weight = len(own) / (len(own) + NORMAL_WINDOWS)
            shares = torch.special.ndtr(_KNOTS).lerp(_shares_below_knots(own), weight)
            corrected.append(torch.special.ndtri(shares).clamp(-MAX_SCORE, MAX_SCORE))
        self.corrected = nn.Buffer(torch.stack(corrected))

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        return look_up(self.corrected, scores, labels)


class RoughnessCorrection(nn.Module):
    """Scales each feature's residuals, so that windows are as rough as the label's real ones.

    Args:
        made: The `roughness` of generated windows, and their labels.
        real: The same of real ones.
        label_count: How many there are.
    """

    def __init__(
        self, made: tuple[Tensor, Tensor], real: tuple[Tensor, Tensor], label_count: int
    ) -> None:
        super().__init__()
        (made_values, made_labels), (real_values, real_labels) = made, real
        pooled = _matched(made_values, real_values)
        corrected = []
        for label in range(label_count):
            own = real_values[real_labels == label]
            matched = _matched(made_values[made_labels == label], own) if len(own) else pooled
            corrected.append(pooled.lerp(matched, len(own) / (len(own) + POOLED_WINDOWS)))
        self.corrected = nn.Buffer(torch.stack(corrected))

    def forward(self, residuals: Tensor, labels: Tensor) -> Tensor:
        own = roughness(residuals)
        return residuals * (look_up(self.corrected, own, labels) - own).exp()[:, None]


def roughness(residuals: Tensor) -> Tensor:
    """The log of the size of each feature's, [batch, steps - 1, continuous]."""
    return (residuals.square().mean(1) + CALMEST).log() / 2


def _shares_below_knots(values: Tensor) -> Tensor:
    """[columns, KNOTS] of [n, columns]."""
    ordered = values.T.sort().values.contiguous()
    return torch.searchsorted(ordered, _KNOTS.repeat(len(ordered), 1)) / max(1, len(values))


def _matched(made: Tensor, real: Tensor) -> Tensor:
    """[columns, KNOTS]: the real values that have the ranks that the knots have among the made."""
    shares = _shares_below_knots(made).clamp(RAREST, 1 - RAREST)
    return torch.stack(list(map(torch.quantile, real.T, shares)))
