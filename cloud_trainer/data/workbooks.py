"""A spreadsheet's first sheet, as a table of text."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa

from edge_runtime.errors import DataError
from edge_runtime.tables.sources import FrameSource, Source, name_key

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


class _Sheet(FrameSource):
    def __init__(self, path: Path, names: list[str], rows: list[list[str]], above: int) -> None:
        columns = [pa.array([row[at] for row in rows], pa.string()) for at in range(len(names))]
        super().__init__(pa.table(columns, names))
        self.title = str(path)
        self._above = above

    def place(self, record: int) -> str:
        return super().place(record + self._above)


def open_workbook(path: Path, expected: Sequence[str]) -> Source:
    """Its header is the first row that has an `expected` name, or else the first with any."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0)
    except (CalamineError, OSError) as error:
        raise DataError(f"cannot read {path} as a workbook: {error}") from error
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    keys = set(map(name_key, expected))
    headers = [at for at, row in enumerate(rows) if keys & set(map(name_key, row))]
    headers += [at for at, row in enumerate(rows) if any(row)]
    if not headers:
        raise DataError(f"{path} is empty")
    return _Sheet(path, rows[headers[0]], rows[headers[0] + 1 :], above=headers[0] + 1)


def _text(cell: object) -> str:
    """As the spreadsheet shows it: an id of digits is a number there, and has no decimals."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, date) else str(cell)
