"""Kernel ridge regression on values or one-hot labels, with its settings chosen on the folds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.linalg import cho_factor, cho_solve

from tfpacbayes.layers.tables.computations import SMOOTHING
from tfpacbayes.layers.tables.keras_layers import TfKerasRadialBasis
from tfpacbayes.training.learners.tables.features import Floats, Indices, frozen_dense
from tfpacbayes.training.learners.tables.length_scales import likeliest_metric
from tfpacbayes.training.learners.tables.problem import Member, Problem

_MOST_CENTRES = 5000
_MOST_STORED = 4_000_000  # Centres × features.
_ROWS_FOR_SEARCH = 800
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


class _Settings(NamedTuple):
    metric: str = "equal"
    power: float = 0.5
    sharpness: float = 1.2
    ridge: float = 0.2


def fit_kernel(problem: Problem, rng: np.random.Generator | None = None) -> Member:
    """Searches for settings on a part of the rows, and fits as many rows as are affordable.

    Args:
        problem: The rows.
        rng: If given, it draws the settings.
    """
    metrics = _metrics(problem)
    scaled = problem.features.scaled
    centres = min(_MOST_CENTRES, _MOST_STORED // scaled.shape[1])
    if rng is None:
        settings = _search(problem, metrics)
    else:
        metric, power = str(rng.choice(list(metrics))), float(rng.choice(_Grid().powers))
        settings = _Settings(metric, power, 2 ** rng.uniform(-1.5, 2.5), 10 ** rng.uniform(-2, 0.6))
    parts = []
    for fold, weights in zip(problem.folds, metrics[settings.metric], strict=True):
        train = fold.train[:centres]
        points = scaled[train] * weights
        across = _squared_distances(scaled[fold.validation] * weights, points)
        parts.append(_score(problem, train, _squared_distances(points, points), across, settings))

    def attach() -> tf.Tensor:
        train = np.arange(min(centres, problem.rows))
        weights = np.mean(metrics[settings.metric], axis=0)
        points = scaled[train] * weights
        kernel, bias = _solve(problem, train, _squared_distances(points, points), settings)
        layer = TfKerasRadialBasis(units=len(train), power=settings.power, trainable=False)
        similarities = layer(problem.features.tensors.scaled)
        layer.set_weights([weights * settings.sharpness, points * settings.sharpness])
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


def _search(problem: Problem, metrics: dict[str, list[Floats]]) -> _Settings:
    """Changes one thing at a time, for as long as that lowers the validation loss."""
    scaled = problem.features.scaled
    trains = [fold.train[:_ROWS_FOR_SEARCH] for fold in problem.folds]
    validations = [fold.validation[:_ROWS_FOR_SEARCH] for fold in problem.folds]

    @functools.cache
    def distances(metric: str, fold: int) -> tuple[Floats, Floats]:
        points = scaled[trains[fold]] * metrics[metric][fold]
        others = scaled[validations[fold]] * metrics[metric][fold]
        return _squared_distances(points, points), _squared_distances(others, points)

    @functools.cache
    def loss(settings: _Settings) -> float:
        parts = [
            _score(problem, train, *distances(settings.metric, fold), settings)
            for fold, train in enumerate(trains)
        ]
        return problem.loss(np.concatenate(parts), np.concatenate(validations))

    return _descend(loss, list(metrics), _GRID_FOR_VALUES if problem.regression else _Grid())


def _descend(loss: Callable[[_Settings], float], metrics: list[str], grid: _Grid) -> _Settings:
    # A Gaussian kernel wants a smaller ridge, so it would seldom be reached by a single change.
    best = min(_Settings(), _Settings(power=1.0, ridge=0.03), key=loss)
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
    problem: Problem, train: Indices, within: Floats, across: Floats, settings: _Settings
) -> Floats:
    kernel, bias = _solve(problem, train, within, settings)
    return _similarities(across, settings) @ kernel + bias


def _solve(
    problem: Problem, train: Indices, distances: Floats, settings: _Settings
) -> tuple[Floats, Floats]:
    """The weights of a Dense layer on the similarities to the training rows."""
    targets = problem.targets(train) * (1 if problem.regression else _SCORE_SCALE)
    weights = problem.weights_of(train)
    bias = np.average(targets, axis=0, weights=weights)
    gram = _similarities(distances, settings)
    # Rounding can make a large float32 matrix indefinite, by an amount that grows with its size.
    ridge = settings.ridge + 1e-5 * len(train)
    least = _SMALLEST_RIDGE + 1e-5 * len(train)
    noise = ridge if weights is None else np.maximum(ridge / _counts(problem, train), least)
    gram[np.diag_indices(len(train))] += noise
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, targets - bias, check_finite=False), bias


def _squared_distances(rows: Floats, centres: Floats) -> Floats:
    distances = rows @ (-2 * centres.T)
    distances += np.sum(rows**2, axis=1, keepdims=True)
    distances += np.sum(centres**2, axis=1)
    return np.maximum(distances, 0, out=distances)


def _similarities(distances: Floats, settings: _Settings) -> Floats:
    """What `RadialBasis` computes."""
    exponents = distances * np.float32(settings.sharpness**2)
    exponents += SMOOTHING
    exponents **= settings.power
    np.minimum(exponents, _LARGEST_EXPONENT, out=exponents)
    return np.exp(np.negative(exponents, out=exponents), out=exponents)
