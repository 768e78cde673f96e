"""The grid that a feature's values lie on, such as the 25 ft of a reported altitude."""

from fractions import Fraction

import torch
from torch import Tensor, nn

from cloud_trainer.data.features import Columns, robust_scale
from edge_runtime.features import Angle, Feature, Number
from edge_runtime.schema import Schema

ALWAYS = 0.98  # of the values lie on the fine grid
OFTEN = 0.25  # on the coarse one; the rest are another receiver's, or lie between two rows
NONE = Fraction(0)
NEAR = 0.02  # of a step of the grid
MAX_STEPS = 2**17  # from 0 to the usual value, beyond which float32 cannot tell what is near
MAX_VALUES = 100_000  # that are looked at


class Resolution(nn.Module):
    """Rounds raw windows to each feature's fine grid, or where asked to its coarse one."""

    def __init__(self, windows: Tensor, schema: Schema) -> None:
        super().__init__()
        windows = windows[:: windows[..., 0].numel() // MAX_VALUES + 1]
        pairs = zip(schema.features.values(), windows.unbind(-1), strict=True)
        steps = [_grids(values) if _is_linear(kind) else (NONE, NONE) for kind, values in pairs]
        # As ratios, since 3 / 10 is the float nearest to 0.3, and 3 * 0.1 is not.
        ratios = torch.tensor([step.as_integer_ratio() for both in steps for step in both]).float()
        fine, coarse = ratios.reshape(-1, 2, 2).permute(1, 2, 0)  # each [2, features]
        self.fine = nn.Buffer(fine.clone())
        self.coarse = nn.Buffer(coarse.clone())
        columns = Columns(schema)
        self.low = nn.Buffer(columns.low)
        self.high = nn.Buffer(columns.high)

    @property
    def steps(self) -> Tensor:
        """[features], of the coarse grids. 0 stands for none."""
        return self.coarse[0] / self.coarse[1]

    @property
    def has_two(self) -> Tensor:
        return (self.fine != self.coarse).any(0)

    def is_coarse(self, windows: Tensor) -> Tensor:
        """[batch, features]: whether most of each window's values lie on the coarse grid."""
        return _is_whole(windows / self.steps).float().mean(1) > 0.5

    def forward(self, windows: Tensor, is_coarse: Tensor | None = None) -> Tensor:
        ratios = self.fine[:, None]
        if is_coarse is not None:
            ratios = torch.where(is_coarse, self.coarse[:, None], ratios)  # [2, batch, features]
        numerator, denominator = ratios[0, :, None], ratios[1, :, None]
        rounded = (windows * denominator / numerator.clamp(min=1)).round() * numerator / denominator
        is_allowed = (numerator > 0) & (rounded >= self.low) & (rounded <= self.high)
        return rounded.where(is_allowed, windows)


def _is_linear(feature: Feature) -> bool:
    return isinstance(feature, Angle) or (isinstance(feature, Number) and feature.scale == "linear")


def _is_whole(counts: Tensor) -> Tensor:
    return (counts - counts.round()).abs() < NEAR


def _grids(values: Tensor) -> tuple[Fraction, Fraction]:
    """The steps of the fine and the coarse grid of one feature's [windows, steps].

    Each is a power of ten, or the feature's commonest change.
    """
    changes = values.diff().abs()
    moved = values[:, 1:][changes > 0] if changes.numel() else values.flatten()
    moved = moved[moved != 0].double()  # neither a plateau nor 0 is any sign of a grid
    if len(moved.unique()) < 2:
        return NONE, NONE
    candidates = [Fraction(10) ** power for power in range(-6, 7)]
    if changes.numel():
        candidates.append(Fraction(f"{changes[changes > 0].mode().values:.3g}"))
    finest = float(robust_scale(moved[:, None])) / MAX_STEPS
    coarsest = 1.01 * float(moved.unique().diff().max())
    shares = {}
    for step in filter(lambda step: finest <= step <= coarsest, candidates):
        counts = moved / float(step)
        shares[step] = float((_is_whole(counts) & (counts.round() != 0)).double().mean())
    fine = max((step for step, share in shares.items() if share >= ALWAYS), default=NONE)
    beyond_chance = (step for step, share in shares.items() if share - fine / step >= OFTEN)
    return fine, max(beyond_chance, default=fine)
