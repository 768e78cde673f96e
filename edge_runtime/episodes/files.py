"""The episodes of a table of tracks, as a table of their own or as GeoJSON."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from edge_runtime.answers import Answers
from edge_runtime.arrays import Array, Floats, Ints, spans
from edge_runtime.bundle.manifest import Manifest
from edge_runtime.episodes.following import Change, Episodes
from edge_runtime.files import check_output, replacing
from edge_runtime.tables.table import TrackTable
from edge_runtime.tables.times import time_cells
from edge_runtime.tables.writing import check_table_output, write_table
from edge_runtime.tracking.batches import time_order

GEOJSON = ".geojson"
DECIMALS = 4
_ROWS_AT_ONCE = 1 << 18


def find_episodes(table: TrackTable, answers: Answers, manifest: Manifest) -> Array:
    """Of `EPISODE`, by track and then by time."""
    following = Episodes(manifest)
    order = time_order(table)
    parts = []
    for span in spans(0, len(order), _ROWS_AT_ONCE):
        rows = order[span]
        changes = following.advance(table.track[rows], table.times[rows], answers[rows])
        parts.append(changes[changes["change"] != Change.BEGAN])
    episodes = np.concatenate([*parts, following.end(np.arange(len(table.ids)))])
    return episodes[np.lexsort((episodes["start"], episodes["track"]))]


def rows_of(episodes: Array, table: TrackTable) -> Iterator[Ints]:
    """Each episode's rows of the table, in time order."""
    order = time_order(table)
    order = order[np.isfinite(table.times[order])]
    keys = table.track[order] + 1j * table.times[order]  # which are ordered by track first
    starts = keys.searchsorted(episodes["track"] + 1j * episodes["start"])
    stops = keys.searchsorted(episodes["track"] + 1j * episodes["end"], "right")
    return (order[start:stop] for start, stop in zip(starts, stops, strict=True))


def episodes_table(episodes: Array, table: TrackTable, manifest: Manifest) -> pa.Table:
    times = np.stack([episodes["start"], episodes["end"]])
    starts, ends = time_cells(times, manifest.schema.time_unit)
    return pa.table(
        {
            "track_id": pa.array(table.ids, pa.string()).take(episodes["track"]),
            "start": pa.array(starts.tolist(), None if len(starts) else pa.string()),
            "end": pa.array(ends.tolist(), None if len(ends) else pa.string()),
            "intention": pa.array(manifest.labels).take(episodes["label"]),
            "confidence": episodes["confidence"].round(DECIMALS),
            "unfamiliar": episodes["unfamiliar"].round(DECIMALS),
        }
    )


def check_episodes_output(path: Path, inputs: Iterable[Path]) -> None:
    (check_output if is_geojson(path) else check_table_output)(path, inputs)


def is_geojson(path: Path) -> bool:
    return path.suffix.lower() == GEOJSON


def write_episodes(episodes: Array, table: TrackTable, manifest: Manifest, path: Path) -> None:
    """For GeoJSON, the table must have been read with its positions."""
    listed = episodes_table(episodes, table, manifest)
    if not is_geojson(path):
        write_table(listed, path)
        return
    assert table.positions is not None
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        pairs = zip(listed.to_pylist(), rows_of(episodes, table), strict=True)
        for number, (properties, rows) in enumerate(pairs):
            geometry = _line(table.positions[rows])
            feature = {"type": "Feature", "properties": properties, "geometry": geometry}
            file.write((b",\n" if number else b"\n") + msgspec.json.encode(feature))
        file.write(b"\n]}\n")


def _line(positions: Floats) -> dict[str, Any] | None:
    """Cut at the date line, as RFC 7946 asks. None without positions."""
    points = positions[~np.isnan(positions[:, 0]), ::-1].round(6)  # longitude first
    if not len(points):
        return None
    crossings = np.flatnonzero(np.abs(np.diff(points[:, 0])) > 180) + 1
    lines = [part.tolist() for part in np.split(points, crossings)]
    for before, after in pairwise(lines):
        (longitude, latitude), (next_longitude, next_latitude) = before[-1], after[0]
        edge = 180 if longitude > 0 else -180
        share = (edge - longitude) / (next_longitude + 2 * edge - longitude or 1)
        crossed = round(latitude + share * (next_latitude - latitude), 6)
        before.append([edge, crossed])
        after.insert(0, [-edge, crossed])
    if len(lines) > 1:
        return {"type": "MultiLineString", "coordinates": lines}
    return {"type": "LineString", "coordinates": lines[0] * (2 if len(points) == 1 else 1)}
