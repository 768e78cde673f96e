"""Sending a table of tracks through a server, as if it were happening now."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from edge_runtime.answers import Answers
from edge_runtime.arrays import Floats, Ints, spans
from edge_runtime.client.messages import Description, Results
from edge_runtime.client.stream import Stream
from edge_runtime.errors import ServerError
from edge_runtime.tables.table import TrackTable
from edge_runtime.tables.writing import PIECE_ROWS
from edge_runtime.tracking.batches import TableUpdates, time_order
from edge_runtime.updates import Updates

log = logging.getLogger(__name__)

_MESSAGE_ROWS = 4096
_BYTES_BESIDE_VALUES = 420  # at most: a row's time and position, and its id twice


def replay_table(
    stream: Stream,
    description: Description,
    table: TrackTable,
    speed: float = 0,
    on_results: Callable[[Ints, Results], None] = lambda rows, results: None,
) -> Iterator[tuple[TrackTable, Answers]]:
    """Yield the table in parts, each with its answers as soon as it has them all.

    The stream must have no tracks yet. `speed` 1 is real time, and 0 is no waiting. `on_results`
    gets the table's row numbers and their results, as those arrive.
    """
    if not len(table):
        yield table, stream.exchange(Updates([], [], [])).answers
        return
    room = max(1, description.limits.tracks // 2)  # a track that ends leaves after its message
    order = np.argsort(table.times, kind="stable") if speed else _fastest_order(table, room)
    # When the rows up to each have all been sent.
    sent_by = np.maximum.accumulate(order.argsort(kind="stable"))
    # Whole pieces of the writer's give the same bytes as `recognize`. Each part spells every id.
    part_rows = PIECE_ROWS * (1 + len(table.ids) // PIECE_ROWS)
    whole = None
    model = description.model
    done = 0
    for span, results in _exchange(stream, description, table, order, speed, room):
        if results.labels != description.manifest.labels:
            raise ServerError(
                f"the server took up bundle {results.model}, which has other labels: replay again"
            )
        if results.model != model:
            model = results.model
            log.warning("the server took up bundle %s after %s rows", model, f"{span.start:,}")
        on_results(order[span], results)
        if whole is None:
            whole = results.answers[np.zeros(len(table), np.int64)]
        for name, column in results.answers.columns().items():
            getattr(whole, name)[order[span]] = column
        complete = int(sent_by.searchsorted(span.stop))
        while done < len(table) and complete >= min(done + part_rows, len(table)):
            yield _rows_of(table, slice(done, done + part_rows)), whole[done : done + part_rows]
            done += part_rows


def _rows_of(table: TrackTable, rows: slice) -> TrackTable:
    names = ("track", "times", "values", "label", "group", "given_times", "positions")
    cut = {name: column[rows] for name in names if (column := getattr(table, name)) is not None}
    return replace(table, **cut)


def _fastest_order(table: TrackTable, room: int) -> Ints:
    """Near the table's own order, so that results can be written as they come.

    If the server has no `room` for the tracks that then overlap, one track after another.
    """
    by_time = time_order(table)
    by_row = table.track.argsort(kind="stable")
    edges = np.diff(table.track[by_row], prepend=-2, append=-2) != 0
    first_rows = np.sort(by_row[edges[:-1]])
    last_rows = np.sort(by_row[edges[1:]])
    overlapping = np.arange(len(first_rows)) - last_rows.searchsorted(first_rows - _MESSAGE_ROWS)
    if overlapping.max() >= room:
        return by_time
    order = np.empty_like(by_time)
    order[by_row] = by_time
    return order


def _exchange(
    stream: Stream,
    description: Description,
    table: TrackTable,
    order: Ints,
    speed: float,
    room: int,
) -> Iterator[tuple[slice, Results]]:
    """The results of each span of `order`, as they would be if the server never restarted."""
    row_bytes = table.values[0].nbytes + _BYTES_BESIDE_VALUES
    size = min(_MESSAGE_ROWS, room, description.rows_a_message(row_bytes, stream.request))
    updates = TableUpdates(table, order)
    _, max_gap = description.manifest.schema.timing()

    def results_from(first: int) -> Iterator[tuple[slice, Results]]:
        if speed:
            due = _due(table.times[order[first:]], max_gap) / speed
            return ((span, stream.exchange(updates[span])) for span in _when_due(due, first, size))
        rest = list(spans(first, len(order), size))
        return zip(rest, stream.pipeline(updates[span] for span in rest), strict=True)

    answered = 0
    restarts = stream.restarts
    while answered < len(order):
        if stream.restarts > restarts:
            restarts = stream.restarts
            _restore_tracks(stream, table, order, answered, size)
            continue
        for span, results in results_from(answered):
            if stream.restarts > restarts:
                break
            yield span, results
            answered = span.stop


def _restore_tracks(
    stream: Stream, table: TrackTable, order: Ints, answered: int, size: int
) -> None:
    """Bring a restarted server's tracks to where they were after the `answered` rows."""
    sent = answered + (1 + stream.unanswered) * size
    while stream.unanswered:
        stream.receive()
    past = order[:answered]
    history = past[np.isin(table.track[past], table.track[order[answered:]])]
    log.warning("sending %s earlier rows again, so that no answer changes", f"{len(history):,}")
    # Whatever has reached the new server came without its past.
    strays = TableUpdates(table, np.concatenate([history, order[answered:sent]]))
    for span in spans(0, len(history) + sent - answered, size):
        stream.exchange(Updates([], [], [], ended=strays[span].ids))
    updates = TableUpdates(table, history)
    for span in spans(0, len(history), size):
        stream.exchange(updates[span]._replace(ended=()))


def _due(times: Floats, max_gap: float) -> Floats:
    """Seconds from the start for sorted times. A silence of all tracks is cut to `max_gap`."""
    with np.errstate(invalid="ignore", over="ignore"):
        waits = np.diff(times, prepend=times[:1])
    return np.nan_to_num(waits).clip(0, max_gap).cumsum()


def _when_due(due: Floats, first: int, size: int) -> Iterator[slice]:
    """Spans of up to `size` rows, each once it is due. `due[0]` is for the row `first`."""
    began = time.monotonic()
    start = 0
    while start < len(due):
        time.sleep(max(0.0, began + due[start] - time.monotonic()))
        now_due = int(due.searchsorted(time.monotonic() - began, "right"))
        end = min(max(now_due, start + 1), start + size)
        yield slice(first + start, first + end)
        start = end
