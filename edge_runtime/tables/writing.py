"""Writing a table in the format that its file name asks for."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from edge_runtime.files import check_output, replacing, unknown_format
from edge_runtime.tables import paths
from edge_runtime.tables.cells import FORMULA_SIGNS, contains, escape_formulas
from edge_runtime.tables.paths import TABLE_FORMATS, compression_of, format_of

PIECE_ROWS = 1 << 14
_QUOTED = (b'"', b",", b";", b"\t", b"\r", b"\n")
_LEADING_DIGITS = np.array([f"{number / 100:.2f}" for number in range(101)], "S4")
_TRAILING_DIGITS = np.array([f"{number:04d}" for number in range(10_000)], "S4")


def check_table_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """`check_output`, for a path whose name must say a table's format."""
    check_output(path, inputs)
    formats = (*paths.DELIMITED, *paths.JSON) if compression_of(path) else TABLE_FORMATS
    if format_of(path) not in formats:
        raise unknown_format(path, TABLE_FORMATS)


def write_table(table: pa.Table | Iterable[pa.Table], path: Path) -> None:
    """Write a table, or its parts as they come. The file appears whole, or not at all."""
    check_table_output(path)
    parts = iter([table] if isinstance(table, pa.Table) else table)
    first = next(parts)
    with replacing(path) as scratch, scratch.open("wb") as file:
        if format_of(path) in paths.PARQUET:
            with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
                for part in chain([first], parts):
                    writer.write_table(part)
        else:
            file.writelines(_text(first.column_names, chain([first], parts), path))


def _text(names: list[str], parts: Iterable[pa.Table], path: Path) -> Iterator[bytes]:
    """Pieces are spelled and compressed on all cores. Compressed pieces in a row are one file."""
    separator = paths.DELIMITED.get(format_of(path))
    compression = compression_of(path)

    def encoded(piece: pa.Table) -> bytes:
        text = _delimited(piece, separator) if separator else _json_lines(piece)
        return bytes(pa.Codec(compression, 1).compress(text)) if compression else text

    if separator:
        yield encoded(pa.table([[name] for name in names], names))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for part in parts:
            pieces = (part.slice(start, PIECE_ROWS) for start in range(0, len(part), PIECE_ROWS))
            yield from pool.map(encoded, pieces)


def _delimited(piece: pa.Table, separator: str) -> bytes:
    columns = []
    needs_quotes = False
    for cells in piece.columns:
        if pa.types.is_string(cells.type):
            cells = cells.combine_chunks()
            needs_quotes |= contains(cells, *_QUOTED)
            cells = escape_formulas(cells) if contains(cells, *FORMULA_SIGNS) else cells
        elif pa.types.is_float64(cells.type):
            cells = _spelled_if_probabilities(cells)
        columns.append(cells)
    # Arrow quotes all text or none, and a file with no quotes is easier to read.
    style = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style=style, batch_size=4096
    )
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, piece.column_names), text, options)
    return bytes(text.getvalue().to_pybytes())


def _spelled_if_probabilities(cells: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Millionths from 0 to 1 are most of a results file. Two look-ups beat Arrow's spelling."""
    values = cells.fill_null(0).to_numpy()
    millionths = np.rint(values.clip(0, 1) * 1e6)
    if not np.array_equal(millionths / 1e6, values):
        return cells
    leading, trailing = np.divmod(millionths.astype(np.uint32), np.uint32(10_000))
    text = np.stack([_LEADING_DIGITS.take(leading), _TRAILING_DIGITS.take(trailing)], axis=1)
    present = pa.py_buffer(np.packbits(cells.is_valid().to_numpy(), bitorder="little"))
    offsets = pa.py_buffer(np.arange(0, text.nbytes + 1, 8, dtype=np.int32))
    return pa.StringArray.from_buffers(len(cells), offsets, pa.py_buffer(text), present)


def _json_lines(piece: pa.Table) -> bytes:
    return msgspec.json.Encoder(enc_hook=str).encode_lines(piece.to_pylist())
