"""A schema's features sorted by kind, and each kind's arithmetic in torch."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from edge_runtime.features import Angle, Category, Feature
from edge_runtime.schema import Schema

LARGEST = 1e15  # values are held inside this, so that sums of their squares stay finite in float32
SMALLEST_LOGGED = 1e-30
FULL_TURN = 359.9999  # the last angle below 360, in float32 and after rounding for a table


def wrap(degrees: Tensor) -> Tensor:
    """The same angle in [-180, 180]."""
    return degrees - 360 * torch.floor(degrees / 360 + 0.5)


def on_circle(degrees: Tensor) -> tuple[Tensor, Tensor]:
    """Sines and cosines."""
    radians = degrees.deg2rad()
    return radians.sin(), radians.cos()


def robust_scale(values: Tensor) -> Tensor:
    """Each column's median size, which outliers and runs of zeros do not move. Never 0."""
    if not values.numel():
        return values.new_ones(values.shape[-1])
    sizes = values.flatten(0, -2).abs()
    non_zero = sizes.where(sizes > 1e-6 * sizes.mean(0), torch.nan)
    return non_zero.nanmedian(0).values.nan_to_num(1.0)


def safe_std(values: Tensor) -> Tensor:
    """Each column's standard deviation, or 1 where it is constant."""
    if not values.numel():
        return values.new_ones(0)
    deviation = values.flatten(0, -2).double().std(0, correction=0).float()
    return deviation.where(deviation > 0, 1.0)


def usual_range(table: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and how far most of its values lie from that. Never 0."""
    medians = table.median(0).values
    deviations = (table - medians).abs().median(0).values
    return medians, (2 * deviations).maximum(safe_std(table) / 20)


class _Linear:
    """A number, and the base of the continuous kinds: those that a network can add up."""

    def encode(self, raw: Tensor) -> Tensor:
        return raw.clamp(-LARGEST, LARGEST)

    def decode(self, continuous: Tensor) -> Tensor:
        return continuous

    def typical(self, continuous: Tensor) -> Tensor:
        """[rows, columns] to [columns]."""
        return continuous.median(0).values

    def bounds(self, feature: Feature) -> tuple[float, float]:
        low, high = feature.bounds()
        return -LARGEST if math.isinf(low) else low, LARGEST if math.isinf(high) else high


class _Logarithmic(_Linear):
    def encode(self, raw: Tensor) -> Tensor:
        return raw.clamp(min=SMALLEST_LOGGED).log()

    def decode(self, continuous: Tensor) -> Tensor:
        return continuous.clamp(math.log(SMALLEST_LOGGED), math.log(LARGEST)).exp()


class _Circular(_Linear):
    def encode(self, raw: Tensor) -> Tensor:
        return wrap(raw)

    def decode(self, continuous: Tensor) -> Tensor:
        return wrap(continuous - 180) + 180

    def typical(self, continuous: Tensor) -> Tensor:
        return (1j * continuous.deg2rad()).exp().mean(0).angle().rad2deg()

    def bounds(self, feature: Feature) -> tuple[float, float]:
        return 0.0, FULL_TURN


_KINDS = {"linear": _Linear(), "log": _Logarithmic(), "angle": _Circular()}  # in column order


def _kind_of(feature: Feature) -> _Linear | None:
    """Its continuous kind. A category has none."""
    if isinstance(feature, Category):
        return None
    return _KINDS["angle" if isinstance(feature, Angle) else feature.scale]


class Columns(nn.Module):
    """Takes raw windows apart by kind, and joins them again.

    The continuous columns are the numbers, logged where the schema says so, and then the angles.
    `axis` is the features', counted from the end. The steps' axis comes just before it.
    """

    def __init__(self, schema: Schema, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis
        features = list(schema.features.values())
        kinds = [_kind_of(feature) for feature in features]
        order = [i for kind in _KINDS.values() for i, own in enumerate(kinds) if own is kind]
        self.sizes = [kinds.count(kind) for kind in _KINDS.values()]
        self.count = len(order)
        self.angles = kinds.count(_KINDS["angle"])
        self.numbers = self.count - self.angles
        self.categories = {
            i: len(feature.values)
            for i, feature in enumerate(features)
            if isinstance(feature, Category)
        }
        self.order = _indices(order)
        self.original_order = nn.Buffer(torch.tensor([*order, *self.categories]).argsort())

        bounds = [
            kind.bounds(feature) if kind else feature.bounds()
            for kind, feature in zip(kinds, features, strict=True)
        ]
        self.low = nn.Buffer(torch.tensor([float(low) for low, _ in bounds]))
        self.high = nn.Buffer(torch.tensor([float(high) for _, high in bounds]))

        indicators = [(i, value) for i, size in self.categories.items() for value in range(1, size)]
        self.indicated = _indices([i for i, _ in indicators])
        self.indicated_value = _indices([value for _, value in indicators])
        self.channels = self.count + len(indicators)

    def continuous(self, windows: Tensor) -> Tensor:
        parts = [windows.index_select(self.axis, part) for part in self.order.split(self.sizes)]
        encoded = [kind.encode(part) for kind, part in zip(_KINDS.values(), parts, strict=True)]
        return self.cat(*encoded)

    def indicators(self, windows: Tensor) -> Tensor:
        """The categories as one-hots, each without its first value."""
        later_axes = [1] * (-1 - self.axis)
        values = self.indicated_value.to(windows.dtype).reshape(-1, *later_axes)
        return (windows.index_select(self.axis, self.indicated) == values).to(windows.dtype)

    def by_kind(self, continuous: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers, and the angles."""
        numbers = continuous.narrow(self.axis, 0, self.numbers)
        angles = continuous.narrow(self.axis, self.numbers, self.angles)
        return numbers, angles

    def embed(self, numbers: Tensor, angles: Tensor, windows: Tensor) -> Tensor:
        """The numbers, the angles' sines and cosines, and the one-hots of the raw `windows`."""
        return self.cat(numbers, *on_circle(angles), self.indicators(windows))

    def difference(self, later: Tensor, earlier: Tensor) -> Tensor:
        """How far continuous columns moved: angles the short way round."""
        numbers, angles = self.by_kind(later - earlier)
        return self.cat(numbers, wrap(angles))

    def changes(self, continuous: Tensor) -> Tensor:
        """The difference from each step to the next."""
        axis = self.axis - 1
        count = continuous.shape[axis] - 1
        return self.difference(continuous.narrow(axis, 1, count), continuous.narrow(axis, 0, count))

    def join(self, continuous: Tensor, categories: list[Tensor]) -> Tensor:
        """Raw windows in bounds, from continuous columns and categories' indices. Features last."""
        decoded = [kind.decode(part) for kind, part in self._parts(continuous)]
        joined = self.cat(*decoded, *(column[..., None] for column in categories))
        return joined.index_select(-1, self.original_order).maximum(self.low).minimum(self.high)

    def typical(self, rows: Tensor) -> Tensor:
        """Medians, circular means and commonest categories: [rows, features] to [features]."""
        continuous = [kind.typical(part) for kind, part in self._parts(self.continuous(rows))]
        commonest = [rows[:, index].mode().values for index in self.categories]
        return self.join(self.cat(*continuous), commonest)

    def cat(self, *parts: Tensor) -> Tensor:
        """Join along the features' axis, without empty parts: no exported graph may hold one."""
        return torch.cat([part for part in parts if part.shape[self.axis]] or parts[:1], self.axis)

    def _parts(self, continuous: Tensor) -> Iterator[tuple[_Linear, Tensor]]:
        start = 0
        for kind, size in zip(_KINDS.values(), self.sizes, strict=True):
            yield kind, continuous.narrow(self.axis, start, size)
            start += size


def _indices(values: list[int]) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.long))
