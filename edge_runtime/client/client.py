"""The calls that a server offers."""

import math
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import grpc
import numpy as np
from numpy.typing import ArrayLike

from edge_runtime.answers import Answers
from edge_runtime.arrays import spans
from edge_runtime.client.connection import Connection, path_of
from edge_runtime.client.events import Events, fields_of
from edge_runtime.client.messages import Description, Results
from edge_runtime.client.stream import Stream
from edge_runtime.episodes.events import Track
from edge_runtime.errors import DataError, ServerError
from edge_runtime.model import Generated
from edge_runtime.wire.address import DEFAULT_ADDRESS
from edge_runtime.wire.codec import FLOAT32, INT32, unpack
from edge_runtime.wire.generated import recognition as pb

_SWAPPED = "the server took up a new bundle during the call: call again"


class Client(AbstractContextManager["Client"]):
    """A connection to `edge-runtime serve`.

    Every call raises `ServerError` if the server refuses it, or cannot be reached.

    Args:
        address: The server's HOST:PORT.
        tls: A client's folder from `edge-runtime certificates`.
        allow_plaintext: Permit an address other than loopback without `tls`.
        patience: For how many seconds a lost connection is made again.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        tls: str | Path | None = None,
        allow_plaintext: bool = False,
        patience: float = 60,
    ) -> None:
        folder = None if tls is None else Path(tls)
        self._connection = Connection(address, folder, allow_plaintext, patience)
        self._channel = self._connection.new_channel()
        self._description: Description | None = None

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.closed = True
        self._channel.close()

    def describe(self) -> Description:
        """Ask which bundle is being served. Later calls take their values to be in its layout."""
        self._description = Description.decode(self._call("Describe", b""))
        return self._description

    def stream(self, source: str | None = None, *, ahead: int = 0, reasons: int = 0) -> Stream:
        """Open a stream of track updates.

        Args:
            source: Name it to take up its tracks again in a later stream.
            ahead: Also predict the intention up to so many steps from now.
            reasons: Also name up to so many features that each answer rests on.

        Example:
            >>> with client.stream() as stream:
            ...     results = stream.exchange(Updates(["AB123"], [time], [values]))
        """
        description = self._description or self.describe()
        request = _request(description, ahead, reasons)
        if source is None:
            source = uuid.uuid4().hex
        return Stream(self._connection, description, source, request)

    def recognize(self, windows: ArrayLike, *, ahead: int = 0, reasons: int = 0) -> Results:
        """Answer any number of whole windows, [n, steps, features]. The options are `stream`'s.

        Raises:
            DataError: The windows have another shape than the bundle that was last described.
            ServerError: The server now has a bundle with other features, window or period.
        """
        description = self._description or self.describe()
        try:
            values = np.asarray(windows, FLOAT32)
        except (TypeError, ValueError) as error:
            raise DataError(f"windows must be an array of numbers: {error}") from error
        steps, features = shape = description.window_shape
        if values.shape[1:] != shape:
            raise DataError(f"windows must be [n, {steps}, {features}], not {list(values.shape)}")
        request = _request(description, ahead, reasons)
        size = description.rows_a_message(math.prod(shape) * FLOAT32.itemsize, request)
        parts = []
        for rows in spans(0, max(len(values), 1), size):
            message = pb.Windows(values=values[rows].tobytes(), request=request)
            reply = pb.Results.FromString(self._call("Recognize", message.SerializeToString()))
            parts.append(Results.decode(reply, request))
        model = parts[0].model
        if any(part.model != model for part in parts):
            raise ServerError(_SWAPPED)
        if model != description.model:
            self._require_same_windows(description)
        answers = Answers.concatenate([part.answers for part in parts])
        if len(answers) != len(values):
            raise ServerError(
                f"the server gave {len(answers):,} answers to {len(values):,} windows"
            )
        return Results(model, parts[0].labels, answers)

    def generate(
        self, count: int, *, intention: str | None = None, seed: int = 0
    ) -> Iterator[Generated]:
        """Generate windows on the server, in chunks. A lost connection resumes where it stopped.

        Args:
            count: How many windows.
            intention: Their label. Without one, the labels take turns.
            seed: The same seed gives the same windows.

        Raises:
            DataError: The count or the seed is out of range.
        """
        if not (0 <= count < 2**64 and 0 <= seed < 2**64):
            raise DataError("the count and the seed cannot be negative, or exceed 64 bits")
        description = self.describe()
        request = pb.GenerateRequest(count=count, intention=intention, seed=seed)
        call = self._generate(request)

        def next_message() -> pb.GeneratedWindows | None:
            # A server that does not know `start` begins again from 0.
            messages = map(pb.GeneratedWindows.FromString, call)
            return next((each for each in messages if each.start >= request.start), None)

        def resume() -> None:
            nonlocal call
            self._reconnect()
            call = self._generate(request)

        try:
            while message := self._connection.retry(next_message, resume):
                if message.model != description.model or message.start != request.start:
                    raise ServerError(_SWAPPED)
                labels = np.frombuffer(message.labels, INT32)
                shape = len(labels), *description.window_shape
                windows = unpack("values", message.values, FLOAT32, *shape)
                yield Generated(message.start, labels, windows)
                request.start += len(labels)
        finally:
            call.cancel()

    def tracks(self) -> list[Track]:
        """This client's live tracks and the feeds', each with its answer and since when."""

        def attempt() -> list[Track]:
            call: grpc.UnaryStreamMultiCallable[bytes, bytes]
            call = self._channel.unary_stream(path_of("ListTracks"))
            lists = map(pb.TrackList.FromString, call(b""))
            return [Track(**fields_of(track)) for part in lists for track in part.tracks]

        return self._connection.retry(attempt, self._reconnect)

    def events(self) -> Events:
        """Listen to those tracks' events, from now on.

        Example:
            >>> with client.events() as events:
            ...     for event in events:
            ...         print(event.event, event.track_id, event.intention)
        """
        return Events(self._connection)

    def _require_same_windows(self, described: Description) -> None:
        """Not every server's layout covers the window and the period."""
        latest = Description.decode(self._call("Describe", b""))
        old = described.manifest.schema
        new = latest.manifest.schema
        if (latest.layout, new.window, new.period) != (described.layout, old.window, old.period):
            raise ServerError(
                f"the server now has bundle {latest.model}, with another window or period: "
                "describe it again"
            )
        self._description = latest

    def _generate(self, request: pb.GenerateRequest) -> "grpc._CallIterator[bytes]":
        generate: grpc.UnaryStreamMultiCallable[bytes, bytes]
        generate = self._channel.unary_stream(path_of("Generate"))
        return generate(request.SerializeToString())

    def _call(self, method: str, content: bytes) -> bytes:
        def attempt() -> bytes:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            call = self._channel.unary_unary(path_of(method))
            return call(content)

        return self._connection.retry(attempt, self._reconnect)

    def _reconnect(self) -> None:
        """The old channel closes when its last call lets go of it."""
        self._channel = self._connection.new_channel()


def _request(description: Description, ahead: int, reasons: int) -> pb.Request:
    try:
        return pb.Request(layout=description.layout, ahead=ahead, reasons=reasons)
    except (TypeError, ValueError) as error:
        raise DataError(f"`ahead` and `reasons` are small whole numbers: {error}") from error
