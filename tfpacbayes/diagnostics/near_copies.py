"""Finds rows that come in small clumps: noisy copies, or groups that no column names.

A near neighbour proves nothing, as any dense sample has them. A clump is followed by more empty
space than chance leaves, and shares its label more than the rows beyond that space do.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.neighbours import Neighbours, disagreement
from tfpacbayes.diagnostics.rows import Rows, numbered
from tfpacbayes.diagnostics.signs import Sign

_BEYOND = 4  # So many rows outside a clump show what its neighbourhood is like.
_CHANCE_NATS = 3.0
_LEAST_JUMP, _LEAST_DISCRETE_JUMP, _PLAIN_JUMP = 1.05, 1.8, 10.0
_UNLABELLED_JUMP = 3.0
_LEAST_SHARE = 0.25
# The shares of rows that seem to be in clumps anyway: by chance, and with a plain jump or one of
# three in honest tables whose values are round, or mostly zero.
_BY_CHANCE, _USUALLY_PLAIN, _USUALLY_UNLABELLED = 0.08, 0.2, 0.35
_FALSE_ALARMS = 1e-4
_LEAST_GAP = forest.Gap(ratio=2.0, share=0.02, z=4.0)


class Clumps(NamedTuple):
    """The rows in a typical clump, how many times farther the next row is, and the sign."""

    size: float
    jump: float
    sign: Sign


def find(rows: Rows, near: Neighbours) -> Clumps | None:
    """None, unless many rows are in clumps."""
    sizes, jumps = _clumps(rows, near)
    share = float((sizes > 0).mean())
    if not _are_many(sizes > 0, _BY_CHANCE):
        return None
    nearest = disagreement(rows, near, np.zeros((len(sizes), 1), np.intp))
    outside = np.where(
        sizes > 0, disagreement(rows, near, sizes[:, None] + np.arange(_BEYOND)), nearest
    )
    inside = np.where(np.arange(near.indexes.shape[1]) < sizes[:, None], near.indexes, len(rows))
    clumps = numbered(np.minimum(inside.min(axis=1), near.queries))
    gap = forest.gap(nearest, outside, clumps)
    # Where the task is easy, copies help no model, but they still swell the count of examples.
    are_plain = _are_many((sizes > 0) & (jumps >= _PLAIN_JUMP), _USUALLY_PLAIN)
    if rows.lacks_training_labels():
        are_near = _are_many((sizes > 0) & (jumps >= _UNLABELLED_JUMP), _USUALLY_UNLABELLED)
        are_copies = are_plain or are_near
    else:
        are_copies = (are_plain and gap.z > -3) or gap.reaches(_LEAST_GAP)
    if not are_copies:
        return None
    where = "" if rows.groups is None else " in other groups"
    where = where if rows.in_training is None else " in the training data"
    others = float(np.median(sizes[sizes > 0]))
    cause = (
        f"about {share:.0%} of the rows have near-copies{where}, typically {others:.0f} each, "
        "which are much closer than any other row"
    )
    return Clumps(others + 1, float(np.median(jumps[sizes > 0])), Sign("near-copies", cause))


def _are_many(found: NDArray[np.bool_], usual: float) -> bool:
    """Whether they are a good share of the queries, and more than `usual` beyond doubt."""
    count = int(found.sum())
    by_chance = special.bdtrc(count - 1, len(found), usual)
    return bool(count >= _LEAST_SHARE * len(found) and by_chance < _FALSE_ALARMS)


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
    # Training rows may honestly be copies of each other, so any number of them count as one.
    points = ranks if rows.in_training is None else 1
    surprise = dimensions * points * jumps - _CHANCE_NATS - 2 * np.log(points)
    least = _LEAST_DISCRETE_JUMP if near.discrete else _LEAST_JUMP
    allowed = (ranks > ties) & (jumps >= math.log(least))
    if not rows.regression:  # A class may well be one cluster, or a few.
        counts = np.bincount(rows.y)
        if rows.lacks_training_labels():
            counts = np.bincount(rows.y[near.queries]) * len(rows) // len(near.queries)
        allowed &= 5 * (ranks + 1) <= counts[rows.y[near.queries], None]
    best = np.where(allowed & (surprise > 0), jumps, 0).argmax(axis=1)
    queries = np.arange(len(best))
    is_clump = allowed[queries, best] & (surprise[queries, best] > 0)
    return np.where(is_clump, best + 1, 0), np.exp(jumps[queries, best])
