"""Finds rows that were made by interpolating between others, as SMOTE makes them.

They form no clumps, but each lies on a straight line with two more rows, as measurements never do.
"""

from __future__ import annotations

import numpy as np

from tfpacbayes.diagnostics.neighbours import Neighbours
from tfpacbayes.diagnostics.rows import Rows
from tfpacbayes.diagnostics.signs import Sign

_NEIGHBOURS = 12
_STRAIGHT = 1e-6  # One minus the cosine of an angle.
_ASIDE = 0.9
_FEWEST_AXES = 3
_LEAST_SHARE, _FEWEST_ROWS = 0.12, 4


def find(rows: Rows, near: Neighbours) -> Sign | None:
    """A sign, if many rows are in line with two of their neighbours."""
    if near.discrete:
        return None
    points = near.points
    steps = points[near.indexes[:, :_NEIGHBOURS]].astype(np.float64) - points[near.queries, None]
    lengths = np.linalg.norm(steps, axis=2, keepdims=True)
    directions = steps / np.maximum(lengths, 1e-30)
    cosines = np.abs(directions @ directions.transpose(0, 2, 1))
    # On a grid, steps along few axes are often parallel. So are those to two equal rows.
    oblique = (steps != 0).sum(axis=2) >= _FEWEST_AXES
    unequal = np.abs(lengths - lengths.transpose(0, 2, 1)) > 0.01 * lengths
    straight = (cosines > 1 - _STRAIGHT) & unequal & oblique[:, :, None]
    # If all the neighbours are in line, the data itself lies on a curve.
    has_breadth = ((cosines < _ASIDE) & (cosines > 0)).any(axis=(1, 2))
    found = straight.any(axis=(1, 2)) & has_breadth
    share = float(found.mean())
    if share < _LEAST_SHARE or found.sum() < _FEWEST_ROWS:
        return None
    others = "others" if rows.in_training is None else "of the training data"
    return Sign(
        "interpolation",
        f"about {share:.0%} of the rows lie on a straight line with two {others}, as near-copies "
        "made by SMOTE or other interpolation do",
    )
