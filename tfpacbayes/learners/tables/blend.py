"""Weighs the members' scores into calibrated logits, by their loss on the validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from tfpacbayes.learners.tables.features import Floats, Indices

_PULL_TO_EQUAL_WEIGHTS = 4.0  # In nats of the summed loss, so it matters only for few rows.
_PULL_TO_NO_BIAS = 2.0


class Blend(NamedTuple):
    """The outputs are `Σ weights[m] · scores[m] + bias`."""

    weights: NDArray[np.float64]
    bias: NDArray[np.float64]

    def outputs(self, scores: Sequence[Floats]) -> NDArray[np.float64]:
        """Combines the members' scores."""
        return np.tensordot(self.weights, scores, 1) + self.bias


def fit_blend(
    scores: Sequence[Floats],
    labels: Indices,
    weights: Floats | None = None,
    tilt: Floats | float = 0.0,
) -> Blend:
    """Minimises the log loss over weights that are not negative.

    Args:
        scores: Those of each member.
        labels: The rows' classes.
        weights: How much each row counts.
        tilt: It is added to the logits in the loss, and is no part of the result.
    """
    factors = np.array([_calibrate(member, labels, weights, tilt)[0] for member in scores])
    counts = np.ones(len(labels)) if weights is None else weights
    calibrated = np.array(scores) * factors[:, None, None]
    members, rows, classes = calibrated.shape
    start = np.concatenate([np.full(members, 1 / members), np.zeros(classes)])
    pull = np.repeat([_PULL_TO_EQUAL_WEIGHTS, _PULL_TO_NO_BIAS], [members, classes])

    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = np.tensordot(point[:members], calibrated, 1) + point[members:]
        log_probabilities = log_softmax(logits + tilt, axis=1)
        residuals = np.exp(log_probabilities)
        residuals[np.arange(rows), labels] -= 1
        residuals *= counts[:, None]
        loss = -np.sum(counts * log_probabilities[np.arange(rows), labels])
        gradient = np.concatenate([np.tensordot(calibrated, residuals, 2), residuals.sum(axis=0)])
        return loss + pull @ (point - start) ** 2 / 2, gradient + pull * (point - start)

    limits = [(0, None)] * members + [(None, None)] * classes
    best = minimize(loss_and_gradient, start, jac=True, bounds=limits, tol=1e-6).x
    return Blend(best[:members] * factors, best[members:])


def calibrated_loss(
    scores: Floats, labels: Indices, weights: Floats | None, tilt: Floats | float
) -> float:
    """The log loss of the scores at their best temperature: a less noisy guide than the error."""
    return _calibrate(scores, labels, weights, tilt)[1]


def log_loss(logits: Floats, labels: Indices, weights: Floats | None) -> float:
    """The mean negative log-likelihood."""
    each = log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return -float(np.average(each, weights=weights))


def _calibrate(
    scores: Floats, labels: Indices, weights: Floats | None, tilt: Floats | float
) -> tuple[float, float]:
    rows = len(labels) if weights is None else float(weights.sum())

    def loss(factor: float) -> float:
        # The penalty keeps the factor finite when the member makes no mistake.
        penalty = (factor - 1) ** 2 / (2 * rows)
        return log_loss(scores * float(factor) + tilt, labels, weights) + penalty

    found = minimize_scalar(loss, bounds=(0.05, 8), options={"xatol": 0.05})
    return float(found.x), float(found.fun)
