"""Words the warnings about a table's columns as a whole. It changes nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tfpacbayes.data.names import quote

_MAX_WARNINGS = 20
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def compact_dates(long_integers: Mapping[str, Sequence[int]]) -> list[str]:
    """Points out the columns of dates that are written as 20240301."""
    return [
        f"The column {quote(name)} is read as numbers, though {values[0]} looks like a date. For "
        "dates, write them as year-month-day, such as 2024-03-01."
        for name, values in long_integers.items()
        if all(_COMPACT_DATE.fullmatch(str(value)) for value in values)
    ]


def shortened(warnings: Sequence[str]) -> tuple[str, ...]:
    """Keeps a wide table from burying the summary in warnings."""
    if len(warnings) <= _MAX_WARNINGS + 1:
        return tuple(warnings)
    rest = f"There are {len(warnings) - _MAX_WARNINGS:,} more warnings about columns."
    return (*warnings[:_MAX_WARNINGS], rest)
