"""Reads free text from files and from memory, and notices the texts that are cut."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits

if TYPE_CHECKING:
    from bs4 import UnicodeDammit

TEXTS_AT_ONCE = 2048  # A short text grows a hundredfold.
ENCODINGS = ("utf-8", "windows-1252")  # Tried in order, unless a byte-order mark names another.


class Cuts:
    """Counts texts in batches. `what` begins the warning, and `unit` names a text's place."""

    def __init__(self, what: str, unit: str) -> None:
        self._what, self._unit = what, unit
        self._count = self._cut = 0
        self._first: object = None

    def add(self, texts: Iterable[str | bytes], places: Iterable[object]) -> None:
        """Takes texts, and what the user knows each by."""
        for text, place in zip(texts, places, strict=True):
            self._count += 1
            if text_rows.is_cut(text):
                self._first = self._first if self._cut else place
                self._cut += 1

    def warnings(self) -> list[str]:
        """Says how many were cut, if any was."""
        if not self._cut:
            return []
        warning = (
            f"{self._what} has {self._cut:,} of {self._count:,} texts past the limit of "
            f"{text_rows.MAX_BYTES:,} bytes of UTF-8, the first in {self._unit} {self._first}. "
            "They are cut there, in training, certifying and serving alike."
        )
        return [warning]


def decode(content: bytes) -> UnicodeDammit:
    """The `unicode_markup` and the `original_encoding` of any file's bytes."""
    from bs4 import UnicodeDammit  # Slow to import, and a DataFrame does not need it.

    return UnicodeDammit(content, user_encodings=ENCODINGS)


def takes_one_text(schema: Schema) -> bool:
    """Whether a model's only column is text."""
    return [column.is_text for column in schema.columns or ()] == [True]


def as_texts(x: Any, schema: Schema) -> list[str | bytes] | None:
    """The texts of a list, an array or a Series. None if `x` or the model is of another kind."""
    if not takes_one_text(schema):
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
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        spool.append(text_rows.encode(texts[start : start + TEXTS_AT_ONCE]))
    return spool.array()


def read_text_files(paths: Sequence[str], names: Sequence[str], cuts: Cuts) -> NDArray[np.float32]:
    """A row for each file. `cuts` counts those that are too long, by their `names`."""
    spool = Spool((text_rows.WIDTH,), np.float32)
    for path, name in zip(paths, names, strict=True):
        text = _read_text(path)
        cuts.add([text], [name])
        spool.append(text_rows.encode([text]))
    return spool.array()


def _read_text(path: str) -> str:
    with open(path, "rb") as file:
        content = file.read(limits.MAX_TEXT_FILE_BYTES + 1)
    if len(content) > limits.MAX_TEXT_FILE_BYTES:
        raise DataError(
            f"{path} is past the limit of {limits.MAX_TEXT_FILE_BYTES:,} bytes for one text. Give "
            "each example a file of its own, or a row of a table."
        )
    text = decode(content).unicode_markup
    if text is None or "\0" in text:
        raise DataError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or remove it."
        )
    return text


def _text(cell: object, row: int) -> str | bytes:
    if isinstance(cell, str | bytes):
        return cell
    if cell is None or str(cell) in ("nan", "<NA>"):
        return ""
    raise DataError(
        f"The model takes text, but example {row} is a {type(cell).__name__}. Pass strings."
    )
