"""The fixed set of values that a prior's scales may take, and the price of choosing among them.

A prior must not depend on the data, yet people and optimisers tune its scales on the data.
A union bound over every value they could have chosen makes that sound, however they searched.
"""

from __future__ import annotations

import decimal
import math
import numbers

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.checks import check_count

# Certificates depend on these three: changing one needs a new format version.
SMALLEST = 1e-6
LARGEST = 999.0
SIZE = 9 * 900  # Nine decades of three significant digits.
# The size, rounded up, of the space that the constants of `Wavelets` were chosen from.
WAVELET_DESIGNS = 2**69


def snap(value: float, name: str = "the scale") -> float:
    """Rounds to three significant digits. Raises ValueError outside the lattice's range."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        snapped = float(f"{float(value):.2e}")
        if SMALLEST <= snapped <= LARGEST:
            return snapped
    raise ValueError(f"Expected {name} between {SMALLEST:g} and {LARGEST:g}, received {value!r}.")


def nearest(value: float) -> float:
    """Returns the lattice point nearest to any non-negative value."""
    return snap(min(max(float(value), SMALLEST), LARGEST))


def round_down(value: float) -> float:
    """The largest lattice point that does not exceed a value in the lattice's range."""
    return snap(float(decimal.Context(3, decimal.ROUND_FLOOR).create_decimal(repr(value))))


def points_below_one() -> NDArray[np.float64]:
    """The lattice's points from `SMALLEST` to 0.999."""
    return np.outer(10.0 ** np.arange(-8, -2), np.arange(100, 1000)).ravel()


def selection_nats(*, scales: int, candidates: int) -> float:
    """The log of the number of priors that could have been chosen; it is added to the KL.

    Args:
        scales: How many values were chosen from the lattice.
        candidates: The size of the space of all other choices that define the prior.
    """
    check_count("scales", scales, minimum=0)
    check_count("candidates", candidates, minimum=1)
    return scales * math.log(SIZE) + math.log(candidates)
