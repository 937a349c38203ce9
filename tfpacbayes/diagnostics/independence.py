"""Runs the checks for dependent rows, in an order that reports each cause once."""

from __future__ import annotations

from collections.abc import Collection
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
    reading,
    stretches,
)
from tfpacbayes.diagnostics.rows import Rows
from tfpacbayes.diagnostics.signs import Sign, refusal

_FEWEST_ROWS = 60
_TIGHT = 2.25  # The jump in distance after a clump of noisy copies, and not of repeated measures.
_MANY_CLUMPS = 4


def find(
    rows: Rows, both: Rows | None, recurring: Collection[str]
) -> tuple[list[Sign], str | None]:
    """Each sign that the rows, or their groups, are not independent, and what drifts."""
    if len(rows) < _FEWEST_ROWS:
        return [], None
    kinds = column_kinds.kinds_of(rows)
    originals, copied = copies.find(rows, kinds)
    signs = [copied] if copied else []
    if len(originals) < _FEWEST_ROWS:
        return signs, None
    # Among copies, every column would behave as a group.
    rows = rows if len(originals) == len(rows) else rows.only(originals)
    group = group_column.find(rows, kinds)
    clumped = _about_near_copies(rows, kinds, group)
    signs += filter(None, [clumped, group and group.sign])
    # Copies are often added at the end of a file, which would pass for drift.
    return signs, None if clumped else drift.find(group.rows if group else rows, kinds)


def _about_near_copies(
    rows: Rows, kinds: column_kinds.ColumnKinds, group: group_column.Found | None
) -> Sign | None:
    """A sign of the near-copies that the group which was found does not explain."""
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
        return clumps.sign
    # Noisy copies keep their categories, and so make any of those behave as a group.
    group_size = np.median(np.bincount(group.rows.units())[group.rows.units()])
    if clumps.jump >= _TIGHT and clumps.size * _MANY_CLUMPS <= group_size:
        return clumps.sign
    return _about_near_copies(group.rows, kinds, None)


class Doubt(NamedTuple):
    """What a check has found, and its warning."""

    kind: str
    warning: str


def doubts(source: Source, examples: Examples) -> list[Doubt]:
    """The signs as warnings, for the Checker."""
    rows = reading.of_source(source, examples)[0]
    signs, drifts = find(rows, None, ())
    grouped = rows.groups is not None
    found = [Doubt(sign.kind, refusal(sign, shell=True, grouped=grouped)) for sign in signs]
    return [*found, Doubt("drift", f"The data drifts: {drifts} change.")] if drifts else found
