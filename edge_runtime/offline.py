"""Recognition of whole tables, with no server."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from edge_runtime.answers import Answers
from edge_runtime.arrays import Array, Ints
from edge_runtime.backends import BackendChoice
from edge_runtime.bundle import Bundle, read_bundle
from edge_runtime.model import MAX_REASONS, Model
from edge_runtime.results import results_table
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tables.sources import is_pandas
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import in_parts, near_order, window_batches
from edge_runtime.tracking.tracker import Tracker, Windowed

_BATCHES_AHEAD = 4
_MOST_LIVE_TRACKS = 50_000  # past this, a table goes one track after another

log = logging.getLogger(__name__)


def recognize(
    bundle: Bundle | Model | str | Path,
    tracks: Any,
    *,
    ahead: int = 0,
    reasons: bool = False,
    backend: BackendChoice = "auto",
    trusted_keys: Sequence[Path] = (),
) -> Any:
    """Label every row of a table of tracks.

    Args:
        bundle: Or its path. Pass an open `Model` to load a bundle once for many calls.
        tracks: A DataFrame, an Arrow table, or the paths of files and folders.
        ahead: Also predict the intention up to so many steps from now.
        reasons: Also name the features that each answer rests on.
        backend: For a bundle that is not open yet.
        trusted_keys: Refuse a bundle's file unless one of these public keys signed it.

    Returns:
        For a pandas DataFrame, one with the same index. For anything else, an Arrow table.

    Raises:
        IderdlError: The bundle or the tracks cannot be used. The message says why.
    """
    if isinstance(bundle, str | os.PathLike):
        bundle = read_bundle(bundle, trusted_keys=trusted_keys)
    with nullcontext(bundle) if isinstance(bundle, Model) else Model(bundle, backend) as model:
        table = read_tracks(tracks, model.manifest.schema)
        answers = recognize_table(model, table, ahead=ahead, reasons=reasons)
    results = results_table(table, answers, model.manifest)
    return results.to_pandas().set_axis(tracks.index) if is_pandas(tracks) else results


def recognize_table(
    model: Model, table: TrackTable, *, ahead: int = 0, reasons: bool = False
) -> Answers:
    """One answer for each row, in the table's order."""
    parts = recognize_in_parts(model, table, ahead=ahead, reasons=reasons)
    return Answers.concatenate([answers for _, answers in parts])


def recognize_in_parts(
    model: Model, table: TrackTable, *, ahead: int = 0, reasons: bool = False
) -> Iterator[tuple[TrackTable, Answers]]:
    """The table in parts, each with its answers as soon as it has them all."""
    model.check_request(ahead=ahead)
    order = near_order(table, _MOST_LIVE_TRACKS)
    answered = _answer(model, table, order, ahead, MAX_REASONS if reasons else 0)
    return in_parts(table, order, answered)


def _answer(
    model: Model, table: TrackTable, order: Ints, ahead: int, reasons: int
) -> Iterator[Answers]:
    """The next batches are windowed while the model works, but only a few are ever in memory."""
    tracker = Tracker(model)
    inferring: deque[tuple[Windowed, Future[dict[str, Array]]]] = deque()
    explaining: deque[Future[Answers]] = deque()

    def remember_oldest() -> None:
        windowed, running = inferring.popleft()
        outputs = running.result()
        answers = windowed.remember(model, outputs)
        explain = partial(windowed.explain, model, answers, outputs, ahead=ahead, reasons=reasons)
        explaining.append(pool.submit(explain))

    with ThreadPoolExecutor(2) as pool:
        for _, windowed in window_batches(table, tracker, order):
            inferring.append((windowed, pool.submit(model.infer, windowed.inputs)))
            if len(inferring) > _BATCHES_AHEAD:
                remember_oldest()
            if len(explaining) > _BATCHES_AHEAD:
                yield explaining.popleft().result()
        while inferring:
            remember_oldest()
        yield from (running.result() for running in explaining)
    if jumps := tracker.faults["jump"]:
        log.info("%s row(s) had a value set aside, as out of its track's reach", f"{jumps:,}")
