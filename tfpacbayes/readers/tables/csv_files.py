"""Finds the separator and the header of a CSV or TSV file, as people really save them."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfpacbayes.data import text
from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, names
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import cells, table_reader
from tfpacbayes.readers.tables.table import Batch, Table
from tfpacbayes.readers.tables.text_files import Row, TextFile

_SEPARATORS = "\t;,|"  # Ties go to the first, as commas also occur in numbers and in names.
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_SEPARATOR_LINE = re.compile(r'sep=([^\w\s"]|\t) *', re.IGNORECASE)  # Excel's convention.
_HEAD_ROWS = 200
_HEAD_BYTES = 2**22
_BATCH_BYTES = 2**25
_CELL_BYTES = 64  # What Python spends on a string, besides its characters.


def read_csv(path: Path, options: Options) -> Source:
    """Reads a delimited text file with a header."""
    file = TextFile(path)
    separator, head = _find_separator(file)
    wanted = [column.name for column in options.schema.columns or ()]
    wanted += table_reader.LABEL_NAMES if options.label is None else [options.label]
    position = _find_header(path, head, {names.fold(name) for name in wanted})
    header_row, header = head[position]
    column_names = [text.tidy(name) for name in header]
    while not column_names[-1]:
        column_names.pop()
    warnings = []
    if position:
        skipped = [separator.join(row).strip(separator + " ") for _, row in head[:position]]
        warnings.append(
            f"The header is row {header_row}. Skipped above it: {text.listed(skipped, 5)}."
        )
    if not column_names[0]:
        warnings.append("Left out the first column, which has no name, as an index of the rows.")

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        rows = itertools.dropwhile(lambda row: row[0] <= header_row, file.rows(separator))
        rows_checked = _checked(path, rows, header, column_names)
        for batch in iter(lambda: _take(rows_checked, _BATCH_BYTES), []):
            columns = list(zip(*(row for _, row in batch), strict=False))
            yield [number for number, _ in batch], [columns[i] for i in positions]
        note = (
            f"Line {file.windows_line} is not UTF-8, so the file was read as Windows-1252. "
            "If names look wrong, save the file as UTF-8."
        )
        if file.windows_line and note not in warnings:
            warnings.append(note)

    table = Table(str(path), column_names, batches, separator == ",", warnings=warnings)
    return table_reader.read_table(table, describe.file_title(path), options)


def _take(rows: Iterable[Row], budget: int) -> list[Row]:
    """The next rows that fill about `budget` bytes, and at least two if there are that many."""
    taken = []
    for row in rows:
        taken.append(row)
        budget -= _CELL_BYTES * (2 + len(row[1])) + len("".join(row[1]))
        if budget < 0 and len(taken) > 1:
            break
    return taken


def _head(file: TextFile, separator: str) -> tuple[list[Row], DataError | None]:
    """The first rows, up to any error, which may only mean that the separator is wrong."""
    errors = []

    def rows() -> Iterator[Row]:
        try:
            yield from itertools.islice(file.rows(separator), _HEAD_ROWS)
        except DataError as error:
            errors.append(error)

    return _take(rows(), _HEAD_BYTES), next(iter(errors), None)


def _find_separator(file: TextFile) -> tuple[str, list[Row]]:
    """The separator, and the first rows as it splits them."""
    heads, errors = {}, {}
    for separator in _SEPARATORS:
        head, errors[separator] = _head(file, separator)
        if not head and not errors[separator]:
            raise DataError(f"{file.path} is empty. Check that it was saved completely.")
        told = _SEPARATOR_LINE.fullmatch(separator.join(head[0][1])) if head else None
        if told:
            rest, error = _head(file, told[1])
            heads, errors = {told[1]: rest[1:]}, {told[1]: error}
            break
        heads[separator] = head
    shares = {separator: _regular_share(head) for separator, head in heads.items()}
    best = max(shares.values())
    if not best:
        # Under a wrong separator, a long row is one huge cell.
        raise min(
            filter(None, errors.values()),
            key=lambda error: isinstance(error.__cause__, csv.Error),
            default=DataError(
                f"{file.path} has only one column. Separate the features and the label by commas, "
                "semicolons or tabs."
            ),
        )
    separator = max(
        (separator for separator, share in shares.items() if share >= 0.7 * best),
        key=lambda separator: _clean_cells(heads[separator]),
    )
    error = errors[separator]
    if error:
        raise error
    return separator, heads[separator]


def _regular_share(head: list[Row]) -> float:
    """The share of rows that split into one and the same number of cells."""
    widths = collections.Counter(len(row) for _, row in head if len(row) > 1)
    return max(widths.values()) / len(head) if widths else 0


def _clean_cells(head: list[Row]) -> float:
    """How many cells of a row, on average, hold no other separator that is left unexplained."""
    found = (cell for _, row in head for cell in row)
    clean = sum(not _ANY_SEPARATOR.search(cell) or cells.is_number(cell) for cell in found)
    return clean / len(head)


def _find_header(path: Path, head: list[Row], wanted: set[str]) -> int:
    """The position of the first row that has a name for every column in use."""
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for _, row in head]
    counts = collections.Counter(itertools.chain.from_iterable(filled))
    # The first column may be an index without a name.
    used = {column for column, count in counts.items() if column and 2 * count > len(head)}
    first = next((i for i, row in enumerate(filled) if row >= used and row != {0}), 0)
    # A row that names the label outranks it: the header may have a gap, or lie under a long title.
    for position in [first, *range(len(head))]:
        if 2 * len(filled[position]) > len(used) + 1 and _has_name(head, position, wanted):
            if position <= first or not any(map(_has_numbers, head[first : position + 1])):
                return position
            break
    if _has_numbers(head[first]):
        number, row = head[first]
        column = next(i for i, cell in enumerate(row) if cells.is_number(cell))
        if first and len(filled[first - 1]) > 1 and not _has_numbers(head[first - 1]):
            return first - 1
        raise DataError(
            f"{path} seems to have no header: row {number} has the number "
            f"{text.quote(row[column])} in column {column + 1}. Add a row that names the "
            "columns. If that row does, name the label's column with --label."
        )
    return first


def _has_numbers(row: Row) -> bool:
    return any(map(cells.is_number, row[1]))


def _has_name(head: list[Row], position: int, wanted: set[str]) -> bool:
    """Whether a row has a wanted name that is not merely one of the values in its column."""
    others = [row for _, row in head if row != head[position][1]]
    return any(
        names.fold(cell) in wanted and all(row[column : column + 1] != [cell] for row in others)
        for column, cell in enumerate(head[position][1])
    )


def _checked(
    path: Path, rows: Iterable[Row], header: list[str], column_names: list[str]
) -> Iterator[Row]:
    """Passes on rows that have a cell for each name, and nothing besides."""
    width = len(column_names)
    unnamed = [column for column in range(1, width) if not column_names[column]]
    # Under names such as 0, 1, 2, a row may equal the header by chance.
    repeated = None if all(map(cells.is_number, filter(None, column_names))) else header
    for number, row in rows:
        if len(row) < width:
            raise DataError(
                f"{path}, row {number}, has {len(row):,} of the header's {width:,} cells: it ends "
                f"before column {text.quote(column_names[len(row)])}. Complete the row or "
                "remove it, and check that the file is not truncated."
            )
        for column in itertools.chain(unnamed, range(width, len(row))):
            if row[column].strip():
                raise DataError(
                    f"{path}, row {number}, has {text.quote(row[column])} in column {column + 1}, "
                    "which has no name in the header. Name the column, or put quotes around any "
                    "cell that holds the separator."
                )
        if row == repeated:
            raise DataError(f"{path}, row {number}, repeats the header. Remove that row.")
        yield number, row
