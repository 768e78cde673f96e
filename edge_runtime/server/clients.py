"""Each client's own tracks, kept replies and limits. Without TLS, all callers are one client."""

import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from logging import WARNING
from typing import Any, NoReturn, TypeAlias

import grpc
from grpc import StatusCode

from edge_runtime.errors import BackendError, IderdlError
from edge_runtime.model import Model
from edge_runtime.server.event_log import EventFile
from edge_runtime.server.settings import Settings
from edge_runtime.server.situation import Backlog, Situation
from edge_runtime.server.telemetry import Metrics, log_event
from edge_runtime.tracking.tracker import Tracker
from edge_runtime.wire import CERTIFICATE_HEADER, MAX_ID_LENGTH, MAX_UNANSWERED
from edge_runtime.wire.codec import TooLargeError
from edge_runtime.wire.generated import recognition as pb

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

MAX_KEPT_BYTES = 64 * 2**20
MAX_HELD_BYTES = 256 * 2**20
OVERHEAD_BYTES = 1500  # the objects around a message and its reply
_SMALL_BYTES = 2**16  # always let in, so that stalled bulk streams do not shut a live one out
_MAX_DETAILS = 1000  # characters; more could overflow a client's header limit
_MIN_UPDATES_FOR_HINT = 10
_HINT_SECONDS = 600
_FEEDS = "feeds"  # in the place of a certificate's names
_EVERYONE = "clients"


class Refusal(IderdlError):
    """Ends a call with this gRPC status."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(slots=True)
class Kept:
    sequence: int
    since: float
    reply: bytes = b""  # empty while it is being made


@dataclass(slots=True, eq=False)
class Writer:
    """One run of sequence numbers in a source. It outlives the stream that carries it."""

    stream: int
    source: str
    last_sequence: int = 0
    kept: dict[bytes, Kept] = field(default_factory=dict)  # by message, oldest first


class Replies:
    """A client's recent replies, so that a message sent twice is counted once.

    Past the limit, the writer that has been silent longest loses its own first.
    """

    def __init__(self) -> None:
        self.size = 0  # bytes
        self._writers: OrderedDict[tuple[int, str], Writer] = OrderedDict()  # quietest first
        self._by_source: dict[str, dict[Writer, None]] = {}

    def writer_of(self, stream: int, message: pb.Updates, content: bytes) -> Writer:
        """A stream takes up the writer whose message it repeats, or whose numbers it continues."""
        source = message.source
        if writer := self._writers.get((stream, source)):
            return writer
        known = self._by_source.setdefault(source, {})
        repeated = (writer for writer in reversed(known) if content in writer.kept)
        continued = (writer for writer in known if writer.last_sequence + 1 == message.sequence)
        if writer := next(repeated, None) or next(continued, None):
            del self._writers[writer.stream, source]
            writer.stream = stream
        else:
            writer = Writer(stream, source)
            known[writer] = None
        self._writers[stream, source] = writer
        return writer

    def rewind(self, writer: Writer, sequence: int) -> list[bytes]:
        """Forget the writer's messages from `sequence` on, and return them."""
        undone = [content for content, kept in writer.kept.items() if kept.sequence >= sequence]
        for content in undone:
            self._drop(writer, content)
        return undone

    def reserve(self, writer: Writer, message: pb.Updates, content: bytes) -> None:
        """Note a new message, and forget those that its writer can no longer send again."""
        while writer.kept:
            oldest, kept = next(iter(writer.kept.items()))
            if kept.sequence > message.received and len(writer.kept) < MAX_UNANSWERED:
                break
            self._drop(writer, oldest)
        writer.kept[content] = Kept(message.sequence, time.monotonic())
        writer.last_sequence = message.sequence
        self._writers.move_to_end((writer.stream, writer.source))
        self.size += len(content) + OVERHEAD_BYTES

    def keep(self, writer: Writer, content: bytes, reply: bytes) -> None:
        if (kept := writer.kept.get(content)) and not kept.reply:
            kept.reply = reply
            self.size += len(reply)
        while self.size > MAX_KEPT_BYTES:
            self._drop_oldest(next(iter(self._writers.values())))

    def expire(self, idle_seconds: float) -> None:
        """No reply outlives the tracks that its message advanced."""
        cutoff = time.monotonic() - idle_seconds
        for writer in list(self._writers.values()):
            while writer.kept and next(iter(writer.kept.values())).since < cutoff:
                self._drop_oldest(writer)

    def _drop_oldest(self, writer: Writer) -> None:
        self._drop(writer, next(iter(writer.kept)))
        if not writer.kept:
            del self._writers[writer.stream, writer.source]
            del self._by_source[writer.source][writer]
            if not self._by_source[writer.source]:
                del self._by_source[writer.source]

    def _drop(self, writer: Writer, content: bytes) -> None:
        self.size -= len(content) + len(writer.kept.pop(content).reply) + OVERHEAD_BYTES


@dataclass(eq=False)
class ClientState:
    tracker: Tracker
    situation: Situation
    replies: Replies = field(default_factory=Replies)
    calls: int = 0
    held_bytes: int = 0  # of messages that have been read, and of their replies until they are sent
    recent_updates: int = 0
    recent_gaps: int = 0
    reported_faults: Counter[str] = field(default_factory=Counter)

    def hold(self, size: int) -> None:
        if self.held_bytes > MAX_HELD_BYTES and size > _SMALL_BYTES:
            message = f"a client's calls may hold {MAX_HELD_BYTES:,} bytes: read their answers"
            raise Refusal(StatusCode.UNAVAILABLE, message)
        self.held_bytes += size

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.hold(size)
        try:
            yield
        finally:
            self.held_bytes -= size


class Clients:
    def __init__(self, model: Model, settings: Settings, metrics: Metrics) -> None:
        self.backlog = Backlog()
        self.event_file = EventFile(settings.events, metrics) if settings.events else None
        self._model = model
        self._settings = settings
        self._metrics = metrics
        self._by_identity: dict[Hashable, ClientState] = {}
        self._next_hint = 0.0
        metrics.tracks.set_function(self._count_tracks)
        self.feeds = self._state_of(_FEEDS)
        self.settle()

    def find(self, context: Context) -> ClientState:
        """The caller's, or that of the client for whom a proxy calls. Raises `Refusal`."""
        forwarded = dict(context.invocation_metadata() or ()).get(CERTIFICATE_HEADER)
        if forwarded is None:
            return self._state_of(_identity(context) if self._settings.tls else _EVERYONE)
        names = context.auth_context().get("x509_common_name", ())
        if not any(name.decode() in self._settings.proxies for name in names):
            message = "a caller speaks for another, but the server was not given it as --proxy"
            raise Refusal(StatusCode.PERMISSION_DENIED, message)
        from edge_runtime.server.mutual_tls import forwarded_names

        return self._state_of(forwarded_names(forwarded))

    def on_the_map(self) -> dict[str, ClientState]:
        """The feeds and, without TLS, the one client. Their labels are the present bundle's."""
        self.settle()
        owners = {name: self._by_identity.get(name) for name in (_FEEDS, _EVERYONE)}
        return {
            name: own for name, own in owners.items() if own and own.situation.model is self._model
        }

    def settle(self) -> None:
        """Bring the situations up to date."""
        self.backlog.flush()
        if self.event_file:
            self.event_file.time_unit = self._model.manifest.schema.time_unit
        for client in self._by_identity.values():
            if client.situation.model is not self._model and not self.backlog:
                client.situation.follow(self._model)

    def end_episodes(self) -> None:
        """No track outlives the server."""
        self.settle()
        for client in self._by_identity.values():
            client.situation.expire(-1)

    def _state_of(self, identity: Hashable) -> ClientState:
        if identity not in self._by_identity:
            tracker = Tracker(
                self._model,
                max_tracks=self._settings.max_tracks,
                max_bytes=self._settings.max_track_bytes,
                max_id_length=MAX_ID_LENGTH,
            )
            file = self.event_file.log if self.event_file else None
            is_mapped = bool(self._settings.web) and identity in (_FEEDS, _EVERYONE)
            situation = Situation(self._model, self._metrics, file, is_mapped)
            self._by_identity[identity] = ClientState(tracker, situation)
        return self._by_identity[identity]

    @asynccontextmanager
    async def admit(self, context: Context, *, probe: bool = False) -> AsyncIterator[ClientState]:
        """Turn our errors into gRPC statuses, and count a call that is no probe against a limit."""
        try:
            client = self.find(context)
        except Refusal as error:
            await self._abort(context, error)
        counted = 0 if probe else 1
        client.calls += counted
        self._metrics.streams.inc(counted)
        try:
            if counted and client.calls > (limit := self._settings.max_streams):
                message = f"a client may have {limit:,} calls at once (--max-streams)"
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, message)
            yield client
        except IderdlError as error:
            await self._abort(context, error)
        finally:
            client.calls -= counted
            self._metrics.streams.dec(counted)

    async def _abort(self, context: Context, error: IderdlError) -> NoReturn:
        code = _code_of(error)
        self._metrics.refusals.labels(code.name.lower()).inc()
        await context.abort(code, str(error)[:_MAX_DETAILS])

    def swap(self, model: Model) -> None:
        """Go on with this model. If it makes its windows differently, all tracks start afresh."""
        if model.manifest.schema.windowing() != self._model.manifest.schema.windowing():
            message = "the schema has changed, so every track warms up again"
            log_event("schema_changed", message, WARNING)
        self._model = model
        for client in self._by_identity.values():
            self._metrics.outdated.inc(client.tracker.swap(model))

    def upkeep(self) -> None:
        """Forget what is idle, and report the updates that did not follow from their tracks."""
        _, max_gap = self._model.manifest.schema.timing()
        idle_seconds = self._settings.idle_limit(self._model.manifest)
        self.settle()
        for client in self._by_identity.values():
            client.situation.expire(idle_seconds)
            self._metrics.expired.inc(client.tracker.expire(idle_seconds))
            client.replies.expire(idle_seconds)
            faults = client.tracker.faults - client.reported_faults
            client.reported_faults += faults
            for kind, count in faults.items():
                self._metrics.track_faults.labels(kind).inc(count)
            client.recent_gaps += faults["gap"]
            if client.recent_updates >= _MIN_UPDATES_FOR_HINT:
                self._hint_at_gaps(client, max_gap)

    def _hint_at_gaps(self, client: ClientState, max_gap: float) -> None:
        if 2 * client.recent_gaps > client.recent_updates and time.monotonic() >= self._next_hint:
            self._next_hint = time.monotonic() + _HINT_SECONDS
            message = (
                "most of a client's updates come more than {max_gap:g} s after their track's last, "
                "so they only warm up: are its times in seconds?"
            )
            log_event("mostly_gaps", message, WARNING, max_gap=max_gap)
        client.recent_updates = client.recent_gaps = 0

    def _count_tracks(self) -> int:
        clients = list(self._by_identity.values())  # the metrics' thread calls this
        return sum(len(client.tracker) for client in clients)


def _identity(context: Context) -> Hashable:
    """The certificate's names, which stay the same when it is renewed."""
    certified = context.auth_context()
    parts = ("x509_subject", "x509_subject_alternative_name")
    return tuple(tuple(certified.get(part, ())) for part in parts)


def _code_of(error: IderdlError) -> StatusCode:
    if isinstance(error, Refusal):
        return error.code
    if isinstance(error, TooLargeError):
        return StatusCode.RESOURCE_EXHAUSTED
    if isinstance(error, BackendError):
        return StatusCode.UNAVAILABLE
    return StatusCode.INVALID_ARGUMENT
