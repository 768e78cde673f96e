"""What a server says of its live tracks."""

from typing import Literal

from msgspec import Struct

EventName = Literal["episode_began", "track_ended", "missed"]


class Track(Struct, frozen=True, kw_only=True, gc=False):
    """A track's present episode. Times are in seconds, on the track's own clock.

    Attributes:
        source: The name under which a client sent it, or `feed`.
        start: Since when it has had this intention.
        time: Of its latest answer.
        confidence: The mean probability of the intention since then.
        unfamiliar: The share of those answers that were.
        latitude, longitude: The latest, if it has had any.
    """

    track_id: str = ""
    source: str = ""
    intention: str = ""
    start: float = 0.0
    time: float = 0.0
    confidence: float = 0.0
    unfamiliar: float = 0.0
    latitude: float | None = None
    longitude: float | None = None


class Event(Track, frozen=True, kw_only=True):
    """An episode has begun, a track has ended, or the listener has missed some events.

    Where an episode begins, `time`, `confidence` and `unfamiliar` are those of the answer that
    confirmed it.

    Attributes:
        missed: How many. It is 0 after a restart of the server, when nobody can know.
    """

    event: EventName
    missed: int = 0
