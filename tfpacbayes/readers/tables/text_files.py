"""Reads the rows of a delimited text file, gzipped or not, in bounded memory."""

from __future__ import annotations

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.arrays.streams import BATCH_BYTES
from tfpacbayes.readers.damage import COPY_AGAIN
from tfpacbayes.readers.tables import text_encoding
from tfpacbayes.readers.tables.table import Row

_SAVE_AGAIN = "Save the table as CSV in UTF-8."
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")  # How "surrogateescape" keeps such a byte.


class Place(NamedTuple):
    """The start of a line in the unpacked file, when each line before it was one row."""

    offset: int = 0
    row: int = 1


_START = Place()


class TextFile:
    """A file whose rows can be read again and again.

    Attributes:
        windows_line: The first line read that was not UTF-8, and was taken for Windows-1252.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.windows_line: int | None = None
        with path.open("rb") as file:
            # Browsers unpack downloads and keep the name, so the suffix is no guide.
            self._is_gzipped = file.read(2) == b"\x1f\x8b"
        if self._is_gzipped:
            self._check_gzip()
        with self.open() as file:
            if file.read(4) in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
                raise DataError(f"{path} is a workbook or a zip archive, not text. {_SAVE_AGAIN}")
            file.seek(0)
            self._encoding = text_encoding.encoding_of(file)
        if self._encoding is None:
            raise self._not_decodable()

    @property
    def may_be_utf_8(self) -> bool:
        """Whether each line is UTF-8 if it can be read so."""
        return self._encoding in text_encoding.BYTEWISE

    def rows(
        self, separator: str, start: Place = _START, *, empty_width: int | None = None
    ) -> Iterator[Row]:
        """Yields the rows that are not wholly empty, and any with at least `empty_width` cells."""
        number, characters, separators, ended = start.row, 0, 0, False

        def lines_within_limits() -> Iterator[str]:
            nonlocal characters, separators, ended
            for line in self._lines(start):
                characters += len(line)
                separators += line.count(separator)
                if separators >= limits.MAX_COLUMNS or characters > limits.MAX_ROW_CHARACTERS:
                    raise self._too_long(number)
                yield line
            ended = True

        try:
            # Strict parsing would refuse a space after a closing quote.
            for row in csv.reader(
                lines_within_limits(), delimiter=separator, skipinitialspace=True
            ):
                if ended:
                    raise DataError(
                        f"{self.path}, row {number}, column {len(row)}, opens a quote that runs on "
                        "to the end of the file. Close the quote, and check that the file is "
                        "complete."
                    )
                if "".join(row).strip() or (empty_width and len(row) >= empty_width):
                    yield number, row
                number, characters, separators = number + 1, 0, 0
        except csv.Error as error:
            raise DataError(
                f"{self.path}, row {number}, has a cell past the limit of "
                f"{limits.MAX_CELL_CHARACTERS:,} characters. Look for a quote that is not closed."
            ) from error

    def _too_long(self, number: int) -> DataError:
        return DataError(
            f"{self.path}, row {number}, is past the limit of {limits.MAX_COLUMNS:,} columns or "
            f"{limits.MAX_ROW_CHARACTERS:,} characters. Save such data as arrays, with numpy.savez."
        )

    def open(self) -> BinaryIO:
        """The bytes, unpacked."""
        return cast(BinaryIO, gzip.open(self.path)) if self._is_gzipped else self.path.open("rb")

    def _check_gzip(self) -> None:
        """Unpacking is far quicker than parsing, so damage is found first."""
        packed, unpacked = self.path.stat().st_size, 0
        try:
            with self.open() as file:
                for chunk in iter(lambda: file.read(BATCH_BYTES), b""):
                    unpacked += len(chunk)
                    limits.check_ratio(unpacked, packed, self.path)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(
                f"{self.path} is a truncated or damaged gzip file ({error}). {COPY_AGAIN}"
            ) from error

    def _lines(self, start: Place) -> Iterator[str]:
        # Files that were appended to mix UTF-8 and Windows-1252, so each line may be either.
        codec = ("utf_8", "surrogateescape")
        if not self.may_be_utf_8:
            codec = (str(self._encoding), "strict")
        number = start.row - 1
        try:
            with io.TextIOWrapper(self.open(), *codec, newline="") as file:
                file.buffer.seek(start.offset)
                for line in iter(lambda: file.readline(limits.MAX_ROW_CHARACTERS + 1), ""):
                    number += 1
                    if "\0" in line:
                        raise DataError(
                            f"{self.path}, line {number}, holds a NUL character, so the file is "
                            f"damaged or not text. {_SAVE_AGAIN}"
                        )
                    if len(line) > limits.MAX_ROW_CHARACTERS:
                        raise self._too_long(number)
                    if not line.isascii() and _NOT_UTF_8.search(line):
                        self.windows_line = self.windows_line or number
                        line = line.encode(*codec).decode(text_encoding.WINDOWS)
                    yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise self._not_decodable(max(number, 1)) from error

    def _not_decodable(self, line: int | None = None) -> DataError:
        place = f", from about line {line}" if line else ""
        return DataError(
            f"{self.path} is truncated, or is not UTF-8, UTF-16 or Windows-1252"
            f"{place}. {_SAVE_AGAIN}"
        )
