"""Runs the checks in an order that reports each cause once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfpacbayes.data.source import Examples, Source
from tfpacbayes.pipeline.checks import (
    column_kinds,
    copies,
    drift,
    group_column,
    interpolation,
    near_copies,
    neighbours,
)
from tfpacbayes.pipeline.checks.rows import rows_of

_FEWEST_ROWS = 60


class Doubt(NamedTuple):
    """What a check has found: "copies", "group", "near-copies" or "drift", and its warning."""

    kind: str
    warning: str


def doubts(source: Source, examples: Examples) -> Iterator[Doubt]:
    """Yields each sign that one split's rows, or its groups, are not independent."""
    if len(examples.y) < _FEWEST_ROWS:
        return
    rows = rows_of(source, examples)
    kinds = column_kinds.kinds_of(rows)
    originals, copied = copies.find(rows, kinds)
    if copied:
        yield Doubt("copies", copied)
    if len(originals) < _FEWEST_ROWS:
        return
    # Among copies, every column would behave as a group.
    rows = rows if len(originals) == len(rows) else rows.only(originals)
    group = group_column.find(rows)
    if group:
        yield Doubt("group", group.warning)
        rows = group.rows
    near = neighbours.find(rows, kinds)
    clumped = near and (interpolation.find(near) or near_copies.find(rows, near))
    if clumped:
        yield Doubt("near-copies", clumped)
    # Copies are often added at the end of a file, which would pass for drift.
    drifts = None if clumped else drift.find(rows, kinds)
    if drifts:
        yield Doubt("drift", drifts)
