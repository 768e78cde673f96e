"""The kinds of feature. Each says which values it allows."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Literal, TypeVar

import numpy as np
from msgspec import Struct

from edge_runtime.arrays import Floats, Ints, Mask
from edge_runtime.errors import SchemaError

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
NO_VALUE = (*MISSING, "none", "-")  # the last two can be a label or a category, and nothing else
NO_ID = frozenset([*NO_VALUE, "undefined", "unknown", "nil", "(null)", "n.a.", "?", "--"])

Quantity = Literal["altitude", "groundspeed", "track", "vertical_rate", "latitude", "longitude"]
Kind = TypeVar("Kind", bound="_Kind")

_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST_POSITIVE = float(np.finfo(np.float32).tiny)


def word_key(word: str) -> str:
    """What tells labels or categories apart: not case, spacing, a final stop or a code's .0."""
    plain = " ".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".")
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", plain)


def refuse_repeats(names: Iterable[str], problem: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SchemaError(f"{name!r} {problem}")


class _Kind(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    tag_field="kind",
):
    missing: tuple[str | float, ...] = ()  # further words or numbers that mean "not measured"

    def as_measured(self: Kind) -> Kind:
        """Without the keys that only training reads."""
        return self

    def bounds(self) -> tuple[float, float]:
        """The lowest and highest value allowed."""
        return -math.inf, math.inf

    def missing_numbers(self) -> list[float]:
        """The values of an update that stand for none. Words are the table reader's to find."""
        numbers = []
        for value in self.missing:
            try:
                numbers.append(float(value))
            except ValueError:
                continue
        return numbers


class Number(_Kind, frozen=True, tag="number"):
    unit: str | None = None
    min: float | None = None
    max: float | None = None
    scale: Literal["linear", "log"] = "linear"
    quantity: Quantity | None = None  # which of a receiver's it takes, if not that of its name

    def __post_init__(self) -> None:
        if not all(math.isfinite(bound) for bound in (self.min, self.max) if bound is not None):
            raise SchemaError("`min` and `max` must be finite; leave one out for no bound")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise SchemaError(f"`min` ({self.min:g}) is above `max` ({self.max:g})")
        if self.scale == "log" and (self.bounds()[1] <= 0 or (self.min or 0) < 0):
            raise SchemaError("a log scale needs values above 0, which `min` and `max` contradict")

    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.min is None else self.min
        high = math.inf if self.max is None else self.max
        return max(low, _SMALLEST_POSITIVE) if self.scale == "log" else low, high


class Angle(_Kind, frozen=True, tag="angle"):
    """Degrees, in any turn."""

    # Whether its direction means the same everywhere, as a roll's does. By default, the data says.
    absolute: bool | None = None
    quantity: Quantity | None = None

    def as_measured(self) -> "Angle":
        return Angle(missing=self.missing, quantity=self.quantity)


class Category(_Kind, frozen=True, kw_only=True, tag="category"):
    """One of a few words. Its value is the word's index."""

    values: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.values or not all(map(word_key, self.values)):
            raise SchemaError("`values` must list the category's values, none of them empty")
        keys = [word_key(str(word)) for word in (*self.values, *self.missing)]
        refuse_repeats(keys, "is in `values` twice, or in `missing`; case and spacing do not count")

    def bounds(self) -> tuple[float, float]:
        return 0, len(self.values) - 1

    def missing_numbers(self) -> list[float]:
        return []  # a code in a file is one of its words, and no index


Feature = Number | Angle | Category


def short_way(degrees: Floats) -> Floats:
    """The same turn, from -180 to 180 degrees."""
    turns: Floats = np.rint(degrees / 360)
    return degrees - 360 * turns


class Features:
    """What the schema allows in rows of values, [..., features]."""

    def __init__(self, features: Iterable[Feature]) -> None:
        kinds = list(features)
        self.angles: Ints = np.flatnonzero([isinstance(kind, Angle) for kind in kinds])
        self.is_category: Mask = np.array([isinstance(kind, Category) for kind in kinds])
        # Rounded like the values, so that a value given as exactly the bound is inside it.
        bounds = np.clip([kind.bounds() for kind in kinds], -_LARGEST, _LARGEST)
        self._low, self._high = np.ascontiguousarray(bounds.T, np.float32)
        self._missing = [
            (column, np.array(numbers).clip(-_LARGEST, _LARGEST).astype(np.float32))
            for column, kind in enumerate(kinds)
            if (numbers := kind.missing_numbers())
        ]

    def mark_missing(self, values: Floats) -> Floats:
        """The values, with NaN for those that the schema lists as `missing`."""
        if self._missing:
            values = values.copy()
        for column, numbers in self._missing:
            values[..., column][np.isin(values[..., column], numbers)] = np.nan
        return values

    def out_of_bounds(self, values: Floats) -> Mask:
        """Mark each value that is infinite, out of bounds or no category's index. NaN is none."""
        broken: Mask = np.floor(values) < values
        broken &= self.is_category
        broken |= values < self._low
        broken |= values > self._high
        return broken
