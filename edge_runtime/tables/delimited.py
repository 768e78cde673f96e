"""CSV and its relatives. Arrow splits the text into cells; here is which records are the table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from edge_runtime.arrays import Ints
from edge_runtime.errors import DataError
from edge_runtime.tables import sources
from edge_runtime.tables.cells import contains
from edge_runtime.tables.sources import RawBatch, TextSource, name_key

HEAD_LINES = 200  # searched for the header
MAX_COLUMNS = 1 << 15

_SEPARATORS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
_LINE = re.compile(rb"[^\r\n]+")
_LINE_ENDS = r"[\r\n]+"
_COMMENT_LEAD = re.compile(r"^\s*#\s*([\w ]+:)?\s*(?=\S)")  # "# Columns: time,..." is a header too
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*\s*")
_TOTALS = pa.array(["Total", "TOTAL", "Totals", "Grand Total", "Grand total"])

Row = list[str]


class DelimitedSource(TextSource):
    """`expected` names help to find the header, and `headerless` ones stand in for it."""

    escapes_formulas = True

    def __init__(
        self,
        path: Path,
        expected: Sequence[str],
        headerless: Sequence[str],
        content: bytes | None = None,
    ) -> None:
        super().__init__(path, content)
        block = next(self._blocks(), b"")
        if not block.strip():
            raise DataError(f"{path} is empty")
        head = block[: _line_start(block, HEAD_LINES)]
        self._separator, rows = self._split_head(head, expected)
        line_counts = [len(re.split(_LINE_ENDS, " ".join(row))) for row in rows]
        if _is_mostly_unsplit(rows):
            self._separator = " "
            rows = [row if len(row) > 1 else _split_at_blanks(row[0]) for row in rows]
        header, above = _find_header(rows, expected, headerless)
        self.has_header = bool(header)
        titles = [row for row in rows[:above] if _as_names(row) != header]
        self.skipped["a title or comment above the table"] = len(titles)
        self._first_record = sum(line_counts[:above])

        usual_width = mode(map(len, rows[above:] or rows))
        self._header = header or [f"column_{at + 1}" for at in range(usual_width)]
        self._width = max(at for at, name in enumerate(self._header, 1) if name)  # the last named
        self._usual_width = max(usual_width, self._width)
        self.names = self._header[: self._width]

    def _split_head(self, head: bytes, expected: Sequence[str]) -> tuple[str, list[Row]]:
        """The separator that makes the best table of the file's first lines, and their cells."""
        # A title's lone quote would swallow the header, but a header's own may span lines.
        closed = b"".join(
            line.replace(b'"', b" ") if line.count(b'"') % 2 else line
            for line in head.splitlines(keepends=True)
        )
        separators = [separator for separator in _SEPARATORS if separator.encode() in head]
        splits = [
            (separator, self._rows(_tidy(text, separator), separator))
            for separator in separators or ","
            for text in dict.fromkeys([head, closed])
        ]
        return max(splits, key=lambda split: _likeness_to_table(split[1], expected))

    def _rows(self, text: bytes, separator: str) -> list[Row]:
        rows: dict[int, Row] = {}
        for records, columns in self._parse(text, separator, 1):
            cells = zip(*(column.to_pylist() for column in columns), strict=True)
            rows.update(zip(records, map(list, cells), strict=True))
        return [rows[record] for record in range(len(rows))]

    def _parse(self, text: bytes, separator: str, usual_width: int) -> list[RawBatch]:
        """The records of a text, grouped by how many cells they have, as Arrow needs them."""
        uneven: dict[int, dict[int, bytes]] = defaultdict(dict)

        def set_aside(row: csv.InvalidRow) -> str:
            uneven[row.actual_columns][row.number - 1] = f"{row.text}\n".encode()
            return "skip"

        def columns(text: bytes, width: int) -> list[pa.Array]:
            if width > MAX_COLUMNS:
                raise DataError(f"{self.title}: a line has over {MAX_COLUMNS:,} cells")
            types = {str(at): pa.string() for at in range(width)}
            table = csv.read_csv(
                pa.BufferReader(b"\n" + text),  # Arrow refuses an empty text
                csv.ReadOptions(column_names=[*types], block_size=len(text) + 1, use_threads=False),
                parsing,
                csv.ConvertOptions(column_types=types, check_utf8=False),
            )
            return [column.combine_chunks() for column in table.columns]

        parsing = csv.ParseOptions(delimiter=separator, newlines_in_values=True)
        parsing.invalid_row_handler = set_aside
        usual = columns(text, usual_width)
        others = [
            (np.array(list(texts)), columns(b"".join(texts.values()), width))
            for width, texts in uneven.items()
        ]
        taken = [record for texts in uneven.values() for record in texts]
        usual_records = np.delete(np.arange(len(usual[0]) + len(taken)), taken)
        return [(usual_records, usual), *others]

    def _read(self, positions: list[int]) -> Iterator[RawBatch]:
        blocks = self._blocks()
        first = next(blocks)
        start = self._first_record
        below_header = first[_line_start(first, start) :] or b"\n"
        carried = b""
        for block in chain([below_header], blocks, [b""]):  # the empty one takes what is carried
            text = _tidy(carried + block, self._separator)
            columns = self._columns(text)
            spans = _line_counts(columns) if b'"' in text else np.ones(len(columns[0]), int)
            carried = b""
            if block and len(spans) and spans[-1] > 1:  # the last record may go on
                spans = spans[:-1]
                columns = [cells[:-1] for cells in columns]
                carried = text[_line_start(text, int(spans.sum())) :]
            records = start + spans.cumsum() - spans
            start += int(spans.sum())
            chosen = [columns[at] for at in positions]
            if len(no_data := self._rows_without_data(records, spans, columns, positions)):
                kept = np.delete(np.arange(len(records)), no_data)
                records = records[kept]
                chosen = [cells.take(kept) for cells in chosen]
            if len(carried) > sources.BLOCK_BYTES:
                raise DataError(f"{self.place(start)} opens a quote that is never closed")
            yield records, chosen

    def _columns(self, text: bytes) -> list[pa.Array]:
        """A column for each cell of the header, and one for all beyond. Absent cells are null."""
        width = len(self._header)
        groups = self._parse(text, self._separator, self._usual_width)
        for records, columns in groups:
            if beyond := columns[width:]:
                columns[width:] = [pc.binary_join_element_wise(*beyond, "")]
            columns += [pa.nulls(len(records), pa.string())] * (width + 1 - len(columns))
        indices, parts = zip(*groups, strict=True)
        if len(parts) == 1:
            return list(parts[0])
        order = np.concatenate(indices).argsort(kind="stable")
        return [pa.concat_arrays(cells).take(order) for cells in zip(*parts, strict=True)]

    def _rows_without_data(
        self, records: Ints, spans: Ints, columns: list[pa.Array], positions: list[int]
    ) -> Ints:
        """Count the lines that hold no data, and refuse those whose cells may have slipped."""
        width = self._width
        # A spreadsheet's row of sums. A track of the same name would have more rows than one.
        is_total = pc.is_in(columns[0], _TOTALS)
        is_total = pc.and_(is_total, is_total.true_count == 1)
        last = columns[width - 1]
        signs = [  # a few quick tests, which clear nearly every line
            _blank([last]),
            pc.equal(last, self._header[width - 1]),
            columns[-1].is_valid(),
            is_total,
            pa.array(spans > 1),
        ]
        rows: Ints = np.flatnonzero(reduce(pc.or_kleene, signs))
        if not len(rows):
            return rows

        columns = [cells.take(rows) for cells in columns]
        is_one_line = pa.array(spans[rows] == 1)
        is_short = columns[width - 1].is_null()
        is_long = pc.and_not(columns[-1].is_valid(), _blank(columns[width:]))
        is_comment = pc.and_(pc.starts_with(columns[0], "#"), is_one_line)
        is_name = [pc.equal(columns[at], self._header[at]) for at in positions]
        skips = {
            "an empty row": _blank(columns),
            "a comment": pc.and_(is_comment, pc.or_(is_short, _blank(columns[1:]))),
            "a row of totals": pc.and_(is_total.take(rows), is_one_line),
            "the header again": reduce(pc.and_, is_name),
        }
        self.skipped.update({reason: mask.true_count for reason, mask in skips.items()})
        is_skipped = reduce(pc.or_kleene, skips.values()).fill_null(False)

        than = f"than the table's {width} columns"
        faults = {
            f"fewer cells {than}. Is it cut short, or a quote left open?": is_short,
            f"more cells {than}. Is a separator or a decimal comma unquoted?": is_long,
            "a quote that is never closed": self._swallows_rows(columns, spans[rows]),
        }
        for fault, mask in faults.items():
            faulty = rows[np.flatnonzero(pc.and_not(mask, is_skipped))]
            if len(faulty):
                raise DataError(f"{self.place(records[faulty[0]])}: {fault}")
        return rows[np.flatnonzero(is_skipped)]

    def _swallows_rows(self, columns: list[pa.Array], spans: Ints) -> pa.Array:
        """Mark each record of which two lines would be whole rows but for a quote."""
        if spans.max() == 1:
            return pa.repeat(False, len(spans))
        text = pc.binary_join_element_wise(*columns, self._separator, null_handling="skip")
        cell = rf"[^\r\n{self._separator}]*[{self._separator}]"
        row = rf"({cell}){{{min(self._width - 1, 99)}}}"
        return pc.match_substring_regex(text, rf"(?s){row}.*[\r\n]{row}")


def _tidy(text: bytes, separator: str) -> bytes:
    """Rewrite what Arrow would misread: runs of blanks, and quotes after a space or in comments."""
    if separator == " ":
        lines = filter(None, text.splitlines())
        return b"\n".join(b" ".join(line.replace(b'"', b"").split()) or b" " for line in lines)
    if b'"' not in text:
        return text
    mark = separator.encode()
    text = b"\n" + text
    if b"#" in text:
        lone_quote = rb'([\r\n]#[^\d"\r\n][^"\r\n]*[%b] *)"(?=[^"\r\n]*(?:[\r\n]|$))' % mark
        text = re.sub(lone_quote, rb"\1", text)
    if b' "' in text:
        for start in (mark, b"\n", b"\r"):
            text = re.sub(rb'%b +(?="(?!"[^%b\s]))' % (re.escape(start), mark), start, text)
    return text


def _line_start(text: bytes, index: int) -> int:
    """Where a line begins, counting those that are not empty."""
    return next((line.start() for line in islice(_LINE.finditer(text), index, None)), len(text))


def _line_counts(columns: list[pa.Array]) -> Ints:
    """How many lines each record takes, empty ones aside."""
    counts = np.ones(len(columns[0]), int)
    for cells in columns:
        if contains(cells, b"\n") or contains(cells, b"\r"):
            counts += pc.count_substring_regex(cells, _LINE_ENDS).fill_null(0).to_numpy()
    return counts


def _blank(columns: list[pa.Array]) -> pa.Array:
    blanks = (pc.or_(pc.equal(cells, ""), pc.ascii_is_space(cells)) for cells in columns)
    return reduce(pc.and_, (blank.fill_null(True) for blank in blanks))


def _likeness_to_table(rows: list[Row], expected: Sequence[str]) -> tuple[int, ...]:
    """Expected names count most, then rows about as wide as the data, then numbers."""
    split = [row for row in rows if len(row) > 1]
    data = [row for row in split if _is_data(row, ())]
    width = mode(map(len, data or split or rows))
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for row in data[:10] for cell in row)
    names = max(_count_names(rows, expected))
    wide_rows = sum(len(row) > 0.8 * width for row in split)
    return names if names >= 2 else 0, bool(data), wide_rows, numbers


def _is_mostly_unsplit(rows: list[Row]) -> bool:
    unsplit = [len(row) == 1 for row in rows if row[0].strip() and not row[0].startswith("#")]
    return 2 * sum(unsplit) > len(unsplit) and unsplit[-1]


def _split_at_blanks(line: str) -> Row:
    return line.replace('"', "").removeprefix("# ").split() or [line]


def _find_header(
    rows: list[Row], expected: Sequence[str], headerless: Sequence[str]
) -> tuple[Row, int]:
    """The column names, if anything gives them, and how many rows lie above the data."""
    matches = _count_names(rows, expected)
    best = max(range(len(rows)), key=lambda at: (matches[at], not rows[at][0].startswith("#")))
    is_remark = rows[best][0].startswith("#") and len(rows[best]) < len(headerless)
    if matches[best] >= 2 and not is_remark:
        return _as_names(rows[best]), best + 1
    first_data = next((at for at, row in enumerate(rows) if _is_data(row, headerless)), len(rows))
    if headerless:
        return list(headerless), first_data
    # The names are unknown. A header fills over half as many cells as the data, and a title fewer.
    filled = [sum(map(bool, _as_names(row))) for row in rows]
    fullest = max(range(first_data), key=filled.__getitem__, default=None)
    if fullest is None or 2 * filled[fullest] <= max(filled[first_data:], default=0):
        return [], first_data
    return _as_names(rows[fullest]), fullest + 1


def _count_names(rows: list[Row], expected: Sequence[str]) -> list[int]:
    keys = set(map(name_key, expected))
    return [len(keys.intersection(map(name_key, _as_names(row)))) for row in rows]


def _is_data(row: Row, headerless: Sequence[str]) -> bool:
    """Titles hold a number or two. A row of data has a time and at least one feature."""
    numbers = sum(bool(_NUMBER.match(cell)) for cell in row)
    if headerless and len(row) >= len(headerless):
        return numbers >= 1 and sum(bool(cell.strip()) for cell in row) >= 2
    return numbers >= 2 and not row[0].startswith("# ")


def _as_names(row: Row) -> Row:
    return [cell.strip() for cell in (_COMMENT_LEAD.sub("", row[0]), *row[1:])]
