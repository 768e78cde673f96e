"""A bounded load of made-up tracks, and the throughput and latency under it, to size a device."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from time import perf_counter
from typing import Protocol

import numpy as np

from edge_runtime.arrays import Floats, Ints, spans
from edge_runtime.bundle import Manifest
from edge_runtime.client import Stream, Updates
from edge_runtime.errors import ServerError
from edge_runtime.features import Features

IN_FLIGHT = 32  # messages; the bound on the load, however slow the server
_GRACE_SECONDS = 1  # past the end, for what is due but not yet sent


class Link(Protocol):
    rows: int  # updates in a message

    def send(self) -> None:
        """Send the next message, without waiting."""

    def receive(self) -> Floats:
        """Wait for a reply, and return its probabilities."""


@dataclass(frozen=True)
class Latency:
    offered: float  # updates a second
    p50_ms: float
    p99_ms: float
    kept_up: bool  # if not, some updates were never sent, and the figures understate the delay


def throughput(link: Link, seconds: float, in_flight: int = IN_FLIGHT) -> float:
    """Updates a second, from the first message sent to the last one answered."""
    start = perf_counter()
    messages = in_flight
    for _ in range(in_flight):
        link.send()
    while perf_counter() < start + seconds:
        link.receive()
        link.send()
        messages += 1
    for _ in range(in_flight):
        link.receive()
    return messages * link.rows / (perf_counter() - start)


def latency(link: Link, rate: float, seconds: float) -> Latency:
    """Offer `rate` updates a second.

    Each is timed from when it was due, so a stall counts against all that it delays.
    """
    interval = link.rows / rate
    messages = math.ceil(seconds / interval)
    sent: SimpleQueue[float | None] = SimpleQueue()
    room = threading.Semaphore(IN_FLIGHT)
    abandoned = threading.Event()

    def offer() -> None:
        start = perf_counter()
        try:
            for index in range(messages):
                due = start + index * interval
                abandoned.wait(due - perf_counter())
                room.acquire()
                if abandoned.is_set() or perf_counter() > start + seconds + _GRACE_SECONDS:
                    return
                link.send()
                sent.put(due)
        finally:
            sent.put(None)

    delays = []
    with ThreadPoolExecutor(1, "offer") as thread:
        offering = thread.submit(offer)
        try:
            for due in iter(sent.get, None):
                link.receive()
                delays.append(perf_counter() - due)
                room.release()
        finally:
            abandoned.set()
            room.release()
        offering.result()
    p50, p99 = np.percentile(delays, [50, 99]).tolist()
    return Latency(rate, 1000 * p50, 1000 * p99, kept_up=len(delays) == messages)


_HOUSEKEEPING_ROWS = 1024  # in a message that warms tracks up, or ends them
_MAX_DELAY = 0.4  # of a period
_MISSING = 0.04  # of the values of every other row, so that no track lacks one for long
_PATTERN = 10_007  # updates, after which the delays repeat


class Traffic:
    """An endless numbered series of updates. The tracks take turns, a period at a time.

    Each track stays at its own values near the typical ones, so no bundle sees a jump in it. Where
    it is `uneven`, as from receivers, all but a track's first row are late, and some lack values.
    """

    def __init__(self, manifest: Manifest, tracks: int, uneven: bool = False) -> None:
        schema = manifest.schema
        self.tracks = tracks
        self.warm_up = (schema.window - 1) * tracks  # each update from here completes a window
        self.ids = np.array([str(track) for track in range(tracks)], object)
        self._period, _ = schema.timing()
        typical = np.array(manifest.typical, np.float32)
        jitter = np.random.default_rng(0).normal(1, 0.01, (tracks, len(typical)))
        jittered = typical * jitter.astype(np.float32)
        disallowed = Features(schema.features.values()).out_of_bounds(jittered)
        self._rows = np.where(disallowed, typical, jittered)
        random = np.random.default_rng(1)
        self._delays = uneven * random.uniform(0, _MAX_DELAY, _PATTERN)
        self._is_missing = random.random((_PATTERN, len(typical))) < uneven * _MISSING

    def values(self, numbers: Ints) -> Floats:
        return self._rows.take(numbers % self.tracks, axis=0)

    def updates(self, start: int, stop: int) -> Updates:
        numbers = np.arange(start, stop)
        step, track = np.divmod(numbers, self.tracks)
        place = numbers % _PATTERN
        times = (step + self._delays[place] * (step > 0)) * self._period
        values = self.values(numbers)
        values[self._is_missing[place] & (step[:, None] % 2 == 1)] = np.nan
        return Updates(self.ids[track].tolist(), times, values)


class TrackLink:
    """Sends traffic, `rows` updates a message. Its tracks live for a `with` block, warm."""

    def __init__(self, stream: Stream, traffic: Traffic, rows: int) -> None:
        self.rows = rows
        self._stream = stream
        self._traffic = traffic
        self._sent = traffic.warm_up

    def __enter__(self) -> "TrackLink":
        parts = spans(0, self._sent, _HOUSEKEEPING_ROWS)
        messages = (self._traffic.updates(part.start, part.stop) for part in parts)
        for _ in self._stream.pipeline(messages):
            pass
        return self

    def __exit__(self, *_: object) -> None:
        while self._stream.unanswered:
            self._stream.receive()
        for part in spans(0, self._traffic.tracks, _HOUSEKEEPING_ROWS):
            self._stream.exchange(Updates([], [], [], self._traffic.ids[part].tolist()))

    def send(self) -> None:
        self._stream.send(self._traffic.updates(self._sent, self._sent + self.rows))
        self._sent += self.rows

    def receive(self) -> Floats:
        answers = self._stream.receive().answers
        if not answers.answered.all():
            raise ServerError(
                f"the server does not keep {self._traffic.tracks:,} tracks warm, so the figures "
                "would flatter it: use fewer --tracks, or raise its --max-tracks or --idle-seconds"
            )
        return answers.probabilities
