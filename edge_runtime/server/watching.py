"""The calls that show tracks and events: a client's own and the feeds', and never another's."""

import asyncio

from msgspec.structs import asdict

from edge_runtime.arrays import spans
from edge_runtime.episodes.events import Event
from edge_runtime.server.clients import Clients, Context
from edge_runtime.server.model_manager import ModelManager
from edge_runtime.server.telemetry import Metrics
from edge_runtime.wire.codec import parse
from edge_runtime.wire.generated import recognition as pb

_AT_ONCE = 1000  # tracks or events in a message
_KINDS = {"episode_began": pb.Event.EPISODE_BEGAN, "track_ended": pb.Event.TRACK_ENDED}


class Watching:
    def __init__(self, models: ModelManager, clients: Clients, metrics: Metrics) -> None:
        self._models = models
        self._clients = clients
        self._metrics = metrics

    async def list_tracks(self, _: bytes, context: Context) -> None:
        async with self._clients.admit(context) as client:
            self._clients.settle()
            for situation in (self._clients.feeds.situation, client.situation):
                slots = situation.episodes.current()["track"]
                for span in spans(0, len(slots), _AT_ONCE):
                    tracks = [pb.TrackState(**asdict(own)) for own in situation.tracks(slots[span])]
                    await context.write(pb.TrackList(tracks=tracks).SerializeToString())

    async def events(self, content: bytes, context: Context) -> None:
        async with self._clients.admit(context) as client:
            request = parse(pb.EventsRequest, content)
            self._clients.settle()
            logs = (self._clients.feeds.situation.log, client.situation.log)
            instance = self._models.instance
            counts = [log.count for log in logs]
            if request.HasField("after"):
                is_ours = request.after.instance == instance
                given = (request.after.of_feeds, request.after.of_own) if is_ours else (0, 0)
                counts = list(map(min, counts, given))

            news = asyncio.Event()
            with logs[0].waking(news), logs[1].waking(news):
                batch = pb.EventBatch()  # the first is empty, and tells where the stream begins
                while True:
                    batch.cursor.instance = instance
                    batch.cursor.of_feeds, batch.cursor.of_own = counts
                    await context.write(batch.SerializeToString())
                    while counts == [log.count for log in logs]:
                        news.clear()
                        await news.wait()
                    batch = pb.EventBatch()
                    for at, log in enumerate(logs):
                        events, missed = log.after(counts[at], _AT_ONCE)
                        counts[at] += missed + len(events)
                        batch.missed += missed
                        batch.events.extend(map(_encoded, events))
                    self._metrics.missed_events.inc(batch.missed)


def _encoded(event: Event) -> pb.Event:
    fields = asdict(event)
    del fields["missed"]
    return pb.Event(kind=_KINDS[fields.pop("event")], track=pb.TrackState(**fields))
