"""Reads the table in an Excel workbook, with openpyxl."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tfpacbayes.data.names import quote, quote_all
from tfpacbayes.errors import DataError
from tfpacbayes.readers import files, limits
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.tables import headers
from tfpacbayes.readers.tables.headers import Row
from tfpacbayes.readers.tables.table import Table

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

_EXPECTED = "an .xlsx workbook without a password"


def read_workbook(path: Path, options: ReadOptions) -> Table:
    """Reads a sheet as the CSV file of its values. A formula gives its saved result."""
    import openpyxl  # Slow to import, and needed only here.

    files.check_archive(path, _EXPECTED)
    with (
        path.open("rb") as file,
        files.reporting_damage(path, _EXPECTED),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # Of styles and extensions, which are not read.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with contextlib.closing(book):
            filled = [sheet for sheet in book.worksheets if next(_rows(path, sheet), None)]
            chosen = _choose_sheet(path, filled, options)
            rows = _whole_rows(path, chosen, keep_empty=options.to_predict)
            table = headers.table_under_header(path, rows, ",", options)
    others = [sheet.title for sheet in filled if sheet is not chosen]
    if others:
        warning = f"Read the sheet {quote(chosen.title)}, and skipped {quote_all(others, 5)}."
        table.warnings.append(warning)
    return table


def _whole_rows(path: Path, sheet: Worksheet, *, keep_empty: bool) -> Iterator[Row]:
    """The rows, filled up with empty cells to the width of the first ones, as in a CSV file."""
    rows = _rows(path, sheet)
    head = headers.head_of(rows)
    width, packed, last = max(len(row) for _, row in head), path.stat().st_size, head[0][0]
    for number, row in itertools.chain(head, rows):
        limits.check_ratio(number * width, packed, path)
        if keep_empty:  # An empty row between others is an input too.
            yield from ((empty, [""] * width) for empty in range(last + 1, number))
        last = number
        yield number, row + [""] * (width - len(row))


def _choose_sheet(path: Path, filled: list[Worksheet], options: ReadOptions) -> Worksheet:
    """The only visible sheet, or else the only one with a header that names the label."""
    visible = [sheet for sheet in filled if sheet.sheet_state == "visible"]
    if not visible:
        raise DataError(f"{path} is empty. Check that it was saved completely.")
    if len(visible) == 1:
        return visible[0]
    wanted = headers.wanted_names(options)
    tables = []
    for sheet in visible:
        if headers.names_a_column(headers.head_of(_rows(path, sheet)), wanted):
            tables.append(sheet)
    if len(tables) != 1:
        raise DataError(
            f"{path} has several sheets with data: {quote_all(sheet.title for sheet in visible)}. "
            "Hide the others, or save the one that you want in a file of its own."
        )
    return tables[0]


def _rows(path: Path, sheet: Worksheet) -> Iterator[Row]:
    """The rows that are not wholly empty, as text."""
    sheet.reset_dimensions()  # Some programs state too small a size, which would drop rows.
    packed, unpacked = path.stat().st_size, 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > limits.MAX_SHEET_ROWS:
            raise DataError(
                f"{path} is past the limit of {limits.MAX_SHEET_ROWS:,} rows. Save it as CSV."
            )
        row = ["" if value is None else str(value) for value in values]
        limits.check_cell(max(map(len, row), default=0), f"{path}, row {number},")
        # Cells can share one long string, which the archive's own sizes do not show.
        unpacked += 4 * len(row) + sum(map(len, row))
        limits.check_ratio(unpacked, packed, path)
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield number, row
