"""The nearest neighbours of a sample of the rows, among all the rows of other units.

Where the training data is joined, they are those of the counted rows among the training rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.diagnostics.column_kinds import ColumnKinds
from tfpacbayes.diagnostics.rows import Rows, chunks, numbered, standardised

_MOST_DIMENSIONS = 96
_MOST_NEIGHBOURS = 300
_FEWEST_NEIGHBOURS = 12
_NEIGHBOURHOODS = 20  # Fewer, larger clumps are the shape of a distribution, and not copies.
_MOST_PAIRS = 2**28
_QUERIES = (250, 1000)
_CHUNK_CELLS = 2**21
_MANY_DISCRETE = 20


class Neighbours(NamedTuple):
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


def find(rows: Rows, kinds: ColumnKinds) -> Neighbours | None:
    """None if there are too few rows or columns for nearness to mean anything."""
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
    points = _indicators(rows.values[others]) if discrete else _scaled(rows, continuous)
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
    return Neighbours(points, queries, nearest_first, np.sort(distances, axis=1), discrete)


def disagreement(rows: Rows, near: Neighbours, ranks: NDArray[np.intp]) -> np.ndarray:
    """How far each query's label is from those of its neighbours at `ranks`. Chance gives 1."""
    targets = rows.targets()
    others = targets[np.take_along_axis(near.indexes, ranks, axis=1)]
    variance = max(float(targets.var(axis=0).sum()), 1e-9)
    return np.square(others - targets[near.queries, None]).sum(axis=2).mean(axis=1) / (2 * variance)


def _scaled(rows: Rows, columns: NDArray[np.bool_]) -> NDArray[np.float32]:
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
        points += (values if rows.are_pixels else standardised(values)).T @ axes[part]
    return points


def _indicators(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Points whose squared distance is about the number of columns in which two rows differ."""
    random = np.random.default_rng(0)
    points = np.zeros((values.shape[1], _MOST_DIMENSIONS // 2), np.float32)
    for column in values:
        codes = numbered(column)
        points += random.standard_normal((codes.max() + 1, points.shape[1]), np.float32)[codes]
    return points - points.mean(axis=0)
