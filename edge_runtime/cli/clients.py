"""`replay` and `bench`: the commands that call a running server."""

import json
import logging
from dataclasses import asdict
from itertools import tee
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option, echo

from edge_runtime.cli.options import (
    AheadOption,
    DataArgument,
    JsonOption,
    PlaintextOption,
    ReasonsOption,
    TlsOption,
)
from edge_runtime.cli.running import printable
from edge_runtime.cli.tables import log_summary
from edge_runtime.errors import ServerError
from edge_runtime.model import MAX_REASONS
from edge_runtime.wire import MAX_ROWS
from edge_runtime.wire.address import DEFAULT_ADDRESS

log = logging.getLogger(__name__)

ServerOption = Annotated[
    str, Option("--server", envvar="IDERDL_SERVER", metavar="HOST:PORT", help="The server.")
]

_LINES_AROUND_BOARD = 7


def replay(
    data: DataArgument,
    server: ServerOption = DEFAULT_ADDRESS,
    speed: Annotated[float, Option(min=0, help="1 is real time, and 0 is as fast as it goes.")] = 1,
    out: Annotated[
        Path | None, Option(help="Write the results table, as `recognize` does.")
    ] = None,
    ahead: AheadOption = 0,
    reasons: ReasonsOption = False,
    tls: TlsOption = None,
    allow_plaintext: PlaintextOption = False,
) -> None:
    """Stream a table of tracks through a server, and show their intentions as they come."""
    from rich.console import Console
    from rich.live import Live

    from edge_runtime.cli.board import Board
    from edge_runtime.client import Client, Updates
    from edge_runtime.client.replay import replay_table
    from edge_runtime.results import results_table
    from edge_runtime.tables.paths import find_files
    from edge_runtime.tables.reading import read_tracks
    from edge_runtime.tables.writing import check_table_output, write_table

    if out is not None:
        check_table_output(out, [file.path for file in find_files(data)])
    with Client(server, tls=tls, allow_plaintext=allow_plaintext) as client:
        description = client.describe()
        manifest = description.manifest
        if manifest.simulated:
            log.warning("the server's bundle was trained on simulated tracks")
        with client.stream(ahead=ahead, reasons=MAX_REASONS if reasons else 0) as stream:
            # Hear of a missing look-ahead before reading a large file.
            stream.exchange(Updates([], [], []))
            table = read_tracks(data, manifest.schema, positions=True)
            console = Console()
            height = console.height - _LINES_AROUND_BOARD
            board = Board(table, manifest.schema, height, ahead=ahead, reasons=reasons)
            with Live(board, console=console):
                parts = replay_table(stream, description, table, speed, board.update)
                if out is not None:
                    to_write, parts = tee(parts)
                    pieces = (results_table(part, answers, manifest) for part, answers in to_write)
                    write_table(pieces, out)
                status = np.concatenate([answers.status for _, answers in parts])
            if not console.is_terminal:
                console.line()  # Rich leaves the last line open there
    log_summary(table, manifest.schema, status)


def bench(
    server: ServerOption = DEFAULT_ADDRESS,
    tracks: Annotated[int, Option(min=1, help="Live tracks.")] = 10_000,
    message_size: Annotated[int, Option(min=1, max=MAX_ROWS, help="Updates in a message.")] = 256,
    seconds: Annotated[
        float, Option(min=0.1, max=600, help="How long each of the two measurements takes.")
    ] = 3,
    rate: Annotated[
        float | None,
        Option(
            min=1,
            max=1e9,
            help="Updates a second while latency is timed.",
            show_default="half the throughput",
        ),
    ] = None,
    ahead: AheadOption = 0,
    reasons: ReasonsOption = False,
    tls: TlsOption = None,
    allow_plaintext: PlaintextOption = False,
    as_json: JsonOption = False,
) -> None:
    """Load a running server with made-up tracks, and show its throughput and latency."""
    from edge_runtime.client import Client
    from edge_runtime.client.bench import TrackLink, Traffic, latency, throughput

    # A run that waited for a reconnect would measure the wait.
    with Client(server, tls=tls, allow_plaintext=allow_plaintext, patience=1) as client:
        served = client.describe()
        if tracks > served.limits.tracks:
            raise ServerError(
                f"the server keeps up to {served.limits.tracks:,} tracks: use fewer --tracks"
            )
        with (
            client.stream(ahead=ahead, reasons=MAX_REASONS if reasons else 0) as stream,
            TrackLink(stream, Traffic(served.manifest, tracks), message_size) as link,
        ):
            most = throughput(link, seconds)
            delay = latency(link, rate or most / 2, seconds)

    if as_json:
        load = {
            "model": served.model,
            "backend": served.backend,
            "tracks": tracks,
            "message_size": message_size,
        }
        echo(json.dumps(load | {"throughput": most, "latency": asdict(delay)}, indent=2))
        return
    where = printable(f"bundle {served.model} on {served.backend}")
    percentiles = f"p50 {delay.p50_ms:.2f} ms, p99 {delay.p99_ms:.2f} ms"
    echo(f"{where}; {tracks:,} tracks, {message_size:,} a message")
    echo(f"throughput  {most:,.0f} updates a second")
    echo(f"latency     {percentiles} at {delay.offered:,.0f} a second")
    if not delay.kept_up:
        echo("That rate could not be kept up, so the delay would go on growing.")
