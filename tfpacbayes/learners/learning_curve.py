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

from tfpacbayes.learners.task import LearningTask
from tfpacbayes.learners.validation import Forecast, GroupForecast, HeldOut, forecast_for
from tfpacbayes.training.priors.training_side import TrainingSide

_MEASURED_SHARES = (0.1, 0.25, 0.5)
_LARGEST_SHARE = 0.85
_FEWEST_FOR_A_CURVE = 100
# Error falls like a power of the size. Before any measurement the exponent is taken to be about
# 0.07 / √error, since a large error is usually noise, which more examples do not cure.
_USUAL_SLOPE = 0.07
_SLOPE_STDDEV = 0.2
_FLATTEST, _STEEPEST = 0.05, 1.2
# A few groups allow one measurement at most. Each new one brings new variety, so the fall is steep.
_MEASURED_SHARE_OF_FEW_GROUPS = 0.34
_FEWEST_GROUPS = 4
_SLOPE_FOR_FEW_GROUPS = 0.3
_USUAL_GROUPS = GroupForecast(error=0.2, correlation=0.3)
# A tolerance usually falls like this power of the size, and of the share that may miss it.
_SLOPE_OF_A_TOLERANCE = 0.18
_TAIL_OF_THE_MISSES = 0.35


def size_training_side(
    side: TrainingSide, task: LearningTask, validate: Callable[[int], HeldOut], most: int
) -> dict[str, list[float]]:
    """`grow_training_side` for the task's goal. `validate` tries a learner on so many units."""
    if task.seeks_tolerance:
        side.take(_size_for_a_tolerance(side, task, most))
        return {}
    return grow_training_side(
        side, lambda size: forecast_for(validate(size), task.goal), delta=task.delta, most=most
    )


def grow_training_side(
    side: TrainingSide,
    measure: Callable[[int], Forecast],
    *,
    delta: float,
    most: int | None = None,
) -> dict[str, list[float]]:
    """Takes rows or groups until more would loosen the bound that is forecast for the rest.

    Args:
        side: The examples. Afterwards, `side.size` is the size that was chosen.
        measure: Given a size, validates a learner on `side.take(size)`. It is called up to three
            times, with at most half of the units. A cheaper relative of the real learner will do.
        delta: The probability that the bound may fail.
        most: The most units that the learner can use.

    Returns:
        The curve that was measured, as the lists "rows" (or groups) and "validation_error".
    """
    limit = _limit(side, most)
    if side.grouped and side.total < _FEWEST_FOR_A_CURVE:
        size = _fewest_groups(side, limit)
        measured = measure(size)
        side.take(_best_of_few_groups(side, size, limit, measured, delta))
        return {"rows": [size], "validation_error": [measured.error]}
    # Where even the limit leaves plenty for the certificate, there is nothing to weigh.
    if side.total < _FEWEST_FOR_A_CURVE or limit <= _MEASURED_SHARES[1] * side.total:
        side.take(max(1, min(side.total // 2, limit)))
        return {}
    sizes: list[float] = []
    errors: list[float] = []
    best = limit
    for share in _MEASURED_SHARES:
        size = int(share * side.total)
        # One more measurement is worth a few examples more than the forecast asks for.
        if size > min(limit, 1.2 * best):
            break
        measured = measure(size)
        sizes.append(size)
        errors.append(measured.error)
        if len(sizes) > 1:
            candidates = np.linspace(size, limit, 64).astype(int)
            forecast = _forecast(np.array(sizes), np.array(errors), candidates)
            bounds = measured.bounds(forecast, side.total - candidates, delta)
            best = int(candidates[np.argmin(bounds)])
    side.take(best)
    return {"rows": sizes, "validation_error": errors}


def size_without_a_curve(side: TrainingSide, task: LearningTask, usual: int) -> int:
    """The usual number of units, or fewer where the certificate needs them more."""
    limit = max(1, min(usual, side.largest))
    if task.seeks_tolerance:
        return _size_for_a_tolerance(side, task, limit)
    if side.grouped and side.total < _FEWEST_FOR_A_CURVE:
        fewest = _fewest_groups(side, limit)
        return _best_of_few_groups(side, fewest, limit, _USUAL_GROUPS, task.delta)
    return limit


def _size_for_a_tolerance(side: TrainingSide, task: LearningTask, most: int) -> int:
    """The size that should certify the smallest tolerance. The optimum is too flat to measure."""
    miss_share, delta = task.goal.miss_share, task.delta
    # Even without a miss, the share can be certified on no fewer units than this.
    needed = math.ceil(math.log(delta / 2) / math.log1p(-miss_share))
    limit = min(_limit(side, most), max(side.total - needed, side.total // 10, 1))
    candidates = np.linspace(1, limit, 64).astype(int)
    left = side.total - candidates
    may_miss = betaincinv(miss_share * left, (1 - miss_share) * left + 1, delta) + 1e-12
    tolerances = candidates**-_SLOPE_OF_A_TOLERANCE * may_miss**-_TAIL_OF_THE_MISSES
    return int(candidates[np.argmin(tolerances)])


def _limit(side: TrainingSide, most: int | None) -> int:
    return max(1, min(side.largest, int(_LARGEST_SHARE * side.total), most or side.total))


def _fewest_groups(side: TrainingSide, limit: int) -> int:
    return min(limit, max(_FEWEST_GROUPS, int(_MEASURED_SHARE_OF_FEW_GROUPS * side.total)))


def _best_of_few_groups(
    side: TrainingSide, size: int, limit: int, measured: Forecast, delta: float
) -> int:
    candidates = np.arange(size, limit + 1)
    # So few groups can be right by luck.
    error = np.average([measured.error, _USUAL_GROUPS.error], weights=[size, _FEWEST_GROUPS])
    errors = error * (candidates / size) ** -_SLOPE_FOR_FEW_GROUPS
    return int(candidates[np.argmin(measured.bounds(errors, side.total - candidates, delta))])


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
