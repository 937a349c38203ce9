"""Sizes the training side: more examples lower the error, and leave fewer to prove it.

The rule reads only examples that it has taken, and the total. So its choice costs nothing in the
certificate, and a poor forecast can only loosen the bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from tfpacbayes.training.priors.training_side import TrainingSide

_MEASURED_SHARES = (0.1, 0.25, 0.5)
_LARGEST_SHARE = 0.85
_FEWEST_FOR_A_CURVE = 100
# Error falls like a power of the size. Before any measurement the exponent is taken to be about
# 0.07 / √error, since a large error is usually noise, which more examples do not cure.
_USUAL_SLOPE = 0.07
_SLOPE_STDDEV = 0.2
_FLATTEST, _STEEPEST = 0.05, 1.2


def grow_training_side(
    side: TrainingSide,
    estimate_error: Callable[[int], float],
    *,
    delta: float,
    most: int | None = None,
) -> dict[str, list[float]]:
    """Takes examples until more would loosen the binomial bound that is forecast for the rest.

    ```python
    curve = grow_training_side(side, lambda rows: cross_validate(*side.take(rows)), delta=0.05)
    x, y = side.take(side.size)
    ```

    Args:
        side: The examples. Afterwards, `side.size` is the size that was chosen.
        estimate_error: Given a size, returns the validated error of a learner on
            `side.take(size)`. It is called up to three times, with at most half of the examples.
            A cheaper relative of the real learner will do.
        delta: The probability that the bound may fail.
        most: The most examples that the learner can use.

    Returns:
        The curve that was measured, as the lists "rows" and "validation_error".
    """
    limit = min(side.largest, int(_LARGEST_SHARE * side.total), most or side.total)
    half = max(1, min(side.total // 2, limit))
    # Where even the limit leaves plenty for the certificate, there is nothing to weigh.
    if side.total < _FEWEST_FOR_A_CURVE or limit <= _MEASURED_SHARES[1] * side.total:
        side.take(half)
        return {}
    sizes: list[float] = []
    errors: list[float] = []
    best = limit
    for share in _MEASURED_SHARES:
        size = int(share * side.total)
        # One more measurement is worth a few examples more than the forecast asks for.
        if size > min(limit, 1.2 * best):
            break
        sizes.append(size)
        errors.append(float(estimate_error(size)))
        if len(sizes) > 1:
            candidates = np.linspace(size, limit, 64).astype(int)
            forecast = _forecast(np.array(sizes), np.array(errors), candidates)
            left = side.total - candidates
            bounds = betaincinv(forecast * left + 1, (1 - forecast) * left, 1 - delta)
            best = int(candidates[np.argmin(bounds)])
    side.take(best)
    return {"rows": sizes, "validation_error": errors}


def _forecast(
    sizes: NDArray[np.float64], errors: NDArray[np.float64], candidates: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The error at each candidate size, by a power law whose slope is shrunk to the usual one."""
    errors = (errors * sizes + 0.5) / (sizes + 1)  # Seeing no mistake does not mean making none.
    # The precision of log(error) is about the number of mistakes, until the law's misfit limits it.
    precisions = 1 / ((1 - errors) / (errors * sizes) + 0.03**2)
    log_sizes = np.log(sizes) - np.average(np.log(sizes), weights=precisions)
    usual = _USUAL_SLOPE / math.sqrt(errors[-1])
    trust = (_SLOPE_STDDEV + usual / 2) ** -2
    fall = -np.sum(precisions * log_sizes * np.log(errors))
    slope = (fall + trust * usual) / (np.sum(precisions * log_sizes**2) + trust)
    # Curves flatten, so one that is flat already is continued at a part of its slope.
    slope = np.clip(slope * min(1, 0.7 + abs(slope)), _FLATTEST, _STEEPEST)
    return errors[-1] * (candidates / sizes[-1]) ** -slope
