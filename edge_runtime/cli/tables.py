"""`recognize`, `generate` and `plot`: the commands that work on files."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Argument, BadParameter, Option

from edge_runtime.answers import Answers
from edge_runtime.arrays import Array
from edge_runtime.bundle import Manifest, bundle_path
from edge_runtime.cli.options import (
    AheadOption,
    BackendOption,
    BundleArgument,
    DataArgument,
    ReasonsOption,
    TableOption,
    TilesOption,
    TrustedKeysOption,
    open_model,
)
from edge_runtime.files import check_output
from edge_runtime.schema import Schema

if TYPE_CHECKING:
    import pyarrow as pa

    from edge_runtime.tables.table import TrackTable

log = logging.getLogger(__name__)


def recognize(
    bundle: BundleArgument,
    data: DataArgument,
    out: Annotated[
        Path | None, Option(help="The results to write: .csv, .tsv, .jsonl (or .gz), or .parquet.")
    ] = None,
    episodes: Annotated[
        Path | None, Option(help="Write each stretch under one answer, as a table or .geojson.")
    ] = None,
    map_page: Annotated[
        Path | None, Option("--map", help="Write a page that shows the tracks, such as map.html.")
    ] = None,
    tiles: TilesOption = None,
    ahead: AheadOption = 0,
    reasons: ReasonsOption = False,
    backend: BackendOption = "auto",
    trusted_keys: TrustedKeysOption = None,
) -> None:
    """Label every row of a table of tracks, and find their episodes."""
    from edge_runtime.episodes import files as episode_files
    from edge_runtime.map import of_file
    from edge_runtime.offline import recognize_in_parts
    from edge_runtime.tables.reading import read_tracks

    _check_outputs(bundle, data, out, episodes, map_page, tiles)
    needs_positions = bool(map_page or (episodes and episode_files.is_geojson(episodes)))
    with open_model(bundle, backend, trusted_keys) as model:
        manifest = model.manifest
        model.check_request(ahead=ahead)
        table = read_tracks(data, manifest.schema, positions=needs_positions)
        if map_page:
            of_file.check_size(table)
        parts: Iterable[tuple[TrackTable, Answers]]
        parts = recognize_in_parts(model, table, ahead=ahead, reasons=reasons or bool(map_page))
        if episodes or map_page:
            parts = list(parts)
            answers = Answers.concatenate([own for _, own in parts])
        status = _write_results(parts, manifest, reasons, out) if out else answers.status
    log_summary(table, manifest.schema, status)
    if episodes or map_page:
        found = episode_files.find_episodes(table, answers, manifest)
        log.info("%s episode(s)", f"{len(found):,}")
        if episodes:
            episode_files.write_episodes(found, table, manifest, episodes)
        if map_page:
            of_file.write_map(map_page, model.bundle, table, answers, found, tiles)


def _write_results(
    parts: Iterable[tuple["TrackTable", Answers]], manifest: Manifest, reasons: bool, out: Path
) -> Array:
    """Part by part, keeping only the statuses, which it returns."""
    from edge_runtime.results import results_table
    from edge_runtime.tables.writing import write_table

    statuses = []

    def as_table(part: "TrackTable", answers: Answers) -> "pa.Table":
        statuses.append(answers.status)
        return results_table(part, answers if reasons else replace(answers, reasons=None), manifest)

    write_table(starmap(as_table, parts), out)
    return np.concatenate(statuses)


def _check_outputs(
    bundle: str,
    data: list[Path],
    out: Path | None,
    episodes: Path | None,
    map_page: Path | None,
    tiles: str | None,
) -> None:
    from edge_runtime.episodes.files import check_episodes_output
    from edge_runtime.map.page import tile_origin
    from edge_runtime.tables.paths import find_files
    from edge_runtime.tables.writing import check_table_output

    outputs = [path.resolve() for path in (out, episodes, map_page) if path]
    if not outputs:
        raise BadParameter("give --out, --episodes or --map, or nothing would be written")
    if len(set(outputs)) < len(outputs):
        raise BadParameter("--out, --episodes and --map must each name a file of their own")
    inputs = [bundle_path(bundle), *(file.path for file in find_files(data))]
    if out:
        check_table_output(out, inputs)
    if episodes:
        check_episodes_output(episodes, inputs)
    if map_page:
        check_output(map_page, inputs, (".html", ".htm"))
    if map_page and tiles:
        tile_origin(tiles)


def log_summary(table: "TrackTable", schema: Schema, status: Array) -> None:
    """Say how many rows got each status, and why any were not used."""
    from edge_runtime.results import STATUS_NAMES
    from edge_runtime.tracking.unused import unused_rows

    counts = [(name, np.count_nonzero(status == code)) for code, name in enumerate(STATUS_NAMES)]
    statuses = ", ".join(f"{count:,} {name}" for name, count in counts if count)
    log.info("%s rows of %s tracks: %s", f"{len(table):,}", f"{len(table.ids):,}", statuses)
    for reason, count in unused_rows(table, schema, status).items():
        log.info("%s row(s) not used: %s", f"{count:,}", reason)


def generate(
    bundle: BundleArgument,
    count: Annotated[int, Option(min=1, help="How many tracks to generate.")],
    out: TableOption,
    intention: Annotated[
        str | None, Option(help="Generate this label only. By default they take turns.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same windows.")] = 0,
    steps: Annotated[
        int | None, Option(min=1, help="Go on past one window, to tracks of this length.")
    ] = None,
    backend: BackendOption = "auto",
    trusted_keys: TrustedKeysOption = None,
) -> None:
    """Write synthetic windows as a table of labelled tracks."""
    from edge_runtime.generating import generate_tracks
    from edge_runtime.tables.writing import check_table_output, write_table

    check_table_output(out, [bundle_path(bundle)])
    with open_model(bundle, backend, trusted_keys) as model:
        write_table(generate_tracks(model, count, intention=intention, seed=seed, steps=steps), out)
    length = steps or model.manifest.schema.window
    log.info("wrote %s tracks of %s steps to %s", f"{count:,}", f"{length:,}", out)


def plot(
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="A table written by `recognize` or `replay`.")
    ],
    out: Annotated[Path, Option(help="The picture to write: .png, .svg or .pdf.")],
    track: Annotated[
        str | None, Option(help="The track's id. By default, the first in the table.")
    ] = None,
) -> None:
    """Draw one track's probabilities over time."""
    from edge_runtime.plotting import PICTURE_FORMATS, read_history, save_plot

    check_output(out, [results], PICTURE_FORMATS)
    history = read_history(results, track)
    save_plot(history, out)
    log.info("drew track %s in %s", history.track, out)
