"""Files and DataFrames as named columns of cells, before a schema gives the cells a meaning."""

import io
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, count, islice
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from edge_runtime.arrays import Ints, Mask
from edge_runtime.errors import DataError
from edge_runtime.tables.paths import compression_of

BATCH_ROWS = 1 << 17
BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 24

RawBatch = tuple[Ints, list[pa.Array]]  # the records' indices, and their cells column by column

_OTHER_FORMATS = {  # by how their files begin
    rb"PK\x03\x04": "a zip archive or a workbook (xlsx, ods)",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (xls)",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf": "a bzip2, xz or 7z archive",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|PAR1\x15": "gzip, zstd or Parquet without .gz, .zst or .parquet",
    rb"(?s).{257}ustar(\x0000|  \0)": "a tar archive",
    rb"ARROW1\0|FEA1\0": "a Feather (Arrow IPC) file",
    rb"SQLite format 3": "an SQLite database",
    rb"\s*<(\?xml|gpx|kml)": "XML, such as KML",
    rb"\s*(\[\s*[{\[]|\{\s*\n)": "a JSON array or document",
}
# JSON has no NaN, Infinity or last comma, but Python and people write them.
_LAX_JSON = re.compile(rb'(?i)("(?:[^"\\]|\\.)*"?)|(-?(?:nan|inf(?:inity)?))|,(?=\s*[}\]])')


class Source(ABC):
    """One file or DataFrame."""

    has_header = True
    escapes_formulas = False
    given_times: pa.Array | None = None  # for the results, where its times were converted

    def __init__(self, title: str, names: Iterable[str]) -> None:
        self.title = title
        self.names = list(names)
        self.skipped: Counter[str] = Counter()
        self._constants: dict[int, str] = {}

    def add_column(self, name: str, cell: str) -> None:
        """Give every row this cell, under a further name."""
        self._constants[len(self.names)] = cell
        self.names.append(name)

    def find(self, wanted: Sequence[str]) -> dict[str, int]:
        """The position of each wanted name that is there. An exact spelling wins over another."""
        positions: dict[str, int] = {}
        for name in wanted:
            alike = [at for at, own in enumerate(self.names) if name_key(own) == name_key(name)]
            exact = [at for at in alike if self.names[at] == name]
            found = exact or [at for at in alike if self.names[at] not in wanted]
            if len(found) > 1:
                both = f"columns {found[0] + 1} and {found[1] + 1}"
                raise DataError(f"{self.title}: {both} are both named {name!r}; rename one")
            if found and found[0] not in positions.values():
                positions[name] = found[0]
        return positions

    def batches(self, positions: Mapping[str, int]) -> Iterator[dict[str, "Column"]]:
        """The columns at `positions`, under the caller's names, a batch of rows at a time."""
        stored = sorted(set(positions.values()) - set(self._constants)) or [0]
        for records, arrays in _read_ahead(self._read(stored)):
            cells = dict(zip(stored, map(_plain, arrays), strict=True))
            cells |= {at: pa.repeat(cell, len(records)) for at, cell in self._constants.items()}
            if len(records):
                yield {
                    name: Column(self, self.names[at], cells[at], records)
                    for name, at in positions.items()
                }

    def place(self, record: int) -> str:
        """Where a user finds the record with this index."""
        return f"{self.title}, row {record + 1}"

    @abstractmethod
    def _read(self, positions: list[int]) -> Iterator[RawBatch]:
        """The columns at `positions`."""


@dataclass(frozen=True)
class Column:
    """One batch of one column, which knows where its cells came from."""

    source: Source
    name: str
    cells: pa.Array
    records: Ints

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.cells.type))

    def take(self, rows: Ints) -> "Column":
        return replace(self, cells=self.cells.take(rows), records=self.records[rows])

    def cast(self, target: pa.DataType) -> pa.Array:
        try:
            return self.cells.cast(target, safe=False)
        except pa.ArrowException as error:
            problem = f"holds {self.cells.type}, which cannot be read as {target}"
            raise DataError(f"{self.source.title}, column {self.name!r}: {problem}") from error

    def refuse(self, faulty: pa.Array | Mask, problem: str) -> None:
        """Point to the first faulty cell, if there is one. `problem` may quote it as {cell}."""
        for row in np.flatnonzero(pa.array(faulty).fill_null(False))[:1]:
            cell = repr(str(self.cells[row])[:60])
            place = f"{self.source.place(self.records[row])}, column {self.name!r}"
            raise DataError(f"{place}: {cell} {problem.replace('{cell}', cell)}")


class FrameSource(Source):
    """A pandas DataFrame, or anything that offers an Arrow stream."""

    def __init__(self, frame: Any) -> None:
        if is_pandas(frame):
            levels = [name for name in frame.index.names if name not in (None, *frame.columns)]
            self._frame = frame.reset_index(levels) if levels else frame
            super().__init__("the DataFrame", map(str, self._frame.columns))
        elif hasattr(frame, "__arrow_c_stream__"):
            self._frame = pa.table(frame)
            super().__init__("the DataFrame", self._frame.column_names)
        else:
            kind = type(frame).__name__
            raise DataError(f"tracks must be paths, a DataFrame or an Arrow table, not {kind}")

    def _read(self, positions: list[int]) -> Iterator[RawBatch]:
        if is_pandas(self._frame):
            table = pa.table({str(at): _from_pandas(self._frame.iloc[:, at]) for at in positions})
        else:
            table = self._frame.select(positions)
        return _numbered(table.to_batches(BATCH_ROWS))


class JsonArraySource(FrameSource):
    """One array of flat objects, as pandas writes its records."""

    def __init__(self, path: Path) -> None:
        with open_bytes(path) as file:
            text = file.read().decode("utf-8-sig")
        try:
            rows = msgspec.json.Decoder(list[dict[str, Any]], float_hook=str).decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise DataError(f"{path}: not an array of JSON objects: {error}") from error
        names = dict.fromkeys(chain.from_iterable(rows))
        super().__init__(pa.table({key: _spelled([row.get(key) for row in rows]) for key in names}))
        self.title = str(path)


class ParquetSource(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with _open(path, None) as file:
            super().__init__(str(path), pq.read_schema(file).names)

    def _read(self, positions: list[int]) -> Iterator[RawBatch]:
        names = [self.names[at] for at in positions]
        with _open(self._path, None) as file:
            batches = pq.ParquetFile(file).iter_batches(BATCH_ROWS, columns=names)
            yield from _numbered(batch.select(names) for batch in batches)


class TextSource(Source):
    """UTF-8 text, perhaps compressed. A record's index counts the lines that are not empty."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        super().__init__(str(path), [])
        self._path = path
        self._content = content
        with open_bytes(path, content) as file:
            start = file.read(1024)
        for signature, name in _OTHER_FORMATS.items():
            if re.match(signature, start):
                raise DataError(f"{path} is {name}. Save its tracks as CSV, JSON Lines or Parquet")

    def place(self, record: int) -> str:
        lines = chain.from_iterable(block.splitlines() for block in self._blocks())
        filled = (number for number, line in enumerate(lines, 1) if line)
        return f"{self.title}, line {next(islice(filled, record, None))}"

    def _blocks(self) -> Iterator[bytes]:
        """Whole lines, a bounded amount at a time."""
        with open_bytes(self._path, self._content) as file:
            text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
            while block := text.read(BLOCK_BYTES):
                rest_of_line = text.readline(MAX_LINE_BYTES)
                if len(rest_of_line) == MAX_LINE_BYTES:
                    raise DataError(f"{self.title}: a line is over {MAX_LINE_BYTES >> 20} MiB long")
                yield (block + rest_of_line).encode()


class JsonLinesSource(TextSource):
    """One object a line. Every value is read as text, so that an id keeps its spelling."""

    def __init__(self, path: Path, expected: Sequence[str], content: bytes | None = None) -> None:
        super().__init__(path, content)
        keys: dict[str, Any] = {}
        for rows in self._objects(dict[str, Any]):  # a key may first appear on any line
            keys |= dict.fromkeys(chain.from_iterable(rows.values()))
            if expected and keys.keys() >= set(expected):
                break
        self.names = list(keys)

    def _read(self, positions: list[int]) -> Iterator[RawBatch]:
        names = [self.names[at] for at in positions]
        kind: Any = dict[str, Any]
        getters: list[Any] = [methodcaller("get", name) for name in names]
        # A Struct is twice as quick, but some keys cannot be its fields.
        if not re.search(r'["\\\0-\x1f]', "".join(names)):
            fields = {f"at_{at}": self.names[at] for at in positions}
            specs = [(field, Any, None) for field in fields]
            kind = msgspec.defstruct("Row", specs, rename=fields, gc=False)
            getters = [attrgetter(field) for field in fields]
        for rows in self._objects(kind):
            columns = [_spelled(list(map(getter, rows.values()))) for getter in getters]
            yield np.fromiter(rows, int), columns

    def _objects(self, kind: Any) -> Iterator[dict[int, Any]]:
        decoder = msgspec.json.Decoder(kind, float_hook=str)
        records = count()
        for block in self._blocks():
            if b"NaN" in block:  # too common to mend line by line
                block = re.sub(rb'": ?NaN(?=[,}])', b'":null', block)
            lines = zip(filter(None, block.splitlines()), records, strict=False)
            yield {at: self._decode(decoder, line, at) for line, at in lines if not line.isspace()}

    def _decode(self, decoder: msgspec.json.Decoder[Any], line: bytes, record: int) -> Any:
        try:
            return decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            with suppress(msgspec.DecodeError, RecursionError):
                return decoder.decode(_LAX_JSON.sub(_as_strict_json, line))
            raise DataError(f"{self.place(record)}: not one JSON object: {error}") from error


@lru_cache(1 << 14)
def name_key(name: str) -> str:
    """What tells columns apart: not case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_'\ufeff-]", "", unicodedata.normalize("NFKC", name).casefold())


def is_pandas(frame: object) -> bool:
    return hasattr(frame, "iloc") and hasattr(frame, "columns")


@contextmanager
def open_bytes(path: Path, content: bytes | None = None) -> Iterator[pa.NativeFile]:
    """A file's bytes, decompressed, or the `content` in its place."""
    with _open(path, compression_of(path), content) as file:
        # readsb compresses its traces, and names them .json.
        if path.suffix == ".json":
            is_compressed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield pa.input_stream(file, "gzip") if is_compressed else file
        else:
            yield file


@contextmanager
def _open(
    path: Path, compression: str | None, content: bytes | None = None
) -> Iterator[pa.NativeFile]:
    """A file whose failures, while it is open, become one line that names it."""
    try:
        # Not by name, which Arrow may take for a URL.
        raw = pa.BufferReader(content) if content else pa.OSFile(os.fsencode(path.absolute()))
        with pa.input_stream(raw, compression) as file:
            yield file
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8, or as Parquet") from error
    except (pa.ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0][:300]
        raise DataError(f"cannot read {path} as a table: {reason}") from error


def _read_ahead(batches: Iterator[RawBatch]) -> Iterator[RawBatch]:
    """Parse the next batch on another core while the caller converts this one."""
    with ThreadPoolExecutor(1) as parser:
        coming = parser.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = parser.submit(next, batches, None)
            yield batch


def _numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[RawBatch]:
    start = 0
    for batch in batches:
        yield np.arange(start, start + len(batch)), batch.columns
        start += len(batch)


def _plain(cells: pa.Array) -> pa.Array:
    """Arrow has several layouts for text; the readers of cells know one."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_text = cells.type in (pa.large_string(), pa.string_view(), pa.null())
    return cells.cast(pa.string()) if is_text else cells


def _from_pandas(series: Any) -> pa.Array:
    # A column of Python objects may mix numbers and text, which Arrow cannot hold together.
    return pa.array(series.astype("string") if series.dtype == object else series, from_pandas=True)


def _as_strict_json(found: re.Match[bytes]) -> bytes:
    text, number = found.groups(b"")
    return b'"%b"' % number if number else text


def _spelled(values: list[Any]) -> pa.Array:
    for kind in (pa.string(), pa.int64()):  # the quick ways
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, kind).cast(pa.string())
    encode = msgspec.json.encode
    cells = [value if value is None or type(value) is str else encode(value) for value in values]
    return pa.array(cells, pa.string())
