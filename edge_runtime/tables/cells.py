"""What cells mean: numbers in either convention, ids, labels and categories."""

import unicodedata
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_runtime.arrays import Floats, Ints
from edge_runtime.features import MISSING, NO_VALUE, Category, word_key
from edge_runtime.tables.sources import Column

SWITCHES = (("off", "on"), ("false", "true"), ("no", "yes"), ("0", "1"))

_PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"
FORMULA_SIGNS = (b"=", b"+", b"@", b"-")
_FORMULA = r"'*\s*[=+@-]"  # a spreadsheet runs such a cell, unless an apostrophe comes first
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))$"
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is a thousandth of itself in another country
_GROUPING = {".": r"[,'\p{Zs}]", ",": r"[.'\p{Zs}]"}  # by decimal mark
_UNCLEAR_MARK = "could have a decimal mark or a thousands mark. Save numbers with no grouping"
_UNDECLARED = (
    ". If it means that nothing was measured, empty such cells, or train under a schema that gives "
    "this feature `missing = [{cell}]`"
)


def contains(cells: pa.Array, *parts: bytes) -> bool:
    """Whether the cells' text has any of these. One scan of the bytes beats one for each cell."""
    _, offsets, data = cells.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    text = data[start:stop].to_pybytes() if stop > start else b""
    return any(part in text for part in parts)


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, _PADDING)


def present(cells: pa.Array, missing: Iterable[str | float] = ()) -> pa.Array:
    """Trimmed cells, null where they say that the value is missing."""
    cells = trimmed(cells)
    absent = [*NO_VALUE, *(str(word).strip().lower() for word in missing)]
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(absent)), None, cells)


def distinct_cells(cells: pa.Array) -> tuple[Ints, pa.Array]:
    """Each row's index into the distinct cells, and those cells. A null one is empty."""
    encoded = cells.fill_null("").dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run. `words` takes it off again."""
    is_number = pc.match_substring_regex(cells, r"^[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?$")
    return pc.if_else(is_number, cells, pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1"))


def words(column: Column) -> tuple[Ints, list[str]]:
    """Each row's index into the column's distinct cells, and those cells as clean text."""
    codes, distinct = distinct_cells(column.cast(pa.string()))
    distinct = trimmed(distinct)
    if column.source.escapes_formulas:
        distinct = pc.replace_substring_regex(distinct, f"^'({_FORMULA})", r"\1")
    return codes, [unicodedata.normalize("NFC", word) for word in distinct.to_pylist()]


def categories(column: Column, category: Category) -> Floats:
    """Each cell's index among the values: NaN where it is missing, -1 where it is none of them."""
    known = {word_key(value): index for index, value in enumerate(category.values)}
    meanings = dict.fromkeys(MISSING, np.nan)
    for synonyms in zip(*SWITCHES, strict=True):
        if len(named := known.keys() & synonyms) == 1 and len(known) == 2:
            meanings |= dict.fromkeys(synonyms, known[named.pop()])
    meanings |= known | {word_key(str(word)): np.nan for word in category.missing}
    codes, distinct = words(column)
    return np.array([meanings.get(word_key(word), -1) for word in distinct], np.float32)[codes]


class Vocabulary:
    """A column of words, gathered batch by batch."""

    def __init__(self) -> None:
        self.words: dict[str, int] = {}
        self._rows = array("i")

    def add(self, column: Column) -> None:
        codes, distinct = words(column)
        recoded = [self.words.setdefault(word, len(self.words)) for word in distinct]
        self._rows.frombytes(np.array(recoded, np.intc)[codes].tobytes())

    def as_ids(self, unusable: Iterable[str] = ()) -> tuple[Ints, list[str]]:
        """Each row's index into the sorted words, or -1 where it has none."""
        none = {word for word in self.words if word.lower() in NO_VALUE}.union(unusable)
        return indexed(
            ["" if word in none else word for word in self.words], np.asarray(self._rows)
        )

    def as_labels(self, known: Sequence[str] = ()) -> tuple[Ints, list[str]]:
        """Like `as_ids`, but case and spacing become the known label's, or else the commonest."""
        rows = np.array(self._rows)
        counts = np.bincount(rows, minlength=len(self.words))
        chosen = {word_key(word): word for _, word in sorted(zip(counts, self.words, strict=True))}
        chosen |= dict.fromkeys(MISSING, "") | {word_key(label): label for label in known}
        return indexed([chosen[word_key(word)] for word in self.words], rows)


def indexed(names: Sequence[str], rows: Ints) -> tuple[Ints, list[str]]:
    """Turn indices into `names` into indices into its sorted set. No name is -1."""
    ordered = sorted(set(names) - {""})
    position = {name: index for index, name in enumerate(ordered)}
    return np.array([position.get(name, -1) for name in (*names, "")])[rows], ordered


class NumberReader:
    """Reads one file's numbers. A column's cells settle its decimal mark, or else the others'."""

    def __init__(self, missing: Mapping[str, Sequence[str | float]]) -> None:
        self._missing = missing  # for each feature, its further words for no value
        self._marks: dict[str, set[str]] = {}

    def read(self, columns: Mapping[str, Column]) -> dict[str, Floats]:
        """Each column as float64, NaN where a cell is missing."""
        texts = {name: column.cells for name, column in columns.items() if column.is_text}
        if not any(self._marks.values()) and any(contains(cells, b",") for cells in texts.values()):
            self._marks = {name: _evident_marks(trimmed(cells)) for name, cells in texts.items()}
        return {name: np.asarray(self._parse(name, column)) for name, column in columns.items()}

    def _parse(self, name: str, column: Column) -> pa.Array:
        if not column.is_text:
            return column.cast(pa.float64())
        marks = self._marks.get(name) or set().union(*self._marks.values())
        missing = self._missing.get(name, ())
        cells = column.cells
        # A cast that fails on many cells is slow, so it is tried only where it is likely to work.
        if not missing and "," not in marks and not contains(cells, b" "):
            is_empty = pc.equal(pc.binary_length(cells), 0)
            filled = pc.if_else(is_empty, None, cells) if is_empty.true_count else cells
            with suppress(pa.ArrowInvalid):
                return filled.cast(pa.float64())
        cells = present(cells, missing)
        if len(marks) != 1 and (marks or contains(cells, b",")):
            column.refuse(pc.match_substring_regex(cells, _EITHER_WAY), _UNCLEAR_MARK)
        mark = "," if "," in marks else "."
        if mark == "." or not contains(cells, b"."):
            with suppress(pa.ArrowInvalid):
                return _with_point(cells, mark).cast(pa.float64())
        cells = _with_point(_ungrouped(cells, mark), mark)
        faulty = pc.invert(pc.match_substring_regex(cells, _NUMBER))
        # One odd cell is more likely a slip than a code, unless it is receivers' word.
        is_code = faulty.true_count > 1 or contains(pc.ascii_lower(cells), b"ground")
        advice = _UNDECLARED if is_code and name in self._missing else ""
        column.refuse(faulty, f"is not a number{advice}")
        return cells.cast(pa.float64())


def _evident_marks(cells: pa.Array) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    clear = cells.filter(pc.invert(pc.match_substring_regex(cells, _EITHER_WAY)))
    signs = {
        mark: rf"^[^{mark}]*[{mark}]\d+([eE].*)?$|\d([{other}]\d{{3}}){{2}}$"
        for mark, other in (".,", ",.")
    }
    return {mark for mark in signs if pc.match_substring_regex(clear, signs[mark]).true_count}


def _ungrouped(cells: pa.Array, mark: str) -> pa.Array:
    grouped = rf"^[-+]?[1-9]\d{{0,2}}({_GROUPING[mark]}\d{{3}})+([{mark}]\d*)?$"
    plain = pc.replace_substring_regex(cells, _GROUPING[mark], "")
    cells = pc.if_else(pc.match_substring_regex(cells, grouped), plain, cells)
    return pc.replace_substring(cells, "\N{MINUS SIGN}", "-")


def _with_point(cells: pa.Array, mark: str) -> pa.Array:
    return cells if mark == "." else pc.replace_substring(cells, mark, ".")
