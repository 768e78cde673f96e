"""Labelled windows, ready to train on: how much each weighs, and which to keep of too many."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeVar

import pandas as pd
import torch
from torch import Tensor

from edge_runtime.features import Angle
from edge_runtime.schema import Schema

HORIZON = 3  # steps that the look-ahead predicts
MIN_WINDOWS = 5  # of each label: fewer cannot be trained on, so thinning always leaves these
GOLDEN_RATIO = (5**0.5 - 1) / 2

E = TypeVar("E", bound="Examples")


@dataclass(frozen=True)
class Directions:
    """What the models may see of the angles, by name, beyond the shape of their turns."""

    absolute: tuple[str, ...] = ()  # where it points
    handed: tuple[str, ...] = ()  # whether it turns left or right
    separations: tuple[tuple[str, str], ...] = ()  # how far apart two are

    @staticmethod
    def declared(schema: Schema) -> "Directions":
        features = schema.features.items()
        names = tuple(name for name, kind in features if isinstance(kind, Angle) and kind.absolute)
        return Directions(names, names, tuple(combinations(names, 2)))

    def __or__(self, other: "Directions") -> "Directions":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Directions(*(tuple(dict.fromkeys(own + theirs)) for own, theirs in pairs))


@dataclass(frozen=True)
class Examples:
    """Windows gathered from tracks, each with the steps that follow it."""

    schema: Schema
    directions: Directions
    names: tuple[str, ...]  # of the labels
    windows: Tensor  # [n, steps, features], in raw units
    labels: Tensor  # [n]
    groups: Tensor  # [n]
    positions: Tensor  # [n]; two windows share a step only if these are less than a window apart
    later_steps: Tensor  # [n, HORIZON, features]
    later_labels: Tensor  # [n, HORIZON], -1 where the track or its labels end first

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self: E, rows: Tensor) -> E:
        parts: dict[str, Any] = {
            name: part[rows] for name, part in vars(self).items() if isinstance(part, Tensor)
        }
        return replace(self, **parts)

    def has_future(self) -> Tensor:
        """Which windows have all their later steps."""
        return (self.later_labels >= 0).all(1)

    def weights(self) -> Tensor:
        """How much each window counts in training: see `balanced_weights`."""
        return balanced_weights(self.labels, self.groups)

    def subsample(self, limit: int) -> "Examples":
        """About `limit` windows, if there are more: see `thin`."""
        return self if len(self) <= limit else self[thin(self.labels, self.groups, limit)]


def balanced_weights(labels: Tensor, groups: Tensor) -> Tensor:
    """Weights that sum to 1.

    Each label weighs the same, and within it a group weighs as the square root of its size.
    """
    pairs = groups.long() << 32 | labels
    _, pair, sizes = pairs.unique(return_inverse=True, return_counts=True)
    weights: Tensor = sizes.double().rsqrt()[pair]
    weights /= labels.bincount(weights)[labels]
    return (weights / weights.sum()).float()


def effective_count(groups: Tensor, weights: Tensor) -> float:
    """How many groups of equal weight would tell as much as these. 0 if there are none."""
    totals = groups.bincount(weights.double())
    return float((totals.sum().square() / totals.square().sum()).nan_to_num())


def thinning_order(labels: Tensor, groups: Tensor, pieces: Tensor | None = None) -> Tensor:
    """A key for each window. Those under any bound are evenly spaced, and follow the weights.

    With a number for each one's piece of track, it is the pieces that are evenly spaced.
    """
    pieces = torch.arange(len(labels)) if pieces is None else pieces
    # The fractions of the golden ratio's multiples fill [0, 1) more evenly than random numbers.
    scatter = (GOLDEN_RATIO * pieces.double()) % 1
    return (scatter / balanced_weights(labels, groups)).float()


def thin(labels: Tensor, groups: Tensor, limit: int, keys: Tensor | None = None) -> Tensor:
    """The indices of `limit` windows. The largest groups of the commonest labels give way first.

    Every label keeps `MIN_WINDOWS`, from as many groups as it can, even where that exceeds `limit`.
    `keys` stand in for the windows' own `thinning_order`.
    """
    keys = thinning_order(labels, groups) if keys is None else keys
    order = keys.argsort(stable=True)
    ranked = pd.DataFrame({"label": labels[order].numpy(), "group": groups[order].numpy()})
    new_groups_first = ranked.duplicated().to_numpy().argsort(kind="stable")
    reserved = ranked.take(new_groups_first).groupby("label").head(MIN_WINDOWS).index
    others = ranked.index.delete(reserved)[: max(0, limit - len(reserved))]
    return order[reserved.append(others).tolist()].sort().values
