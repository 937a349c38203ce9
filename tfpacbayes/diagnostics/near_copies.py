"""Finds rows that nearly copy others: in clumps, on lines between them, or in stretches."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfpacbayes.data.spool import chunks
from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.groups import GroupColumn
from tfpacbayes.diagnostics.rows import ColumnKinds, Rows, dense_ranks, standardise
from tfpacbayes.diagnostics.signs import Sign

_TIGHT = 2.25  # The jump in distance after a clump of noisy copies, and not of repeated measures.
_MANY_CLUMPS = 4

# Neighbours.
_MOST_DIMENSIONS = 96
_MOST_NEIGHBOURS = 300
_FEWEST_NEIGHBOURS = 12
_NEIGHBOURHOODS = 20  # Fewer, larger clumps are the shape of a distribution, and not copies.
_MOST_PAIRS = 2**28
_QUERIES = (250, 1000)
_CHUNK_CELLS = 2**21
_MANY_DISCRETE = 20

# Clumps.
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

# Interpolation.
_LINE_NEIGHBOURS = 12
_STRAIGHT = 1e-6  # One minus the cosine of an angle.
_ASIDE = 0.9
_FEWEST_AXES = 3
_LEAST_IN_LINE, _FEWEST_IN_LINE = 0.12, 4

# Stretches.
_LEAST_CLOSE, _LEAST_EXCESS = 0.5, 0.3
_LEAST_STRETCH_GAP = forest.Gap(ratio=1.6, share=0.08, z=4.0)


def find(rows: Rows, kinds: ColumnKinds, group: GroupColumn | None, recurs: bool) -> Sign | None:
    """A sign of the near-copies that the group which was found does not explain."""
    near = _find_neighbours(rows, kinds)
    if near is None:
        return None
    interpolated = _find_interpolation(rows, near)
    if interpolated:
        return interpolated
    clumps = _find_clumps(rows, near)
    if clumps is None:
        return None if group or rows.in_training is not None else _find_stretches(rows, near)
    if group is None:
        return clumps.sign
    # Noisy copies keep their categories, and so make any of those behave as a group.
    # And a column that is declared no group will not keep the people within it together.
    group_size = np.median(np.bincount(group.rows.units())[group.rows.units()])
    if (recurs or clumps.jump >= _TIGHT) and clumps.size * _MANY_CLUMPS <= group_size:
        return clumps.sign
    return find(group.rows, kinds, None, recurs)


class _Neighbours(NamedTuple):
    """Where some rows lie among the others.

    Attributes:
        points: All rows as [rows, dimensions], by a linear map if they are not `discrete`.
        queries: The rows whose neighbours were found.
        indexes: Those neighbours, as [queries, neighbours], the nearest first.
        distances: How far each is.
        discrete: Whether distances count the columns that differ, and so come in steps.
    """

    points: NDArray[np.float32]
    queries: NDArray[np.intp]
    indexes: NDArray[np.intp]
    distances: NDArray[np.float64]
    discrete: bool


def _find_neighbours(rows: Rows, kinds: ColumnKinds) -> _Neighbours | None:
    """The nearest neighbours of a sample of the rows, among all the rows of other units.

    Where the training data is joined, they are those of the counted rows among the training rows.
    None if there are too few rows or columns for nearness to mean anything.
    """
    # Rows that share a few categories would look like a clump, so numbers alone count if they can.
    continuous = kinds.continuous & ~kinds.identifiers()
    others = ~kinds.continuous & ~kinds.unique
    discrete = bool(continuous.sum() < 3 and others.sum() >= _MANY_DISCRETE)
    units = rows.units()
    asked = candidates = np.ones(len(rows), bool)
    if rows.in_training is not None:
        asked, candidates = ~rows.in_training, rows.in_training
    size = int(candidates.sum())
    count = min(_MOST_NEIGHBOURS, max(_FEWEST_NEIGHBOURS, size // _NEIGHBOURHOODS))
    if size - np.bincount(units[candidates]).max() < count or not (
        discrete or continuous.sum() >= 2
    ):
        return None
    points = _indicators(rows.values[others]) if discrete else _scaled_points(rows, continuous)
    wanted = int(np.clip(_MOST_PAIRS // len(rows), *_QUERIES))
    queries = np.random.default_rng(0).permutation(np.flatnonzero(asked))[:wanted]
    # In few dimensions, neighbours lie closer than float32 can tell by this formula.
    rounded = points.astype(np.float64) if points.shape[1] < 8 else points
    halved_norms = np.where(candidates, np.square(rounded).sum(axis=1) / 2, np.inf)
    indexes = np.empty((len(queries), count), np.intp)
    distances = np.empty(indexes.shape)
    for part in chunks(len(queries), _CHUNK_CELLS // max(len(rows), count * points.shape[1])):
        scores = halved_norms - rounded[queries[part]] @ rounded.T
        scores[units[queries[part], None] == units] = np.inf
        indexes[part] = np.argpartition(scores, count - 1, axis=1)[:, :count]
        distances[part] = np.linalg.norm(
            points[indexes[part]] - points[queries[part], None], axis=2
        )
    order = np.argsort(distances, axis=1, kind="stable")
    nearest_first = np.take_along_axis(indexes, order, axis=1)
    return _Neighbours(points, queries, nearest_first, np.sort(distances, axis=1), discrete)


def _disagreement(rows: Rows, near: _Neighbours, ranks: NDArray[np.intp]) -> np.ndarray:
    """How far each query's label is from those of its neighbours at `ranks`. Chance gives 1."""
    targets = rows.targets()
    others = targets[np.take_along_axis(near.indexes, ranks, axis=1)]
    variance = max(float(targets.var(axis=0).sum()), 1e-9)
    return np.square(others - targets[near.queries, None]).sum(axis=2).mean(axis=1) / (2 * variance)


def _scaled_points(rows: Rows, columns: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Many columns are projected at random, which keeps distances roughly, and lines exactly."""
    positions, width = np.flatnonzero(columns), min(int(columns.sum()), _MOST_DIMENSIONS)
    axes = np.eye(width, dtype=np.float32)
    if len(positions) > width:
        axes = np.random.default_rng(0).standard_normal((len(positions), width), np.float32)
        axes /= math.sqrt(len(positions))
    # Pixels share one scale. Alone, those at a blank edge would be blown up.
    scale = max(
        float(np.nanmax(rows.values, initial=1e-30)), -float(np.nanmin(rows.values, initial=0))
    )
    points = np.zeros((len(rows), width), np.float32)
    for part in chunks(len(positions), _CHUNK_CELLS // len(rows)):
        values = rows.values[positions[part]]
        if rows.are_pixels:
            values = np.nan_to_num(values) / scale
            values -= values.mean(axis=1, keepdims=True)
        points += (values if rows.are_pixels else standardise(values)).T @ axes[part]
    return points


def _indicators(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Points whose squared distance is about the number of columns in which two rows differ."""
    random = np.random.default_rng(0)
    points = np.zeros((values.shape[1], _MOST_DIMENSIONS // 2), np.float32)
    for column in values:
        codes = dense_ranks(column)
        points += random.standard_normal((codes.max() + 1, points.shape[1]), np.float32)[codes]
    return points - points.mean(axis=0)


class _Clumps(NamedTuple):
    """The rows in a typical clump, how many times farther the next row is, and the sign."""

    size: float
    jump: float
    sign: Sign


def _find_clumps(rows: Rows, near: _Neighbours) -> _Clumps | None:
    """Finds rows that come in small clumps: noisy copies, or groups that no column names.

    A near neighbour proves nothing, as any dense sample has them. A clump is followed by more empty
    space than chance leaves, and shares its label more than the rows beyond that space do.
    """
    sizes, jumps = _clump_sizes(rows, near)
    share = float((sizes > 0).mean())
    if not _are_many(sizes > 0, _BY_CHANCE):
        return None
    nearest = _disagreement(rows, near, np.zeros((len(sizes), 1), np.intp))
    outside = np.where(
        sizes > 0, _disagreement(rows, near, sizes[:, None] + np.arange(_BEYOND)), nearest
    )
    inside = np.where(np.arange(near.indexes.shape[1]) < sizes[:, None], near.indexes, len(rows))
    clumps = dense_ranks(np.minimum(inside.min(axis=1), near.queries))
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
    return _Clumps(others + 1, float(np.median(jumps[sizes > 0])), Sign("near-copies", cause))


def _are_many(found: NDArray[np.bool_], usual: float) -> bool:
    """Whether they are a good share of the queries, and more than `usual` beyond doubt."""
    count = int(found.sum())
    by_chance = special.bdtrc(count - 1, len(found), usual)
    return bool(count >= _LEAST_SHARE * len(found) and by_chance < _FALSE_ALARMS)


def _clump_sizes(rows: Rows, near: _Neighbours) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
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


def _find_interpolation(rows: Rows, near: _Neighbours) -> Sign | None:
    """Finds rows that were made by interpolating between others, as SMOTE makes them.

    They form no clumps, but each lies on a straight line with two more, as measurements never do.
    """
    if near.discrete:
        return None
    points = near.points
    steps = (
        points[near.indexes[:, :_LINE_NEIGHBOURS]].astype(np.float64) - points[near.queries, None]
    )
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
    if share < _LEAST_IN_LINE or found.sum() < _FEWEST_IN_LINE:
        return None
    others = "others" if rows.in_training is None else "of the training data"
    return Sign(
        "interpolation",
        f"about {share:.0%} of the rows lie on a straight line with two {others}, as near-copies "
        "made by SMOTE or other interpolation do",
    )


def _find_stretches(rows: Rows, near: _Neighbours) -> Sign | None:
    """Finds stretches of consecutive rows that belong together, as the frames of a recording do.

    Such groups may overlap too much to show as clumps. But a row's nearest neighbour then lies next
    to it in the file, and shares its label more than the nearest rows from elsewhere do.
    """
    reach = near.indexes.shape[1] // 3
    is_close = np.abs(near.indexes - near.queries[:, None]) <= reach
    share = float(is_close[:, 0].mean())
    if share < _LEAST_CLOSE or share < _by_class(rows, near, reach) + _LEAST_EXCESS:
        return None
    nearest = _disagreement(rows, near, np.zeros((len(is_close), 1), np.intp))
    elsewhere = _disagreement(rows, near, is_close.argmin(axis=1)[:, None])
    if not forest.gap(nearest, elsewhere, near.queries // reach).reaches(_LEAST_STRETCH_GAP):
        return None
    return Sign(
        "stretches",
        f"consecutive rows are near-copies: {share:.0%} of the rows are most like one within "
        f"{reach} rows of them, and tend to share its label",
    )


def _by_class(rows: Rows, near: _Neighbours, reach: int) -> float:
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
