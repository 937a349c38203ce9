"""Reads strings in memory, for a model that takes nothing but one text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError

TEXTS_AT_ONCE = 2048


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


def _text(cell: object, row: int) -> str | bytes:
    if isinstance(cell, str | bytes):
        return cell
    if cell is None or str(cell) in ("nan", "<NA>"):
        return ""
    raise DataError(
        f"The model takes text, but example {row} is a {type(cell).__name__}. Pass strings."
    )
