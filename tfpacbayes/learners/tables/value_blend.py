"""Weighs the members' values so that few validation rows are missed by more than the tolerance."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from tfpacbayes.learners.tables.blend import Blend
from tfpacbayes.learners.tables.features import Floats
from tfpacbayes.learners.values import tolerance_for

Numbers = NDArray[np.float64]
# From misses in tolerances to their losses, and the derivatives of those.
_Loss = Callable[[Numbers], tuple[Numbers, Numbers]]

_SMALLEST_TOLERANCE = 1e-4
_SOFTNESS = 0.12  # Of the step at the tolerance, in tolerances.
# In units of the summed loss, so they matter only for few rows.
_PULL_TO_EQUAL_WEIGHTS = 3.0
_PULL_TO_THE_SMOOTH_FIT = 20.0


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
        pull = np.full(len(point), _PULL_TO_EQUAL_WEIGHTS)
        point = improve(point, _cauchy, tolerance_at(point), equal, pull)
    smooth = point
    for _ in range(5):
        size = max(tolerance, _SMALLEST_TOLERANCE) if tolerance else tolerance_at(point)
        pull = np.append(np.full(len(scores), _PULL_TO_THE_SMOOTH_FIT), _PULL_TO_EQUAL_WEIGHTS)
        point = improve(point, _soft_step, size, smooth, pull / min(size, 1))
    return Blend(point[:-1], point[-1:])


def _cauchy(misses: Numbers) -> tuple[Numbers, Numbers]:
    return np.log1p(misses**2), 2 * misses / (1 + misses**2)


def _soft_step(misses: Numbers) -> tuple[Numbers, Numbers]:
    above, below = expit((misses - 1) / _SOFTNESS), expit((-misses - 1) / _SOFTNESS)
    return above + below, (above * (1 - above) - below * (1 - below)) / _SOFTNESS
