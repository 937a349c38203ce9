"""Tests whether new losses contradict a bound on their mean. Both hold at every sample size."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

_STAKES = np.geomspace(0.01, 0.99, 12)


def binomial_p_value(mistakes: int, count: int, bound: float) -> float:
    """The chance of at least so many independent mistakes, if their rate is at most `bound`."""
    return float(stats.binom.sf(mistakes - 1, count, min(1.0, bound)))


def betting_p_value(
    losses: NDArray[np.float64], weights: NDArray[np.float64], bound: float
) -> float:
    """The same for independent pairs with 0 <= loss <= weight <= 1, if E loss <= bound E weight.

    Each factor 1 + stake (loss / bound - weight) is then positive, with a mean of at most 1. So is
    their product, and its average over the stakes; Markov's inequality does the rest.
    """
    if bound <= 0:
        return float(not losses.any())
    logs = [np.log1p(stake * (losses / bound - weights)).sum() for stake in _STAKES]
    return math.exp(min(0.0, math.log(len(_STAKES)) - special.logsumexp(logs)))
