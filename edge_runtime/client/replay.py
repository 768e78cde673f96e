"""Sending a table of tracks through a server, as if it were happening now."""

import logging
import time
from collections.abc import Callable, Iterator

import numpy as np

from edge_runtime.answers import Answers
from edge_runtime.arrays import Floats, Ints, spans
from edge_runtime.client.messages import Description, Results
from edge_runtime.client.stream import Stream
from edge_runtime.errors import ServerError
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import TableUpdates, in_parts, near_order
from edge_runtime.updates import MAX_BATCH_ROWS, Updates

log = logging.getLogger(__name__)

_BYTES_BESIDE_VALUES = 420  # at most: a row's time and position, and its id twice


def replay_table(
    stream: Stream,
    description: Description,
    table: TrackTable,
    speed: float = 0,
    on_results: Callable[[Ints, Results], None] = lambda rows, results: None,
) -> Iterator[tuple[TrackTable, Answers]]:
    """The table in parts, each with its answers as soon as it has them all.

    The stream must have no tracks yet. `speed` 1 is real time, and 0 is no waiting. `on_results`
    gets the table's row numbers and their results, as those arrive.
    """
    if not len(table):
        return iter([(table, stream.exchange(Updates([], [], [])).answers)])
    room = max(1, description.limits.tracks // 2)  # a track that ends leaves after its message
    order = np.argsort(table.times, kind="stable") if speed else near_order(table, room)

    def answers() -> Iterator[Answers]:
        model = description.model
        for span, results in _exchange(stream, description, table, order, speed, room):
            if results.labels != description.manifest.labels:
                raise ServerError(
                    f"the server took up bundle {results.model}, which has other labels: "
                    "replay again"
                )
            if results.model != model:
                model = results.model
                log.warning("the server took up bundle %s after %s rows", model, f"{span.start:,}")
            on_results(order[span], results)
            yield results.answers

    return in_parts(table, order, answers())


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
    size = min(MAX_BATCH_ROWS, room, description.rows_a_message(row_bytes, stream.request))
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
