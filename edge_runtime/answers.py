"""What recognition says about each window or update, held in columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from edge_runtime.arrays import Array, Floats, Ints, Mask, row_maxima

NO_REASON = -1


class Status(IntEnum):
    OK = 0
    UNFAMILIAR = 1
    WARMING_UP = 2
    STALE = 3
    INVALID = 4
    OVER_LIMIT = 5


ANSWERED = (Status.OK, Status.UNFAMILIAR)
_IS_ANSWERED = np.isin(np.arange(256), ANSWERED)
_BLANKS = {"probabilities": np.nan, "plausible": False, "ahead": np.nan, "reasons": NO_REASON}


def is_answered(status: Array) -> Mask:
    """Which of these statuses come with probabilities."""
    return _IS_ANSWERED.take(status)


@dataclass(frozen=True)
class Answers:
    """One row for each window or update.

    Attributes:
        status: uint8 [n], each a `Status`.
        probabilities: [n, labels]; NaN where there is no answer.
        plausible: [n, labels]; the labels that cannot be ruled out, and none without an answer.
        ahead: On request, probabilities [n, steps ahead, labels].
        reasons: On request, feature indices [n, reasons], strongest first, and -1 for none.
    """

    status: Array
    probabilities: Floats
    plausible: Mask
    ahead: Floats | None = None
    reasons: Ints | None = None

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Answers":
        return Answers(**{name: column[rows] for name, column in self.columns().items()})

    @property
    def answered(self) -> Mask:
        """The rows that have probabilities: `ok` and `unfamiliar`."""
        return is_answered(self.status)

    def columns(self) -> dict[str, Array]:
        """The attributes that are present, by name."""
        return {name: column for name, column in vars(self).items() if column is not None}

    def scatter(self, status: Array, window_of_row: Ints) -> "Answers":
        """Give each row its window's answer, and the worse of its own status and the window's.

        A row whose window is -1 has no answer.
        """
        columns = {}
        for name, column in self.columns().items():
            blank_row = np.full((1, *column.shape[1:]), _BLANKS.get(name, 0), column.dtype)
            columns[name] = np.concatenate([column, blank_row]).take(window_of_row, axis=0)
        np.maximum(columns["status"], status, out=columns["status"])
        return Answers(**columns)

    @staticmethod
    def concatenate(parts: Sequence["Answers"]) -> "Answers":
        """Join one or more parts that were asked for with the same look-ahead and reasons."""
        if len(parts) == 1:
            return parts[0]
        names = parts[0].columns()
        return Answers(
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        )


def plausible(probabilities: Floats, thresholds: ArrayLike) -> Mask:
    """Each row's likeliest label, and every other whose probability reaches its threshold."""
    highest = row_maxima(probabilities)
    return probabilities >= np.minimum(highest, thresholds, dtype=highest.dtype)
