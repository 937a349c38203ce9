"""Runs the checks in an order that reports each cause once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfpacbayes.data.source import Examples, Source
from tfpacbayes.diagnostics import (
    column_kinds,
    copies,
    drift,
    group_column,
    interpolation,
    near_copies,
    neighbours,
    stretches,
)
from tfpacbayes.diagnostics.rows import Rows, rows_of

_FEWEST_ROWS = 60
_TIGHT = 2.25  # The jump in distance after a clump of noisy copies, and not of repeated measures.
_MANY_CLUMPS = 4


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
    group = group_column.find(rows, kinds)
    clumped = _about_near_copies(rows, kinds, group)
    if clumped:
        yield Doubt("near-copies", clumped)
    if group:
        yield Doubt("group", group.warning)
    # Copies are often added at the end of a file, which would pass for drift.
    drifts = None if clumped else drift.find(group.rows if group else rows, kinds)
    if drifts:
        yield Doubt("drift", drifts)


def _about_near_copies(
    rows: Rows, kinds: column_kinds.ColumnKinds, group: group_column.Found | None
) -> str | None:
    """A warning of the near-copies that the group which was found does not explain."""
    near = neighbours.find(rows, kinds)
    if near is None:
        return None
    interpolated = interpolation.find(near)
    if interpolated:
        return interpolated
    clumps = near_copies.find(rows, near)
    if clumps is None:
        return None if group else stretches.find(rows, near)
    if group is None:
        return clumps.warning
    # Noisy copies keep their categories, and so make any of those behave as a group.
    group_size = np.median(np.bincount(group.rows.units())[group.rows.units()])
    if clumps.jump >= _TIGHT and clumps.size * _MANY_CLUMPS <= group_size:
        return clumps.warning
    return _about_near_copies(group.rows, kinds, None)
