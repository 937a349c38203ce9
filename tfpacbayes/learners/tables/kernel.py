"""Kernel ridge regression on values or one-hot labels, with its settings chosen on the folds.

The exported machine stands on drawn centres in place of the rows, as in Nyström's method. That
also affords more rows. On few rows the exact one predicts alike and is quicker, so it validates.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.linalg import blas, cho_factor, cho_solve

from tfpacbayes.data.groups import FEWEST_ROWS
from tfpacbayes.layers.table_models import SMOOTHING, TfKerasRadialBasis
from tfpacbayes.learners.tables.features import Floats, frozen_dense
from tfpacbayes.learners.tables.kernel_statistics import draw_centres, likeliest_metric
from tfpacbayes.learners.tables.problem import Member, Problem
from tfpacbayes.learners.validation import Fold
from tfpacbayes.training.priors.training_side import Indices

_MOST_CENTRES, _MOST_CENTRES_IN_A_FOLD = 5000, 3500
_MOST_STORED = 4_000_000  # Centres × features.
_CENTRES_FOR_A_ROW = 3  # With fewer, drawn centres fit less well than the rows themselves.
_MOST_ROWS = 20_000
_ROWS_AT_ONCE = 2500
_JITTER = 1e-3  # Keeps the weights of close centres small enough for float32.
_ROWS_FOR_SEARCH, _ROWS_FOR_A_SECOND_SEARCH = 800, 4000
_SCORE_SCALE = np.float32(6)  # Brings fitted one-hot labels to about the size of logits.
_LARGEST_EXPONENT = 20  # Products of smaller similarities would be denormal, which is slow.
_ROWS_FOR_THE_LIKELIHOOD = 320
_SMALLEST_RIDGE = 0.002


class _Grid(NamedTuple):
    powers: tuple[float, ...] = (0.5, 1.0)  # Laplace's kernel, and Gauss's.
    sharpnesses: tuple[float, ...] = (0.35, 0.7, 1.2, 2.0, 3.5, 6.0)
    ridges: tuple[float, ...] = (0.003, 0.03, 0.2, 1.0, 4.0)


# A value tells more than a class, so finer settings can be told apart.
_GRID_FOR_VALUES = _Grid(
    powers=(0.5, 0.75, 1.0),
    sharpnesses=(0.1, 0.2, 0.35, 0.5, 0.7, 1.2, 2.0, 3.5, 6.0),
    ridges=(0.002, 0.01, 0.03, 0.08, 0.2, 1.0, 4.0),
)


class _KernelSettings(NamedTuple):
    metric: str = "equal"
    power: float = 0.5
    sharpness: float = 1.2
    ridge: float = 0.2


def fit_kernel(problem: Problem, rng: np.random.Generator | None = None) -> Member | None:
    """Searches for settings on a part of the rows, and fits as many rows as are affordable.

    Args:
        problem: The rows.
        rng: If given, it draws the settings.

    Returns:
        None without features, or if so few rows differ that their density would be theirs alone.
    """
    scaled, owners = problem.features.scaled, problem.features.owners[:_MOST_ROWS]
    if not scaled.size:
        return None
    distinct = len(np.unique(scaled[:_MOST_CENTRES], axis=0))
    if distinct < 2 * FEWEST_ROWS or len(np.unique(owners)) < FEWEST_ROWS:
        return None
    metrics = _metrics(problem)
    centres = min(_MOST_CENTRES, _MOST_STORED // scaled.shape[1])
    if rng is None:
        settings = _search(problem, metrics)
    else:
        metric, power = str(rng.choice(list(metrics))), float(rng.choice(_Grid().powers))
        settings = _KernelSettings(
            metric, power, 2 ** rng.uniform(-1.5, 2.5), 10 ** rng.uniform(-2, 0.6)
        )
    parts = []
    for fold, weights in zip(problem.folds, metrics[settings.metric], strict=True):
        others = scaled[fold.validation] * weights
        if len(fold.train) <= centres:
            points = scaled[fold.train] * weights
            distances = _squared_distances(points, points), _squared_distances(others, points)
            parts.append(_score(problem, fold.train, *distances, settings))
        else:
            count = min(centres, _MOST_CENTRES_IN_A_FOLD)
            drawn, kernel, bias = _on_drawn_centres(problem, fold.train, weights, count, settings)
            parts.append(_similarities(_squared_distances(others, drawn), settings) @ kernel + bias)

    def attach() -> tf.Tensor:
        weights = np.mean(metrics[settings.metric], axis=0)
        count = min(centres, _CENTRES_FOR_A_ROW * distinct)
        every = np.arange(problem.rows)
        drawn, kernel, bias = _on_drawn_centres(problem, every, weights, count, settings)
        layer = TfKerasRadialBasis(units=count, power=settings.power, trainable=False)
        similarities = layer(problem.features.tensors.scaled)
        layer.set_weights([weights * settings.sharpness, drawn * settings.sharpness])
        return frozen_dense(similarities, kernel, bias)

    return Member(settings._asdict(), np.concatenate(parts), attach)


def _metrics(problem: Problem) -> dict[str, list[Floats]]:
    """Ways to weigh the features, for each fold. Under each, two rows are about 1 apart."""
    features, folds = problem.features, len(problem.folds)
    variances = features.scaled[:_MOST_CENTRES].var(axis=0)
    relevance = [used / np.maximum(variances, 0.1) for used in problem.relevance]
    found = {
        "equal": [np.ones_like(variances)] * folds,
        "mild relevance": [np.sqrt(weights) for weights in relevance],
        "relevance": relevance,
    }
    if not features.is_table:  # Pixels, say, share a unit, and one that hardly varies says little.
        stddevs = features.raw[:_MOST_CENTRES].std(axis=0, dtype=float)
        found["own units"] = [stddevs[features.sources]] * folds

    def normalise(weights: Floats) -> Floats:
        return (weights / np.sqrt(2 * variances @ weights**2 or 1)).astype(np.float32)

    if problem.regression:
        found["likelihood"] = _likeliest(problem, list(map(normalise, found["mild relevance"])))
    return {name: list(map(normalise, by_fold)) for name, by_fold in found.items()}


def _likeliest(problem: Problem, starts: list[Floats]) -> list[Floats]:
    rng, found = np.random.default_rng(problem.seed), []
    for fold, start in zip(problem.folds, starts, strict=True):
        rows = rng.permutation(fold.train)[:_ROWS_FOR_THE_LIKELIHOOD]
        given = problem.features.scaled[rows], problem.labels[rows], _counts(problem, rows)
        found.append(likeliest_metric(*given, start))
    return found


def _counts(problem: Problem, rows: Indices) -> Floats:
    weights = problem.weights_of(rows)
    return np.ones(len(rows), np.float32) if weights is None else weights.clip(min=1e-6)


def _search(problem: Problem, metrics: dict[str, list[Floats]]) -> _KernelSettings:
    """More rows suit a sharper kernel, so a large table goes on with more of them, in one fold."""
    grid = _GRID_FOR_VALUES if problem.regression else _Grid()
    loss = _validation_loss(problem, metrics, problem.folds, _ROWS_FOR_SEARCH)
    # A Gaussian kernel wants a smaller ridge, so it would seldom be reached by a single change.
    gaussian = _KernelSettings(power=1.0, ridge=0.03)
    best = _descend(loss, min(_KernelSettings(), gaussian, key=loss), list(metrics), grid)
    if problem.rows < _ROWS_FOR_A_SECOND_SEARCH:
        return best
    loss = _validation_loss(problem, metrics, problem.folds[:1], _ROWS_FOR_A_SECOND_SEARCH)
    start = min(best, gaussian._replace(metric=best.metric), key=loss)
    return _descend(loss, start, list(metrics), grid)


def _validation_loss(
    problem: Problem, metrics: dict[str, list[Floats]], folds: list[Fold], rows: int
) -> Callable[[_KernelSettings], float]:
    scaled = problem.features.scaled
    trains = [fold.train[:rows] for fold in folds]
    validations = [fold.validation[:rows] for fold in folds]

    @functools.cache
    def distances(metric: str, fold: int) -> tuple[Floats, Floats]:
        points = scaled[trains[fold]] * metrics[metric][fold]
        others = scaled[validations[fold]] * metrics[metric][fold]
        return _squared_distances(points, points), _squared_distances(others, points)

    @functools.cache
    def loss(settings: _KernelSettings) -> float:
        parts = [
            _score(problem, train, *distances(settings.metric, fold), settings)
            for fold, train in enumerate(trains)
        ]
        return problem.loss(np.concatenate(parts), np.concatenate(validations))

    return loss


def _descend(
    loss: Callable[[_KernelSettings], float], best: _KernelSettings, metrics: list[str], grid: _Grid
) -> _KernelSettings:
    """Changes one thing at a time, for as long as that lowers the loss."""
    while True:
        start = best
        best = min([best, *(best._replace(metric=metric) for metric in metrics)], key=loss)
        best = min([best, *(best._replace(power=power) for power in grid.powers)], key=loss)
        near = _neighbours(grid.sharpnesses, best.sharpness)
        best = min([best, *(best._replace(sharpness=value) for value in near)], key=loss)
        near = _neighbours(grid.ridges, best.ridge)
        best = min([best, *(best._replace(ridge=value) for value in near)], key=loss)
        if best == start:
            return best


def _neighbours(grid: tuple[float, ...], value: float) -> tuple[float, ...]:
    position = grid.index(value)
    return grid[max(0, position - 1) : position + 2]


def _score(
    problem: Problem, train: Indices, within: Floats, across: Floats, settings: _KernelSettings
) -> Floats:
    targets, bias, noise = _targets(problem, train, settings)
    gram = _similarities(within, settings)
    gram[np.diag_indices(len(train))] += noise
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return _similarities(across, settings) @ cho_solve(factor, targets, check_finite=False) + bias


def _on_drawn_centres(
    problem: Problem, train: Indices, metric: Floats, count: int, settings: _KernelSettings
) -> tuple[Floats, Floats, Floats]:
    """The centres, and a Dense layer on their similarities, with the kernel (KᵀN⁻¹K + C)⁻¹KᵀN⁻¹y.

    K holds the similarities of the rows to the centres, C those among the centres, and N the noise.
    """
    train = train[:_MOST_ROWS]
    points, owners = problem.features.scaled[train] * metric, problem.features.owners[train]
    classes = np.zeros_like(train) if problem.regression else problem.labels[train]
    centres = draw_centres(points, classes, owners, count, np.random.default_rng(problem.seed))
    targets, bias, noise = _targets(problem, train, settings)
    gram = _similarities(_squared_distances(centres, centres), settings).astype(float)
    gram[np.diag_indices(len(centres))] += _JITTER + 1e-6 * len(centres)
    moments = np.zeros((len(centres), problem.outputs))
    for start in range(0, len(points), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        root = np.sqrt(noise[rows, None], dtype=float)
        across = _similarities(_squared_distances(points[rows], centres), settings) / root
        gram = blas.dsyrk(1.0, across.T, 1.0, gram.T, overwrite_c=True).T
        moments += across.T @ (targets[rows] / root)
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return centres, cho_solve(factor, moments, check_finite=False).astype(np.float32), bias


def _targets(
    problem: Problem, rows: Indices, settings: _KernelSettings
) -> tuple[Floats, Floats, Floats]:
    """The rows' centred targets, their mean, and the variance of each row's noise."""
    targets = problem.targets(rows) * (1 if problem.regression else _SCORE_SCALE)
    bias = np.average(targets, axis=0, weights=problem.weights_of(rows))
    # Rounding can make a large float32 matrix indefinite, by an amount that grows with its size.
    rounding = 1e-5 * min(len(rows), _MOST_CENTRES)
    noise = (settings.ridge + rounding) / _counts(problem, rows)
    return targets - bias, bias, np.maximum(noise, _SMALLEST_RIDGE + rounding)


def _squared_distances(rows: Floats, centres: Floats) -> Floats:
    distances = rows @ (-2 * centres.T)
    distances += np.sum(rows**2, axis=1, keepdims=True)
    distances += np.sum(centres**2, axis=1)
    return np.maximum(distances, 0, out=distances)


def _similarities(distances: Floats, settings: _KernelSettings) -> Floats:
    """What `RadialBasis` computes."""
    exponents = distances * np.float32(settings.sharpness**2)
    exponents += SMOOTHING
    exponents **= settings.power
    np.minimum(exponents, _LARGEST_EXPONENT, out=exponents)
    return np.exp(np.negative(exponents, out=exponents), out=exponents)
