"""Reads free text from files and from memory, and notices the texts that are cut."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.spool import Spool, chunks
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits

TEXTS_AT_ONCE = 2048  # A short text grows a hundredfold.
# Tried in order, unless a byte-order mark names another. The last fits any bytes, so that the
# library never gets to guess.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")


def find_encoding(content: bytes, path: object) -> str:
    """The encoding of a file, from all its bytes or from some whole lines."""
    if content.isascii():
        return "utf-8"
    from bs4 import UnicodeDammit  # Slow to import.

    found = UnicodeDammit(content + b"  ", user_encodings=_ENCODINGS)  # It fails on a bare mark.
    encoding = str(found.detector.sniffed_encoding or found.original_encoding)
    if encoding == "latin-1":
        raise DataError(f"{path} is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return encoding


def cut_warnings(what: object, count: int, cut: Sequence[str]) -> list[str]:
    """Says how many of `count` texts are too long, given the place of each that is."""
    if not cut:
        return []
    warning = (
        f"{what} has {len(cut):,} of {count:,} texts past the limit of {text_rows.MAX_BYTES:,} "
        f"bytes of UTF-8, the first in {cut[0]}. They are cut there, in training, certifying and "
        "serving alike."
    )
    return [warning]


def takes_one_text(schema: Schema) -> bool:
    """Whether a model's only column is text, or its only input is one string."""
    if schema.text:
        return not schema.inputs and schema.plain_width == 1
    return [column.is_text for column in schema.columns or ()] == [True]


def as_texts(x: Any, schema: Schema) -> list[str | bytes] | None:
    """The texts of a list, an array or a Series. None if `x` or the model is of another kind."""
    if schema.text or not takes_one_text(schema):
        return None
    if not isinstance(x, list | tuple):
        shape = tuple(getattr(x, "shape", ()))
        if not shape or shape[1:] not in ((), (1,)):
            return None
        x = np.ravel(x).tolist()
    if not any(isinstance(cell, str | bytes | None) for cell in x):
        return None
    return [_text(cell, row) for row, cell in enumerate(x)]


def encode(texts: Sequence[str | bytes]) -> NDArray[np.float32]:
    """Their rows, on disk if they are many."""
    spool = Spool((text_rows.WIDTH,), np.float32)
    for some in chunks(len(texts), TEXTS_AT_ONCE):
        spool.append(text_rows.encode(texts[some]))
    return spool.array()


def read_text_files(paths: Sequence[str], cut: list[str]) -> NDArray[np.float32]:
    """A row for each file. The paths of those that are too long are added to `cut`."""
    spool = Spool((text_rows.WIDTH,), np.float32)
    for path in paths:
        text = read_text(path)
        if text_rows.is_cut(text):
            cut.append(path)
        spool.append(text_rows.encode([text]))
    return spool.array()


def read_text(path: str) -> str:
    """The whole of a file, in any of the usual encodings."""
    with open(path, "rb") as file:
        content = file.read(limits.MAX_TEXT_FILE_BYTES + 1)
    if len(content) > limits.MAX_TEXT_FILE_BYTES:
        raise DataError(
            f"{path} is past the limit of {limits.MAX_TEXT_FILE_BYTES:,} bytes for one text. Give "
            "each example a file of its own, or a row of a table."
        )
    with contextlib.suppress(UnicodeError, DataError):
        text = content.decode(find_encoding(content, path)).removeprefix("\ufeff")
        if "\0" not in text:
            return text
    raise DataError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or remove it."
    )


def _text(cell: object, row: int) -> str | bytes:
    if isinstance(cell, str | bytes):
        return cell
    if cell is None or str(cell) in ("nan", "<NA>"):
        return ""
    raise DataError(
        f"The model takes text, but example {row} is a {type(cell).__name__}. Pass strings."
    )
