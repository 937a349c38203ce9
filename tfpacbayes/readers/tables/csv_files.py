"""Reads a CSV or TSV file as people really save them, gzipped or not, in bounded memory.

Python's csv module parses it. The faster parsers each misread some damaged files in silence.
"""

from __future__ import annotations

import collections
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

from tfpacbayes.data.names import fold
from tfpacbayes.data.spool import BATCH_BYTES
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells, files, limits, texts
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.tables import headers
from tfpacbayes.readers.tables.headers import Row
from tfpacbayes.readers.tables.table import Table

_SEPARATORS = "\t;,|"  # Ties go to the first, as commas also occur in numbers and in names.
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_SEPARATOR_LINE = re.compile(r'sep=([^\w\s"]|\t) *', re.IGNORECASE)  # Excel's convention.
_LINE_BREAK = re.compile("\r\n?|\n")
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f][^\r\n]*")  # From there to the end of the line.
_BLOCK_CHARACTERS = 2**16
_ROWS_FOR_A_CATEGORY = 10  # A column that repeats its values so often seldom has a new one.
_CODE_FENCE = "```"  # Around a table that was copied from Markdown.
_SAVE_AGAIN = "Save the table as CSV in UTF-8."


class _TextFile:
    """A file whose rows can be read under any separator."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if files.is_gzipped(path):
            _check_gzip(path)
        # The first block that is not ASCII shows the encoding. Latin-1 keeps each byte as it is.
        blocks = self._blocks("latin-1")
        start = next(blocks, "")
        if start.startswith(("PK\3\4", "\xd0\xcf\x11\xe0")):
            raise DataError(f"{path} is a workbook or a zip archive, not text. {_SAVE_AGAIN}")
        beyond_ascii = (block for block in itertools.chain([start], blocks) if not block.isascii())
        self.encoding = texts.find_encoding(next(beyond_ascii, "").encode("latin-1"), path)

    def rows(
        self,
        separator: str,
        *,
        empty_width: int | None = None,
        check_quotes: Callable[[int, list[str]], None] | None = None,
    ) -> Iterator[Row]:
        """Yields the rows that are not wholly empty.

        Args:
            separator: What parts the cells.
            empty_width: Empty rows of at least so many cells are yielded too.
            check_quotes: It is given each row that takes several lines.
        """
        number, last_line, ended = 0, 0, False  # The first two are of the last complete row.

        def blocks_of_lines() -> Generator[Iterable[str], None, None]:
            nonlocal ended
            characters = 0  # Of the blocks in which no row has ended.
            for block in self._blocks(self.encoding):
                characters += len(block)
                self._check_block(block, separator, reader.line_num + 1, characters)
                number_before = number
                # Each of several files that were joined may begin with a byte-order mark.
                text = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                yield io.StringIO(text, newline="")
                if number > number_before:
                    characters = 0
            ended = True

        blocks = blocks_of_lines()
        lines = itertools.chain.from_iterable(blocks)
        # Strict parsing would refuse a space after a closing quote.
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for number, row in enumerate(reader, 1):
                if ended:
                    raise DataError(
                        f"{self.path}, row {number}, column {len(row)}, opens a quote that runs on "
                        "to the end of the file. Close the quote, and check that the file is "
                        "complete."
                    )
                last_line += 1
                if last_line < reader.line_num:  # It took several lines.
                    last_line = reader.line_num
                    if check_quotes:
                        check_quotes(number, row)
                is_filled = (row and row[0].strip()) or any(map(str.strip, row))
                if is_filled or (empty_width and len(row) >= empty_width):
                    yield number, row
        except csv.Error as error:
            raise self._too_long(f"row {number + 1}") from error
        except UnicodeError as error:
            raise DataError(
                f"{self.path} begins as {self.encoding.upper()}, but is truncated or in another "
                f"encoding somewhere after row {number}. {_SAVE_AGAIN}"
            ) from error
        finally:
            blocks.close()

    def _blocks(self, encoding: str) -> Iterator[str]:
        """The text in blocks of whole lines. A line that is too long is cut."""
        with io.TextIOWrapper(files.open_bytes(self.path), encoding, newline="") as file:
            while block := file.read(_BLOCK_CHARACTERS):
                yield block + file.readline(limits.MAX_ROW_CHARACTERS + 1)

    def _check_block(self, block: str, separator: str, first_line: int, characters: int) -> None:
        """Checking each line would be slow. Only the last of a block can be a long one."""

        def line_at(position: int) -> str:
            return f"line {first_line + len(_LINE_BREAK.findall(block, 0, position))}"

        if "\0" in block:
            place = line_at(block.index("\0"))
            raise DataError(
                f"{self.path}, {place}, holds a NUL character, so the file is truncated, damaged, "
                f"or UTF-16 without a byte-order mark. {_SAVE_AGAIN}"
            )
        if self.encoding == "windows-1252":  # Any bytes pass for that, so each line is tried.
            for line in _BEYOND_ASCII.finditer(block):
                if texts.find_encoding(line[0].encode(self.encoding), self.path) == "utf-8":
                    raise DataError(
                        f"{self.path} mixes two encodings: {line_at(line.start())} is UTF-8, and "
                        f"other lines are Windows-1252. {_SAVE_AGAIN} If it was joined from "
                        "several files, convert each of them first."
                    )
        is_wide = block.count(separator, _BLOCK_CHARACTERS) >= limits.MAX_COLUMNS
        if is_wide or characters - _BLOCK_CHARACTERS > limits.MAX_ROW_CHARACTERS:
            raise self._too_long(line_at(_BLOCK_CHARACTERS))

    def _too_long(self, place: str) -> DataError:
        return DataError(
            f"{self.path}, {place}, is past the limit of {limits.MAX_COLUMNS:,} columns or "
            f"{limits.MAX_ROW_CHARACTERS:,} characters, or has a cell past the limit of "
            f"{limits.MAX_CELL_CHARACTERS:,}. Look for a quote that is not closed. Save such wide "
            "data as arrays, with numpy.savez."
        )


def read_csv(path: Path, options: ReadOptions) -> Table:
    """Reads a delimited text file with a header."""
    file, schema = _TextFile(path), options.schema
    takes_one = schema.input_shape == (1,) or len(schema.columns or ()) == 1
    separator, head = _find_separator(
        file, headers.wanted_names(options), one_column=options.to_predict and takes_one
    )
    doubts: list[str] = []
    rows = file.rows(
        separator,
        # A row of empty cells is an input too, though a blank line is not.
        empty_width=min(2, len(head[-1][1])) if options.to_predict else None,
        check_quotes=functools.partial(_check_quotes, path, separator, head, doubts),
    )
    from_head: Iterator[Row]  # Without "sep=;".
    from_head = itertools.dropwhile(lambda row: row[0] < head[0][0], rows)
    if head[0][1][0].startswith(_CODE_FENCE):
        from_head = (row for row in from_head if row[1] != [_CODE_FENCE])
    table = headers.table_under_header(path, from_head, separator, options)
    if file.encoding == "windows-1252":
        doubts.append(
            "The file is not UTF-8, so it was read as Windows-1252. If names look wrong, save it "
            "as UTF-8."
        )
    table.warnings[:0] = doubts
    return table


def _check_gzip(path: Path) -> None:
    """Unpacking is far quicker than parsing, so damage is found first."""
    packed, unpacked = path.stat().st_size, 0
    with files.open_bytes(path) as file, files.reporting_damage(path, "a gzip file"):
        while chunk := file.read(BATCH_BYTES):
            unpacked += len(chunk)
            limits.check_ratio(unpacked, packed, path)


def _check_quotes(
    path: Path, separator: str, head: Sequence[Row], doubts: list[str], number: int, row: list[str]
) -> None:
    """Refuses a cell of several lines that may be rows between two stray quotes."""
    for column, cell in enumerate(row if len(row) > 1 else ()):
        lines = [line.split(separator) for line in _LINE_BREAK.split(cell) if line]
        widths_of_rows = [len(row) - column, *[len(row)] * (len(lines) - 2), column + 1]
        if [len(line) for line in lines] != widths_of_rows:
            continue
        # Without the quotes, these pieces of the cell would be in other columns.
        pieces = list(enumerate(lines[0], column))
        pieces += [piece for line in lines[1:] for piece in enumerate(line)]
        fits = {_fits(text, head, other) for other, text in pieces if other != column}
        # In prose, a space follows each comma.
        is_prose = not any(text[:1].strip() for line in lines for text in line[1:])
        place = f"{path}, row {number}, column {column + 1},"
        if True in fits or not (is_prose or False in fits):
            raise DataError(
                f"{place} opens a quote that seems to run on over other rows. Close the quote, or "
                "take the line breaks out of the cell. If it is one cell, you can also load the "
                "file with pandas, and pass the DataFrame or save it as Parquet."
            )
        if not (is_prose or doubts):
            doubts.append(
                f"{place} is read as one cell of {len(lines)} lines. If those are rows, remove the "
                "quotes around them."
            )


def _fits(text: str, head: Sequence[Row], column: int) -> bool | None:
    """Whether a column is likely to hold this text, going by the first rows. None if unclear."""
    if cells.is_missing(text):
        return None
    found = (row[column].strip() for _, row in head[1:] if column < len(row))
    values = {value for value in found if not cells.is_missing(value)}
    if text.strip() in values:
        return True
    if 2 * sum(map(cells.is_number, values)) > len(values):
        return None if cells.is_number(text) and len(values) <= 2 else cells.is_number(text)
    return False if 0 < len(values) <= len(head) // _ROWS_FOR_A_CATEGORY else None


def _head(file: _TextFile, separator: str) -> tuple[list[Row], str | None]:
    """The first rows, up to any refusal, which may only mean that the separator is wrong."""
    refusal = None

    def rows() -> Iterator[Row]:
        nonlocal refusal
        try:
            yield from file.rows(separator)
        except DataError as error:
            refusal = str(error)

    return headers.head_of(rows()), refusal


def _find_separator(
    file: _TextFile, wanted: set[str], *, one_column: bool
) -> tuple[str, list[Row]]:
    """The separator, and the first rows as it splits them."""
    heads, refusals = {}, {}
    for separator in _SEPARATORS:
        head, refusals[separator] = _head(file, separator)
        if not head and not refusals[separator]:
            raise DataError(f"{file.path} is empty. Check that it was saved completely.")
        told = _SEPARATOR_LINE.fullmatch(separator.join(head[0][1])) if head else None
        if told:
            rest, refusal = _head(file, told[1])
            heads, refusals = {told[1]: rest[1:]}, {told[1]: refusal}
            break
        heads[separator] = head
    likeliest = _likeliest_separator(heads, wanted)
    usual = told[1] if told else ","
    if one_column and heads[usual]:
        first = heads[usual][0][1]
        # Under the name of the only column, the other separators are part of its texts.
        is_named = len(first) == 1 and fold(first[0]) in wanted
        if is_named or not (likeliest or any(refusals.values())):
            likeliest = usual
    if not likeliest:
        raise DataError(
            next(filter(None, refusals.values()), None)
            or f"{file.path} has only one column. Separate the features and the label by commas, "
            "semicolons or tabs."
        )
    if refusals[likeliest]:
        raise DataError(refusals[likeliest])
    return likeliest, heads[likeliest]


def _likeliest_separator(heads: dict[str, list[Row]], wanted: set[str]) -> str | None:
    """Of those that split the rows about most regularly, the one that leaves the cleanest cells."""
    heads = _with_a_header(heads, wanted)
    shares = {separator: _regular_share(head) for separator, head in heads.items()}
    best = max(shares.values(), default=0)
    regular = (separator for separator, share in shares.items() if share and share >= 0.7 * best)
    return max(regular, key=lambda separator: _clean_cells(heads[separator]), default=None)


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
