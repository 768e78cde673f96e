"""Validation folds that never split a group, and that leave every label something to train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from cloud_trainer.data.dataset import MIN_WINDOWS, Examples
from edge_runtime.errors import DataError

MIN_GROUPS = 2
DEALS = 100

E = TypeVar("E", bound=Examples)
F = TypeVar("F", bound=Examples)


@dataclass(frozen=True)
class Split(Generic[E]):
    """One split of the examples. Each side is copied out when asked for, to save memory."""

    number: int  # from 1
    examples: E
    is_held_out: Tensor  # [n]

    def training(self) -> E:
        return self.examples[~self.is_held_out]

    def held_out(self) -> E:
        return self.examples[self.is_held_out]

    def held_out_groups(self) -> Tensor:
        groups: Tensor = self.examples.groups[self.is_held_out].unique()
        return groups

    def of(self, others: F) -> "Split[F]":
        """The same groups held out of other windows."""
        return Split(self.number, others, torch.isin(others.groups, self.held_out_groups()))


Fold = Split[Examples]


def make_folds(examples: Examples, count: int, seed: int) -> list[Fold]:
    """Deal the groups out in turn, sorted by the rarest label of each. Few groups give fewer folds.

    scikit-learn's StratifiedGroupKFold will not do: it can hold out all of a label at once.
    """
    _, group = examples.groups.unique(return_inverse=True)
    has_label = torch.zeros(int(group.max()) + 1, len(examples.names), dtype=torch.bool)
    has_label[group, examples.labels] = True  # [groups, labels]
    groups_per_label = has_label.sum(0)
    _check_enough(examples, groups_per_label)
    rarest_label = groups_per_label.where(has_label, len(has_label) + 1).argmin(1)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(DEALS):
        shuffled = torch.randperm(len(has_label), generator=generator)
        deck = shuffled[rarest_label[shuffled].argsort(stable=True)]
        fold_of_group = deck.argsort() % count
        held_out = [fold_of_group == fold for fold in fold_of_group.unique()]
        if all(has_label[~held].any(0).all() for held in held_out):
            return [Split(number, examples, held[group]) for number, held in enumerate(held_out, 1)]
    raise DataError(
        f"the groups cannot be dealt into {count} folds that each leave every label in training"
    )


def out_of_fold(folds: Sequence[Split[Any]], answers: Sequence[Tensor]) -> Tensor:
    """Join each fold's answers about its held-out windows, in the order of the examples."""
    rows = torch.cat([fold.is_held_out.nonzero()[:, 0] for fold in folds])
    return torch.cat(list(answers))[rows.argsort()]


def _check_enough(examples: Examples, groups_per_label: Tensor) -> None:
    names = examples.names
    if len(names) < 2:
        only = names[0]
        raise DataError(f"every window has the label {only!r}; training needs at least two labels")
    unit = f"values of {examples.schema.group!r}" if examples.schema.group else "tracks"
    windows_per_label = examples.labels.bincount(minlength=len(names))
    for name, groups, windows in zip(names, groups_per_label, windows_per_label, strict=True):
        if groups < MIN_GROUPS or windows < MIN_WINDOWS:
            raise DataError(
                f"the label {name!r} has too few tracks to train and validate on: "
                f"{windows} complete windows from {groups} {unit}, "
                f"where it needs {MIN_WINDOWS} from {MIN_GROUPS}. "
                "Add tracks, shorten the window, or merge or blank that label"
            )
