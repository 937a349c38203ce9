"""log mean exp over prior draws, with its standard error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np


class DominantDrawWarning(UserWarning):
    """One prior draw carries most of an estimate, so more draws tend to raise it."""


class LogMean(NamedTuple):
    """The value, its jackknife standard error, and whether one term carries most of the mean."""

    value: float
    standard_error: float
    dominated: bool


def log_mean_exp(exponents: np.ndarray) -> LogMean:
    """Summarises at least two exponents, none of them negative, whether tiny or huge."""
    ordered = np.sort(exponents)
    top, draws = float(ordered[-1]), len(ordered)
    if top == math.inf:
        return LogMean(math.inf, math.inf, True)
    # expm1 and log1p keep the digits of exponents far below 1.
    excess = np.expm1(ordered - top)
    value = top + math.log1p(excess.mean())

    # The delta method would never report more than 1 nat, however far ahead the top draw is.
    without = np.empty(draws)
    without[:-1] = np.log1p((excess.sum() - excess[:-1]) / (draws - 1))
    without[-1] = ordered[-2] - top + math.log1p(np.expm1(ordered[:-1] - ordered[-2]).mean())
    scale = float(np.abs(without).max()) or 1.0
    error = math.sqrt(draws - 1) * float(np.std(without / scale)) * scale

    # Of two draws one always has half, hence the second threshold.
    share = 1 / (draws + excess.sum())
    return LogMean(max(value, 0.0), error, bool(share > max(0.5, 1.5 / draws)))
