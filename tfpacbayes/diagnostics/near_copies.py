"""Finds rows that come in small clumps: noisy copies, or groups that no column names.

A near neighbour proves nothing, as any dense sample has them. A clump is followed by more empty
space than chance leaves, and shares its label more than the rows beyond that space do.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.neighbours import Neighbours, disagreement
from tfpacbayes.diagnostics.rows import Rows, numbered
from tfpacbayes.diagnostics.signs import Sign

_BEYOND = 4  # So many rows outside a clump show what its neighbourhood is like.
_CHANCE_NATS = 3.0
_LEAST_JUMP, _LEAST_DISCRETE_JUMP, _PLAIN_JUMP = 1.05, 1.8, 10.0
_LEAST_SHARE = 0.25
_LEAST_GAP = forest.Gap(ratio=1.6, share=0.02, z=4.0)


class Clumps(NamedTuple):
    """The rows in a typical clump, how many times farther the next row is, and the sign."""

    size: float
    jump: float
    sign: Sign


def find(rows: Rows, near: Neighbours) -> Clumps | None:
    """None, unless many rows are in clumps."""
    sizes, jumps = _clumps(rows, near)
    share = float((sizes > 0).mean())
    if share < _LEAST_SHARE:
        return None
    nearest = disagreement(rows, near, np.zeros((len(sizes), 1), np.intp))
    outside = np.where(
        sizes > 0, disagreement(rows, near, sizes[:, None] + np.arange(_BEYOND)), nearest
    )
    inside = np.where(np.arange(near.indexes.shape[1]) < sizes[:, None], near.indexes, len(rows))
    clumps = numbered(np.minimum(inside.min(axis=1), near.queries))
    gap = forest.gap(nearest, outside, clumps)
    # Where the task is easy, copies help no model, but they still swell the count of examples.
    are_plain = ((sizes > 0) & (jumps >= _PLAIN_JUMP)).mean() >= _LEAST_SHARE and gap.z > -3
    if not (are_plain or gap.reaches(_LEAST_GAP)):
        return None
    where = "" if rows.groups is None else " in other groups"
    others = float(np.median(sizes[sizes > 0]))
    cause = (
        f"about {share:.0%} of the rows have near-copies{where}, typically {others:.0f} each, "
        "which are much closer than any other row"
    )
    return Clumps(others + 1, float(np.median(jumps[sizes > 0])), Sign("near-copies", cause))


def _clumps(rows: Rows, near: Neighbours) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """How many neighbours are in each query's clump, or 0, and how much farther the next one is.

    For independent rows in m dimensions, the distance jumps by a factor r after the k-th
    neighbour with probability r ** (-m * k).
    """
    distances = near.distances
    count = distances.shape[1]
    # Rows at the same place agree in the columns that were measured, which rounding can cause.
    ties = (distances == 0).sum(axis=1, keepdims=True)
    logs = np.log(np.maximum(distances, 1e-30))
    dimensions = math.log(2) / max(float(np.median(logs[:, -1] - logs[:, count // 2 - 1])), 1e-3)
    dimensions = min(dimensions, near.points.shape[1])
    ranks = np.arange(1, count - _BEYOND + 1)
    jumps = np.diff(logs, axis=1)[:, : len(ranks)]
    surprise = dimensions * ranks * jumps - _CHANCE_NATS - 2 * np.log(ranks)
    least = _LEAST_DISCRETE_JUMP if near.discrete else _LEAST_JUMP
    allowed = (ranks > ties) & (jumps >= math.log(least))
    if not rows.regression:  # A class may well be one cluster, or a few.
        allowed &= 5 * (ranks + 1) <= np.bincount(rows.y)[rows.y[near.queries], None]
    best = np.where(allowed & (surprise > 0), jumps, 0).argmax(axis=1)
    queries = np.arange(len(best))
    is_clump = allowed[queries, best] & (surprise[queries, best] > 0)
    return np.where(is_clump, best + 1, 0), np.exp(jumps[queries, best])
