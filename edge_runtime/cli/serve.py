"""`serve`."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from edge_runtime.bundle import bundle_path
from edge_runtime.cli.options import (
    BackendOption,
    BundleArgument,
    PlaintextOption,
    TilesOption,
    TlsOption,
    TrustedKeysOption,
)
from edge_runtime.errors import IderdlError
from edge_runtime.files import check_output
from edge_runtime.server.settings import Settings
from edge_runtime.wire.address import DEFAULT_ADDRESS, DEFAULT_METRICS_ADDRESS


def _option(variable: str, meaning: str, **details: Any) -> Any:
    return Option(envvar=f"IDERDL_{variable}", help=meaning, **details)


def serve(
    bundle: BundleArgument,
    listen: Annotated[
        str, _option("LISTEN", "Where to answer gRPC. Port 0 takes any.", metavar="HOST:PORT")
    ] = DEFAULT_ADDRESS,
    feeds: Annotated[
        list[str] | None,
        Option(
            "--feed",
            envvar="IDERDL_FEED",
            metavar="URL",
            help="sbs://HOST:PORT, the path or URL of an aircraft.json, or - for a table on "
            "standard input. Repeat it for several.",
        ),
    ] = None,
    events: Annotated[
        Path | None, _option("EVENTS", "Append every event to this file, as JSON Lines.")
    ] = None,
    web: Annotated[
        str | None, _option("WEB", "Where to serve a live map.", metavar="HOST:PORT")
    ] = None,
    tiles: TilesOption = None,
    backend: BackendOption = "auto",
    trusted_keys: TrustedKeysOption = None,
    tls: TlsOption = None,
    proxies: Annotated[
        list[str] | None,
        Option(
            "--proxy",
            envvar="IDERDL_PROXY",
            metavar="NAME",
            help="Let the client with this name in its certificate speak for others.",
        ),
    ] = None,
    allow_plaintext: PlaintextOption = False,
    metrics: Annotated[
        str, _option("METRICS", "Where to serve Prometheus metrics, or `off`.", metavar="HOST:PORT")
    ] = DEFAULT_METRICS_ADDRESS,
    max_tracks: Annotated[
        int, _option("MAX_TRACKS", "Live tracks for each client.", min=1)
    ] = Settings.max_tracks,
    max_track_bytes: Annotated[
        int, _option("MAX_TRACK_BYTES", "Memory for each client's tracks.", min=1, metavar="BYTES")
    ] = Settings.max_track_bytes,
    max_streams: Annotated[
        int, _option("MAX_STREAMS", "Calls at once for each client.", min=1)
    ] = Settings.max_streams,
    max_generated: Annotated[
        int, _option("MAX_GENERATED", "Windows from one generate call.", min=0)
    ] = Settings.max_generated,
    idle_seconds: Annotated[
        float | None,
        _option(
            "IDLE_SECONDS",
            "Forget a track that is silent for so long.",
            min=0.001,
            show_default="as long as its past could matter, and at least 300",
        ),
    ] = None,
    connection_seconds: Annotated[
        float, _option("CONNECTION_SECONDS", "Renew a TLS connection so often.", min=1, max=1e6)
    ] = Settings.connection_seconds,
    log_format: Annotated[
        Literal["auto", "text", "json"], _option("LOG_FORMAT", "`auto` is text only on a terminal.")
    ] = "auto",
) -> None:
    """Answer live tracks from gRPC and feeds. A new bundle file, or SIGHUP, swaps the model."""
    # Until the server takes these, SIGTERM must end even an engine build at once.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are no JSON, and repeat our errors

    from edge_runtime.server import running
    from edge_runtime.server.model_manager import BundleFile
    from edge_runtime.server.telemetry import JsonFormatter

    if log_format == "json" or (log_format == "auto" and not sys.stderr.isatty()):
        for handler in logging.getLogger().handlers:
            handler.setFormatter(JsonFormatter())
    settings = Settings(
        listen=listen,
        metrics=None if metrics == "off" else metrics,
        tls=tls,
        proxies=tuple(proxies or ()),
        allow_plaintext=allow_plaintext,
        max_tracks=max_tracks,
        max_track_bytes=max_track_bytes,
        max_streams=max_streams,
        max_generated=max_generated,
        idle_seconds=idle_seconds,
        connection_seconds=connection_seconds,
        feeds=tuple(feeds or ()),
        events=events,
        web=web,
        tiles=tiles,
    )
    if events:
        check_output(events, [bundle_path(bundle), *map(Path, feeds or ())])
    # A feed's table comes in small parts, of which the reader's warnings would be wrong and many.
    for reader in ("edge_runtime.tables", "edge_runtime.formats"):
        logging.getLogger(reader).setLevel(logging.ERROR)
    file = BundleFile(bundle, backend, trusted_keys or ())
    started = threading.Event()
    status = 0
    try:
        running.serve(file, settings, on_ready=lambda _: started.set())
    except IderdlError:
        if not started.is_set():
            raise
        status = 1  # the log says why
    # Python would wait for every thread: one that builds an engine, or is stuck on a lost GPU.
    logging.shutdown()
    os._exit(status)
