"""Parses a text file with Arrow, for as long as that is sure to give what the csv module would.

It refuses nothing. From the first block with anything unusual, the careful reader takes over.
"""

from __future__ import annotations

import codecs
import csv
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from tfpacbayes.data import spool
from tfpacbayes.readers import limits
from tfpacbayes.readers.tables.arrow.arrow_cells import ArrowCells, without_leading_spaces
from tfpacbayes.readers.tables.headers import Header
from tfpacbayes.readers.tables.table import Batch
from tfpacbayes.readers.tables.text_files import Place, TextFile

_BYTES_KEPT_FOR_A_CHARACTER = 8  # At worst: a digit and a comma, with an offset and a float64.


class _Block(NamedTuple):
    rows: Sequence[int]
    columns: list[ArrowCells]
    end: Place


class PlainLines:
    """The lines of a UTF-8 file from under its header to the first block that is unusual.

    Those of a small file are parsed once, and kept for the later passes over it.
    """

    def __init__(self, file: TextFile, separator: str, *, skips_empty_rows: bool) -> None:
        self._file, self._separator, self._skips_empty_rows = file, separator, skips_empty_rows
        self._kept: list[_Block] | None = None

    def batches(
        self, header: Header, positions: Sequence[int], block_bytes: int
    ) -> Generator[Batch, None, Place]:
        """Yields their cells, and returns where they end."""
        seen: list[_Block] = []
        end, most_bytes = Place(), spool.MAX_BYTES_IN_MEMORY // _BYTES_KEPT_FOR_A_CHARACTER
        for block in self._blocks(header, block_bytes) if self._kept is None else self._kept:
            end = block.end
            seen = [*seen, block] if end.offset <= most_bytes else []
            if block.rows:
                yield block.rows, [block.columns[position] for position in positions]
        if end.offset <= most_bytes:
            self._kept = seen
        return end

    def _blocks(self, header: Header, block_bytes: int) -> Iterator[_Block]:
        # No line that is shorter can pass a limit.
        longest = min(limits.MAX_COLUMNS, limits.MAX_ROW_CHARACTERS, csv.field_size_limit())
        with self._file.open() as file:
            if not _skip_header(file, self._separator, header, longest):
                return
            place = Place(file.tell(), header.row + 1)
            for text in iter(lambda: file.read(block_bytes) + file.readline(longest), b""):
                columns = _columns(text, self._separator, len(header.cells), longest)
                if columns is None or not _fit_under(header, columns):
                    return
                rows: Sequence[int] = range(place.row, place.row + len(columns[0]))
                place = Place(place.offset + len(text), place.row + len(rows))
                blank = _blank_rows(columns)
                if blank and not self._skips_empty_rows:  # Arrow reads a blank line as one too.
                    return
                if blank:
                    kept = np.delete(np.arange(len(rows)), blank)
                    rows, columns = (rows[0] + kept).tolist(), [part.take(kept) for part in columns]
                yield _Block(rows, [ArrowCells(part) for part in columns], place)


def _skip_header(file: BinaryIO, separator: str, header: Header, longest: int) -> bool:
    """Reads a line for each row down to the header, and says whether that is what they were."""
    for _ in range(header.row):
        line = file.readline(longest)
        try:
            text = line.decode("utf-8-sig")
            # The second line shows whether a quote is left open.
            row, _ = csv.reader([text, "end"], delimiter=separator, skipinitialspace=True)
        except (ValueError, csv.Error):
            return False
        if not line.endswith(b"\n") or _has_lone_return(line):
            return False
    return row == header.cells


def _columns(block: bytes, separator: str, width: int, longest: int) -> list[pa.Array] | None:
    """The cells of whole lines, if each line is a row of this width."""
    has_spaces = b" " in block
    # The csv module skips spaces before a quote, and keeps those inside it.
    spaced_quotes = has_spaces and b'"' in block and (b' "' in block or b'" ' in block)
    has_mark = not block.isascii() and codecs.BOM_UTF8 in block
    if spaced_quotes or has_mark or b"\0" in block or _has_lone_return(block):
        return None
    # A quote that is left open would swallow this last row.
    end = separator.join("x" * width)
    block += (b"" if block.endswith(b"\n") else b"\n") + end.encode() + b"\n"
    line_ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    if np.diff(line_ends, prepend=-1).max() >= longest:
        return None
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(line_ends):
        return None
    (batch,) = table.combine_chunks().slice(0, len(table) - 1).to_batches()
    return [without_leading_spaces(cells) if has_spaces else cells for cells in batch.columns]


def _has_lone_return(text: bytes) -> bool:
    return b"\r" in text and text.count(b"\r") != text.count(b"\r\n")


def _fit_under(header: Header, columns: Sequence[pa.Array]) -> bool:
    """Whether the columns without a name are empty, and no row repeats the header."""
    unnamed = (cells for i, cells in enumerate(columns) if i and not any(header.names[i : i + 1]))
    if any(pc.not_equal(cells, "").true_count for cells in unnamed):
        return False
    return not len(_rows_where(columns, lambda i, cells: pc.equal(cells, header.cells[i])))


def _blank_rows(columns: Sequence[pa.Array]) -> list[int]:
    suspects = _rows_where(
        columns, lambda _, cells: pc.invert(pc.match_substring_regex(cells, "[!-~]"))
    )
    if not len(suspects):
        return []
    rows = zip(*(cells.take(suspects).to_pylist() for cells in columns), strict=True)
    return [int(i) for i, row in zip(suspects, rows, strict=True) if not "".join(row).strip()]


def _rows_where(
    columns: Sequence[pa.Array], holds: Callable[[int, pa.Array], pa.BooleanArray]
) -> NDArray[np.intp]:
    """The rows in whose every cell something holds. The first column usually leaves none."""
    rows = np.arange(len(columns[0]))
    for position, cells in enumerate(columns):
        found = holds(position, cells.take(rows) if position else cells)
        rows = rows[found.to_numpy(zero_copy_only=False)]
        if not len(rows):
            break
    return rows
