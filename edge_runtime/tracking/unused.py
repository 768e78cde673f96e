"""Which rows of a table give no window, and why."""

from collections import Counter

import numpy as np

from edge_runtime.answers import Status, is_answered
from edge_runtime.arrays import Array, Mask, spans
from edge_runtime.features import Category, Features
from edge_runtime.schema import Schema
from edge_runtime.tables.table import TrackTable

_ROWS_AT_ONCE = 2**16


def unused_rows(table: TrackTable, schema: Schema, status: Array) -> dict[str, int]:
    """How many rows are not used, by reason, given each row's status. A row counts once."""
    features = Features(schema.features.values())
    counts = Counter(table.skipped)
    counts.update(_invalid(table, schema, features, status == Status.INVALID))
    counts["the same time as an earlier row of the track"] = int((status == Status.STALE).sum())
    counts.update(_windowless(table, schema, features, status))
    return dict(+counts)


def _invalid(table: TrackTable, schema: Schema, features: Features, rows: Mask) -> dict[str, int]:
    faults = {"no track id": table.track[rows] < 0, "no usable time": np.isnan(table.times[rows])}
    broken = features.out_of_bounds(features.mark_missing(table.values[rows]))
    for (name, feature), column in zip(schema.features.items(), broken.T, strict=True):
        if isinstance(feature, Category):
            faults[f"{name!r} is none of {', '.join(feature.values)}"] = column
        else:
            faults[f"{name!r} is infinite or out of bounds"] = column
    return _count_first(faults, otherwise="values too large to compute with")


def _windowless(
    table: TrackTable, schema: Schema, features: Features, status: Array
) -> dict[str, int]:
    """Rows that warm a track up are history for its windows, unless it never has one."""
    has_window = np.zeros(len(table.ids) + 1, bool)
    for part in spans(0, len(table), _ROWS_AT_ONCE):
        has_window[table.track[part][is_answered(status[part])]] = True
    rows = (status == Status.WARMING_UP) & ~has_window[table.track]
    track = table.track[rows]
    faults = {}
    for name, values in zip(
        schema.features, features.mark_missing(table.values[rows]).T, strict=True
    ):
        faults[f"the track has no value for {name!r}"] = ~np.isin(track, track[~np.isnan(values)])
    period, max_gap = schema.timing()
    span = (schema.window - 1) * period
    too_short = f"the track never has {span:g} s of complete rows with no gap over {max_gap:g} s"
    return _count_first(faults, otherwise=too_short)


def _count_first(faults: dict[str, Mask], otherwise: str) -> dict[str, int]:
    """Count each row under the first fault that it has."""
    first = np.select(list(faults.values()), list(range(len(faults))), default=len(faults))
    counts = np.bincount(first, minlength=len(faults) + 1)
    return dict(zip([*faults, otherwise], counts.tolist(), strict=True))
