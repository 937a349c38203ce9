"""Tells a cell of several lines from two stray quotes that swallow the rows between them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from tfpacbayes.errors import DataError
from tfpacbayes.readers.tables import cells
from tfpacbayes.readers.tables.table import Row

_LINE_BREAK = re.compile("\r\n?|\n")
_ROWS_FOR_A_CATEGORY = 10  # A column that repeats its values so often seldom has a new one.


class QuoteCheck:
    """Compares what a quote holds with the rows at the `head` of the file.

    Attributes:
        doubt: A warning about the first cell that has the shape of rows, but not their values.
    """

    def __init__(self, title: object, separator: str, head: Sequence[Row]) -> None:
        self._title, self._separator = title, separator
        self._values: dict[int, set[str]] = {}
        for _, row in head[1:]:
            for column, cell in enumerate(row):
                if not cells.is_missing(cell):
                    self._values.setdefault(column, set()).add(cell.strip())
        self._numeric = {
            column
            for column, values in self._values.items()
            if 2 * sum(map(cells.is_number, values)) > len(values)
        }
        self._most_categories = len(head) // _ROWS_FOR_A_CATEGORY
        self.doubt: str | None = None

    def checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Passes the rows on, unless one has swallowed others."""
        for number, row in rows:
            text = "".join(row)
            if len(row) > 1 and ("\n" in text or "\r" in text):
                for column in range(len(row)):
                    self._check_cell(number, row, column)
            yield number, row

    def _check_cell(self, number: int, row: list[str], column: int) -> None:
        lines = [line.split(self._separator) for line in _LINE_BREAK.split(row[column]) if line]
        widths_of_rows = [len(row) - column, *[len(row)] * (len(lines) - 2), column + 1]
        if [len(line) for line in lines] != widths_of_rows:
            return
        # Without the quotes, these pieces of the cell would be in other columns.
        pieces = list(enumerate(lines[0], column))
        pieces += [piece for line in lines[1:] for piece in enumerate(line)]
        place = f"{self._title}, row {number}, column {column + 1},"
        fit = sum(self._fit(other, text) for other, text in pieces if other != column)
        # In prose, a space follows each comma.
        is_prose = not any(text[:1].strip() for line in lines for text in line[1:])
        if fit > 0 or (fit == 0 and not is_prose):
            raise DataError(
                f"{place} opens a quote that seems to run on over other rows. Close the quote, or "
                "take the line breaks out of the cell. If it is one cell, you can also load the "
                "file with pandas, and pass the DataFrame or save it as Parquet."
            )
        if not is_prose:
            self.doubt = self.doubt or (
                f"{place} is read as one cell of {len(lines)} lines. If those are rows, remove the "
                "quotes around them."
            )

    def _fit(self, column: int, text: str) -> int:
        """1 if a column is likely to hold this text, -1 if it is not, and 0 if that is open."""
        values = self._values.get(column, set())
        if text.strip() in values:
            return 1
        if cells.is_missing(text):
            return 0
        if column not in self._numeric:
            return -1 if 0 < len(values) <= self._most_categories else 0
        if not cells.is_number(text):
            return -1
        return 1 if len(values) > 2 else 0
