"""The one reader of tracks, for training and recognition alike."""

import logging
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import structs

from edge_runtime.arrays import Floats, Ints, Mask
from edge_runtime.errors import DataError
from edge_runtime.features import NO_ID, Category, Features, word_key
from edge_runtime.formats.layouts import position_columns
from edge_runtime.formats.motion import Motion
from edge_runtime.formats.opening import ReportSource, as_reports, open_format
from edge_runtime.quantities import on_the_globe, quantity_of
from edge_runtime.schema import DEFAULT_SCHEMA, PER_SECOND, PLAIN_NUMBERS, Schema
from edge_runtime.tables import numeric_times, sources, times
from edge_runtime.tables.cells import NumberReader, Vocabulary, categories, indexed, trimmed
from edge_runtime.tables.delimited import DelimitedSource
from edge_runtime.tables.paths import JSON, PARQUET, TableFile, find_files, format_of
from edge_runtime.tables.sources import Column, Source, name_key
from edge_runtime.tables.table import TrackTable

# A spreadsheet makes 4.00E+14 of both 400e12 and 040e13. No hexadecimal id has a plus sign.
_REWRITTEN_ID = re.compile(
    r"\d([.,]\d+)?E\+\d+|\d[.,]\d\d[Ee][-+]\d+|#(NAME\?|[A-Z/0]+!|##+)|Err:\d{3}"
)
_UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
_DATE = ""  # the date that goes with a clock, under a name that no schema has
_POSITION = (" ", "  ")  # likewise

log = logging.getLogger(__name__)


def read_tracks(
    source: Any,
    schema: Schema,
    *,
    labelled: bool = False,
    labels: Sequence[str] = (),
    needs_labels: bool = True,
    positions: bool = False,
) -> TrackTable:
    """Read a path, several paths, a DataFrame or an Arrow table, or raise `DataError`.

    With `labelled`, labels and groups are read too. A label that differs from one of a bundle's
    `labels` only in case or spacing takes that spelling. Files may lack the label column,
    but with `needs_labels` not all of them. Without it, folders' names are labels only if one of
    them is among `labels`. With `positions`, any latitudes and longitudes are read too.
    """
    rows = _Rows(schema, labelled, positions, Motion(whole=True))
    paths: Any = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(paths, Sequence) and all(isinstance(path, str | os.PathLike) for path in paths):
        files = find_files(paths)
        if labelled and not needs_labels:
            rows.folders_label = _are_named_for(files, labels)
        for number, file in enumerate(files):
            is_last_chance = len(rows.unlabelled) == number == len(files) - 1
            rows.read(rows.open(file), file, needs_labels=needs_labels and is_last_chance)
    else:
        rows.read(rows.open(None, source), None, needs_labels=needs_labels)
    if needs_labels and rows.unlabelled:
        log.warning(
            f"{len(rows.unlabelled):,} file(s) have no column named {schema.label!r}, so their "
            f"tracks are unlabelled, such as {rows.unlabelled[0]}"
        )
    return rows.table(labels)


def read_part(file: TableFile, schema: Schema, motion: Motion) -> TrackTable:
    """Some lines of a stream, with their positions. `motion` goes from one part to the next."""
    rows = _Rows(schema, labelled=False, positions=True, motion=motion)
    rows.read(rows.open(file), None, needs_labels=False)
    return rows.table(())


def _are_named_for(files: Sequence[TableFile], labels: Sequence[str]) -> bool:
    folders = {file.label for file in files if file.label and file.in_folder}
    if not set(map(word_key, folders)).isdisjoint(map(word_key, labels)):
        return True
    if folders:
        log.info("no folder is named for a known label, so none gives one: %r", min(folders))
    return False


def open_file(file: TableFile, expected: Sequence[str], headerless: Sequence[str] = ()) -> Source:
    """A file's columns, and its folders'. `expected` and `headerless` are as for a CSV file."""
    source: Source
    if format_of(file.path) in PARQUET:
        source = sources.ParquetSource(file.path)
    elif format_of(file.path) == ".json" and _opens_an_array(file.path):
        source = sources.JsonArraySource(file.path)
    elif format_of(file.path) in (*JSON, ".json"):
        source = sources.JsonLinesSource(file.path, expected, file.content)
    else:
        source = DelimitedSource(file.path, expected, headerless, file.content)
    for name, cell in file.partitions.items():
        if name_key(name) not in map(name_key, source.names):
            source.add_column(name, cell)
    return source


def _opens_an_array(path: Path) -> bool:
    with sources.open_bytes(path) as file:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", file.read(1024)))


class _Times(NamedTuple):
    """One batch's date-times, or else its seconds and the dates that they count from, if any."""

    time: Column | Floats
    date: Column | None = None

    @property
    def rows(self) -> int:
        return len(self.time.cells if isinstance(self.time, Column) else self.time)


class _Rows:
    """Gathers batches as compact arrays, so that little text is in memory at a time."""

    def __init__(self, schema: Schema, labelled: bool, positions: bool, motion: Motion) -> None:
        self.wanted = schema.column_names(labelled=labelled)
        self.unlabelled: list[str] = []  # the sources that have no label column
        self.folders_label = True
        self._schema = schema
        self._labelled = labelled
        names = (schema.id, schema.label, schema.group)
        self._words = {name: Vocabulary() for name in self.wanted if name in names}
        self._values = array("f")  # grows in place, where joining arrays would take twice the room
        self._times: dict[str, Floats] = {}  # by source
        self._dates: dict[str, Floats] = {}  # by source, where they go with seconds of the day
        self._no_date = 0 if len(schema.time_columns) == 2 else np.nan  # 0 leaves date-times be
        self._has_numeric_times = False
        self._given_times: list[pa.Array] = []
        self._skipped: Counter[str] = Counter()
        self._positions: list[Floats] | None = [] if positions else None
        self._motion = motion
        self._receivers: set[str] = set()  # the sources that are reports

    def open(self, file: TableFile | None, frame: Any = None) -> Source:
        """A file or a DataFrame. One of a known format comes in the schema's names and units."""
        schema = self._schema
        if file is None:
            return as_reports(sources.FrameSource(frame), schema, self._motion, "flight")
        if reports := open_format(file, schema, self._motion):
            return reports
        # A key of JSON Lines may first appear on any line, so all are searched if any is optional.
        takes_reports = all(starmap(quantity_of, schema.features.items()))
        is_json = format_of(file.path) in (*JSON, ".json")
        has_optional_keys = is_json and (takes_reports or self._positions is not None)
        table = open_file(file, () if has_optional_keys else self.wanted, schema.columns)
        return as_reports(table, schema, self._motion, file.flight)

    def read(self, source: Source, file: TableFile | None, *, needs_labels: bool) -> None:
        schema = self._schema
        if isinstance(source, ReportSource):
            self._receivers.add(source.title)
            schema = structs.replace(schema, time=schema.time_columns[-1], time_format=None)
        wanted = schema.column_names(labelled=self._labelled)
        found = source.find(wanted)
        columns = f"Its columns are {_list(source.names)}"
        if not source.has_header:
            columns = "No row of column names was found; a schema's `columns` can give them"
        if file and (file.in_folder or schema.columns):
            if schema.id not in found:
                source.add_column(schema.id, file.recording)
            if self._labelled and schema.label not in found and file.label and self.folders_label:
                is_pile = word_key(file.label) in _UNLABELLED_FOLDERS
                source.add_column(schema.label, "" if is_pile else file.label)
        if self._labelled and not needs_labels and schema.label not in source.find(wanted):
            source.add_column(schema.label, "")
            self.unlabelled.append(source.title)
        positions = source.find(wanted)
        if absent := [name for name in wanted if name not in positions]:
            advice = "Rename the columns to match the schema"
            if self._labelled and schema == DEFAULT_SCHEMA:
                advice = "`cloud-trainer schema DATA > schema.toml` drafts a --schema for them"
            if absent == [schema.label] and isinstance(source, ReportSource):
                advice = "Give its labels in a sheet, with --labels"
            elif file and file.in_folder and absent == [schema.label]:
                advice = (
                    f"The folder {file.folders!r} gives no label either, only dates or other "
                    f"keys. Add the column, or folders named as in {schema.label}=climb"
                )
            raise DataError(f"{source.title}: no column named {_list(absent)}. {columns}. {advice}")
        batches = list(self._read_batches(source, positions, schema))
        seconds = times.as_seconds([time for time, _ in batches], schema.time_format)
        if any(date for _, date in batches):
            self._dates[source.title] = self._midnights(batches)
        # A file whose id column is only misnamed must not be read as one long track.
        if schema.id not in found and len(np.unique(seconds)) < 0.6 * np.isfinite(seconds).sum():
            problem = f"no column named {schema.id!r}, and its times repeat"
            raise DataError(f"{source.title}: {problem}, so it is not one recording. {columns}")
        self._times[source.title] = seconds
        self._skipped += source.skipped

    def _midnights(self, batches: Sequence[_Times]) -> Floats:
        """The start of each row's date."""
        dates = [batch.date or np.full(batch.rows, self._no_date) for batch in batches]
        try:
            return times.as_seconds(dates, self._schema.time_format) // times.DAY * times.DAY
        except DataError as error:
            if len(self._schema.time_columns) == 2:
                raise
            log.warning(f"the dates are ignored: {error}")
            return np.full(sum(batch.rows for batch in batches), np.nan)

    def _read_batches(
        self, source: Source, positions: dict[str, int], schema: Schema
    ) -> Iterator[_Times]:
        """Keep each batch's words and values, and yield its times."""
        if self._positions is not None:
            found = source.find(list(position_columns(source).values()))
            positions = positions | dict(zip(_POSITION, found.values(), strict=False))
        clock = schema.time_columns[-1]
        is_pair = len(schema.time_columns) == 2
        dates = [at for at, name in enumerate(source.names) if name_key(name) == "date"]
        dates = [at for at in dates if at != positions[clock]]
        if is_pair:
            dates = [positions[schema.time_columns[0]]]
        if len(dates) == 1 and (is_pair or not times.has_clock(schema.time_format)):
            positions = positions | {_DATE: dates[0]}
        kinds = schema.features.items()
        numeric = {name: kind.missing for name, kind in kinds if not isinstance(kind, Category)}
        reader = NumberReader(numeric)
        for batch in source.batches(positions):
            date = batch.get(_DATE)
            time, is_dated = _time_cells(date, batch[clock], schema)
            names = numeric if is_dated else [*numeric, clock]
            numbers = reader.read({name: batch[name] for name in names})
            self._add_values(batch, numbers)
            for name, vocabulary in self._words.items():
                vocabulary.add(batch[name])
            given = source.given_times.take(time.records) if source.given_times else time.cells
            self._given_times.append(trimmed(given) if given.type == pa.string() else given)
            if self._positions is not None:
                self._positions.append(_positions_in(batch, len(time.cells)))
            if is_dated:
                yield _Times(time)
                continue
            self._has_numeric_times = True
            seconds = in_seconds(time, numbers[clock], schema)
            is_epoch = date is None or np.mean(seconds > numeric_times.LAST_CLOCK) > 0.5
            yield _Times(seconds, None if is_epoch else date)

    def _add_values(self, batch: Mapping[str, Column], numbers: Mapping[str, Floats]) -> None:
        columns = [
            categories(batch[name], kind) if isinstance(kind, Category) else numbers[name]
            for name, kind in self._schema.features.items()
        ]
        with np.errstate(over="ignore"):  # too large for float32 becomes infinite, and so invalid
            values = np.array(columns, np.float32).T
        values = Features(self._schema.features.values()).mark_missing(values)
        self._values.frombytes(values.tobytes())

    def table(self, known_labels: Sequence[str]) -> TrackTable:
        schema = self._schema
        if not self._given_times:
            raise DataError(f"{', '.join(list(self._times)[:3])}: no rows of data below the header")
        track, ids = _track_ids(self._words[schema.id])
        seconds = self._seconds(track)
        if self._has_numeric_times:
            numeric_times.warn_of_odd_spacing(track, seconds, schema)
        values = np.frombuffer(self._values, np.float32).reshape(len(track), -1)
        label: Ints = np.broadcast_to(-1, len(track))
        labels: list[str] = []
        group = track
        groups = ids
        if self._labelled:
            label, labels = self._words[schema.label].as_labels(known_labels)
        if self._labelled and schema.group:
            group, groups = _whole_track_groups(track, ids, *self._words[schema.group].as_ids())
        given = self._given_times
        if len({cells.type for cells in given}) > 1:
            given = [cells.cast(pa.string()) for cells in given]
        table = TrackTable(track, ids, seconds, values, label, labels, group, groups)
        table = replace(table, given_times=pa.chunked_array(given), skipped=dict(self._skipped))
        if self._positions is not None:
            table = replace(table, positions=np.concatenate(self._positions))
        lengths = {title: len(seconds) for title, seconds in self._times.items()}
        return _reconcile_repeats(table, lengths, self._receivers)

    def _seconds(self, track: Ints) -> Floats:
        schema = self._schema
        first, *others = self._times.values()
        seconds = np.concatenate([first, *others]) if others else first
        is_open_to_guesses = schema.time_unit == "s" and schema.time_format != PLAIN_NUMBERS
        if self._has_numeric_times and is_open_to_guesses:
            seconds = numeric_times.unpack_numbers(track, seconds, schema.period)
        if not self._dates:
            return times.unwrap_midnight(track, seconds)
        dates = [
            self._dates.get(title, np.full(len(part), self._no_date))
            for title, part in self._times.items()
        ]
        is_pair = len(schema.time_columns) == 2
        return numeric_times.add_dates(track, seconds, np.concatenate(dates), is_declared=is_pair)


def _positions_in(batch: Mapping[str, Column], rows: int) -> Floats:
    """[rows, 2]; NaN unless both are there and on the globe. No answer rests on them."""
    if _POSITION[0] in batch:
        try:
            numbers = NumberReader({}).read({name: batch[name] for name in _POSITION})
            return on_the_globe(np.column_stack(list(numbers.values())))
        except DataError as error:
            log.warning(f"the positions of {rows:,} rows are left out: {error}")
    return np.full((rows, 2), np.nan)


def _time_cells(date: Column | None, clock: Column, schema: Schema) -> tuple[Column, bool]:
    """The cells that give a batch's times, and whether they are date-times rather than numbers."""
    is_dated = times.has_clock(schema.time_format) or times.holds_date_times(clock)
    if date is None:
        return clock, is_dated or schema.time_format not in (None, PLAIN_NUMBERS)
    if len(schema.time_columns) == 1 and times.share_matching(clock, times.CLOCK_ONLY) <= 0.5:
        return clock, is_dated
    joined = times.join_date_and_clock(date, clock)
    return joined, is_dated or times.holds_packed_times(joined)


def _list(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:80]) for name in names[:30]) + (", ..." if names[30:] else "")


def in_seconds(column: Column, numbers: Floats, schema: Schema) -> Floats:
    """A column's `numbers`, which count the schema's unit of time."""
    seconds = np.where(np.isfinite(numbers), numbers / PER_SECOND[schema.time_unit], np.nan)
    if schema.time_unit == "d":  # their decimals are inexact, and Julian days lie past the limit
        return seconds.round(3)
    too_late = seconds > times.LATEST_SECOND
    if too_late.mean() > 0.5:
        problem = f"is too large for the schema's time_unit, {schema.time_unit!r}"
        column.refuse(too_late, f"{problem}. Use that unit, date-times, or a `time_format`")
    return seconds


def _track_ids(vocabulary: Vocabulary) -> tuple[Ints, list[str]]:
    if rewritten := list(filter(_REWRITTEN_ID.fullmatch, vocabulary.words)):
        log.warning(
            f"a spreadsheet rewrote {len(rewritten):,} id(s), such as {rewritten[0]!r}, and each "
            "may stand for several tracks, so their rows are not used. Export the ids as text"
        )
    unnamed = [word for word in vocabulary.words if word.lower() in NO_ID]
    return vocabulary.as_ids(unusable=rewritten + unnamed)


def _whole_track_groups(
    track: Ints, ids: list[str], group: Ints, groups: list[str]
) -> tuple[Ints, list[str]]:
    """One group for all of a track's rows, so that no split cuts a track.

    Groups that share a track become one. A track that names no group is its own.
    """
    is_named = (track >= 0) & (group >= 0)
    pairs = np.unique(track[is_named] * len(groups) + group[is_named])
    pair_track, pair_group = np.divmod(pairs, max(len(groups), 1))
    of_track = np.full(len(ids), len(groups))
    joined = np.arange(len(groups))  # the first group that each is linked to
    while not np.array_equal(of_track[pair_track], joined[pair_group]):
        np.minimum.at(of_track, pair_track, joined[pair_group])
        np.minimum.at(joined, pair_group, of_track[pair_track])
    if len(shared := pair_track[1:][np.diff(pair_track) == 0]):
        log.warning("groups that share a track, as with %r, count as one group", ids[shared[0]])
    names = [groups[at] if at < len(groups) else own for at, own in zip(of_track, ids, strict=True)]
    return indexed(names, track)


def _reconcile_repeats(
    table: TrackTable, lengths: Mapping[str, int], receivers: set[str]
) -> TrackTable:
    """Where a row is given again, the last label holds.

    Two files must agree on its values, unless they are `receivers` that both heard the aircraft.
    """
    if len(lengths) == 1 and not table.labels:
        return table
    file = np.repeat(np.arange(len(lengths)), list(lengths.values()))
    rows = np.flatnonzero(_varies_in_track(table, file * (len(table.labels) + 1) + table.label))
    rows = rows[table.track[rows].argsort(kind="stable")]
    is_same_track = np.diff(table.track[rows]) == 0
    if (np.diff(table.times[rows]) > 0)[is_same_track].all():
        return table
    rows = rows[np.lexsort((table.times[rows], table.track[rows]))]
    repeats = is_same_track & (np.diff(table.times[rows]) == 0)
    first = rows[:-1][repeats]
    second = rows[1:][repeats]
    differs = (abs(table.values[first] - table.values[second]) > 0).any(axis=1)
    is_own = np.array([title not in receivers for title in lengths])
    clashes = differs & (file[first] != file[second]) & (is_own[file[first]] | is_own[file[second]])
    if clashes.any():
        row = first[clashes][0]
        other = second[clashes][0]
        titles = " and ".join(list(lengths)[file[at]] for at in (row, other))
        raise DataError(
            f"{titles} give track {table.ids[table.track[row]]!r} different values at the same "
            f"time, {table.times[row]:.15g} s. If these are two tracks, give them different ids"
        )
    repeats[np.flatnonzero(repeats)[differs]] = False  # another measurement, not a correction
    moment = np.cumsum(np.r_[False, ~repeats])  # one number for each track and time
    last_labelled = np.zeros(moment[-1] + 1, int)
    np.maximum.at(last_labelled, moment, rows * (table.label[rows] >= 0))
    winners = last_labelled[moment]
    label = table.label.copy()
    label[rows] = table.label[np.maximum(winners, rows)]
    if changed := np.count_nonzero((label != table.label) & (table.label >= 0)):
        log.warning(f"{changed:,} row(s) have another label in a later row or file, which holds")
    used = set(np.unique(label))
    names = [name if at in used else "" for at, name in enumerate(table.labels)]
    label, labels = indexed(names, label)
    return replace(table, label=label, labels=labels)


def _varies_in_track(table: TrackTable, keys: Ints) -> Mask:
    """Mark all rows of the tracks that have more than one key."""
    some_key = np.zeros(len(table.ids) + 1, int)
    some_key[table.track] = keys
    varies = np.zeros(len(table.ids) + 1, bool)
    varies[table.track[keys != some_key[table.track]]] = True
    varies[-1] = False  # rows with no id
    return varies[table.track]
