"""The latest events, from which each listener reads at its own pace; and the file of them all."""

import asyncio
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from logging import ERROR
from pathlib import Path

import msgspec
import numpy as np

from edge_runtime.episodes.events import Event
from edge_runtime.errors import OutputError
from edge_runtime.files import writing_to
from edge_runtime.schema import TimeUnit
from edge_runtime.server.telemetry import Metrics, log_event

KEPT_EVENTS = 20_000  # of each client's tracks, and of the feeds'
_KEPT_FOR_THE_FILE = 300_000  # enough for every track to end at once
_RETRY_SECONDS = 1


class EventLog:
    """Adding never waits for a listener. One that falls too far behind loses the oldest."""

    def __init__(self, size: int | None = None) -> None:
        self.count = 0  # ever
        self._events: deque[Event] = deque(maxlen=size or KEPT_EVENTS)
        self._listeners: set[asyncio.Event] = set()

    def add(self, events: Sequence[Event]) -> None:
        self._events += events
        self.count += len(events)
        for listener in self._listeners:
            listener.set()

    def after(self, count: int, most: int) -> tuple[list[Event], int]:
        """Some of the events after the first `count`, and how many before those are gone."""
        gone = self.count - len(self._events)
        start = max(count - gone, 0)
        return list(islice(self._events, start, start + most)), max(gone - count, 0)

    @contextmanager
    def waking(self, listener: asyncio.Event) -> Iterator[None]:
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)


class EventFile:
    """Appends JSON Lines on a thread. It opens the file each time, so it may be rotated."""

    def __init__(self, path: Path, metrics: Metrics) -> None:
        self.log = EventLog(_KEPT_FOR_THE_FILE)
        self.time_unit: TimeUnit = "s"
        self._path = path
        self._metrics = metrics
        self._written = 0
        self._is_failing = False
        self._append([])

    @property
    def is_behind(self) -> bool:
        return self._written < self.log.count and not self._is_failing

    async def run(self) -> None:
        news = asyncio.Event()
        with self.log.waking(news):
            while True:
                news.clear()
                if self._written < self.log.count:
                    await self._write_some()
                else:
                    await news.wait()

    async def _write_some(self) -> None:
        events, missed = self.log.after(self._written, KEPT_EVENTS)
        notice = [Event(event="missed", missed=missed)] if missed else []
        try:
            await asyncio.to_thread(self._append, notice + events)
        except OutputError as error:
            if not self._is_failing:
                log_event("events_failed", "{error}", ERROR, error=error)
            self._is_failing = True
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            self._is_failing = False
            self._written += missed + len(events)
            self._metrics.missed_events.inc(missed)

    def _append(self, events: list[Event]) -> None:
        from edge_runtime.tables.times import FIRST_EPOCH_TIME, time_cells

        seconds = np.array([(event.start, event.time) for event in events]).reshape(-1, 2)
        cells = np.empty(seconds.shape, object)
        is_epoch = seconds[:, 0] >= FIRST_EPOCH_TIME
        for rows in (is_epoch, ~is_epoch):
            cells[rows] = time_cells(seconds[rows], self.time_unit)
        lines = msgspec.json.Encoder().encode_lines(map(_entry, events, cells.tolist()))
        with writing_to(self._path), self._path.open("ab") as file:
            file.write(b"\n" + lines if _ends_in_a_cut_line(self._path) else lines)


def _ends_in_a_cut_line(path: Path) -> bool:
    """As after a full disk or a loss of power. It must not spoil the next."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"


def _entry(event: Event, times: list[object]) -> dict[str, object]:
    if event.event == "missed":
        return {"event": event.event, "missed": event.missed}
    entry = {"event": event.event, **msgspec.structs.asdict(event)}
    del entry["missed"]
    return entry | {"start": times[0], "time": times[1]}
