"""Draws a kernel machine's centres from a density, since an export must not hold the rows.

The density is a mixture of Gaussians. Each is fitted to a cell of neighbouring rows, which has too
many for one of them to decide its mean or an axis.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfpacbayes.data.anonymity import FEWEST_ROWS, Owners, most_axes, reined_in
from tfpacbayes.learners.tables.features import Floats, Indices

_ROWS_IN_A_CELL = 20
_POWER_STEPS = 6


def draw_centres(
    points: Floats, classes: Indices, owners: Owners, count: int, rng: np.random.Generator
) -> Floats:
    """`count` points, as dense as the distinct ones that are given.

    Args:
        points: The rows, in the kernel's metric.
        classes: A cell has one of these, unless that one is rare.
        owners: A cell has the rows of several.
        count: Each cell gets its share of this.
        rng: Draws them.
    """

    def is_enough(rows: Indices) -> bool:
        return len(rows) >= _ROWS_IN_A_CELL and len(np.unique(owners[rows])) >= FEWEST_ROWS

    def cells(rows: Indices) -> Iterator[Indices]:
        """Cuts across the longest axis, at the mean if that leaves enough on both sides."""
        places = _along_the_longest_axis(points[rows], rng)
        fewest = max(_ROWS_IN_A_CELL, len(rows) // 10)
        cut = int(np.clip(np.sum(places < 0), fewest, len(rows) - fewest))
        halves = np.split(rows[np.argsort(places)], [cut])
        if all(map(is_enough, halves)):
            for half in halves:
                yield from cells(half)
        else:
            yield rows

    distinct = np.unique(points, axis=0, return_index=True)[1]
    parts = sorted((distinct[classes[distinct] == c] for c in np.unique(classes)), key=len)
    large = list(filter(is_enough, parts))
    rest = np.setdiff1d(distinct, np.concatenate([distinct[:0], *large]))
    if large and not is_enough(rest):
        rest = np.append(rest, large.pop(0))
    found = [cell for rows in (*large, rest) for cell in cells(rows)]
    shares = np.diff(np.cumsum([0, *map(len, found)]) * count // len(distinct))
    drawn = [_draw(points[cell], share, rng) for cell, share in zip(found, shares, strict=True)]
    return np.concatenate(drawn, dtype=np.float32)


def _along_the_longest_axis(points: Floats, rng: np.random.Generator) -> Floats:
    centred = points - points.mean(axis=0)
    places = rng.standard_normal(len(points), np.float32)
    for _ in range(_POWER_STEPS):
        places = centred @ (places @ centred)
        places /= np.abs(places).max() or 1
    return places


def _draw(points: Floats, count: int, rng: np.random.Generator) -> np.ndarray:
    """The covariance is that along a few principal axes, and diagonal beside them."""
    middle = np.median(points, axis=0).astype(float)
    offsets = reined_in(points - middle)
    mean = offsets.mean(axis=0)
    offsets = (offsets - mean) / np.sqrt(len(points))
    _, sizes, axes = np.linalg.svd(offsets, full_matrices=False)
    factors = (sizes[:, None] * axes)[: most_axes(len(points))]
    beside = np.sqrt(np.maximum(np.sum(offsets**2, axis=0) - np.sum(factors**2, axis=0), 0))
    along = rng.normal(size=(count, len(factors))) @ factors
    return middle + mean + along + beside * rng.normal(size=along.shape)
