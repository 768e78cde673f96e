"""Where each label's windows lie: their mean levels as standard normal scores, and their range."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.special import ndtri
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.data.features import LARGEST, Columns, wrap

KNOTS = 65
MAX_SCORE = 3.0
MAX_RANKS = 1000  # that quantiles are smoothed over
SMOOTHING = 0.6  # in ranks, for each unit of the root of their number
WIDE_GAP = 8.0  # times the usual one nearby; it is no accident of sampling, and stays
USUAL = 0.997  # of the changes
OUTLIERS = 1e-3  # at each end of a range
MARGIN = 0.02  # of its width, and more for few windows
TAILS = 0.5  # of the slope at the ends goes on beyond the sample


class LevelScores(nn.Module):
    """Mean levels, [batch, continuous], as standard normal scores, by each label's own quantiles.

    The map is monotone and piecewise linear, so a feature with two humps keeps both, and their gap.
    """

    def __init__(self, levels: Tensor, labels: Tensor, label_count: int) -> None:
        super().__init__()
        quantiles = torch.zeros(label_count, levels.shape[1], KNOTS)
        for label in range(label_count if levels.numel() else 0):
            own = levels[labels == label]
            quantiles[label] = smooth_quantiles(own if len(own) > 1 else levels)
        self.quantiles = nn.Buffer(quantiles)

    def encode(self, levels: Tensor, labels: Tensor) -> Tensor:
        knots = F.embedding(labels, self.quantiles.flatten(1)).unflatten(1, (-1, KNOTS))
        beyond = levels[..., None] - knots[..., :-1]
        gaps = knots[..., 1:] - knots[..., :-1]
        # A level that many windows share lands in the middle of its knots.
        passed = torch.where(gaps > 0, (beyond / gaps).clamp(0, 1), (beyond.sign() + 1) / 2)
        return MAX_SCORE * (2 * passed.mean(-1) - 1)

    def decode(self, scores: Tensor, labels: Tensor) -> Tensor:
        return look_up(self.quantiles, scores, labels)


def look_up(tables: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """Interpolate in [labels, continuous, KNOTS]."""
    place = ((scores / MAX_SCORE + 1) * ((KNOTS - 1) / 2)).clamp(0.0, KNOTS - 1.001)
    columns = tables.shape[1]
    rows = labels[:, None] * columns + torch.arange(columns, device=labels.device)
    below = rows * KNOTS + place.floor().long()
    knots = tables.flatten()[:, None]  # [labels * continuous * KNOTS, 1]
    low = F.embedding(below, knots)[..., 0]
    high = F.embedding(below + 1, knots)[..., 0]
    return low + (place - place.floor()) * (high - low)


class Ranges(nn.Module):
    """Holds [batch, steps, continuous] near what each label has shown, wild values aside."""

    def __init__(
        self, columns: Columns, continuous: Tensor, labels: Tensor, label_count: int
    ) -> None:
        super().__init__()
        self.low = nn.Buffer(torch.full((label_count, columns.count), -LARGEST))
        self.high = nn.Buffer(-self.low)
        self.fastest = nn.Buffer(-self.low)
        for label in labels.unique() if columns.count else ():
            own = continuous[labels == label]
            low, high = _quantiles(own, OUTLIERS, 1 - OUTLIERS)[:, : columns.numbers]
            margin = MARGIN + len(own) ** -0.5
            self.low[label, : columns.numbers] = low - margin * (high - low)
            self.high[label, : columns.numbers] = high + margin * (high - low)
            if own.shape[1] > 1:
                [fastest] = _quantiles(columns.changes(own).abs(), USUAL)
                self.fastest[label] = (1 + margin) * fastest

    def forward(self, continuous: Tensor, labels: Tensor) -> Tensor:
        low, high = (F.embedding(labels, bound)[:, None] for bound in (self.low, self.high))
        return continuous.maximum(low).minimum(high)

    def usual(self, changes: Tensor, labels: Tensor) -> Tensor:
        """Changes without leaps, after which a track that goes on would never find its way back."""
        fastest = F.embedding(labels, self.fastest)[:, None]
        return changes.maximum(-fastest).minimum(fastest)


def _quantiles(values: Tensor, *shares: float) -> Tensor:
    """[shares, columns], of [windows, steps, columns]."""
    return torch.tensor(np.quantile(values.flatten(0, 1).numpy(), shares, axis=0)).float()


def smooth_quantiles(levels: Tensor) -> Tensor:
    """[columns, KNOTS] of [n, columns]. A few windows' own quantiles would be full of spikes."""
    count = min(len(levels), MAX_RANKS)
    ordered = np.quantile(levels.double().numpy(), np.linspace(0, 1, count), axis=0)
    scores = ndtri((np.arange(count) + 0.5) / count)
    spacing = np.diff(scores)[:, None]
    slopes = np.diff(ordered, axis=0) / spacing
    reach = SMOOTHING * count / len(levels) ** 0.5
    nearby = median_filter(slopes, (2 * int(2 * reach) + 1, 1))
    usual = np.minimum(slopes, WIDE_GAP * nearby)
    smooth = gaussian_filter1d(usual, reach, axis=0)
    gaps = (smooth + slopes - usual) * spacing
    values = np.cumsum([np.zeros_like(gaps[0]), *gaps], axis=0)
    values += (ordered - values).mean(0)
    knots = np.linspace(-MAX_SCORE, MAX_SCORE, KNOTS)
    beyond = TAILS * (knots - knots.clip(scores[0], scores[-1]))
    tails = beyond * np.where(beyond < 0, smooth[0, :, None], smooth[-1, :, None])
    return torch.tensor(tails + [np.interp(knots, scores, column) for column in values.T])


def relative_angles(continuous: Tensor, first_angle: int) -> Tensor:
    """A matrix that takes an angle relative to a later one, where their difference varies less."""

    def concentration(degrees: Tensor) -> float:
        # The second harmonic sees a difference that is either 0 or 180 degrees.
        means = [(1j * harmonic * degrees.deg2rad()).exp().mean() for harmonic in (1, 2)]
        return max(float(mean.abs()) for mean in means)

    matrix = torch.eye(continuous.shape[-1])
    for i in range(first_angle, len(matrix)):
        angle = continuous[..., i]
        pairs = {j: concentration(angle - continuous[..., j]) for j in range(i + 1, len(matrix))}
        if pairs and max(pairs.values()) > concentration(angle) + 0.1:
            matrix[max(pairs, key=pairs.__getitem__), i] = -1
    return matrix


def circle_centres(degrees: Tensor, labels: Tensor, label_count: int) -> Tensor:
    """Centres, [labels, angles], that cut each label's circle where it is emptiest."""
    around = torch.arange(-180.0, 180.0, 5.0)
    crowding = torch.zeros(label_count, degrees.shape[1], len(around))
    for rows in torch.arange(len(labels)).split(4096):
        apart = wrap(degrees[rows, :, None] - around)  # [rows, angles, around]
        crowding.index_add_(0, labels[rows], (apart / 25).square().neg().exp())
    return around[crowding.argmin(-1)] + 180
