"""How much each feature matters to a Gaussian process, by its marginal likelihood."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, lapack
from scipy.optimize import minimize

from tfpacbayes.layers.table_models import SMOOTHING
from tfpacbayes.learners.tables.features import Floats

Numbers = NDArray[np.float64]

_POWER = 0.85
_FIRST_RIDGE = 0.1
_PRIOR_STDDEV = 1.5  # Of each logarithm, around its start.
_STEPS = 15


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
