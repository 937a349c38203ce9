"""Weighs the members' scores into calibrated logits or into a value, on the validation rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax

from tfpacbayes.learners.labels import tolerance_for
from tfpacbayes.learners.tables.features import Floats
from tfpacbayes.training.priors.training_side import Indices

Numbers = NDArray[np.float64]
# From misses in tolerances to their losses, and the derivatives of those.
_Loss = Callable[[Numbers], tuple[Numbers, Numbers]]

_SMALLEST_TOLERANCE = 1e-4
_SOFTNESS = 0.12  # Of the step at the tolerance, in tolerances.
# In units of the summed loss, so they matter only for few rows.
_PULL_TO_EQUAL_WEIGHTS, _PULL_TO_EQUAL_WEIGHTS_OF_VALUES = 4.0, 3.0
_PULL_TO_NO_BIAS, _PULL_TO_NO_BIAS_OF_SMALL_CLASSES = 2.0, 20.0
_PULL_TO_THE_SMOOTH_FIT = 20.0


class Blend(NamedTuple):
    """The outputs are `Σ weights[m] · scores[m] + bias`."""

    weights: Numbers
    bias: Numbers

    def outputs(self, scores: Sequence[Floats]) -> Numbers:
        """Combines the members' scores."""
        return np.tensordot(self.weights, scores, 1) + self.bias


def fit_blend(
    scores: Sequence[Floats],
    labels: Indices,
    weights: Floats | None = None,
    tilt: Floats | float = 0.0,
    *,
    has_small_classes: bool = False,
) -> Blend:
    """Minimises the log loss over weights that are not negative.

    Args:
        scores: Those of each member.
        labels: The rows' classes.
        weights: How much each row counts.
        tilt: It is added to the logits in the loss, and is no part of the result.
        has_small_classes: Whether a fold lacks much of a class, so that its bias there misleads.
    """
    factors = np.array([calibrate(member, labels, weights, tilt)[0] for member in scores])
    counts = np.ones(len(labels)) if weights is None else weights
    calibrated = np.array(scores) * factors[:, None, None]
    members, rows, classes = calibrated.shape
    start = np.concatenate([np.full(members, 1 / members), np.zeros(classes)])
    on_biases = _PULL_TO_NO_BIAS_OF_SMALL_CLASSES if has_small_classes else _PULL_TO_NO_BIAS
    pull = np.repeat([_PULL_TO_EQUAL_WEIGHTS, on_biases], [members, classes])

    def loss_and_gradient(point: Numbers) -> tuple[float, Numbers]:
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


def log_loss(logits: Floats, labels: Indices, weights: Floats | None) -> float:
    """The mean negative log-likelihood."""
    each = log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return -float(np.average(each, weights=weights))


def calibrate(
    scores: Floats, labels: Indices, weights: Floats | None, tilt: Floats | float
) -> tuple[float, float]:
    """The scores' best factor, and their log loss with it: a less noisy guide than the error."""
    rows = len(labels) if weights is None else float(weights.sum())

    def loss(factor: float) -> float:
        # The penalty keeps the factor finite when the member makes no mistake.
        penalty = (factor - 1) ** 2 / (2 * rows)
        return log_loss(scores * float(factor) + tilt, labels, weights) + penalty

    found = minimize_scalar(loss, bounds=(0.05, 8), options={"xatol": 0.05})
    return float(found.x), float(found.fun)


def fit_value_blend(
    scores: Sequence[Floats],
    labels: Floats,
    weights: Floats | None,
    *,
    tolerance: float | None,
    miss_share: float,
) -> Blend:
    """Fits a robust loss, and then moves from there towards the fewest misses.

    The second step matters where the noise is skewed: the narrowest interval that holds most
    labels is centred on neither their mean nor their median.
    """
    design = np.column_stack([*scores, np.ones(len(labels))]).astype(np.float64)
    counts = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    limits = [(0, None)] * len(scores) + [(None, None)]

    def tolerance_at(point: Numbers) -> float:
        found = tolerance_for(design @ point - labels, miss_share, counts)
        return max(found, _SMALLEST_TOLERANCE)

    def improve(
        start: Numbers, loss: _Loss, size: float, anchor: Numbers, pull: Numbers
    ) -> Numbers:
        def loss_and_gradient(point: Numbers) -> tuple[float, Numbers]:
            losses, slopes = loss((design @ point - labels) / size)
            away = point - anchor
            return (
                float(counts @ losses + pull @ away**2 / 2),
                counts * slopes @ design / size + pull * away,
            )

        return minimize(loss_and_gradient, start, jac=True, bounds=limits, tol=1e-8).x

    point = equal = np.append(np.full(len(scores), 1 / len(scores)), 0)
    for _ in range(2):
        pull = np.full(len(point), _PULL_TO_EQUAL_WEIGHTS_OF_VALUES)
        point = improve(point, _cauchy, tolerance_at(point), equal, pull)
    smooth = point
    for _ in range(5):
        size = max(tolerance, _SMALLEST_TOLERANCE) if tolerance else tolerance_at(point)
        pull = np.append(
            np.full(len(scores), _PULL_TO_THE_SMOOTH_FIT), _PULL_TO_EQUAL_WEIGHTS_OF_VALUES
        )
        point = improve(point, _soft_step, size, smooth, pull / min(size, 1))
    return Blend(point[:-1], point[-1:])


def _cauchy(misses: Numbers) -> tuple[Numbers, Numbers]:
    return np.log1p(misses**2), 2 * misses / (1 + misses**2)


def _soft_step(misses: Numbers) -> tuple[Numbers, Numbers]:
    above, below = expit((misses - 1) / _SOFTNESS), expit((-misses - 1) / _SOFTNESS)
    return above + below, (above * (1 - above) - below * (1 - below)) / _SOFTNESS
