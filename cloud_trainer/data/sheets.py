"""Label sheets: tables that label whole tracks, or stretches of them, apart from their rows."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cloud_trainer.data.workbooks import WORKBOOKS, open_workbook
from edge_runtime.arrays import Floats, Ints
from edge_runtime.errors import DataError, OutputError
from edge_runtime.features import MISSING, word_key
from edge_runtime.schema import PLAIN_NUMBERS, Schema
from edge_runtime.tables import times
from edge_runtime.tables.cells import NumberReader, indexed, words
from edge_runtime.tables.paths import find_files
from edge_runtime.tables.reading import in_seconds, open_file, read_tracks
from edge_runtime.tables.sources import Column, FrameSource, Source
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import time_order
from edge_runtime.tracking.state import TIME_ROUNDING

RESULT_ID = "track_id"  # what results call the id and the label, under any schema
RESULT_LABEL = "intention"
START = "start"
END = "end"
CLOCK_ROUNDING = 1e-6  # seconds
OTHER_CLOCK = 3650 * times.DAY  # a time so far from all the tracks' is in another unit or form

Sheets = Any  # a path, a DataFrame or an Arrow table, or several of these

_ADDRESS = "~?[0-9a-f]{6}"
_HAS_CLOCK = r"\d:\d\d|\d{8}[T _]?\d{6}"

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """One row of a sheet. Both its times belong to it, and one that is left empty is infinite."""

    record: int
    id: str
    label: str
    start: float
    end: float


def read_labelled(
    data: Any,
    schema: Schema,
    sheets: Sheets = None,
    known: Sequence[str] = (),
    *,
    needs_labels: bool = True,
) -> TrackTable:
    """Tracks under their own labels, with each sheet laid over the ones before it.

    A label that differs from one of the `known` only in case or spacing takes that spelling.

    Raises:
        DataError: A table cannot be read, or nothing in a sheet matches the tracks.
    """
    read = [(source, list(_entries(source, schema))) for source in _open(sheets, schema)]
    given = (entry.label for _, entries in read for entry in entries)
    spellings = {word_key(name): name for name in (*given, *known)}
    expected = list(spellings.values())
    needs_labels &= not read
    table = read_tracks(data, schema, labelled=True, labels=expected, needs_labels=needs_labels)
    if not read:
        return table
    names = list(dict.fromkeys([*table.labels, *expected]))
    number_of = {word_key(name): number for number, name in enumerate(names)}
    label = table.label.copy()
    for source, entries in read:
        _refuse_other_clocks(source, entries, table)
        for entry, rows in _matches(source, entries, table):
            label[rows] = number_of[word_key(entry.label)]
    used = set(np.unique(label))
    label, names = indexed([name if at in used else "" for at, name in enumerate(names)], label)
    return replace(table, label=label, labels=names)


def refuse_to_replace(path: Path, schema: Schema) -> None:
    """Labels that someone filled in cannot be made again, and nor can a file of another kind."""
    try:
        is_blank = not path.exists() or not any(
            any(_entries(source, schema)) for source in _open(path, schema)
        )
    except DataError:
        is_blank = False
    if not is_blank:
        raise OutputError(
            f"{path} is not a blank label sheet, and would be lost; choose another name"
        )


def _open(sheets: Sheets, schema: Schema) -> Iterator[Source]:
    listed = sheets if isinstance(sheets, list | tuple) else [] if sheets is None else [sheets]
    for sheet in listed:
        if isinstance(sheet, str | os.PathLike):
            for file in find_files([os.fspath(sheet)]):
                is_workbook = file.path.suffix.lower() in WORKBOOKS
                names = [schema.id, schema.label]
                yield open_workbook(file.path, names) if is_workbook else open_file(file, names)
        else:
            yield FrameSource(sheet)


def _entries(source: Source, schema: Schema) -> Iterator[Entry]:
    """The rows that have a label. The others are still to be filled in."""
    positions = source.find([START, END])
    for role, names in (("id", (schema.id, RESULT_ID)), ("label", (schema.label, RESULT_LABEL))):
        if not (found := source.find(names[:1]) or source.find(names[1:])):
            raise DataError(
                f"{source.title}: no column named {names[0]!r}. A label sheet has the columns "
                f"{schema.id!r} and {schema.label!r}, and may have {START!r} and {END!r}"
            )
        (positions[role],) = found.values()
    _refuse_misnamed_times(source, positions, schema)
    batches = list(source.batches(positions))
    records = [record for batch in batches for record in batch["id"].records.tolist()]
    ids, labels = (_texts([batch[role] for batch in batches]) for role in ("id", "label"))
    starts, ends = _spans(batches, len(records), schema)
    for entry in map(Entry, records, ids, labels, starts.tolist(), ends.tolist()):
        if entry.end < entry.start:
            raise DataError(f"{source.place(entry.record)}: it ends before it starts")
        if word_key(entry.label) not in MISSING:
            yield entry


def _refuse_misnamed_times(source: Source, positions: dict[str, int], schema: Schema) -> None:
    """Passing over such a column would give a stretch's label to its whole track."""
    others = ("from", "to", "begin", "stop", "until", "starttime", "endtime", "tstart", "tend")
    for name in source.find([*others, *schema.time_columns]).values():
        if name not in positions.values() and not positions.keys() >= {START, END}:
            raise DataError(
                f"{source.title}: a label sheet's times are in columns named {START!r} and "
                f"{END!r}. Rename {source.names[name]!r}, or remove it to label whole tracks"
            )


def _texts(columns: Sequence[Column]) -> list[str]:
    return [distinct[code] for codes, distinct in map(words, columns) for code in codes]


def _spans(batches: Sequence[dict[str, Column]], count: int, schema: Schema) -> Floats:
    """[2, count]: the starts and the ends in seconds. An end that is a date includes that day."""
    spans = np.full((2, count), np.nan)
    sides = [side for side in (START, END) if batches and side in batches[0]]
    columns = [batch[side] for side in sides for batch in batches]
    time_format = None if schema.time_format == PLAIN_NUMBERS else schema.time_format
    # They are read together, since any cell may show whether the day or the month comes first.
    seconds = times.as_seconds([_dated_or_seconds(part, schema) for part in columns], time_format)
    spans[[(START, END).index(side) for side in sides]] = seconds.reshape(len(sides), count)
    if END in sides and all(_holds_bare_dates(batch[END]) for batch in batches):
        spans[1] += times.DAY - 1e-3
    return np.where(np.isnan(spans), [[-np.inf], [np.inf]], spans)


def _dated_or_seconds(column: Column, schema: Schema) -> Column | Floats:
    if times.holds_date_times(column) or times.has_clock(schema.time_format):
        return column
    return in_seconds(column, NumberReader({}).read({START: column})[START], schema)


def _holds_bare_dates(column: Column) -> bool:
    return times.holds_date_times(column) and not times.share_matching(column, _HAS_CLOCK)


def _refuse_other_clocks(source: Source, entries: Sequence[Entry], table: TrackTable) -> None:
    """Such a start, as a spreadsheet's day number is, would lie before its whole track."""
    earliest = np.fmin.reduce(table.times) - OTHER_CLOCK
    latest = np.fmax.reduce(table.times) + OTHER_CLOCK
    for entry in entries:
        for time in filter(math.isfinite, (entry.start, entry.end)):
            if time < earliest or time > latest:
                raise DataError(
                    f"{source.place(entry.record)}: a time is over ten years from all the tracks'. "
                    "Write it as the tracks write theirs, or leave it empty for no limit"
                )


def _matches(
    source: Source, entries: Sequence[Entry], table: TrackTable
) -> Iterator[tuple[Entry, Ints]]:
    """Each entry's rows of the table, in the order in which to label them. Reports the rest."""
    order = time_order(table)
    bounds = np.searchsorted(table.track[order], np.arange(len(table.ids) + 1))
    track_of = {name: track for track, name in enumerate(table.ids)}
    # Receivers write an address in either case, and the formats' readers in the lower.
    addresses = {name.upper(): at for name, at in track_of.items() if re.fullmatch(_ADDRESS, name)}
    track_of = addresses | track_of
    unknown = [entry for entry in entries if entry.id not in track_of]
    by_track = defaultdict(list)
    for entry in entries:
        if entry.id in track_of:
            by_track[track_of[entry.id]].append(entry)

    empty = []
    overlapping = []
    for track, own in by_track.items():
        rows = order[bounds[track] : bounds[track + 1]]
        seconds = table.times[rows]
        owner = np.full(len(rows), -1)
        for number, entry in enumerate(own):
            inside = _within(seconds, entry)
            earlier = (own[at] for at in np.unique(owner[inside]) if at >= 0)
            if any(_clash(other, entry) for other in earlier):
                overlapping.append(entry)
            owner[inside] = number
            if inside.start == inside.stop:
                empty.append(entry)
            yield entry, rows[inside]

    problems = {
        "name a track that the data lacks": unknown,
        "lie outside their track's times": empty,
        "overlap an earlier row that has another label, and hold over it": overlapping,
    }
    reports = [
        f"{len(found):,} row(s) {problem}, such as {source.place(found[0].record)}: {found[0].id!r}"
        for problem, found in problems.items()
        if found
    ]
    if len(unknown) + len(empty) == len(entries):
        reason = "; ".join(reports) or "no row has a label"
        raise DataError(f"the label sheet {source.title} labels nothing: {reason}")
    for report in reports:
        log.warning("in a label sheet, %s", report)


def _within(seconds: Floats, entry: Entry) -> slice:
    """Of one track's times, which are in order."""
    start = entry.start - CLOCK_ROUNDING - abs(entry.start) * TIME_ROUNDING
    end = entry.end + CLOCK_ROUNDING + abs(entry.end) * TIME_ROUNDING
    return slice(seconds.searchsorted(start), seconds.searchsorted(end, "right"))


def _clash(earlier: Entry, later: Entry) -> bool:
    """One that starts just as the other ends is no overlap."""
    only_touch = earlier.end == later.start or later.end == earlier.start
    return not only_touch and word_key(earlier.label) != word_key(later.label)
