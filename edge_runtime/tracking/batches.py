"""A table of tracks as updates, a batch at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from edge_runtime.arrays import Ints, spans
from edge_runtime.tables.table import TrackTable
from edge_runtime.updates import Updates

if TYPE_CHECKING:
    from edge_runtime.tracking.tracker import Windowed, Windower

_LONGEST_ID = 48  # characters


def time_order(table: TrackTable) -> Ints:
    """The table's rows by track and then by time. Ties keep their input order."""
    return np.lexsort((table.times, table.track))


class TableUpdates:
    """A table's rows, taken in `order`. Each track ends with its last row.

    If any id is too long for a server, the tracks go by their numbers.
    """

    def __init__(self, table: TrackTable, order: Ints) -> None:
        self._table = table
        self._order = order
        has_positions = table.positions is not None and not np.isnan(table.positions).all()
        self._positions = table.positions if has_positions else None
        is_short = max(map(len, table.ids), default=0) <= _LONGEST_ID
        names = table.ids if is_short else map(str, range(len(table.ids)))
        self._names = np.array([*names, ""], object)
        self._last = np.full(len(self._names), -1)
        np.maximum.at(self._last, table.track[order], np.arange(len(order)))

    def __getitem__(self, span: slice) -> Updates:
        rows = self._order[span]
        track = self._table.track[rows]
        ids = self._names[track]
        ended = ids[self._last[track] == span.start + np.arange(len(rows))]
        values = self._table.values.take(rows, axis=0)
        positions = None if self._positions is None else self._positions[rows]
        return Updates(ids.tolist(), self._table.times[rows], values, ended.tolist(), positions)


def window_batches(
    table: TrackTable, windower: "Windower", order: Ints
) -> Iterator[tuple[Ints, "Windowed"]]:
    """Window a table of any size in little memory. `order` keeps each track's rows in time order.

    Yields the table's row numbers, and what became of those rows.
    """
    updates = TableUpdates(table, order)
    for span in spans(0, max(len(order), 1), windower.batch_rows):
        yield order[span], windower.push([("", updates[span])])
