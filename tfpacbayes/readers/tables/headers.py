"""Finds the header among the rows of a file or a sheet, and checks and keeps the rows under it."""

from __future__ import annotations

import array
import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tfpacbayes.data.names import fold, quote, quote_all, tidy
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.tables.table import LABEL_NAMES, Batch, Table, check_header
from tfpacbayes.readers.tables.totals import without_totals

if TYPE_CHECKING:
    import pyarrow as pa

# A row's number, as a spreadsheet would show it, and its cells.
Row = tuple[int, list[str]]
_Cells: TypeAlias = "tuple[Sequence[int], pa.StringArray]"  # The same of many rows.

_HEAD_ROWS = 200
_FEWEST_ROWS_UNDER_UNITS = 5
_HEAD_BYTES = 2**22
_BATCH_BYTES = 2**25
_PARTS_OF_A_BATCH = 64  # Few strings at a time stay in the processor's cache.
_CELL_BYTES = 64  # What Python spends on a string, besides its characters.


def table_under_header(
    path: Path, rows: Iterator[Row], separator: str, options: ReadOptions
) -> Table:
    """The table in the rows of a file."""
    head = head_of(rows)
    position = find_header(path, head, wanted_names(options))
    header_row, header = head[position]
    names = [tidy(name) for name in header]
    while not names[-1]:
        names.pop()
    warnings = []
    if position:
        skipped = [separator.join(row).strip(separator + " ") for _, row in head[:position]]
        warnings.append(
            f"The header is row {header_row}. Skipped above it: {quote_all(skipped, 5)}."
        )
    if not names[0]:
        warnings.append("Left out the first column, which has no name, as an index of the rows.")
    check_header(str(path), names)
    if _starts_with_units(head[position + 1 :], to_predict=options.to_predict):
        position += 1
        number, units = head[position]
        warnings.append(
            f"Skipped row {number}, which describes the columns: "
            f"{quote_all(filter(None, map(str.strip, units)), 5)}."
        )
    below = itertools.chain(head[position + 1 :], rows)
    step = 1 + _BATCH_BYTES // _PARTS_OF_A_BATCH // max(_size(row) for _, row in head)
    stored = _store(_batches(path, below, header, names, step), len(names))

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for numbers, by_column in stored:
            yield numbers, [by_column.slice(at * len(numbers), len(numbers)) for at in positions]

    row_count = sum(len(numbers) for numbers, _ in stored)
    table = Table(str(path), names, row_count, batches, separator, warnings=warnings)
    return without_totals(table, to_predict=options.to_predict)


def head_of(rows: Iterable[Row]) -> list[Row]:
    """The first rows, from which a file's layout is judged."""
    head, budget = [], _HEAD_BYTES
    for number, row in itertools.islice(rows, _HEAD_ROWS):
        head.append((number, row))
        budget -= _size(row)
        if budget < 0 and len(head) > 1:
            break
    return head


def wanted_names(options: ReadOptions) -> set[str]:
    """The names, folded, that a header is expected to have some of."""
    wanted = [column.name for column in options.schema.table_columns or ()]
    wanted += LABEL_NAMES if options.label is None else [options.label]
    return {fold(name) for name in wanted}


def names_a_column(head: list[Row], wanted: set[str]) -> bool:
    """Whether some row of several cells could be a header with one of the `wanted` names."""
    return any(len(row) > 1 and _has_name(head, i, wanted) for i, (_, row) in enumerate(head))


def _size(row: list[str]) -> int:
    return _CELL_BYTES * (2 + len(row)) + len("".join(row))


def top_row(head: list[Row]) -> list[str]:
    """The cells of the first row that is as wide as the table."""
    return head[_first_full_row(head)[0]][1]


def _first_full_row(head: list[Row]) -> tuple[int, int]:
    """The position of the first row that fills every column in use, and how many those are."""
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for _, row in head]
    counts = collections.Counter(itertools.chain.from_iterable(filled))
    # The first column may be an index without a name.
    used = {column for column, count in counts.items() if column and 2 * count > len(head)}
    return next((i for i, row in enumerate(filled) if row >= used and row - {0}), 0), len(used) + 1


def _count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row[1])


def find_header(path: Path, head: list[Row], wanted: set[str]) -> int:
    """The position of the first row that has a name for every column in use."""
    first, width = _first_full_row(head)
    # A row that names the label outranks it: the header may have a gap, or lie under a long title.
    for position in [first, *range(len(head))]:
        if 2 * _count_filled(head[position]) > width and _has_name(head, position, wanted):
            if position <= first or not any(map(_has_numbers, head[first : position + 1])):
                return position
            break
    if _has_numbers(head[first]):
        number, row = head[first]
        column = next(i for i, cell in enumerate(row) if cells.is_number(cell))
        if first and _count_filled(head[first - 1]) > 1 and not _has_numbers(head[first - 1]):
            return first - 1
        raise DataError(
            f"{path} seems to have no header: row {number} has the number "
            f"{quote(row[column])} in column {column + 1}. Add a row that names the "
            "columns. If that row does, name the label's column with --label."
        )
    return first


def _starts_with_units(rows: list[Row], *, to_predict: bool) -> bool:
    """Whether the first row has only words of its own, and some of them over columns of numbers."""
    if len(rows) <= _FEWEST_ROWS_UNDER_UNITS or _has_numbers(rows[0]):
        return False
    columns = itertools.zip_longest(*(row for _, row in rows), fillvalue="")
    over_numbers = 0
    for first, *others in ([cell.strip() for cell in column] for column in columns):
        values = [cell for cell in others if not cells.is_missing(cell)]
        if first in values:
            return False
        # A row to predict is an input even if all its values are missing.
        if not cells.is_missing(first) or (first and not to_predict):
            over_numbers += bool(values) and all(map(cells.is_number, values))
    return over_numbers >= 2


def _has_numbers(row: Row) -> bool:
    return any(map(cells.is_number, row[1]))


def _has_name(head: list[Row], position: int, wanted: set[str]) -> bool:
    """Whether a row has a wanted name that is not merely one of the values in its column."""
    header = head[position][1]
    for column, cell in enumerate(header):
        if fold(cell) in wanted:
            others = (row for _, row in head if row != header)
            if all(row[column : column + 1] != [cell] for row in others):
                return True
    return False


def _batches(
    path: Path, rows: Iterator[Row], header: list[str], names: list[str], step: int
) -> Iterator[_Cells]:
    """The numbers of the rows that fill about `_BATCH_BYTES`, and their cell for each name.

    Arrow takes over `step` rows at a time. Every row passes the inner loop, so that does little.
    """
    import pyarrow as pa  # Slow to import.

    width = len(names)
    unnamed = [column for column in range(1, width) if not names[column]]
    # Under names such as 0, 1, 2, a row may equal the header by chance.
    repeated = None if all(map(cells.is_number, filter(None, names))) else header
    while True:
        numbers, parts, size = [], [], 0
        while size < _BATCH_BYTES:
            part: list[str] = []
            for number, row in itertools.islice(rows, step):
                if row == repeated:
                    raise DataError(f"{path}, row {number}, repeats the header. Remove that row.")
                if len(row) != width or unnamed:
                    _check_width(path, number, row, names, unnamed)
                    del row[width:]
                numbers.append(number)
                part += row
            if not part:
                break
            parts.append(pa.array(part, pa.string()))
            size += _CELL_BYTES * len(part) + parts[-1].nbytes
        if not parts:
            return
        yield numbers, pa.concat_arrays(parts)


def _store(batches: Iterable[_Cells], width: int) -> list[_Cells]:
    """Keeps the cells by column, on disk if they are many, so that a file is parsed once."""
    import pyarrow as pa

    spool, row_numbers, ends = Spool((), np.uint8), [], [0]
    schema = pa.schema({"cells": pa.string()})
    for numbers, by_row in batches:
        by_column = np.add.outer(np.arange(width), np.arange(0, len(by_row), width)).ravel()
        stored = pa.record_batch([by_row.take(by_column)], schema=schema).serialize()
        spool.append(np.frombuffer(stored, np.uint8))
        ends.append(ends[-1] + len(stored))
        row_numbers.append(array.array("q", numbers))
    whole = pa.py_buffer(spool.array())
    return [
        (numbers, pa.ipc.read_record_batch(whole[start:end], schema).column(0))
        for numbers, (start, end) in zip(row_numbers, itertools.pairwise(ends), strict=True)
    ]


def _check_width(
    path: Path, number: int, row: list[str], names: list[str], unnamed: list[int]
) -> None:
    """Refuses a row unless it has a cell for each name, and nothing besides."""
    if len(row) < len(names):
        raise DataError(
            f"{path}, row {number}, has {len(row):,} of the header's {len(names):,} cells: it ends "
            f"before column {quote(names[len(row)])}. Complete the row or remove it, and check "
            "that the file is not truncated."
        )
    for column in itertools.chain(unnamed, range(len(names), len(row))):
        if row[column].strip():
            raise DataError(
                f"{path}, row {number}, has {quote(row[column])} in column {column + 1}, which has "
                "no name in the header. Name the column, or put quotes around any cell that holds "
                "the separator."
            )
