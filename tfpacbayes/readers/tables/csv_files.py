"""Finds the separator of a CSV or TSV file, as people really save them, and reads the file."""

from __future__ import annotations

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, names
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import cells, headers, to_predict
from tfpacbayes.readers.tables.run_on_quotes import QuoteCheck
from tfpacbayes.readers.tables.table import Batch, Row
from tfpacbayes.readers.tables.text_files import TextFile

_SEPARATORS = "\t;,|"  # Ties go to the first, as commas also occur in numbers and in names.
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_SEPARATOR_LINE = re.compile(r'sep=([^\w\s"]|\t) *', re.IGNORECASE)  # Excel's convention.


def read_csv(path: Path, options: Options) -> Source:
    """Reads a delimited text file with a header."""
    from tfpacbayes.readers.tables.arrow.blocks import PlainLines  # Arrow is slow to import.

    file = TextFile(path)
    separator, head = _find_separator(
        file, headers.wanted_names(options), one_column=_may_have_one_column(options)
    )
    # A row of empty cells is an input too, though a blank line is not.
    empty_width = min(2, len(head[-1][1])) if options.to_predict else None
    quotes = QuoteCheck(path, separator, head)
    plain = PlainLines(file, separator, skips_empty_rows=empty_width is None)

    def rows() -> Iterator[Row]:
        # This leaves out a line such as "sep=;".
        every = file.rows(separator, empty_width=empty_width)
        from_head = itertools.dropwhile(lambda row: row[0] < head[0][0], every)
        return quotes.checked(from_head)

    def with_arrow(
        header: headers.Header, positions: Sequence[int], block_bytes: int
    ) -> Generator[Batch, None, Iterator[Row]]:
        end = yield from plain.batches(header, positions, block_bytes)
        if not end.offset:
            return rows()
        return quotes.checked(file.rows(separator, end, empty_width=empty_width))

    shortcut = with_arrow if file.may_be_utf_8 and separator.isascii() else None
    table = headers.table_under_header(path, rows, separator, options, shortcut)
    source = to_predict.reader_for(options)(table, describe.file_title(path), options)
    warnings = [quotes.doubt] if quotes.doubt else []
    if file.windows_line:
        warnings.append(
            f"Line {file.windows_line} is not UTF-8, so the file was read as Windows-1252. "
            "If names look wrong, save it as UTF-8."
        )
    return dataclasses.replace(source, warnings=(*warnings, *source.warnings))


def _may_have_one_column(options: Options) -> bool:
    schema = options.schema
    return options.to_predict and (schema.input_shape == (1,) or len(schema.columns or ()) == 1)


def _head(file: TextFile, separator: str) -> tuple[list[Row], DataError | None]:
    """The first rows, up to any error, which may only mean that the separator is wrong."""
    errors = []

    def rows() -> Iterator[Row]:
        try:
            yield from file.rows(separator)
        except DataError as error:
            errors.append(error)

    return headers.head_of(rows()), next(iter(errors), None)


def _find_separator(file: TextFile, wanted: set[str], *, one_column: bool) -> tuple[str, list[Row]]:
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
    head = heads.get(",", [])
    if one_column and head and len(head[0][1]) == 1 and names.fold(head[0][1][0]) in wanted:
        return ",", _checked_head(head, errors[","])  # The other separators are part of its texts.
    heads = _with_a_header(heads, wanted)
    shares = {separator: _regular_share(head) for separator, head in heads.items()}
    best = max(shares.values())
    if not best and one_column and not any(errors.values()):
        return ",", _head(file, ",")[0]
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
    return separator, _checked_head(heads[separator], errors[separator])


def _checked_head(head: list[Row], error: DataError | None) -> list[Row]:
    if error:
        raise error
    return head


def _with_a_header(heads: dict[str, list[Row]], wanted: set[str]) -> dict[str, list[Row]]:
    """Drops a separator that only occurs inside cells, where another splits the header too."""
    named = {key: head for key, head in heads.items() if headers.names_a_column(head, wanted)}
    if named:
        return named
    if any(_regular_share(head) == 1 for head in heads.values()):
        return {key: head for key, head in heads.items() if head and len(head[0][1]) > 1}
    return heads


def _regular_share(head: list[Row]) -> float:
    """The share of rows that split into one and the same number of cells."""
    widths = collections.Counter(len(row) for _, row in head if len(row) > 1)
    return max(widths.values()) / len(head) if widths else 0


def _clean_cells(head: list[Row]) -> float:
    """How many cells of a row, on average, hold no other separator that is left unexplained."""
    found = (cell for _, row in head for cell in row)
    clean = sum(not _ANY_SEPARATOR.search(cell) or cells.is_number(cell) for cell in found)
    return clean / len(head)
