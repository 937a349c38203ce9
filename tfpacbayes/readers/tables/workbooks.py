"""Reads the table in an Excel workbook, with openpyxl."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfpacbayes.data.names import fold, quote, quote_all
from tfpacbayes.errors import DataError
from tfpacbayes.readers import files, limits
from tfpacbayes.readers.roles import NameFinder, ReadOptions
from tfpacbayes.readers.tables import headers
from tfpacbayes.readers.tables.headers import Row
from tfpacbayes.readers.tables.table import Batch, Table

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

SUFFIXES = (".xlsx", ".xlsm")
_EXPECTED = "an .xlsx workbook without a password"
_MERGES_OR_FORMULAS = re.compile(rb"mergeCell|[<:]f[ />]")
_CHUNK_BYTES = 2**20


class _Merge(NamedTuple):
    """A range of merged cells. Rows count from 1, and columns from 0."""

    first_row: int
    last_row: int
    columns: range


@dataclasses.dataclass(frozen=True)
class _Layout:
    """What the text of a sheet's cells does not show.

    Attributes:
        merges: In the order of their first rows.
        uncomputed: The formulas that have no saved result, by their row and column.
        floats: The columns that store a fraction. Reading the rows fills it.
        shares: Likewise, how many more of a column's numbers are shown as percentages than not.
    """

    merges: Sequence[_Merge] = ()
    uncomputed: Mapping[int, Mapping[int, str]] = dataclasses.field(default_factory=dict)
    floats: set[int] = dataclasses.field(default_factory=set)
    shares: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)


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
            chosen, others = _choose_sheet(path, book.worksheets, options)
            layout = _layout(path, chosen)
            rows = _whole_rows(path, chosen, layout, options)
            table = headers.table_under_header(path, rows, ",", options)
    if others and options.sheet is None:
        table.warnings.append(
            f"Read the sheet {quote(chosen.title)}, and skipped {quote_all(others, 5)}."
        )
    table = dataclasses.replace(
        table, declared_numbers=frozenset(layout.floats), declared_shares=frozenset(+layout.shares)
    )
    return _refusing_uncomputed(table, layout.uncomputed)


def _choose_sheet(
    path: Path, sheets: list[Worksheet], options: ReadOptions
) -> tuple[Worksheet, list[str]]:
    """The one that is named, or else the one with the table; and the others that hold anything."""
    heads = {sheet: headers.head_of(_rows(path, sheet, _Layout())) for sheet in sheets}
    heads = {sheet: head for sheet, head in heads.items() if head}
    found = [sheet for sheet in heads if sheet.sheet_state == "visible"]
    if options.sheet is not None:
        finder = NameFinder([sheet.title for sheet in sheets], path, "sheet")
        found = [
            sheets[at] for at in finder.find([options.sheet], "--sheet") if sheets[at] in heads
        ]
    if not found:
        what = path if options.sheet is None else f"The sheet {quote(options.sheet)} of {path}"
        raise DataError(f"{what} is empty. Check that it was saved completely.")
    wanted = headers.wanted_names(options)
    tops = {sheet: {*map(fold, headers.top_row(heads[sheet]))} - {""} for sheet in found}
    tests: list[Callable[[Worksheet], object]] = [
        lambda sheet: not any(_lists(heads[sheet], tops[one]) for one in tops if one is not sheet),
        lambda sheet: headers.names_a_column(heads[sheet], wanted),
        lambda sheet: tops[sheet] & wanted,
        lambda sheet: fold(sheet.title) == fold(options.schema.conventions.sheet or ""),
    ]
    for test in tests:
        found = list(filter(test, found)) or found
    if len(found) > 1:
        raise DataError(
            f"{path} has several sheets with data: {quote_all(sheet.title for sheet in found)}. "
            "Name the one that you want with --sheet=NAME."
        )
    return found[0], [sheet.title for sheet in heads if sheet is not found[0]]


def _lists(head: list[Row], names: set[str]) -> bool:
    """Whether a column lists most of these names, as that of a data dictionary does."""
    columns = itertools.zip_longest(*(row for _, row in head), fillvalue="")
    most = max(len(names & {*map(fold, column)}) for column in columns)
    return most >= 2 and 2 * most > min(len(names), len(head))


def _layout(path: Path, sheet: Worksheet) -> _Layout:
    """Reads the sheet's XML, since openpyxl skips these things where it saves memory."""
    from openpyxl.utils import coordinate_to_tuple, range_boundaries
    from openpyxl.xml.functions import iterparse

    with sheet._get_source() as source:  # Searching is far quicker than parsing.
        chunks = iter(lambda: source.read(_CHUNK_BYTES), b"")
        pairs = itertools.pairwise(itertools.chain([b""], chunks))
        if not any(_MERGES_OR_FORMULAS.search(one[-16:] + other) for one, other in pairs):
            return _Layout()
    merges, uncomputed = [], collections.defaultdict[int, dict[int, str]](dict)
    # XlsxWriter saves 0 for each result, and asks Excel to compute them when it opens the file.
    zeros = collections.defaultdict[int, dict[int, str]](dict) if _is_stale(path) else None
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            namespace, _, tag = element.tag.rpartition("}")
            if tag == "c" and (formula := element.findtext(f"{namespace}}}f")) is not None:
                result = element.findtext(f"{namespace}}}v")
                if not result and element.get("t") not in ("str", "inlineStr"):
                    row, column = coordinate_to_tuple(element.get("r"))
                    uncomputed[row][column - 1] = f"={formula}"
                elif result == "0" and zeros is not None:
                    row, column = coordinate_to_tuple(element.get("r"))
                    zeros[row][column - 1] = f"={formula}"
                else:
                    zeros = None
            elif tag == "mergeCell":
                left, top, right, bottom = range_boundaries(element.get("ref"))
                merges.append(_Merge(top, bottom, range(left - 1, right)))
            elif tag == "row":
                element.clear()
    for row, formulas in (zeros or {}).items():
        uncomputed[row] |= formulas
    return _Layout(sorted(merges, key=lambda merge: merge.first_row), dict(uncomputed))


def _is_stale(path: Path) -> bool:
    """Openpyxl's own attribute is true wherever a file does not mention it."""
    with zipfile.ZipFile(path) as archive:
        names = (name for name in archive.namelist() if name.endswith("/workbook.xml"))
        return any(re.search(b'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in names)


def _whole_rows(
    path: Path, sheet: Worksheet, layout: _Layout, options: ReadOptions
) -> Iterator[Row]:
    """The rows, filled up with empty cells to the width of the first ones, as in a CSV file."""
    rows = _rows(path, sheet, layout)
    if layout.merges:
        head = headers.head_of(_unmerged(_rows(path, sheet, layout), layout.merges, math.inf, 0))
        number, header = head[headers.find_header(path, head, headers.wanted_names(options))]
        rows = _unmerged(rows, layout.merges, number, len(header))
    head = headers.head_of(rows)
    width, packed, last = max(len(row) for _, row in head), path.stat().st_size, head[0][0]
    unpacked = 0
    for number, row in itertools.chain(head, rows):
        # Cells can share one long string, which the archive's own sizes do not show.
        unpacked += sum(map(len, row))
        limits.check_ratio(max(number * width, unpacked), packed, path)
        if options.to_predict:  # An empty row between others is an input too.
            yield from ((empty, [""] * width) for empty in range(last + 1, number))
        last = number
        yield number, row + [""] * (width - len(row))


def _unmerged(
    rows: Iterator[Row], merges: Sequence[_Merge], header_row: float, width: int
) -> Iterator[Row]:
    """Under the header, each merged cell gets the value of its range.

    Down to the header, the value moves to the last row of its range, where a column's name belongs.
    """
    waiting, current = collections.deque(merges), dict[_Merge, str]()
    for number, row in rows:
        while waiting and waiting[0].first_row <= number:
            merge = waiting.popleft()
            is_filled = merge.first_row == number and merge.columns[0] < len(row)
            current[merge] = row[merge.columns[0]] if is_filled else ""
        current = {
            merge: text for merge, text in current.items() if text and merge.last_row >= number
        }
        for merge, text in current.items():
            # A range as wide as the table is a heading or a note.
            is_value = number > header_row and len(merge.columns) < width
            columns = merge.columns if is_value else merge.columns[:1]
            row += [""] * (columns.stop - len(row))
            is_shown = number >= min(header_row, merge.last_row)
            row[columns.start : columns.stop] = [text if is_shown else ""] * len(columns)
        if any(row):
            yield number, row


def _rows(path: Path, sheet: Worksheet, layout: _Layout) -> Iterator[Row]:
    """The rows that are not wholly empty, as text. A formula without a result is its own text."""
    sheet.reset_dimensions()  # Some programs state too small a size, which would drop rows.
    packed, unpacked = path.stat().st_size, 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > limits.MAX_SHEET_ROWS:
            raise DataError(
                f"{path} is past the limit of {limits.MAX_SHEET_ROWS:,} rows. Save it as CSV."
            )
        row = ["" if cell.value is None else str(cell.value) for cell in cells]
        for column, cell in enumerate(cells):
            if cell.data_type == "n" and cell.value is not None:
                layout.shares[column] += 1 if _shows_a_share(cell.number_format) else -1
                if isinstance(cell.value, float):
                    layout.floats.add(column)
        for column, formula in layout.uncomputed.get(number, {}).items():
            row[column] = formula
        limits.check_cell(max(map(len, row), default=0), f"{path}, row {number},")
        unpacked += 4 * len(row)
        limits.check_ratio(unpacked, packed, path)
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield number, row


@functools.lru_cache
def _shows_a_share(number_format: str) -> bool:
    """A percent sign in quotes or after a backslash is mere text, and multiplies nothing."""
    return "%" in re.sub(r'"[^"]*"|\\.', "", number_format)


def _refusing_uncomputed(table: Table, uncomputed: Mapping[int, Mapping[int, str]]) -> Table:
    """Such a formula does no harm in a title, a total or an ignored column."""

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for rows, columns in table.batches(positions):
            for row in filter(uncomputed.__contains__, rows):
                for position in sorted(uncomputed[row].keys() & set(positions)):
                    raise DataError(
                        f"{table.describe_column(position)} has the formula "
                        f"{quote(uncomputed[row][position])} in row {row}, whose result was never "
                        "saved. Open the workbook in a spreadsheet and save it, or leave the "
                        "column out with --ignore."
                    )
            yield rows, columns

    return dataclasses.replace(table, batches=batches) if uncomputed else table
