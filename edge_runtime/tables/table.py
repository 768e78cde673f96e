"""Rows of tracks as arrays, whatever kind of file they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from edge_runtime.arrays import Floats, Ints

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class TrackTable:
    """One entry per row, in input order. The names are sorted, and an index of -1 means none."""

    track: Ints
    ids: list[str]
    times: Floats  # seconds, NaN where unusable
    values: Floats  # [rows, features]; NaN where missing, -1 for an unknown category
    label: Ints
    labels: list[str]
    group: Ints  # the track, where the schema or the row has no group
    groups: list[str]
    given_times: "pa.ChunkedArray | None" = None  # the time cells as the source had them
    skipped: Mapping[str, int] = field(default_factory=dict)  # lines with no data, by reason
    positions: Floats | None = None  # [rows, 2], if asked for; latitude and longitude, or NaN

    def __len__(self) -> int:
        return len(self.track)

    def __getitem__(self, rows: slice) -> "TrackTable":
        """Some of its rows, under all the same names."""
        names = ("track", "times", "values", "label", "group", "given_times", "positions")
        cut = {name: column[rows] for name in names if (column := getattr(self, name)) is not None}
        return replace(self, **cut)
