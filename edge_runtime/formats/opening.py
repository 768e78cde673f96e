"""Telling a file's format, and offering its reports as a table in a schema's names and units."""

import logging
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edge_runtime.errors import DataError
from edge_runtime.formats import basestation, flight_logs, json_documents, layouts
from edge_runtime.formats.motion import Motion
from edge_runtime.formats.reports import POSITION, Reports, require_quantities
from edge_runtime.quantities import quantity_of
from edge_runtime.schema import Schema
from edge_runtime.tables.paths import TableFile
from edge_runtime.tables.sources import (
    BLOCK_BYTES,
    Column,
    FrameSource,
    Source,
    name_key,
    open_bytes,
)
from edge_runtime.tables.times import LATEST_SECOND, date_times

_HEAD_BYTES = 1 << 14
_JSON_LINES = rb"\A\s*\{.*\}\s*\n\s*\{"

log = logging.getLogger(__name__)


class Format(NamedTuple):
    name: str
    signature: bytes
    read: Callable[[pa.NativeFile, str], Reports]  # from the open file, and a name for its flight


def _blocks(file: pa.NativeFile) -> Iterator[bytes]:
    rest = b""
    while block := file.read(BLOCK_BYTES):
        lines, _, rest = (rest[:BLOCK_BYTES] + block).rpartition(b"\n")
        yield lines.removeprefix(BOM_UTF8)
    yield rest


BASESTATION = Format(
    "BaseStation text",
    basestation.SIGNATURE,
    lambda file, _: basestation.read_basestation(_blocks(file)),
)
FORMATS = (
    Format(
        "a readsb trace",
        json_documents.TRACE_SIGNATURE,
        lambda file, _: json_documents.read_trace(file.read()),
    ),
    Format(
        "a receiver's aircraft.json",
        json_documents.AIRCRAFT_SIGNATURE,
        lambda file, _: json_documents.read_aircraft(file.read()),
    ),
    Format(
        "OpenSky state vectors",
        json_documents.STATES_SIGNATURE,
        lambda file, _: json_documents.read_states(file.read()),
    ),
    Format(
        "an IGC log",
        flight_logs.IGC_SIGNATURE,
        lambda file, name: flight_logs.read_igc(file.read(), name),
    ),
    Format(
        "a GPX log",
        flight_logs.GPX_SIGNATURE,
        lambda file, name: flight_logs.read_gpx(file.read(), name),
    ),
    BASESTATION,
)


class ReportSource(FrameSource):
    """Reports under a schema's column names. `own` are columns to take as the table had them."""

    def __init__(
        self, title: str, reports: Reports, schema: Schema, own: Mapping[str, Column]
    ) -> None:
        is_known = abs(reports.times) < LATEST_SECOND
        microseconds = pa.array(np.rint(reports.times * 1e6), mask=~is_known)
        moments = microseconds.cast(pa.int64(), safe=False).cast(pa.timestamp("us", "UTC"))
        columns: dict[str, pa.Array] = {name: reports[name] for name in POSITION}
        columns[schema.group or schema.id] = reports.aircraft or reports.ids
        columns |= {schema.id: reports.ids, schema.time_columns[-1]: moments}
        columns |= {name: column.cells for name, column in own.items()}
        for name, feature in schema.features.items():
            if quantity_of(name, feature):
                columns[name] = reports.values_of(name, feature)
        super().__init__(pa.table(columns))
        self.title = title
        self.skipped = reports.skipped
        self.escapes_formulas = any(column.source.escapes_formulas for column in own.values())
        self.given_times = reports.given_times or pa.array(
            date_times(reports.times), from_pandas=True
        )


def _head(path: Path, content: bytes | None) -> bytes:
    with open_bytes(path, content) as file:
        return bytes(file.read(_HEAD_BYTES)).removeprefix(BOM_UTF8)


def _names_its_columns(file: TableFile, schema: Schema) -> bool:
    names = re.split(r'[,"\r\n]', _head(file.path, file.content).decode(errors="replace"))
    return bool(schema.columns) or name_key(schema.id) in map(name_key, names)


def format_in(path: Path, content: bytes | None = None) -> Format | None:
    """The format of a file that is no table, if it is one of ours."""
    head = _head(path, content)
    if re.search(_JSON_LINES, head):
        return None
    return next((known for known in FORMATS if re.search(known.signature, head)), None)


def open_format(file: TableFile, schema: Schema, motion: Motion) -> ReportSource | None:
    """None for a table, and for BaseStation text whose columns the schema or a header names."""
    known = format_in(file.path, file.content)
    if not known or (known is BASESTATION and _names_its_columns(file, schema)):
        return None
    require_quantities(schema.features, f"{file.path} is {known.name}, which")
    with open_bytes(file.path, file.content) as opened:
        try:
            reports = known.read(opened, file.flight)
        except DataError as error:
            raise DataError(f"cannot read {file.path} as {known.name}: {error}") from error
    source = ReportSource(str(file.path), motion.completed(reports), schema, {})
    for name, cell in file.partitions.items():
        if not source.find([name]):
            source.add_column(name, cell)
    return source


def as_reports(source: Source, schema: Schema, motion: Motion, recording: str) -> Source:
    """A table of a known layout as its reports, and any other as it is.

    So is one that has all the schema's columns, unless its units are beyond doubt.
    """
    wanted = schema.column_names(labelled=False)
    is_complete = len(source.find(wanted)) == len(wanted)
    others = [name for name, kind in schema.features.items() if not quantity_of(name, kind)]
    if is_complete and others:
        return source
    candidates = filter(None, (layouts.own_layout(source, schema), *layouts.LAYOUTS))
    fitting = [each for each in candidates if each.fits(source)]
    layout = min(fitting, key=lambda each: not each.is_distinct, default=None)
    if not layout or (is_complete and not layout.is_distinct):
        return source
    # A feature that is only named like one of the layout's own columns may mean another unit.
    taken = set(source.find(list(layout.quantities.values())).values())
    further = {name for name, at in source.find(others).items() if at not in taken}
    lacking = {name: schema.features[name] for name in others if name not in further}
    if lacking and not layout.is_distinct:
        return source
    require_quantities(lacking, f"{source.title} is {layout.name}, which")
    if not layout.is_distinct:
        log.info(
            "%s lacks some of the schema's columns, and is read as %s", source.title, layout.name
        )

    own = [schema.id, schema.label, schema.group or schema.id, *others]
    columns = layouts.whole_columns(source, [*layouts.column_names(layout), *own])
    if not columns:
        raise DataError(f"{source.title}: no rows of data below the header")
    reports = layouts.reports_of(columns, layout, recording)
    reports.skipped.update(source.skipped)
    kept = {name: columns[name] for name in own if name in columns and name != layout.id}
    if schema.id in kept:
        reports = replace(reports, ids=kept[schema.id].cast(pa.string()), aircraft=reports.ids)
    return ReportSource(source.title, motion.completed(reports), schema, kept)
