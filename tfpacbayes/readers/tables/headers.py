"""Finds the header among the rows of a file or a sheet, and checks the rows under it."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpacbayes.data import names as text
from tfpacbayes.errors import DataError
from tfpacbayes.readers import names
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import cells, table_reader, to_predict
from tfpacbayes.readers.tables.table import Batch, Row, Table

_HEAD_ROWS = 200
_HEAD_BYTES = 2**22
_BATCH_BYTES = 2**25
_BYTES_PER_CHARACTER = 8  # What a file of numbers grows by, as Python strings.
_CELL_BYTES = 64  # What Python spends on a string, besides its characters.


class Header(NamedTuple):
    """The header's row, its cells, and the names in them without the empty ones at the end."""

    row: int
    cells: list[str]
    names: list[str]


# Given the positions to read and the bytes to read at once, it yields the first batches in some
# quicker way, and returns the rows that are left.
Shortcut = Callable[[Header, Sequence[int], int], Generator[Batch, None, Iterator[Row]]]


def table_under_header(
    path: Path,
    rows: Callable[[], Iterator[Row]],
    separator: str,
    options: Options,
    shortcut: Shortcut | None = None,
) -> Table:
    """The table in the rows of a file, which `rows` reads from the start at each call."""
    head = head_of(rows())
    position = _find_header(path, head, wanted_names(options))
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
        if shortcut:
            found = Header(header_row, header, column_names)
            left = yield from shortcut(found, positions, 1 + _BATCH_BYTES // _BYTES_PER_CHARACTER)
        else:
            left = rows()
        below = itertools.dropwhile(lambda row: row[0] <= header_row, left)
        checked = _checked(path, below, header, column_names)
        for batch in iter(lambda: _take(checked, _BATCH_BYTES), []):
            columns = list(zip(*(row for _, row in batch), strict=False))
            yield [number for number, _ in batch], [columns[i] for i in positions]

    return Table(str(path), column_names, batches, separator, warnings=warnings)


def head_of(rows: Iterable[Row]) -> list[Row]:
    """The first rows, from which a file's layout is judged."""
    return _take(itertools.islice(rows, _HEAD_ROWS), _HEAD_BYTES)


def wanted_names(options: Options) -> set[str]:
    """The names, folded, that a header is expected to have some of."""
    wanted = [column.name for column in to_predict.named_columns(options.schema) or ()]
    wanted += table_reader.LABEL_NAMES if options.label is None else [options.label]
    return {names.fold(name) for name in wanted}


def names_a_column(head: list[Row], wanted: set[str]) -> bool:
    """Whether some row of several cells could be a header with one of the `wanted` names."""
    return any(len(row) > 1 and _has_name(head, i, wanted) for i, (_, row) in enumerate(head))


def _take(rows: Iterable[Row], budget: int) -> list[Row]:
    """The next rows that fill about `budget` bytes, and at least two if there are that many."""
    taken = []
    for row in rows:
        taken.append(row)
        budget -= _CELL_BYTES * (2 + len(row[1])) + len("".join(row[1]))
        if budget < 0 and len(taken) > 1:
            break
    return taken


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
    header = head[position][1]
    for column, cell in enumerate(header):
        if names.fold(cell) in wanted:
            others = (row for _, row in head if row != header)
            if all(row[column : column + 1] != [cell] for row in others):
                return True
    return False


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
