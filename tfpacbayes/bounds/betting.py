"""An upper bound on the mean of independent losses in [0, 1], by betting against each mean.

Staking a share b on each loss l multiplies a gambler's wealth by 1 - b + b (1 - l) / (1 - m). If m
is the true mean, then not even the best b in hindsight reaches 1 / delta, except with probability
delta (Ming, Shen and Wang 2026). So the order of the losses plays no part.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

STEPS = 100
_STAKES = 1 / (1 + np.geomspace(1e-6, 1e5, 300))[:, None]
_ROUNDING = 1e-9  # In nats for each loss; far above the error of the sum.


def histogram(losses: NDArray[np.float64], uncounted: float = 0.0) -> tuple[float, ...]:
    """The share of the losses at 0, 0.01, ... up to 1, without the last zeros.

    Each is split between its two neighbours so that its mean stays, which can only lower the
    wealth. So can `uncounted`, the losses of copies: they become that many more losses of 1.
    """
    below = np.minimum((losses * STEPS).astype(int), STEPS - 1)
    above = losses * STEPS - below
    counts = np.bincount(below, 1 - above, STEPS + 1) + np.bincount(below + 1, above, STEPS + 1)
    counts[-1] += uncounted
    return tuple(np.trim_zeros(counts / max(1, len(losses)), "b").tolist())


def betting_bound(shares: Sequence[float], n: int, delta: float) -> float:
    """The least mean that the best stake refutes, for n losses with this `histogram`."""
    steps = np.flatnonzero(shares)
    weights, kept = np.asarray(shares)[steps], 1 - steps / STEPS
    needed = -math.log(delta) / n + _ROUNDING
    low, high, stakes = 0.0, 1.0, _STAKES
    for _ in range(44):
        middle = (low + high) / 2
        refutes = np.log1p(stakes * (kept / (1 - middle) - 1)) @ weights >= needed
        if refutes.any():  # The other stakes cannot refute a lower mean either.
            high, stakes = middle, stakes[refutes]
        else:
            low = middle
    return high
