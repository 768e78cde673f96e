"""Training data as tracks: a table's rows as the runtime resamples them, with windows as views."""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from cloud_trainer.data.change_limits import learn_change_limits
from cloud_trainer.data.dataset import HORIZON, Directions, Examples, thin, thinning_order
from cloud_trainer.data.overlap import Fingerprints, fingerprint
from cloud_trainer.data.period import median_period
from cloud_trainer.data.sequences import PIECE_WINDOWS, Sequences, mean_by, pieces_within
from cloud_trainer.data.sheets import Sheets, read_labelled
from cloud_trainer.fitting.sampling import rows_within
from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.bundle.manifest import ChangeLimits
from edge_runtime.errors import DataError
from edge_runtime.schema import DEFAULT_SCHEMA, Schema, load_schema
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import time_order, window_batches
from edge_runtime.tracking.moves import Moves
from edge_runtime.tracking.tracker import Windower
from edge_runtime.tracking.unused import unused_rows

MAX_BYTES = 700_000_000  # of steps; past this, only those that some of the windows need are kept
MAX_VALUES = 2**27  # in the windows that are gathered at once
SEQUENCES_SHARE = 0.25  # of those values, for the windows in order, which are held beside the rest
UNLABELLED_SHARE = 0.125  # likewise, for the unlabelled ones
MIN_UNLABELLED_GROUPS = 5  # with fewer, no kind of track shows in several
MAX_COPIES = 64  # of each step in those, on average: windows that overlap more add nothing
MIN_PIECES = 50  # where tracks must be cut, so that all labels are among the pieces

Source = Any  # a path, several paths, a DataFrame or an Arrow table

log = logging.getLogger(__name__)


def step_type(schema: Schema) -> np.dtype[np.void]:
    """What is kept of one resampled step."""
    fields = [
        ("values", "f4", (len(schema.features),)),
        ("opens_run", "?"),  # within a run, steps are one period apart
        ("elapsed", "f4"),  # steps since its track's window before, if a window ends here
        ("row", "i4"),  # of the table, answered by the window that ends here; -1 where none ends
        ("label", "i4"),  # that row's, or else the one before it; -1 for none
        ("group", "i4"),
    ]
    return np.dtype(fields, align=True)


@dataclass(frozen=True)
class Tracks:
    """Every window that serving would make of a table, each known by the step that it ends at."""

    schema: Schema
    names: tuple[str, ...]  # of the labels
    steps: Array  # records of `step_type`, run after run

    def labelled_ends(self) -> Ints:
        return np.flatnonzero((self.steps["row"] >= 0) & (self.steps["label"] >= 0))

    def gather(self, ends: Ints, labels: Ints | None = None) -> Examples:
        """Copy out the windows that end at these steps. `labels` stand in for all steps' own."""
        steps = self.steps
        labels = steps["label"] if labels is None else labels
        window = self.schema.window
        views = sliding_window_view(steps["values"], window, axis=0).swapaxes(1, 2)
        wanted = ends[:, None] + np.arange(1, HORIZON + 1)
        later = wanted.clip(max=len(steps) - 1)
        in_run = (later == wanted) & (steps["opens_run"][later].cumsum(1) == 0)
        return Examples(
            self.schema,
            Directions.declared(self.schema),
            self.names,
            windows=torch.from_numpy(views[ends - window + 1]).contiguous(),
            labels=torch.from_numpy(labels[ends]).long(),
            groups=torch.from_numpy(steps["group"][ends]).long(),
            positions=torch.from_numpy(ends),
            later_steps=torch.from_numpy(steps["values"][later]),
            later_labels=torch.from_numpy(np.where(in_run, labels[later], -1)).long(),
        )

    def training_examples(self, limit: int) -> Examples:
        """The labelled windows, thinned to `limit` and to what memory allows."""
        limit = min(limit, self._affordable_windows())
        return self.gather(_thin_ends(self.steps, self.labelled_ends(), limit))

    def sequences(self, groups: torch.Tensor, limit: int) -> Sequences:
        """The windows of these groups in order. Of too many, it takes long pieces of tracks."""
        steps = self.steps
        ends = np.flatnonzero((steps["row"] >= 0) & np.isin(steps["group"], groups))
        labels, groups = (torch.from_numpy(steps[field][ends]) for field in ("label", "group"))
        limit = min(limit, self._affordable_windows(SEQUENCES_SHARE))
        return self._in_order(*self._in_pieces(ends, labels, groups, limit))

    def unlabelled(self, limit: int) -> Sequences | None:
        """Likewise the tracks that mostly have no label, if there are enough to learn from.

        Their one label is `unlabelled`, and the windows that do have another are blank.
        """
        steps = self.steps
        ends = np.flatnonzero(steps["row"] >= 0)
        tracks = torch.from_numpy(np.isinf(steps["elapsed"][ends]).cumsum())
        blank_shares = mean_by(tracks, torch.from_numpy(steps["label"][ends] < 0).float())
        ends = ends[blank_shares.numpy() > 0.5]
        groups = torch.from_numpy(steps["group"][ends])
        if len(groups.unique()) < MIN_UNLABELLED_GROUPS:
            return None
        flipped = np.where(steps["label"] < 0, np.int8(0), np.int8(-1))
        limit = min(limit, self._affordable_windows(UNLABELLED_SHARE))
        pieces = self._in_pieces(ends, torch.from_numpy(flipped[ends]).long(), groups, limit)
        return replace(self._in_order(*pieces, flipped), names=("unlabelled",))

    def test_sequences(self) -> Sequences:
        """Every window in order, or as many as memory allows, in pieces blind to the labels."""
        ends = np.flatnonzero(self.steps["row"] >= 0)
        labels = torch.from_numpy(self.steps["label"][ends]).clamp(max=0)
        limit = self._affordable_windows()
        return self._in_order(*self._in_pieces(ends, labels, torch.zeros_like(labels), limit))

    def test_examples(self, limit: int = sys.maxsize) -> Examples:
        """The labelled windows, within the limit and memory, drawn without regard to labels."""
        ends = self.labelled_ends()
        count = min(len(ends), limit, self._affordable_windows())
        return self.gather(np.sort(np.random.default_rng(0).choice(ends, count, replace=False)))

    def _in_pieces(
        self, ends: Ints, labels: torch.Tensor, groups: torch.Tensor, limit: int
    ) -> tuple[Ints, torch.Tensor]:
        """About `limit` of these windows, and the steps that elapse before each.

        Their `labels` and `groups` say which give way first.
        """
        elapsed = torch.from_numpy(self.steps["elapsed"][ends])
        length = max(2, min(PIECE_WINDOWS * self.schema.window, limit // MIN_PIECES))
        kept, _ = pieces_within(elapsed, labels, groups, length, limit)
        elapsed[1:][~kept[:-1]] = torch.inf
        return ends[kept.numpy()], elapsed[kept]

    def _in_order(self, ends: Ints, elapsed: torch.Tensor, labels: Ints | None = None) -> Sequences:
        return Sequences(**vars(self.gather(ends, labels)), elapsed=elapsed)

    def _affordable_windows(self, share: float = 1) -> int:
        values = min(int(share * MAX_VALUES), MAX_COPIES * self.steps["values"].size)
        return rows_within(values, (self.schema.window + HORIZON, len(self.schema.features)))


@dataclass(frozen=True)
class Origins:
    """Where in the table each of some windows ends."""

    ids: Sequence[str]
    track: Ints  # [n]
    times: Floats  # [n], in seconds


@dataclass(frozen=True)
class TrainingData:
    """All that training needs of a table, which is much smaller than the table."""

    examples: Examples  # its schema has the period
    sequences: Sequences  # of the same groups
    unlabelled: Sequences | None
    origins_of_examples: Origins
    origins_of_sequences: Origins
    change_limits: ChangeLimits
    fingerprints: Fingerprints


def read_training(
    data: Source, schema: Schema | Path | str | None, limit: int, sheets: Sheets = None
) -> TrainingData:
    """Read tracks, and keep about `limit` of their windows at most."""
    if not isinstance(schema, Schema):
        schema = DEFAULT_SCHEMA if schema is None else load_schema(Path(schema))
    table = read_labelled(data, schema, sheets)
    if schema.period is None:
        schema = msgspec.structs.replace(schema, period=median_period(table))
    change_limits = learn_change_limits(table, schema)
    fingerprints = fingerprint(table)
    tracks = resample(table, schema, change_limits)
    ids, track, times = table.ids, table.track, table.times
    del table

    def origins(windows: Examples) -> Origins:
        rows = tracks.steps["row"][windows.positions.numpy()]
        return Origins(ids, track[rows], times[rows])

    examples = tracks.training_examples(limit)
    sequences = tracks.sequences(examples.groups.unique(), limit)
    return TrainingData(
        examples,
        sequences,
        tracks.unlabelled(limit),
        origins(examples),
        origins(sequences),
        change_limits,
        fingerprints,
    )


def read_test(
    data: Source, schema: Schema, names: Sequence[str], sheets: Sheets = None
) -> TrackTable:
    """Read labelled tracks under a model's schema, and number their labels as the model does."""
    table = read_labelled(data, schema, sheets, names)
    if unknown := sorted(set(table.labels) - set(names)):
        raise DataError(
            f"the model was not trained on the label {unknown[0]!r}; "
            f"its labels are {', '.join(names)}"
        )
    numbers = np.array([*map(names.index, table.labels), -1], table.label.dtype)
    return replace(table, label=numbers[table.label], labels=list(names))


def resample(table: TrackTable, schema: Schema, change_limits: ChangeLimits) -> Tracks:
    """Window the table as the runtime would, and keep each step once."""
    status = np.empty(len(table), np.uint8)
    kind = step_type(schema)
    tape = bytearray()  # it grows in place, where joining parts would take twice the memory
    keys = None
    for served in _served_windows(table, Windower(schema, change_limits), status):
        tape += _new_steps(served, table, schema).tobytes()
        if len(tape) > MAX_BYTES:
            if keys is None:
                keys = _keys_of_pieces(table, schema)
            tape = bytearray(_halve(np.frombuffer(tape, kind), keys, schema.window).data)
    tracks = Tracks(schema, tuple(table.labels), np.frombuffer(tape, kind))

    counts = unused_rows(table, schema, status)
    unused = "; ".join(f"{count:,} {reason}" for reason, count in counts.items())
    if not len(tracks.labelled_ends()):
        raise DataError(
            f"no track has a labelled window of {schema.window} steps. "
            f"Rows not used: {unused or 'none'}"
        )
    if unused:
        log.info("rows not used: %s", unused)
    return tracks


class _Served(NamedTuple):
    """Windows in the order of their tracks and times."""

    windows: Floats  # [n, steps, features]
    row: Ints  # the first that it answered
    track: Ints
    origin: Floats  # the same throughout a run
    step: Ints  # counted from the origin

    def take(self, chosen: slice | Ints) -> "_Served":
        return _Served._make(part[chosen] for part in self)

    def followed_by(self, later: "_Served") -> "_Served":
        return _Served._make(map(np.concatenate, zip(self, later, strict=True)))

    def advances(self) -> Ints:
        """How many steps each but the first lies after the one before; -1 where it opens a run."""
        same_run = (np.diff(self.track) == 0) & (np.diff(self.origin) == 0)
        return np.where(same_run, np.diff(self.step), -1)

    def elapsed(self, period: float) -> Floats:
        """Likewise in steps of time, across gaps too; infinite where it opens a track."""
        elapsed = np.diff(self.origin) / period + np.diff(self.step)
        return np.where(np.diff(self.track) == 0, elapsed, np.inf)

    def revised(self) -> "_Served":
        """One window for each step: its last, since a later row of the same time may change it."""
        last = np.append(np.flatnonzero(self.advances()), len(self.row) - 1)
        first = np.append(0, last[:-1] + 1)
        return self.take(last)._replace(row=self.row[first])


def _served_windows(table: TrackTable, windower: Windower, status: Array) -> Iterator[_Served]:
    """One window for each step that has any, in parts. Fills in each row's `status`.

    A part's first window is only what the second follows: the last of the part before, or a blank.
    """
    blank = np.zeros((1, windower.schema.window, len(windower.schema.features)), np.float32)
    none = np.array([-1])
    carried = _Served(blank, row=none, track=none, origin=np.array([np.nan]), step=none)
    for rows, batch in window_batches(table, windower, time_order(table)):
        status[rows] = batch.status
        answered = batch.window_of_row >= 0
        first_answered = np.unique(batch.window_of_row[answered], return_index=True)[1]
        used = batch.window_of_row[answered][first_answered]
        row = rows[answered][first_answered]
        track = table.track[row]
        places = batch.places[used]
        new = _Served(batch.windows[used], row, track, places["origin"], places["step"])
        served = carried.followed_by(new).revised()
        # The last window waits, since the next batch may revise it.
        yield served.take(np.s_[:-1])
        carried = served.take(np.s_[-2:])
    yield carried


def _new_steps(served: _Served, table: TrackTable, schema: Schema) -> Array:
    """The steps that each window but the first adds to the one before it.

    Where two windows of a run do not touch, the earlier one's next steps are put between them.
    """
    window = schema.window
    advances = served.advances()
    counts = np.where(advances < 0, window, advances.clip(max=window + HORIZON))
    # From here on, each array has an entry for each new step.
    owner = np.arange(1, len(served.row)).repeat(counts)  # the window that adds it
    advance = advances.repeat(counts)
    to_end = counts.cumsum().repeat(counts) - np.arange(len(owner)) - 1  # of that window
    values = served.windows[owner, (window - 1 - to_end).clip(min=0)]

    between = to_end >= window
    gap = advance[between] - window + 1  # from one window's last step to the next one's first
    into_gap = (counts.repeat(counts) - to_end)[between]
    earlier = served.windows[owner[between] - 1, -1]
    values[between] = Moves(schema).between(values[between], earlier, 1 - into_gap / gap)

    row = served.row[owner]
    label_before = np.where(advance < 0, -1, table.label[served.row[owner - 1]])
    follows_a_break = (advance < 0) | (advance > window + HORIZON)
    steps = np.zeros(len(owner), step_type(schema))
    steps["values"] = values
    steps["opens_run"] = follows_a_break & (to_end == window - 1)
    steps["elapsed"] = served.elapsed(schema.timing()[0]).repeat(counts)
    steps["row"] = np.where(to_end == 0, row, -1)
    steps["label"] = np.where(to_end == 0, table.label[row], label_before)
    steps["group"] = table.group[row]
    return steps


def _keys_of_pieces(table: TrackTable, schema: Schema) -> torch.Tensor:
    """By the whole table's rows, so that late tracks have the same chance as early ones."""
    labels = torch.from_numpy(table.label + 1)  # having none counts as a label
    seconds = PIECE_WINDOWS * schema.window * schema.timing()[0]
    pieces = np.nan_to_num(table.times // seconds) + table.track * 7919.0  # any large step will do
    return thinning_order(labels, torch.from_numpy(table.group + 1), torch.from_numpy(pieces))


def _halve(steps: Array, keys: torch.Tensor, window: int) -> Array:
    """Keep the half of the windows whose rows have the lowest keys."""
    span = window + HORIZON
    all_ends = np.flatnonzero(steps["row"] >= 0)
    ends = _thin_ends(steps, all_ends, len(all_ends) // 2, keys[steps["row"][all_ends]])
    ends = np.union1d(ends, all_ends[-1:])  # the next window's `elapsed` counts from the last
    needed = np.zeros(len(steps) + HORIZON, bool)
    for offset in range(span):
        needed[ends + HORIZON - offset] = True
    needed[-span:] = True  # the windows to come begin with these
    kept = np.flatnonzero(needed[:-HORIZON])
    steps["elapsed"][all_ends[1:][~np.isin(all_ends[:-1], ends)]] = np.inf
    thinned = steps[kept]
    thinned["opens_run"][np.diff(kept, prepend=-2) > 1] = True
    thinned["row"][~np.isin(kept, ends)] = -1
    return thinned


def _thin_ends(steps: Array, ends: Ints, limit: int, keys: torch.Tensor | None = None) -> Ints:
    labels = torch.from_numpy(steps["label"][ends])
    groups = torch.from_numpy(steps["group"][ends])
    return np.take(ends, thin(labels, groups, limit, keys).numpy())
