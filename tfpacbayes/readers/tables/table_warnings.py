"""Points out columns that a classifier should probably not be given. It changes nothing."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.columns import MISSING, Column
from tfpacbayes.data.text import quote

_MIN_ROWS = 20  # In fewer, anything happens by chance.
_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 2**23
_MAX_WARNINGS = 20
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr|number)$|^id[\W_])|[a-z]I[dD]$")


def suspect_columns(
    x: NDArray[np.float32], y: NDArray[np.int64], columns: Sequence[Column]
) -> list[str]:
    """Warns of identifiers and of copies of the label, as a sample of the rows shows them."""
    size = min(len(x), _SAMPLE_ROWS, _SAMPLE_VALUES // len(columns))
    rows = np.sort(np.random.default_rng(0).choice(len(x), size, replace=False))
    x, y = x[rows], y[rows]
    _, first, classes = np.unique(y, return_index=True, return_inverse=True)
    copies = (x == x[first][classes]).all(axis=0) & (size >= max(_MIN_ROWS, 2 * len(first)))
    warnings = []
    for column, values, copy in zip(columns, x.T, copies, strict=True):
        if copy and 1 < len(first) == len(np.unique(values[first])):
            finding = (
                "is a copy of the label, or matches it one to one, so a model need only read it"
            )
        elif _is_identifier(column, values[values != MISSING]):
            finding = "looks like an identifier, as nearly every row has a value of its own"
        else:
            continue
        warnings.append(
            f"The column {quote(column.name)} {finding}. "
            f"To leave it out, pass --ignore={shlex.quote(column.name[:200])}."
        )
    return warnings


def shortened(warnings: Sequence[str]) -> tuple[str, ...]:
    """Keeps a wide table from burying the summary in warnings."""
    if len(warnings) <= _MAX_WARNINGS + 1:
        return tuple(warnings)
    rest = f"There are {len(warnings) - _MAX_WARNINGS:,} more warnings about columns."
    return (*warnings[:_MAX_WARNINGS], rest)


def _is_identifier(column: Column, values: NDArray[np.float32]) -> bool:
    if len(values) < _MIN_ROWS or (values % 1).any():
        return False
    distinct = len(np.unique(values))
    if column.categorical or _IDENTIFIER.search(column.name):
        return distinct >= 0.9 * len(values)
    # Prices and counts can all differ too, but they neither rise row by row nor fill their range.
    span = float(values.max()) - float(values.min())
    rising = bool((values[1:] > values[:-1]).all())
    return distinct == len(values) and (rising or span < 2 * len(values))
