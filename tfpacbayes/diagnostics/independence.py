"""Runs the checks for dependent rows, in an order that reports each cause once."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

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
from tfpacbayes.diagnostics.rows import Rows
from tfpacbayes.diagnostics.signs import Sign

_FEWEST_ROWS = 60
_FEWEST_BESIDE_TRAINING, _FEWEST_TRAINED = 10, 30
_TIGHT = 2.25  # The jump in distance after a clump of noisy copies, and not of repeated measures.
_MANY_CLUMPS = 4


def find(
    rows: Rows, both: Rows | None, recurring: Collection[str]
) -> tuple[list[Sign], str | None]:
    """Each sign that the rows, or their groups, are not independent, and what drifts."""
    signs, units = _find(rows, recurring) if len(rows) >= _FEWEST_ROWS else ([], None)
    if both is not None and len(rows) >= _FEWEST_BESIDE_TRAINING:
        across = [sign._replace(across=True) for sign in _find(both, recurring)[0]]
        told = {sign.columns[0].name for sign in across if sign.kind == "group"}
        signs = across + [s for s in signs if s.kind != "group" or s.columns[0].name not in told]
    return signs, units and drift.find(*units)


def _find(
    rows: Rows, recurring: Collection[str]
) -> tuple[list[Sign], tuple[Rows, column_kinds.ColumnKinds] | None]:
    """The signs, and the rows in which drift can then be looked for."""
    kinds = column_kinds.kinds_of(rows)
    find_copies = copies.find if rows.in_training is None else copies.find_across
    originals, copied = find_copies(rows, kinds)
    signs = [copied] if copied else []
    # Among copies, every column would behave as a group.
    rows = rows if len(originals) == len(rows) else rows.only(originals)
    in_training = 0 if rows.in_training is None else rows.in_training.sum()
    if len(rows) < _FEWEST_ROWS or (rows.in_training is not None and in_training < _FEWEST_TRAINED):
        return signs, None
    groups = group_column.find(rows, kinds, recurring)
    declared = [found.sign for found in groups if found.sign.columns[0].name in recurring]
    undeclared = [found.sign for found in groups if found.sign not in declared]
    clumped = _about_near_copies(rows, kinds, groups[-1] if groups else None, not undeclared)
    signs += [*filter(None, [clumped]), *declared, *undeclared[-1:]]
    # Copies are often added at the end of a file, which would pass for drift.
    return signs, None if clumped else (groups[-1].rows if groups else rows, kinds)


def _about_near_copies(
    rows: Rows, kinds: column_kinds.ColumnKinds, group: group_column.Found | None, recurs: bool
) -> Sign | None:
    """A sign of the near-copies that the group which was found does not explain."""
    near = neighbours.find(rows, kinds)
    if near is None:
        return None
    interpolated = interpolation.find(rows, near)
    if interpolated:
        return interpolated
    clumps = near_copies.find(rows, near)
    if clumps is None:
        return None if group or rows.in_training is not None else stretches.find(rows, near)
    if group is None:
        return clumps.sign
    # Noisy copies keep their categories, and so make any of those behave as a group.
    # And a column that is declared no group will not keep the people within it together.
    group_size = np.median(np.bincount(group.rows.units())[group.rows.units()])
    if (recurs or clumps.jump >= _TIGHT) and clumps.size * _MANY_CLUMPS <= group_size:
        return clumps.sign
    return _about_near_copies(group.rows, kinds, None, recurs)
