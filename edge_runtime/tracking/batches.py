"""A table of tracks as updates, a batch at a time."""

from collections.abc import Iterator

import numpy as np

from edge_runtime.arrays import Ints, spans
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.tracker import Updates, Windowed, Windower

TRACKS_ABREAST = 256
ROWS_AT_A_TURN = 16
_LONGEST_ID = 48  # characters


def time_order(table: TrackTable) -> Ints:
    """The table's rows by track and then by time. Ties keep their input order."""
    return np.lexsort((table.times, table.track))


def abreast_order(table: TrackTable) -> Ints:
    """The table's rows with tracks of about one length taking turns, each in time order.

    Memory takes one step of every track at once, so it is fastest on batches of many tracks.
    """
    lengths = np.bincount(table.track + 1)
    turns = -(-lengths // ROWS_AT_A_TURN)
    # From here on, each array has an entry for each turn.
    track = np.arange(len(lengths)).repeat(turns)
    done = ROWS_AT_A_TURN * (np.arange(len(track)) - (turns.cumsum() - turns)[track])
    cohort = lengths.argsort().argsort()[track] // TRACKS_ABREAST
    in_turn = np.lexsort((done, cohort))
    starts = ((lengths.cumsum() - lengths)[track] + done)[in_turn]
    sizes = np.minimum(lengths[track] - done, ROWS_AT_A_TURN)[in_turn]
    places = (starts - sizes.cumsum() + sizes).repeat(sizes)
    places += np.arange(len(table))
    order: Ints = time_order(table).take(places)
    return order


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
    table: TrackTable, windower: Windower, order: Ints
) -> Iterator[tuple[Ints, Windowed]]:
    """Window a table of any size in little memory. `order` keeps each track's rows in time order.

    Yields the table's row numbers, and what became of those rows.
    """
    updates = TableUpdates(table, order)
    for span in spans(0, max(len(order), 1), windower.batch_rows):
        yield order[span], windower.push([("", updates[span])])
