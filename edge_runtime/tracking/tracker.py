"""Updates in, answers out: one piece of code for training, files and live streams alike."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from edge_runtime.answers import Answers, Status
from edge_runtime.arrays import Array, Floats, Ints, Mask, marked_rows
from edge_runtime.backends.base import Arrays
from edge_runtime.bundle.manifest import ChangeLimits, Manifest
from edge_runtime.errors import DataError
from edge_runtime.features import NO_ID, Features
from edge_runtime.model import Model, answers_of
from edge_runtime.schema import Schema
from edge_runtime.tracking.advance import PLACE, advance
from edge_runtime.tracking.memory import TrackMemory
from edge_runtime.tracking.slots import NO_SLOT, Slots
from edge_runtime.tracking.state import FAULTS, TIME_ROUNDING, Rules, feature_table, new_track
from edge_runtime.tracking.store import TrackStore
from edge_runtime.updates import MAX_BATCH_ROWS, Updates

MAX_BATCH_VALUES = 2**21  # in the windows of one push, which bounds the memory that long ones take

_STALE = int(Status.STALE)  # NumPy takes microseconds to convert an enum


@dataclass(frozen=True)
class Windowed:
    """Updates that have entered their tracks, and the windows that will answer them.

    `Model.infer`, `remember` and `explain` answer them. The first and the last touch no track, so
    any thread may run or repeat them. `remember` must be called once, in the order of the pushes.
    """

    status: Array  # uint8 [n]; the model may still turn OK to UNFAMILIAR
    window_of_row: Ints  # [n]; -1 where it has none
    windows: Floats  # float32 [m, steps, features]; rows between two steps share one
    places: Array  # [m] of `PLACE`
    averages: Floats | None = None  # [m, 1 + spans, signals], where the model has memory
    memories: tuple[tuple[TrackMemory, Array], ...] = ()  # whose the windows are, with their places

    @property
    def inputs(self) -> Arrays:
        """For `Model.infer`."""
        if self.averages is None:
            return {"windows": self.windows}
        return {"windows": self.windows, "averages": self.averages}

    @property
    def one_each(self) -> bool:
        """Whether row i is OK, and has window i."""
        in_order = self.window_of_row == np.arange(len(self.status))
        return len(self.windows) == np.count_nonzero(in_order & (self.status == 0)) == len(in_order)

    def remember(self, model: Model, outputs: Arrays) -> Answers:
        """Take the model's outputs into the tracks' beliefs, and answer each window."""
        manifest = model.manifest
        if not manifest.memory:
            return answers_of(outputs["probabilities"], outputs["novelty"], manifest.plausible)
        evidence = outputs["evidence"]
        parts = []
        for memory, places in self.memories:
            parts.append(memory.believe(places, evidence[: len(places)]))
            evidence = evidence[len(places) :]
        return answers_of(_joined(parts), outputs["novelty"], manifest.memory.plausible)

    def go_unanswered(self) -> None:
        """In place of `remember`, where the model has failed."""
        for memory, places in self.memories:
            memory.believe(places, None)

    def explain(
        self, model: Model, answers: Answers, outputs: Arrays, *, ahead: int, reasons: int
    ) -> Answers:
        """From an answer for each window to one for each update, with what was asked for."""
        answers = model.explain(answers, self.inputs, outputs, ahead=ahead, reasons=reasons)
        return answers if self.one_each else answers.scatter(self.status, self.window_of_row)

    @staticmethod
    def concatenate(parts: Sequence["Windowed"]) -> "Windowed":
        """Join one or more parts, so that they share one run of the model."""
        if len(parts) == 1:
            return parts[0]
        first_windows = np.cumsum([0, *(len(part.windows) for part in parts[:-1])])
        shift = first_windows.repeat([len(part.status) for part in parts])
        window_of_row = np.concatenate([part.window_of_row for part in parts])
        averages = [part.averages for part in parts if part.averages is not None]
        return Windowed(
            np.concatenate([part.status for part in parts]),
            np.where(window_of_row < 0, -1, window_of_row + shift),
            np.concatenate([part.windows for part in parts]),
            np.concatenate([part.places for part in parts]),
            np.concatenate(averages) if averages else None,
            tuple(memory for part in parts for memory in part.memories),
        )


class Windower:
    """Live tracks, and their windows: the half of a `Tracker` that needs no model.

    Windows use only a track's past, and do not depend on how updates are split or interleaved.

    Attributes:
        max_tracks: The most live tracks, under both limits.
        batch_rows: The most updates to `push` at once, for bounded memory.
        ended: How many live tracks have been ended by their sources.
    """

    def __init__(
        self,
        schema: Schema,
        change_limits: ChangeLimits,
        *,
        max_tracks: int = sys.maxsize,
        max_bytes: int = sys.maxsize,
        max_id_length: int = sys.maxsize,
    ) -> None:
        self._max_tracks = max_tracks
        self._max_bytes = max_bytes
        self._max_id_length = max_id_length
        self.ended = 0
        self._faults = np.zeros(len(FAULTS), np.int64)
        self._memory: TrackMemory | None = None
        self._start_afresh(schema, change_limits)

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def faults(self) -> Counter[str]:
        """How many updates did not follow from their tracks.

        By a `jump` of a value, a `time` off the track's clock, or a `gap` of more than `max_gap`.
        """
        return +Counter(dict(zip(FAULTS, self._faults.tolist(), strict=True)))

    def push(self, messages: Sequence[tuple[str, Updates]]) -> Windowed:
        """Advance the tracks by one or more pairs of a source's name and its updates.

        The same id under another source is another track.
        """
        parts = []
        start = 0
        for stop, (source, updates) in enumerate(messages, 1):
            if len(updates.ended) or stop == len(messages):
                parts.append(self._push_together(messages[start:stop]))
                start = stop
            if len(updates.ended):
                self.end(updates.ended, source)
        return Windowed.concatenate(parts)

    def end(self, ids: Sequence[str], source: str = "") -> int:
        """Forget these tracks, and return how many were live."""
        slots = np.unique(self._slots.find(source, ids))
        slots = slots[slots != NO_SLOT]
        self._slots.release(slots)
        self.ended += len(slots)
        return len(slots)

    def expire(self, idle_seconds: float) -> int:
        """Forget the tracks that accepted no update for so long, and return how many."""
        slots = self._slots.silent_since(time.monotonic() - idle_seconds)
        self._slots.release(slots)
        return len(slots)

    def _start_afresh(self, schema: Schema, change_limits: ChangeLimits) -> None:
        self.schema = schema
        self._features = Features(schema.features.values())
        self._latest_time = schema.timing()[0] / TIME_ROUNDING / 4  # past it, steps blur together
        self._set_rules(change_limits)
        self._store = TrackStore(new_track(schema))
        self._slots = Slots()
        self._set_limits()

    def _set_rules(self, change_limits: ChangeLimits) -> None:
        self._rules = Rules.of(self.schema, change_limits)
        self._feature_table = feature_table(self.schema, change_limits)

    def _set_limits(self) -> None:
        track_bytes = self._store.track_bytes + Slots.TRACK_BYTES
        row_values = self.schema.window * len(self.schema.features)
        if self._memory:
            track_bytes += self._memory.store.track_bytes
            row_values += self._memory.store.blank["sums"].size
        self.max_tracks = min(self._max_tracks, max(1, self._max_bytes // track_bytes))
        self.batch_rows = min(MAX_BATCH_ROWS, max(1, MAX_BATCH_VALUES // row_values))

    def _push_together(self, messages: Sequence[tuple[str, Updates]]) -> Windowed:
        now = time.monotonic()
        columns = [updates.as_arrays(len(self.schema.features)) for _, updates in messages]
        times = np.concatenate([times for times, _ in columns])
        values = np.ascontiguousarray(np.concatenate([values for _, values in columns]))
        values = self._features.mark_missing(values)
        usable = np.abs(times) < self._latest_time
        usable[marked_rows(self._features.out_of_bounds(values))] = False
        slots = _joined([self._slots.find(source, updates.ids) for source, updates in messages])
        if np.count_nonzero(slots == NO_SLOT):
            start = 0
            for source, updates in messages:
                own = slice(start, start + len(updates.ids))
                self._admit(source, updates.ids, slots[own], usable[own], now)
                start = own.stop

        status = np.zeros(len(slots), np.uint8)
        if np.count_nonzero(usable & (slots != NO_SLOT)) < len(slots):
            status[slots == NO_SLOT] = Status.OVER_LIMIT
            status[~usable] = Status.INVALID
        windowed = self._advance((slots, times, values), status)
        self._slots.touch(slots[status < _STALE], now)
        return windowed

    def _advance(self, rows: tuple[Ints, Floats, Floats], status: Array) -> Windowed:
        arrays = self._store.arrays
        store = arrays["tracks"], arrays["columns"], arrays["steps"]
        window_of_row = np.empty(len(status), np.int64)
        windows = np.empty((len(status), *arrays["steps"].shape[1:]), np.float32)
        places = np.empty(len(status), PLACE)
        results = status, window_of_row, windows, places
        count = advance(self._rules, self._feature_table, store, rows, results, self._faults)
        windows, places = windows[:count], places[:count]
        if not self._memory:
            return Windowed(status, window_of_row, windows, places)
        averages = self._memory.average(places, windows)
        return Windowed(status, window_of_row, windows, places, averages, ((self._memory, places),))

    def _admit(
        self, source: str, ids: Sequence[str], slots: Ints, usable: Mask, now: float
    ) -> None:
        """Fill in `slots` for new tracks while there is room. Rows with no id become unusable."""
        unknown = (slots == NO_SLOT) & usable
        if not np.count_nonzero(unknown):
            return
        names = list(compress(ids, unknown.tolist()))
        longest = self._max_id_length
        named = [len(name) <= longest and name.strip().lower() not in NO_ID for name in names]
        usable[unknown] = named
        # Room is made first, so that a device which is out of memory refuses only the new tracks.
        stores = [self._store, self._memory.store] if self._memory else [self._store]
        wanted = len(self) + len(names)
        capacity = min(store.reserve(wanted, self.max_tracks) for store in stores)
        room = max(0, min(capacity, self.max_tracks) - len(self))  # a swap may lower the limit
        new = self._slots.admit(source, compress(names, named), room, now)
        self._store.clear(new)
        slots[unknown] = self._slots.find(source, names)


class Tracker(Windower):
    """Follows live tracks with a model, as the server does. Use it from one thread at a time.

    Example:
        >>> tracker = Tracker(Model(read_bundle("model.iderdl")))
        >>> answers = tracker.update(Updates(["AB123"], [time], [values]))

    Args:
        model: It stays the caller's to close.
        max_tracks: Past this many live tracks, a new one's updates are `over_limit`.
        max_bytes: Likewise for the memory that the tracks take.
        max_id_length: An update with a longer id is `invalid`.
    """

    def __init__(
        self,
        model: Model,
        *,
        max_tracks: int = sys.maxsize,
        max_bytes: int = sys.maxsize,
        max_id_length: int = sys.maxsize,
    ) -> None:
        super().__init__(
            model.manifest.schema,
            model.manifest.change_limits,
            max_tracks=max_tracks,
            max_bytes=max_bytes,
            max_id_length=max_id_length,
        )
        self.model = model
        self._memory = _blank_memory(model.manifest)
        self._set_limits()

    def update(
        self, updates: Updates, *, source: str = "", ahead: int = 0, reasons: int = 0
    ) -> Answers:
        """Advance the tracks, and answer each update. A bad update gets a status, not an error.

        Args:
            updates: Any number of updates.
            source: The same id under another source is another track.
            ahead: Also predict the intention up to so many steps from now.
            reasons: Also name up to so many features that each answer rests on.

        Raises:
            DataError: The arrays do not fit the ids, or an option is out of range.
            BundleError: The bundle has no look-ahead model.
            BackendError: The model failed. The updates have still entered their tracks.
        """
        if not all(issubclass(kind, str) for kind in set(map(type, updates.ids))):
            raise DataError("track ids are strings")
        self.model.check_request(ahead=ahead, reasons=reasons)
        parts = []
        for part in updates.split(self.batch_rows, len(self.schema.features)):
            windowed = self.push([(source, part)])
            try:
                outputs = self.model.infer(windowed.inputs)
            except BaseException:
                windowed.go_unanswered()
                raise
            answers = windowed.remember(self.model, outputs)
            parts.append(
                windowed.explain(self.model, answers, outputs, ahead=ahead, reasons=reasons)
            )
        return Answers.concatenate(parts)

    def swap(self, model: Model) -> int:
        """Go on with another model. If it makes its windows differently, every track is dropped.

        Otherwise tracks keep their windows, but their memory begins again unless the bundle is
        the same.

        Returns:
            How many tracks were dropped.
        """
        same_bundle = model.bundle.identity == self.model.bundle.identity
        self.model = model
        manifest = model.manifest
        dropped = 0
        if not same_bundle:
            self._memory = _blank_memory(manifest)
        if manifest.schema.windowing() == self.schema.windowing() and self._memory_fits():
            self._set_rules(manifest.change_limits)
        else:
            dropped = len(self)
            self._start_afresh(manifest.schema, manifest.change_limits)
        if not same_bundle:
            self._store.arrays["tracks"][["window_time", "window_time_before"]] = -np.inf, -np.inf
        self._set_limits()
        return dropped

    def _memory_fits(self) -> bool:
        """Make room for a memory in every slot. False if the device has none."""
        slots = self._store.capacity
        return not self._memory or self._memory.store.reserve(slots, slots) >= slots


def _blank_memory(manifest: Manifest) -> TrackMemory | None:
    return TrackMemory(manifest) if manifest.memory else None


def _joined(columns: list[Array]) -> Array:
    return columns[0] if len(columns) == 1 else np.concatenate(columns)
