"""Finds stretches of consecutive rows that belong together, as the frames of one recording do.

Such groups may overlap too much to show as clumps. But a row's nearest neighbour then lies next to
it in the file, and shares its label more than the nearest rows from elsewhere do.
"""

from __future__ import annotations

import numpy as np

from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.neighbours import Neighbours, disagreement
from tfpacbayes.diagnostics.rows import Rows
from tfpacbayes.diagnostics.signs import Sign

_LEAST_SHARE, _LEAST_EXCESS = 0.5, 0.3
_LEAST_GAP = forest.Gap(ratio=1.6, share=0.08, z=4.0)


def find(rows: Rows, near: Neighbours) -> Sign | None:
    """A sign, if most rows are most like one that is close to them in the file."""
    reach = near.indexes.shape[1] // 3
    is_close = np.abs(near.indexes - near.queries[:, None]) <= reach
    share = float(is_close[:, 0].mean())
    if share < _LEAST_SHARE or share < _by_class(rows, near, reach) + _LEAST_EXCESS:
        return None
    nearest = disagreement(rows, near, np.zeros((len(is_close), 1), np.intp))
    elsewhere = disagreement(rows, near, is_close.argmin(axis=1)[:, None])
    if not forest.gap(nearest, elsewhere, near.queries // reach).reaches(_LEAST_GAP):
        return None
    return Sign(
        "stretches",
        f"consecutive rows are near-copies: {share:.0%} of the rows are most like one within "
        f"{reach} rows of them, and tend to share its label",
    )


def _by_class(rows: Rows, near: Neighbours, reach: int) -> float:
    """The share that mere sorting by class would give, as in a folder for each class."""
    if rows.regression:
        return 0.0
    # Places in the file, with one class after another.
    places = np.sort(rows.y.astype(np.int64) * 2 * len(rows) + np.arange(len(rows)))
    theirs = rows.y[near.indexes[:, 0]]
    centres = theirs.astype(np.int64) * 2 * len(rows) + near.queries
    close = np.searchsorted(places, centres + reach + 1) - np.searchsorted(places, centres - reach)
    itself = theirs == rows.y[near.queries]
    return float(((close - itself) / (np.bincount(rows.y)[theirs] - itself)).mean())
