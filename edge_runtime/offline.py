"""Recognition and generation on whole tables, with no server."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from edge_runtime.answers import Answers
from edge_runtime.arrays import Array
from edge_runtime.backends import BackendChoice
from edge_runtime.bundle import Bundle, read_bundle
from edge_runtime.features import Category
from edge_runtime.model import MAX_REASONS, Generated, Model
from edge_runtime.results import results_table
from edge_runtime.schema import PER_SECOND, Schema
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tables.sources import is_pandas
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import time_order, window_batches
from edge_runtime.tracking.tracker import Tracker, Windowed

GENERATED_ROWS = 1 << 16  # in one part of a generated table
MIN_GENERATED_TRACKS = 512  # but long tracks grow side by side, to fill the model's batches
MAX_GENERATED_ROWS = 1 << 20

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
    model.check_request(ahead=ahead)
    count = MAX_REASONS if reasons else 0
    tracker = Tracker(model)
    order = time_order(table)
    running: deque[tuple[Windowed, Future[dict[str, Array]]]] = deque()
    parts: list[Future[Answers]] = []

    def finish_oldest() -> None:
        windowed, outputs = running.popleft()
        answers = windowed.remember(model, outputs.result())
        parts.append(pool.submit(windowed.explain, model, answers, ahead=ahead, reasons=count))

    # The next batch is windowed while the model works, but only a few are ever in memory.
    with ThreadPoolExecutor(2) as pool:
        for _, windowed in window_batches(table, tracker, order):
            running.append((windowed, pool.submit(model.infer, windowed.inputs)))
            if len(running) > 2:
                finish_oldest()
        while running:
            finish_oldest()
    if jumps := tracker.faults["jump"]:
        log.info("%s row(s) had a value set aside, as out of its track's reach", f"{jumps:,}")
    place = np.empty(len(table), np.int64)
    place[order] = np.arange(len(table))
    return Answers.concatenate([part.result() for part in parts])[place]


def generate_tracks(
    model: Model,
    count: int,
    *,
    intention: str | None = None,
    seed: int = 0,
    steps: int | None = None,
) -> Iterator[pa.Table]:
    """Generated windows as the parts of a table in the bundle's schema, each a track of its own."""
    schema = model.manifest.schema
    steps = steps or schema.window
    chunk = min(max(GENERATED_ROWS // steps, MIN_GENERATED_TRACKS), MAX_GENERATED_ROWS // steps + 1)
    parts = model.generate(count, intention=intention, seed=seed, chunk=chunk, steps=steps)
    times = _time_cells(schema, steps)

    def as_table(generated: Generated) -> pa.Table:
        numbers = range(generated.start, generated.start + len(generated.labels))
        ids = pa.array([f"G{seed}-{number:06d}" for number in numbers])
        window = np.arange(len(ids)).repeat(steps)
        columns = {schema.id: ids.take(window)}
        columns |= {name: np.tile(cells, len(ids)) for name, cells in times.items()}
        for index, (name, feature) in enumerate(schema.features.items()):
            columns[name] = generated.windows[..., index].ravel()
            if isinstance(feature, Category):
                columns[name] = pa.array(feature.values).take(columns[name].astype(int))
        columns[schema.label] = pa.array(model.manifest.labels).take(generated.labels[window])
        columns.setdefault(schema.group or schema.id, columns[schema.id])
        return pa.table(columns)

    return map(as_table, parts)


def _time_cells(schema: Schema, steps: int) -> dict[str, list[Any]]:
    """The time columns of one track. Every schema reads ISO 8601, whatever its `time_format`."""
    seconds = np.arange(steps) * schema.timing()[0]
    if isinstance(schema.time, str) and not schema.time_format:
        numbers = seconds * PER_SECOND[schema.time_unit]
        return {schema.time: [float(f"{number:.15g}") for number in numbers]}
    # Rounded up, so that no row comes just before its step.
    moments = np.ceil((seconds * 1e6).round(3)).astype("datetime64[us]").astype(str)
    cells = [moment.split("T", len(schema.time_columns) - 1) for moment in moments]
    return {name: [row[at] for row in cells] for at, name in enumerate(schema.time_columns)}
