"""A stream of track updates that survives a lost connection."""

import hashlib
import logging
import secrets
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from queue import SimpleQueue

import grpc

from edge_runtime.client.connection import Connection, path_of
from edge_runtime.client.messages import Description, Results
from edge_runtime.errors import DataError, ServerError
from edge_runtime.updates import Updates
from edge_runtime.wire import SOURCE_HEADER
from edge_runtime.wire.codec import FLOAT32, FLOAT64, pack
from edge_runtime.wire.generated import recognition as pb

log = logging.getLogger(__name__)

_ROWS_IN_FLIGHT = 16384  # enough to keep a server's cores busy
_SMALL_BYTES = 2**16
_JOINED_BYTES = 2**20


class Stream(AbstractContextManager["Stream"]):
    """Each `send` is answered by one `receive`, in order.

    One thread may send while another receives.

    Attributes:
        source: The name that its tracks belong to.
        request: What it asks for with each message.
        restarts: How often the results so far have shown that the server restarted, and so
            forgot every track.
    """

    def __init__(
        self, connection: Connection, description: Description, source: str, request: pb.Request
    ) -> None:
        self.source = source
        self.request = request
        self.restarts = 0
        self._connection = connection
        self._limits = description.limits
        self._features = len(description.manifest.schema.features)
        self._rows_in_flight = min(_ROWS_IN_FLIGHT, description.rows_a_reply(request))
        self._instance: int | None = None
        # A random start keeps these numbers apart from another stream's with the same source.
        self._sequence = secrets.randbits(62) + 1
        self._unanswered: deque[bytes] = deque()
        self._arrived: deque[pb.Results] = deque()
        self._lock = threading.Lock()
        self._closed = False
        self._open()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def unanswered(self) -> int:
        return len(self._unanswered)

    def send(self, updates: Updates) -> None:
        """Queue one message. It never blocks, so receive about as often as you send.

        Raises:
            DataError: The updates are malformed or too many. The stream goes on.
        """
        request = self._request_of(updates)
        [message] = request.updates
        max_bytes = self._limits.message_bytes - _JOINED_BYTES
        with self._lock:
            message.sequence = self._sequence + 1
            message.received = self._sequence - len(self._unanswered)
            content = request.SerializeToString()
            if len(updates.ids) > self._limits.rows or len(content) > max_bytes:
                limit = f"{self._limits.rows:,} updates and {max_bytes:,} bytes"
                raise DataError(f"a message may have {limit}: send these in several")
            self._sequence += 1
            self._unanswered.append(content)
            # A caller with results at hand is about to send more, and small messages go together.
            if not self._arrived or len(content) > _SMALL_BYTES:
                self._release()

    def receive(self) -> Results:
        """Wait for the oldest unanswered message's results.

        Raises:
            ServerError: The server cannot be reached. Or it refused this message, and the stream
                goes on.
        """
        if not self._arrived:
            with self._lock:
                self._release()
            content = self._connection.retry(self._next_reply, self._reopen)
            self._arrived += pb.TrackResponse.FromString(content).results
        with self._lock:
            self._unanswered.popleft()
            self._released -= 1
        message = self._arrived.popleft()
        if self._instance not in (None, message.instance):
            self.restarts += 1
            log.warning("the server has restarted, so every track warms up again")
        self._instance = message.instance
        return Results.decode(message, self.request)

    def exchange(self, updates: Updates) -> Results:
        """`send` one message, and `receive` its results."""
        self._require_in_step()
        self.send(updates)
        return self.receive()

    def pipeline(self, messages: Iterable[Updates]) -> Iterator[Results]:
        """Send ahead of the results: the fastest way through messages that are at hand."""
        self._require_in_step()
        in_flight: deque[int] = deque()  # each message's rows
        max_messages = self._limits.unanswered
        for updates in messages:
            self.send(updates)
            in_flight.append(len(updates.ids))
            while len(in_flight) >= max_messages or sum(in_flight) > self._rows_in_flight:
                in_flight.popleft()
                yield self.receive()
        for _ in in_flight:
            yield self.receive()

    def close(self) -> None:
        """Drop the connection. The source's tracks stay on the server until they expire."""
        with self._lock:
            self._closed = True
            self._hang_up()

    def _require_in_step(self) -> None:
        """Or the results of an earlier message would pass for those of this one."""
        if self._unanswered:
            sent = f"{len(self._unanswered)} message(s) already sent"
            raise DataError(f"first `receive` the results of the {sent}")

    def _request_of(self, updates: Updates) -> pb.TrackRequest:
        times, values = updates.as_arrays(self._features)
        request = pb.TrackRequest()
        try:
            request.updates.add(
                source=self.source,
                track_ids=updates.ids,
                times=pack(times, FLOAT64),
                values=pack(values, FLOAT32),
                ended_track_ids=updates.ended,
                positions=None if updates.positions is None else pack(updates.positions, FLOAT64),
                request=self.request,
            )
        except (TypeError, ValueError) as error:
            raise DataError(f"ids are strings, and positions numbers: {error}") from error
        return request

    def _next_reply(self) -> bytes:
        if (reply := next(self._replies, None)) is None:
            raise ServerError("the server ended the stream")
        return reply

    def _release(self) -> None:
        """Hand waiting messages to gRPC, as far as the server would keep their answers."""
        for content in islice(self._unanswered, self._released, self._limits.unanswered):
            self._outbox.put(content)
            self._released += 1

    def _open(self) -> None:
        self._channel = self._connection.new_channel()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._released = 0
        self._release()
        track: grpc.StreamStreamMultiCallable[bytes, bytes]
        track = self._channel.stream_stream(path_of("Track"))
        metadata = ((SOURCE_HEADER, hashlib.sha256(self.source.encode()).hexdigest()[:16]),)
        self._replies: Iterator[bytes] = track(_joined(self._outbox), metadata=metadata)

    def _reopen(self) -> None:
        with self._lock:
            if self._closed:
                raise ServerError("the stream is closed")
            self._hang_up()
            self._open()

    def _hang_up(self) -> None:
        self._outbox.put(None)
        self._channel.close()


def _joined(outbox: "SimpleQueue[bytes | None]") -> Iterator[bytes]:
    """Waiting requests go as one, which is what they make when they are joined end to end."""
    waiting: list[bytes] = []
    while (content := outbox.get()) is not None:
        waiting.append(content)
        if outbox.empty() or sum(map(len, waiting)) >= _JOINED_BYTES:
            yield b"".join(waiting)
            waiting.clear()
