"""The map of a table of tracks: one file, with all that it needs inside."""

from pathlib import Path

import numpy as np

from edge_runtime.answers import Answers
from edge_runtime.arrays import Array, Ints
from edge_runtime.bundle import Bundle
from edge_runtime.errors import DataError
from edge_runtime.files import replacing
from edge_runtime.map import content
from edge_runtime.map.page import page
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import time_order

MAX_POINTS = 200_000  # in all; each track gets its share, within the limits below
POINTS_A_TRACK = (10, 1000)


def check_size(table: TrackTable) -> None:
    if len(table.ids) > content.MAX_TRACKS:
        raise DataError(
            f"a map shows up to {content.MAX_TRACKS:,} tracks, and there are {len(table.ids):,}. "
            "Map a part of them, or write --episodes FILE.geojson for a GIS"
        )


def write_map(
    path: Path,
    bundle: Bundle,
    table: TrackTable,
    answers: Answers,
    episodes: Array,
    tiles: str | None,
) -> None:
    """The table has its positions, the answers their reasons, and the episodes are by track."""
    order = time_order(table)
    order = order[answers.answered[order]]
    by_track = np.split(order, np.flatnonzero(np.diff(table.track[order])) + 1)
    own_episodes = np.split(episodes, np.flatnonzero(np.diff(episodes["track"])) + 1)
    share = int(np.clip(MAX_POINTS // len(by_track), *POINTS_A_TRACK))
    features = list(bundle.manifest.schema.features)

    def shown(rows: Ints, episodes: Array) -> content.Shown:
        longest = episodes[[(episodes["end"] - episodes["start"]).argmax()]]
        times = table.times[rows]
        within = rows[(times >= longest["start"]) & (times <= longest["end"])]
        reasons = [features[at] for at in _commonest_reasons(answers, within)]
        points = _points(table, answers, rows, share)
        name = table.ids[table.track[rows[0]]]
        episode = content.episodes_in(longest)[0]
        detail = content.detail_of(points, episodes, reasons)
        return content.Shown(name, name, "", episode, content.paths_of(points).tolist(), detail)

    tracks = list(map(shown, by_track, own_episodes)) if len(order) else []
    overview = content.Overview.of(bundle, tracks, others=len(table.ids) - len(tracks))
    with replacing(path) as scratch:
        scratch.write_text(page(overview, tiles), encoding="utf-8")


def _points(table: TrackTable, answers: Answers, rows: Ints, most: int) -> Array:
    """Evenly among the rows that have a position, if any has."""
    assert table.positions is not None
    placed = rows[~np.isnan(table.positions[rows, 0])]
    rows = placed if len(placed) else rows
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)]
    return content.points_of(table.times[rows], table.positions[rows], answers[rows])


def _commonest_reasons(answers: Answers, rows: Ints) -> list[int]:
    """A first reason counts for more than a second."""
    assert answers.reasons is not None
    reasons = answers.reasons[rows]
    weights = np.broadcast_to(1 / np.arange(1, reasons.shape[1] + 1), reasons.shape)
    totals = np.bincount(reasons[reasons >= 0], weights[reasons >= 0])
    ranked: list[int] = np.argsort(-totals, kind="stable")[: reasons.shape[1]].tolist()
    return [at for at in ranked if totals[at]]
