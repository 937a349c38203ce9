"""Logistic or ridge regression, with its penalty chosen on the folds."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from scipy.special import log_softmax
from sklearn.linear_model import Ridge

from tfpacbayes.learners.tables.features import Floats, frozen_dense
from tfpacbayes.learners.tables.problem import Member, Problem

_PENALTIES: tuple[float, ...] = (500, 100, 20, 4, 0.8, 0.15, 0.03)
_PENALTIES_FOR_GROUPS = (10_000, 2500)  # Many rows may say little about a new group.
_MOST_WORK = 20_000_000  # Rows × classes × features, for one step.
# A linear model is an encoder's usual head, and the encoder has cost far more than its fit.
_EFFORT_AFTER_AN_ENCODER = 16
_FEWEST_ROWS = 2000
_SMALLEST_LOG = -30  # Smaller probabilities would be denormal numbers, which are slow.


def fit_linear(problem: Problem, rng: np.random.Generator | None = None) -> Member | None:
    """Lowers the penalty until the validation loss rises, and averages the folds' weights.

    Args:
        problem: The rows.
        rng: If given, it draws the one penalty to try.
    """
    scaled = problem.features.scaled
    width = scaled.shape[1]
    if not width:
        return None
    most_work = _MOST_WORK * (_EFFORT_AFTER_AN_ENCODER if problem.features.is_encoded else 1)
    most_rows = max(_FEWEST_ROWS, most_work // (problem.outputs * (width + 50)))
    penalties = _PENALTIES if problem.groups is None else _PENALTIES_FOR_GROUPS + _PENALTIES
    if rng is not None:
        penalties = (10 ** rng.uniform(-2, 3),)
    weights = np.zeros((len(problem.folds), width + 1, problem.outputs), np.float32)
    fits: list[tuple[float, float, Floats, np.ndarray]] = []
    for penalty in penalties:
        parts = []
        for index, fold in enumerate(problem.folds):
            rows = fold.train[:most_rows]
            given = scaled[rows], problem.targets(rows), problem.weights_of(rows), penalty
            solved = ridge(*given) if problem.regression else logistic(*given, weights[index])
            weights[index] = solved
            parts.append(scaled[fold.validation] @ weights[index, :-1] + weights[index, -1])
        scores = np.concatenate(parts)
        loss = problem.loss_as_fitted(scores)
        if fits and loss > fits[-1][0]:
            break
        fits.append((loss, penalty, scores, weights.mean(axis=0)))
    _, penalty, scores, mean = fits[-1]
    return Member(
        {"penalty": penalty},
        scores,
        lambda: frozen_dense(problem.features.tensors.scaled, mean[:-1], mean[-1]),
    )


def ridge(x: Floats | csr_matrix, targets: Floats, counts: Floats | None, penalty: float) -> Floats:
    """The kernel, with the bias as its last row."""
    model = Ridge(penalty, tol=1e-3).fit(x.astype(float, copy=False), targets[:, 0], counts)
    return np.append(model.coef_, model.intercept_).astype(np.float32)[:, None]


def logistic(
    x: Floats, targets: Floats, counts: Floats | None, penalty: float, start: Floats
) -> Floats:
    """The kernel, with the bias as its last row. scikit-learn would drop a fold's absent class."""
    counted = np.float32(1) if counts is None else counts[:, None]
    targets = counted * targets

    def loss_and_gradient(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights = flat.reshape(start.shape).astype(np.float32)
        log_probabilities = log_softmax(x @ weights[:-1] + weights[-1], axis=1)
        residuals = counted * np.exp(np.maximum(log_probabilities, _SMALLEST_LOG)) - targets
        pull = np.vstack([penalty * weights[:-1], 0.01 * weights[-1]])
        loss = np.sum(pull * weights) / 2 - np.sum(log_probabilities * targets, dtype=float)
        gradient = np.vstack([x.T @ residuals, residuals.sum(axis=0)]) + pull
        return loss / len(x), gradient.ravel().astype(float) / len(x)

    options = {"maxiter": 40, "ftol": 1e-5}
    found = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(start.shape)
