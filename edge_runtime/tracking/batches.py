"""A table of tracks as updates, a batch at a time, and their answers back in its own order."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from edge_runtime.answers import Answers
from edge_runtime.arrays import Ints, spans
from edge_runtime.tables.table import TrackTable
from edge_runtime.tables.writing import PIECE_ROWS
from edge_runtime.updates import MAX_BATCH_ROWS, Updates

if TYPE_CHECKING:
    from edge_runtime.tracking.tracker import Windowed, Windower

_LONGEST_ID = 48  # characters
_ROWS_AT_ONCE = 2**15  # so that a pass over a table makes no array of its size


def time_order(table: TrackTable) -> Ints:
    """The table's rows by track and then by time. Ties keep their input order."""
    return np.lexsort((table.times, table.track))


def near_order(table: TrackTable, room: int) -> Ints:
    """Each track's rows in time order, in the places that they have, so answers come in order.

    If there is no `room` for the tracks that then overlap, one track after another.
    """
    order: Ints = np.arange(len(table), dtype=np.int32 if len(table) < 2**31 else np.int64)
    last_rows = _last_places(table, order)
    first_rows = len(table) - 1 - _last_places(table, order[::-1])
    first_rows, last_rows = (np.sort(rows[last_rows >= 0]) for rows in (first_rows, last_rows))
    ended = last_rows.searchsorted(first_rows - MAX_BATCH_ROWS)
    if (np.arange(len(first_rows)) - ended).max(initial=0) >= room:
        return time_order(table)
    if not _is_in_time_order(table):
        order[table.track.argsort(kind="stable")] = time_order(table)
    return order


def in_parts(
    table: TrackTable, order: Ints, batches: Iterable[Answers]
) -> Iterator[tuple[TrackTable, Answers]]:
    """From answers in `order` to parts of the table, each as soon as it has all of its own."""
    # Whole pieces of the writer's give the same bytes however they came. Each part spells every id.
    part_rows = PIECE_ROWS * (1 + len(table.ids) // PIECE_ROWS)
    lag = max((int(abs(order[span] - places).max()) for span, places in _passes(order)), default=0)
    room = min(len(table), 2 * lag + part_rows + MAX_BATCH_ROWS)
    parts = spans(0, len(table), part_rows)
    part = next(parts, None)
    waiting = None  # a ring
    answered = 0
    for batch in batches:
        if not len(table):
            yield table, batch
            continue
        if waiting is None:
            waiting = batch[np.zeros(room, np.int64)]
        places = order[answered : answered + len(batch)] % room
        for name, column in batch.columns().items():
            getattr(waiting, name)[places] = column
        answered += len(batch)
        while part and answered >= min(part.stop + lag, len(table)):
            yield table[part], waiting[np.arange(part.start, part.stop) % room]
            part = next(parts, None)


def _passes(order: Ints) -> Iterator[tuple[slice, Ints]]:
    """Spans of it, and their places."""
    return (
        (span, np.arange(span.start, span.stop)) for span in spans(0, len(order), _ROWS_AT_ONCE)
    )


def _last_places(table: TrackTable, order: Ints) -> Ints:
    """In `order`, of each track and then of the rows that have none. -1 for one that is absent."""
    last = np.full(len(table.ids) + 1, -1)
    for span, places in _passes(order):
        np.maximum.at(last, table.track[order[span]], places)
    return last


def _is_in_time_order(table: TrackTable) -> bool:
    """Whether each track's own rows are."""
    latest = np.full(len(table.ids) + 1, -np.inf)
    for span in spans(0, len(table), _ROWS_AT_ONCE):
        rows = span.start + table.track[span].argsort(kind="stable")
        track, times = table.track[rows], table.times[rows]
        before = np.where(np.diff(track, prepend=-2) == 0, np.roll(times, 1), latest[track])
        if not (times >= before).all():
            return False
        latest[track] = times
    return True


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
        self._last = _last_places(table, order)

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
