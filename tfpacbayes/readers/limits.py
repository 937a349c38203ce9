"""The sizes past which the readers refuse. docs/data.md states them."""

from __future__ import annotations

import shutil
import tempfile

from tfpacbayes.data import spool
from tfpacbayes.errors import DataError

MAX_COLUMNS = 100_000
MAX_ROW_CHARACTERS = 2**22
MAX_CELL_CHARACTERS = 2**17  # The default of the csv module.
MAX_SHEET_ROWS = 2**20  # The limit of Excel.
MAX_CLASSES = 100_000
MAX_ARRAYS = 1_000
MAX_ROW_VALUES = 2**24
MAX_IMAGE_PIXELS = 2**27
MAX_FILES = 10_000_000
MAX_TEXT_FILE_BYTES = 2**24
MAX_COMPRESSION_RATIO = 500
# Small files may shrink by any ratio, as unpacking them costs little.
MAX_BYTES_AT_ANY_RATIO = 2**26
# A nearly blank scan shrinks as much as a bomb does. An A3 page at 600 dpi has 70 million pixels.
MAX_PIXELS_AT_ANY_RATIO = 80_000_000


def check_ratio(unpacked: int, packed: int, what: object) -> None:
    """Refuses a file that unpacks to far more than real data does."""
    if unpacked > max(MAX_BYTES_AT_ANY_RATIO, MAX_COMPRESSION_RATIO * packed):
        raise DataError(
            f"{what} has {packed:,} bytes that unpack to at least {unpacked:,}, past the limit of "
            f"{MAX_COMPRESSION_RATIO} times as many. If it is not damaged, save it uncompressed."
        )


def check_cell(characters: int, what: object) -> None:
    """Refuses a cell that is too long to be a value."""
    if characters > MAX_CELL_CHARACTERS:
        raise DataError(
            f"{what} has a cell past the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten "
            "it, or remove its column."
        )


def check_row_values(count: int, what: object) -> None:
    """Refuses examples that are too large to train on."""
    if count > MAX_ROW_VALUES:
        raise DataError(
            f"{what} has {count:,} values in each example, past the limit of {MAX_ROW_VALUES:,}. "
            "Put the examples along the first axis, or make them smaller."
        )


def require_disk(size: int, what: object) -> None:
    """Refuses, before the work of reading it, an array that a spool would have no room for."""
    if size <= spool.MAX_BYTES_IN_MEMORY:
        return
    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    if size > free:
        raise DataError(
            f"{what} needs {size / 2**30:,.1f} GiB of disk space, but {folder} has "
            f"{free / 2**30:,.1f} GiB. Free some space, or set TMPDIR to a folder on a larger disk."
        )
