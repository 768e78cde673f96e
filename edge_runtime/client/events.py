"""A server's events, across lost connections."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import grpc

from edge_runtime.client.connection import Connection, path_of
from edge_runtime.episodes.events import Event, Track
from edge_runtime.wire.generated import recognition as pb


def fields_of(track: pb.TrackState) -> dict[str, Any]:
    """Those of a `Track`."""
    fields = {name: getattr(track, name) for name in Track.__struct_fields__}
    return fields if track.HasField("latitude") else fields | {"latitude": None, "longitude": None}


class Events(Iterator[Event], AbstractContextManager["Events"]):
    """Every event from when it was made. It waits for the next, until any thread closes it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._cursor: pb.Cursor | None = None
        self._ready: deque[Event] = deque()
        self._is_closed = False
        self._open()
        self._receive()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Event:
        while not self._ready and not self._is_closed:
            self._receive()
        if self._is_closed:
            raise StopIteration
        return self._ready.popleft()

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def _open(self) -> None:
        """On a channel of its own, so that what is left unread holds up no other call."""
        self._channel = self._connection.new_channel()
        call: grpc.UnaryStreamMultiCallable[bytes, bytes]
        call = self._channel.unary_stream(path_of("Events"))
        self._call = call(pb.EventsRequest(after=self._cursor).SerializeToString())

    def _reopen(self) -> None:
        self._channel.close()
        if not self._is_closed:
            self._open()

    def _receive(self) -> None:
        content = self._connection.retry(self._next_message, self._reopen)
        if content is None:
            return
        batch = pb.EventBatch.FromString(content)
        has_restarted = self._cursor and self._cursor.instance != batch.cursor.instance
        if batch.missed or has_restarted:
            self._ready.append(Event(event="missed", missed=batch.missed))
        self._cursor = batch.cursor
        for event in batch.events:
            is_end = event.kind == pb.Event.TRACK_ENDED
            fields = fields_of(event.track)
            self._ready.append(Event(event="track_ended" if is_end else "episode_began", **fields))

    def _next_message(self) -> bytes | None:
        return None if self._is_closed else next(self._call)
