"""Generated windows and tracks as a table in the bundle's schema."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from edge_runtime.features import Category
from edge_runtime.model import Generated, Model
from edge_runtime.schema import PER_SECOND, Schema

GENERATED_ROWS = 1 << 16  # in one part of a generated table
MIN_GENERATED_TRACKS = 512  # but long tracks grow side by side, to fill the model's batches
MAX_GENERATED_ROWS = 1 << 20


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
