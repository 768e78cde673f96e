"""JSON logs and Prometheus metrics. Neither names a track, a source or a client."""

import json
import logging
from collections.abc import Callable
from datetime import datetime, timezone

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    start_http_server,
)

from edge_runtime.answers import Status
from edge_runtime.errors import ServerError
from edge_runtime.wire.address import Address

log = logging.getLogger("edge_runtime.server")


def log_event(event: str, message: str, level: int = logging.INFO, **fields: object) -> None:
    """`message` may name the fields, as in `str.format`."""
    log.log(level, "%s", message.format(**fields), extra={"fields": {"event": event, **fields}})


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        created = datetime.fromtimestamp(record.created, timezone.utc)
        entry = {
            "time": created.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_WINDOWS = (1, 4, 16, 64, 256, 1024, 4096, 16384)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"iderdl_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"iderdl_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"iderdl_{name}", meaning, buckets=buckets, registry=registry)

        self.updates = counter("updates", "Track updates accepted, apart from resent ones")
        results = counter("results", "Track updates answered", "status")
        self._results = {int(status): results.labels(status.name.lower()) for status in Status}
        self.track_faults = counter("track_faults", "Updates that broke with their track", "kind")
        self.resent = counter("resent_messages", "Messages that got their first answer again")
        self.refusals = counter("refusals", "Calls and messages refused as a whole", "cause")
        evictions = counter("evictions", "Tracks dropped", "cause")
        self.expired = evictions.labels("idle")
        self.ended = evictions.labels("ended")
        self.outdated = evictions.labels("schema")
        self.swaps = counter("swaps", "Bundles loaded while serving", "outcome")
        self.backend_faults = counter("backend_faults", "Model runs that failed")
        self.generated = counter("generated_windows", "Windows generated")
        self.events = counter("events", "Episodes that began, and tracks that ended")
        self.missed_events = counter("missed_events", "Events that a listener was too slow for")
        self.feed_reports = counter("feed_reports", "Reports read from a feed", "feed")
        self.feed_bad_lines = counter("feed_bad_lines", "Lines that were cut or garbled", "feed")
        self.feed_failures = counter("feed_failures", "Connections lost or refused", "feed")
        self.feed_up = gauge("feed_up", "1 while a feed is being read", "feed")
        self.feed_silence = gauge("feed_silence_seconds", "Since a feed's last report", "feed")
        self.latency = histogram(
            "latency_seconds", "From reading a message of updates to its answer", _SECONDS
        )
        self.batch = histogram("batch_windows", "Windows in one batch of track updates", _WINDOWS)
        self.tracks = gauge("live_tracks", "Tracks in memory")
        self.streams = gauge("streams", "Calls in progress")
        self.serving = gauge("serving", "1 while health is SERVING")
        self.model = Info("iderdl_model", "The bundle and backend in use", registry=registry)

    def count_results(self, statuses: bytes) -> None:
        for status, counter in self._results.items():
            if count := statuses.count(status):
                counter.inc(count)

    def expose(self, address: Address) -> tuple[Address, Callable[[], None]]:
        """Serve them over HTTP. Returns the address taken, and the function that stops it."""
        try:
            server, _ = start_http_server(address.port, address.host, self.registry)
        except OSError as error:
            raise ServerError(f"cannot serve metrics on {address}: {error.strerror}") from error

        def stop() -> None:
            server.shutdown()
            server.server_close()

        return Address(address.host, server.server_port), stop
