"""Points out columns that a model should probably not be given. It changes nothing."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.columns import MISSING, Column
from tfpacbayes.data.text import quote
from tfpacbayes.readers.tables import cells
from tfpacbayes.readers.tables.column_formats import ColumnFormat
from tfpacbayes.readers.tables.table import Table

_MIN_ROWS = 20  # In fewer, anything happens by chance.
_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 2**23
_MAX_WARNINGS = 20
_FEW_VALUES = 32
_SLIPS = 0.01  # The share of rows in which a leak may disagree with the label.
_ROUNDED = 2**24  # From here on, float32 merges integers.
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr|number)$|^id[\W_])|[a-z]I[dD]$")
_INTEGER = re.compile(r"([0-9]{1,40})(?:\.0*)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_LIKE_AN_IDENTIFIER = "looks like an identifier, as nearly every row has a value of its own"


def suspect_columns(
    table: Table, formats: Sequence[ColumnFormat], x: NDArray[np.float32], y: np.ndarray
) -> list[str]:
    """Warns of identifiers and of leaks of the label, as a sample of the rows shows them."""
    formats = [found for found in formats if not found.column.is_text]
    if not formats:
        return []
    size = min(len(x), _SAMPLE_ROWS, _SAMPLE_VALUES // len(formats))
    rows = np.sort(np.random.default_rng(0).choice(len(x), size, replace=False))
    x, y = x[rows, : len(formats)], y[rows]
    classes = np.unique(y, return_inverse=True)[1]
    long_integers = _long_integers(table, formats, x)
    warnings = []
    for found, values in zip(formats, x.T, strict=True):
        finding = _numeric_leak(values, y) if y.dtype.kind == "f" else _leak(values, classes)
        if not finding and found.position in long_integers:
            finding = _about_long_integers(found.column, long_integers[found.position])
        elif not finding and not found.has_notation:
            is_identifier = _is_identifier(found.column, values[values != MISSING])
            finding = _LIKE_AN_IDENTIFIER if is_identifier else None
        if finding:
            name = found.column.name
            warnings.append(
                f"The column {quote(name)} {finding}. "
                f"To leave it out, pass --ignore={shlex.quote(name[:200])}."
            )
    return warnings


def shortened(warnings: Sequence[str]) -> tuple[str, ...]:
    """Keeps a wide table from burying the summary in warnings."""
    if len(warnings) <= _MAX_WARNINGS + 1:
        return tuple(warnings)
    rest = f"There are {len(warnings) - _MAX_WARNINGS:,} more warnings about columns."
    return (*warnings[:_MAX_WARNINGS], rest)


def _leak(values: NDArray[np.float32], classes: NDArray[np.intp]) -> str | None:
    """How a column gives the label away, if it does. `classes` are numbered without gaps."""
    class_count = int(classes.max()) + 1
    if class_count < 2 or len(values) < max(_MIN_ROWS, 2 * class_count):
        return None
    distinct, groups = np.unique(values, return_inverse=True)
    if len(distinct) <= max(class_count, min(_FEW_VALUES + class_count, len(values) / 5)):
        errors = _errors_of_lookup(groups, classes)
        if not errors and len(distinct) == class_count:
            return "is a copy of the label, or matches it one to one, so a model need only read it"
        if _are_slips(errors, _errors_of_lookup(np.zeros_like(groups), classes), len(values)):
            return (
                "gives the label away in all or nearly all rows, as a copy of the label would, so "
                "a model need only read it"
            )
    missing = values == MISSING
    for side in (missing, ~missing) if 0 < missing.sum() < len(values) else ():
        in_class = classes == np.bincount(classes[side]).argmax()
        rarer = min(in_class.sum(), (~in_class).sum())
        if _are_slips(int((side != in_class).sum()), rarer, len(values)):
            return (
                "gives the label away by whether it is missing, as a copy of the label would. It "
                "may have been filled in after the outcome was known"
            )
    return None


def _numeric_leak(values: NDArray[np.float32], y: NDArray[np.float32]) -> str | None:
    """Whether a column rises or falls with a regression's label in every row."""
    known = values != MISSING
    values, y = values[known], y[known]
    if min(len(np.unique(values)), len(np.unique(y))) < _MIN_ROWS:
        return None
    for signed in (values, -values):
        if (np.diff(y[np.lexsort((y, signed))]) >= 0).all():
            return (
                "is a copy of the label, or the label in other units, so a model need only read it"
            )
    return None


def _errors_of_lookup(groups: NDArray[np.intp], classes: NDArray[np.intp]) -> int:
    """How many rows are not of the commonest class in their group."""
    class_count = classes.max() + 1
    pairs, counts = np.unique(groups * class_count + classes, return_counts=True)
    commonest = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(commonest, pairs // class_count, counts)
    return len(groups) - int(commonest.sum())


def _are_slips(errors: int, errors_of_guessing: int, rows: int) -> bool:
    """Whether errors are few, even beside those of always guessing the commonest class."""
    return errors <= _SLIPS * rows and errors_of_guessing >= max(5, 3 * errors)


def _long_integers(
    table: Table, formats: Sequence[ColumnFormat], x: NDArray[np.float32]
) -> dict[int, list[int]]:
    """The first values, read again, of each column of integers that float32 has rounded."""
    positions = [
        found.position
        for found, largest in zip(formats, x.max(axis=0), strict=True)
        if largest >= _ROUNDED and not found.has_notation
    ]
    if not positions:
        return {}
    _, batch = next(table.batches(positions))
    integers = {}
    for position, part in zip(positions, batch, strict=True):
        texts = [text for text in cells.as_text(part[:_SAMPLE_ROWS]) if not cells.is_missing(text)]
        matches = [_INTEGER.fullmatch(text.strip()) for text in texts]
        if matches and all(matches):
            integers[position] = [int(match[1]) for match in matches if match]
    return integers


def _about_long_integers(column: Column, values: list[int]) -> str | None:
    if all(_COMPACT_DATE.fullmatch(str(value)) for value in values):
        return (
            f"is read as numbers, though {values[0]} looks like a date. For dates, write them as "
            "year-month-day, such as 2024-03-01"
        )
    # Amounts that all differ would also differ in length.
    like_codes = len(str(min(values))) == len(str(max(values))) and len(set(values)) == len(values)
    offsets = np.array([value - values[0] for value in values], np.float64)
    if (like_codes and len(values) >= _MIN_ROWS) or _is_identifier(column, offsets):
        return _LIKE_AN_IDENTIFIER
    return None


def _is_identifier(column: Column, values: NDArray[np.floating]) -> bool:
    if len(values) < _MIN_ROWS or (values % 1).any():
        return False
    distinct = len(np.unique(values))
    if column.categorical or _IDENTIFIER.search(column.name):
        return distinct >= 0.9 * len(values)
    # Prices and counts can all differ too, but they neither rise row by row nor fill their range.
    span = float(values.max()) - float(values.min())
    rising = bool((values[1:] > values[:-1]).all())
    return distinct == len(values) and (rising or span < 2 * len(values))
