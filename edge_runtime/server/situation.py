"""What a client's tracks, or the feeds', are doing now. It is worked out after the replies."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from edge_runtime.answers import Answers
from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.backends.base import Arrays
from edge_runtime.episodes.events import Event, EventName, Track
from edge_runtime.episodes.following import Change, Episodes
from edge_runtime.map.trails import Trails
from edge_runtime.model import Model
from edge_runtime.quantities import on_the_globe
from edge_runtime.server.event_log import EventLog
from edge_runtime.server.telemetry import Metrics
from edge_runtime.tracking.slots import NO_SLOT, Slots
from edge_runtime.tracking.store import TrackStore
from edge_runtime.tracking.tracker import Windowed
from edge_runtime.updates import Updates

_DECIMALS = 4
_EVENT_NAMES: dict[int, EventName] = {Change.BEGAN: "episode_began", Change.ENDED: "track_ended"}
_WAIT_SECONDS = 0.2  # answers are taken in together, since that costs by the batch
_MOST_WAITING = 4096  # rows


class Answered(NamedTuple):
    """One message's updates, and what became of them."""

    updates: Updates
    answers: Answers
    windowed: Windowed  # of the batch that it was in
    rows: slice  # its own among those

    def last_inputs(self, rows: Ints) -> Arrays:
        windows = self.windowed.window_of_row[self.rows][rows]
        return {name: array[windows] for name, array in self.windowed.inputs.items()}


class Situation:
    """The open episodes of some tracks, their latest events and, for a map, their trails."""

    def __init__(self, model: Model, metrics: Metrics, file: EventLog | None, mapped: bool) -> None:
        self.model = model
        self.log = EventLog()
        self.trails = Trails(model.manifest) if mapped else None
        self.episodes = Episodes(model.manifest)
        self.slots = Slots()
        self._metrics = metrics
        self._logs = [self.log, file] if file else [self.log]
        self._store = TrackStore({"position": np.full(2, np.nan)})

    def positions(self, slots: Ints) -> Floats:
        positions: Floats = self._store.arrays["position"][slots]
        return positions

    def tracks(self, slots: Ints) -> list[Track]:
        return [Track(**fields) for fields in self._described(self.episodes.current(slots))]

    def take_in(self, by_source: dict[str, list[Answered]]) -> None:
        """Only a source's last message may end any tracks."""
        messages = list(chain.from_iterable(by_source.values()))
        answers = Answers.concatenate([_plain(message.answers) for message in messages])
        ids = {
            name: [*chain(*(each.updates.ids for each in own))] for name, own in by_source.items()
        }
        slots = self._slots_of(ids, answers)
        times = np.concatenate([message.updates.times for message in messages])
        positions = _positions_of(messages)
        changes = self.episodes.advance(slots, times, answers)
        self.slots.touch(slots[answers.answered], time.monotonic())
        if positions is not None:
            is_placed = answers.answered & ~np.isnan(positions[:, 0])
            self._store.arrays["position"][slots[is_placed]] = positions[is_placed]
        self._publish(changes)
        if self.trails:
            self._extend_trails(self.trails, messages, slots, times, positions, answers)
        for source, own in by_source.items():
            if len(ended := own[-1].updates.ended):
                self.end(np.setdiff1d(self.slots.find(source, ended), [NO_SLOT]))

    def follow(self, model: Model) -> None:
        """Go on with another model. Under other labels or windows, every track ends."""
        old, new = self.model.manifest, model.manifest
        if (new.labels, new.schema.windowing()) != (old.labels, old.schema.windowing()):
            self.expire(-1)
            self.trails = self.trails and Trails(new)
        self.episodes.time_by(new)
        if self.trails:
            self.trails.forget_inputs()
        self.model = model

    def expire(self, idle_seconds: float) -> None:
        silence = min(idle_seconds, self.episodes.silence)
        self.end(self.slots.silent_since(time.monotonic() - silence))

    def end(self, slots: Ints) -> None:
        if len(slots):
            self._publish(self.episodes.end(slots))
            self.slots.release(slots)

    def _slots_of(self, ids: dict[str, list[str]], answers: Answers) -> Ints:
        """Each row's. A track gets one with its first answer."""
        parts = []
        is_answered = answers.answered
        for source, names in ids.items():
            slots = self.slots.find(source, names)
            is_new = (slots == NO_SLOT) & is_answered[: len(names)]
            if np.count_nonzero(is_new):
                new_names = list(compress(names, is_new.tolist()))
                new = self.slots.admit(source, new_names, len(new_names), time.monotonic())
                self._store.reserve(int(new.max()) + 1, 2**62)
                self._store.clear(new)
                slots[is_new] = self.slots.find(source, new_names)
            parts.append(slots)
            is_answered = is_answered[len(names) :]
        return np.concatenate(parts)

    def _extend_trails(
        self,
        trails: Trails,
        messages: Sequence[Answered],
        slots: Ints,
        times: Floats,
        positions: Floats | None,
        answers: Answers,
    ) -> None:
        rows = np.flatnonzero(answers.answered)
        places = self.positions(slots[rows])  # the latest, for a row with none of its own
        if positions is not None:
            places = np.where(np.isnan(positions[rows]), places, positions[rows])
        trails.extend(slots[rows], times[rows], places, answers[rows])
        for message in messages:
            own = np.flatnonzero(message.answers.answered)
            trails.keep_inputs(slots[own], message.last_inputs(own))
            slots = slots[len(message.answers) :]

    def _publish(self, changes: Array) -> None:
        if not len(changes):
            return
        if self.trails:
            self.trails.note(changes)
        changes = changes[changes["change"] != Change.REPLACED]
        names = [_EVENT_NAMES[change] for change in changes["change"].tolist()]
        pairs = zip(names, self._described(changes), strict=True)
        events = [Event(event=name, **fields) for name, fields in pairs]
        self._metrics.events.inc(len(events))
        for log in self._logs:
            log.add(events)

    def _described(self, episodes: Array) -> Iterator[dict[str, Any]]:
        """The fields of a `Track`."""
        positions = self.positions(episodes["track"]).round(6).astype(object)
        positions[positions != positions] = None
        sources, ids = self.slots.keys(episodes["track"]).T
        columns = {
            "track_id": ids,
            "source": sources,
            "intention": np.array(self.model.manifest.labels, object)[episodes["label"]],
            "start": episodes["start"],
            "time": episodes["end"],
            "confidence": episodes["confidence"].round(_DECIMALS),
            "unfamiliar": episodes["unfamiliar"].round(_DECIMALS),
            "latitude": positions[:, 0],
            "longitude": positions[:, 1],
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return (dict(zip(columns, row, strict=True)) for row in rows)


@dataclass(slots=True)
class Pushed:
    """A batch that has entered its tracks."""

    model: Model
    messages: list[tuple[Situation, str, Updates]]  # with their sources, in the order of the rows
    windowed: Windowed
    is_done: bool = False
    answers: Answers | None = None  # which stays None if the model failed


class Backlog:
    """Batches in the order of their pushes, until their situations take them in."""

    def __init__(self) -> None:
        self._batches: deque[Pushed] = deque()
        self._rows = 0
        self._timer: asyncio.Handle | None = None
        self._loop = asyncio.get_running_loop()

    def __len__(self) -> int:
        return len(self._batches)

    def add(self, batch: Pushed) -> None:
        self._batches.append(batch)

    def finish(self, batch: Pushed, answers: Answers | None) -> None:
        batch.is_done = True
        batch.answers = answers
        self._rows += len(batch.windowed.status)
        if self._rows >= _MOST_WAITING:
            self._rows = 0
            self._loop.call_soon(self.flush)
        elif self._timer is None:
            self._timer = self._loop.call_later(_WAIT_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        self._rows = 0
        waiting: dict[Situation, dict[str, list[Answered]]] = defaultdict(lambda: defaultdict(list))
        while self._batches and self._batches[0].is_done:
            batch = self._batches.popleft()
            for situation, source, answered in _messages_of(batch):
                if situation.model is not batch.model:
                    if situation in waiting:
                        situation.take_in(waiting.pop(situation))
                    situation.follow(batch.model)
                waiting[situation][source].append(answered)
                if len(answered.updates.ended):
                    situation.take_in(waiting.pop(situation))
        for situation, by_source in waiting.items():
            situation.take_in(by_source)


def _messages_of(batch: Pushed) -> Iterator[tuple[Situation, str, Answered]]:
    if batch.answers is None:
        return
    start = 0
    for situation, source, updates in batch.messages:
        rows = slice(start, start + len(updates.ids))
        answers = batch.answers if len(batch.messages) == 1 else batch.answers[rows]
        yield situation, source, Answered(updates, answers, batch.windowed, rows)
        start = rows.stop


def _plain(answers: Answers) -> Answers:
    """Without the look-ahead and the reasons, which not every message asks for."""
    return Answers(answers.status, answers.probabilities, answers.plausible)


def _positions_of(messages: Sequence[Answered]) -> Floats | None:
    updates = [message.updates for message in messages]
    if all(each.positions is None for each in updates):
        return None
    parts = [
        np.full((len(each.ids), 2), np.nan) if each.positions is None else each.positions
        for each in updates
    ]
    return on_the_globe(np.concatenate(parts))
