"""Feeds into tracks. They share one source, so receivers that hear one aircraft make one track."""

import asyncio
import time
from contextlib import aclosing
from itertools import chain
from logging import WARNING
from typing import TYPE_CHECKING

import numpy as np
from grpc_health.v1.health_pb2 import HealthCheckResponse

from edge_runtime.arrays import spans
from edge_runtime.errors import IderdlError
from edge_runtime.map.content import FeedState
from edge_runtime.server.batcher import Batcher, Job, Queue
from edge_runtime.server.clients import ClientState
from edge_runtime.server.model_manager import ModelManager
from edge_runtime.server.telemetry import Metrics, log_event
from edge_runtime.wire.codec import FLOAT32, FLOAT64, pack
from edge_runtime.wire.generated import recognition as pb

if TYPE_CHECKING:
    from edge_runtime.server.receivers import Heard, Receiver

SOURCE = "feed"
HEALTH = "feeds"  # the service to ask the health of
MAX_WAITING = 20_000  # updates; past these no feed is read, and its sender is held back
_MESSAGE_ROWS = 2048
_MERGE_SECONDS = 0.1  # what several receivers heard within so long is put in order
_PAUSES = (0.1, 5.0)  # the first and the longest, before connecting again
_COMPLAINT_SECONDS = 600


class Feed:
    """One receiver, and how it is doing."""

    def __init__(self, receiver: "Receiver", metrics: Metrics) -> None:
        self.receiver = receiver
        self.state = "connecting"  # then "up", "down" or "ended"
        self._reported_at = time.monotonic()
        self._complained_at = -np.inf
        name = receiver.name
        self._reports = metrics.feed_reports.labels(name)
        self._bad_lines = metrics.feed_bad_lines.labels(name)
        self._failures = metrics.feed_failures.labels(name)
        metrics.feed_up.labels(name).set_function(lambda: self.state == "up")
        metrics.feed_silence.labels(name).set_function(self.silence)

    def silence(self) -> float:
        return time.monotonic() - self._reported_at

    def note(self, heard: "Heard") -> None:
        name = self.receiver.name
        if self.state != "up":
            log_event("feed_up", "the feed {feed} is up", feed=name)
        self.state = "up"
        self._reports.inc(len(heard.updates.ids))
        self._bad_lines.inc(heard.bad_lines)
        if heard.updates.ids:
            self._reported_at = time.monotonic()
        if heard.problem and time.monotonic() > self._complained_at + _COMPLAINT_SECONDS:
            self._complained_at = time.monotonic()
            message = "the feed {feed} has lines that cannot be read: {error}"
            log_event("feed_bad_lines", message, WARNING, feed=name, error=heard.problem)

    def fail(self, error: Exception) -> None:
        self._failures.inc()
        if self.state != "down":
            why = getattr(error, "strerror", None) or str(error) or "it timed out"
            message = "the feed {feed} is down, and is tried again: {error}"
            log_event("feed_down", message, WARNING, feed=self.receiver.name, error=why)
        self.state = "down"


class Feeds:
    """Raises `IderdlError` for what is no feed, or cannot give the bundle's features."""

    def __init__(
        self,
        names: tuple[str, ...],
        client: ClientState,
        batcher: Batcher,
        models: ModelManager,
        metrics: Metrics,
    ) -> None:
        self._feeds = [Feed(receiver, metrics) for receiver in _receivers(names)]
        for feed in self._feeds:
            feed.receiver.check(models.current.schema)
        self._batcher = batcher
        self._models = models
        self._waiting: list[Heard] = []
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()
        self._replied = asyncio.Event()
        self._queue = Queue(client, self._replied.set)

    def states(self) -> list[FeedState]:
        return [FeedState(each.receiver.name, each.state, each.silence()) for each in self._feeds]

    async def run(self) -> None:
        await asyncio.gather(self._submit(), *map(self._follow, self._feeds))

    async def _follow(self, feed: Feed) -> None:
        pause = _PAUSES[0]
        while True:
            await self._publish_health()
            try:
                async with aclosing(
                    feed.receiver.listen(lambda: self._models.current.schema)
                ) as news:
                    async for heard in news:
                        pause = _PAUSES[0] if heard.updates.ids else pause
                        await self._take(feed, heard)
            except (OSError, asyncio.TimeoutError, IderdlError) as error:
                feed.fail(error)
            await self._publish_health()
            if not feed.receiver.reconnects:
                break
            await asyncio.sleep(pause)
            pause = min(2 * pause, _PAUSES[1])
        feed.state = "ended"
        log_event("feed_ended", "the feed {feed} has ended", WARNING, feed=feed.receiver.name)
        await self._publish_health()

    async def _take(self, feed: Feed, heard: "Heard") -> None:
        was_up = feed.state == "up"
        feed.note(heard)
        if not was_up:
            await self._publish_health()
        if heard.updates.ids:
            self._waiting.append(heard)
            self._has_news.set()
        if sum(len(each.updates.ids) for each in self._waiting) > MAX_WAITING:
            self._has_room.clear()
            await self._has_room.wait()

    async def _submit(self) -> None:
        while True:
            await self._has_news.wait()
            await asyncio.sleep(_MERGE_SECONDS if len(self._feeds) > 1 else 0)
            messages = self._messages()
            self._waiting = []
            self._has_news.clear()
            self._has_room.set()
            for message in messages:
                if self._models.stopping.is_set():
                    break
                self._replied.clear()
                self._batcher.submit(Job(self._queue, message))
                await self._replied.wait()

    def _messages(self) -> list[pb.Updates]:
        """All that waits, in time order. What was read for another bundle's features is dropped."""
        loaded = self._models.current
        features = list(loaded.schema.features.items())
        parts = [
            own.updates for own in self._waiting if list(own.schema.features.items()) == features
        ]
        if not parts:
            return []
        ids = np.array([*chain.from_iterable(part.ids for part in parts)], object)
        times, values, positions = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("times", "values", "positions")
        )
        order = times.argsort(kind="stable")
        with np.errstate(over="ignore"):  # too large a value becomes infinite, and so invalid
            return [
                pb.Updates(
                    source=SOURCE,
                    track_ids=ids[rows].tolist(),
                    times=pack(times[rows], FLOAT64),
                    values=pack(values[rows], FLOAT32),
                    positions=pack(positions[rows], FLOAT64),
                    request=pb.Request(layout=loaded.codec.layout),
                )
                for rows in (order[span] for span in spans(0, len(order), _MESSAGE_ROWS))
            ]

    async def _publish_health(self) -> None:
        are_up = all(feed.state == "up" for feed in self._feeds)
        status = HealthCheckResponse.SERVING if are_up else HealthCheckResponse.NOT_SERVING
        await self._models.health.set(HEALTH, status)


def _receivers(names: tuple[str, ...]) -> "list[Receiver]":
    if not names:
        return []
    from edge_runtime.server.receivers import receiver_of  # only here: Arrow is slow to import

    return list(map(receiver_of, dict.fromkeys(names)))
