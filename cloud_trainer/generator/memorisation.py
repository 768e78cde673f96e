"""How near generated windows lie to the training windows, beside how near real ones do."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.features import Columns, safe_std
from cloud_trainer.fitting.sampling import sample_within, windows_within

MIN_DISTANCE_RATIO = 0.9
MAX_NEAR_SHARE = 0.03
QUERIES_AT_ONCE = 256
SEARCHED_VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Memorisation:
    distance_ratio: float  # median distance to the nearest training window, generated over real
    near_share: float  # of generated windows, nearer than the nearest 1% of real ones
    real_windows: int

    @staticmethod
    def of(generated: Tensor, real: Tensor) -> "Memorisation":
        """From each side's distances to the nearest training window."""
        ratio = generated.median() / real.median() if real.median() > 0 else 1.0
        near = generated < real.quantile(0.01)
        return Memorisation(float(ratio), float(near.float().mean()), len(real))

    @property
    def copies(self) -> bool:
        # The nearest 1% of a few windows is a rough mark, so the limit allows for that.
        max_near_share = MAX_NEAR_SHARE + 2 / self.real_windows
        return self.distance_ratio < MIN_DISTANCE_RATIO or self.near_share > max_near_share


class Neighbours:
    """Distances between windows, over standardised values, with angles as points on a circle."""

    def __init__(self, training: Examples) -> None:
        self.training = training
        self.columns = Columns(training.schema)
        values = self._embed(sample_within(training).windows)
        self.mean = values.mean((0, 1))
        self.std = safe_std(values)

    def place(self, windows: Tensor) -> Tensor:
        """Each window as a point, [windows, steps * channels]."""
        return ((self._embed(windows) - self.mean) / self.std).flatten(1)

    def distances(self, windows: Tensor, positions: Tensor | None = None) -> Tensor:
        """Each window's distance to the nearest training window.

        For windows that are training windows too, give their `positions`: neighbours that share a
        step with them are then left out.
        """
        queries = self.place(windows)
        nearest = torch.full((len(queries),), torch.inf)
        at_once = windows_within(self.training, SEARCHED_VALUES_AT_ONCE)
        window = self.training.schema.window
        near = torch.arange(1 - window, window)
        for searched_rows in self.training.positions.argsort().split(at_once):
            searched = self.training[searched_rows]
            points = self.place(searched.windows)
            own_squares = points.square().sum(1)
            for rows in torch.arange(len(queries)).split(QUERIES_AT_ONCE):
                # Squared distances, [rows, searched], but for each query's own square.
                squares = torch.addmm(own_squares, queries[rows], points.T, alpha=-2)
                if positions is not None:
                    sharing = torch.searchsorted(searched.positions, positions[rows, None] + near)
                    sharing = sharing.clamp(max=len(searched) - 1)
                    shares = (searched.positions[sharing] - positions[rows, None]).abs() < window
                    squares.scatter_add_(1, sharing, torch.where(shares, torch.inf, 0))
                nearest[rows] = nearest[rows].minimum(squares.amin(1))
        return (nearest + queries.square().sum(1)).clamp(min=0).sqrt()

    def _embed(self, windows: Tensor) -> Tensor:
        numbers, angles = self.columns.by_kind(self.columns.continuous(windows))
        return self.columns.embed(numbers, angles, windows)
