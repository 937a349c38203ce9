"""What a kernel machine takes from the rows' distribution: its centres, and its length scales.

An export must not hold the rows, so the centres are drawn from a mixture of Gaussians. Each is
fitted to a cell of neighbouring rows, which has too many for one of them to decide its mean or an
axis. The length scales are those that a Gaussian process finds likeliest.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, lapack
from scipy.optimize import minimize

from tfpacbayes.data.anonymity import clip_lengths, most_axes
from tfpacbayes.data.groups import FEWEST_ROWS, Owners
from tfpacbayes.layers.table_models import SMOOTHING
from tfpacbayes.learners.tables.features import Floats
from tfpacbayes.training.priors.training_side import Indices

_ROWS_IN_A_CELL = 20
_POWER_STEPS = 6

Numbers = NDArray[np.float64]

_POWER = 0.85
_FIRST_RIDGE = 0.1
_PRIOR_STDDEV = 1.5  # Of each logarithm, around its start.
_STEPS = 15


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
    offsets = clip_lengths(points - middle)
    mean = offsets.mean(axis=0)
    offsets = (offsets - mean) / np.sqrt(len(points))
    _, sizes, axes = np.linalg.svd(offsets, full_matrices=False)
    factors = (sizes[:, None] * axes)[: most_axes(len(points))]
    beside = np.sqrt(np.maximum(np.sum(offsets**2, axis=0) - np.sum(factors**2, axis=0), 0))
    along = rng.normal(size=(count, len(factors))) @ factors
    return middle + mean + along + beside * rng.normal(size=along.shape)


def likeliest_metric(x: Floats, y: Floats, weights: Floats, start: Floats) -> Floats:
    """The factors of the features in `RadialBasis` under which these labels are likeliest.

    Args:
        x: The features of a few hundred rows.
        y: Their labels.
        weights: A row's noise has a variance in inverse proportion to its weight.
        start: The factors that are expected beforehand.
    """
    first = np.log(np.append(start.astype(float) + 1e-6, _FIRST_RIDGE))
    labels = (y - np.average(y, weights=weights)).astype(float)

    def loss_and_gradient(logs: Numbers) -> tuple[float, Numbers]:
        loss, gradient = negative_log_likelihood(logs, x, labels, weights)
        away = (logs - first) / _PRIOR_STDDEV
        return loss + float(away @ away) / 2, gradient + away / _PRIOR_STDDEV

    limits = [(None, 4)] * len(start) + [(-7, 4)]
    options = {"maxiter": _STEPS, "maxfun": _STEPS + 5, "ftol": 1e-4}
    best = minimize(loss_and_gradient, first, jac=True, bounds=limits, options=options).x
    return np.exp(best[:-1]).astype(np.float32)


def negative_log_likelihood(
    logs: Numbers, x: Floats, labels: Numbers, weights: Floats
) -> tuple[float, Numbers]:
    """(n · log(yᵀK⁻¹y) + log |K|) / 2, in which the best amplitude is implied, and its gradient.

    `logs` are those of the features' factors, and last that of the ridge.
    """
    points, noise = x * np.exp(logs[:-1]), np.exp(logs[-1]) / weights
    squares = np.sum(points**2, axis=1)
    distances = np.maximum(squares + squares[:, None] - 2 * points @ points.T, 0) + SMOOTHING
    exponents = np.minimum(distances**_POWER, 40)
    similarities = np.exp(-exponents)
    factor, _ = cho_factor(similarities + np.diag(noise), lower=True, check_finite=False)
    inverse = np.tril(lapack.dpotri(factor, lower=True)[0])
    inverse += np.tril(inverse, -1).T
    solved = inverse @ labels
    fit = labels @ solved + 1e-12
    loss = len(labels) * np.log(fit) / 2 + np.log(factor.diagonal()).sum()
    by_entry = (inverse - np.outer(solved, solved * len(labels) / fit)) / 2
    by_distance = -_POWER * by_entry * similarities * exponents / distances
    by_factor = 4 * (by_distance.sum(axis=1) @ points**2 - np.sum(by_distance @ points * points, 0))
    return float(loss), np.append(by_factor, by_entry.diagonal() @ noise)
