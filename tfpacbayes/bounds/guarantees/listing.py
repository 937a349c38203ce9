"""The guarantees in a certificate's statement, and the advice that goes with a loose one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from tfpacbayes.bounds.guarantees.guarantee import Guarantee

Derive = Callable[[Guarantee], Guarantee]
# A slice is too small if its bound is this far above what was seen. The advice aims at half.
_LOOSE = 0.1
_LARGEST_FACTOR = 1e6


def growth_needed(guarantee: Guarantee, wanted: float, derive: Derive) -> float | None:
    """How many times the examples would give the `wanted` bound, if the same were observed."""
    factor = 1.0
    while factor < _LARGEST_FACTOR:
        rates = tuple(rate.times(factor) for rate in guarantee.rates)
        if derive(dataclasses.replace(guarantee, rates=rates)).meets(wanted):
            return factor
        factor *= 1.05
    return None


def rounded_up(count: float) -> int:
    """To two significant digits."""
    unit = 10 ** max(0, math.floor(math.log10(max(count, 1))) - 1)
    return int(math.ceil(count / unit) * unit)


def remark(guarantee: Guarantee, derive: Derive, unit: str) -> str:
    """What was observed, and for a slice that is too small, what it would need."""
    observed = guarantee.observed
    if observed is None:
        return f"No {unit} of this kind were counted."
    text = f"Observed: {guarantee.shown(observed)}, on {guarantee.count:,} {unit}"
    text += " of the rarest class." if len(guarantee.rates) > 1 else "."
    if guarantee.measure == "slice_error" and guarantee.bound > observed + _LOOSE:
        factor = growth_needed(guarantee, observed + _LOOSE / 2, derive)
        if factor:
            needed = rounded_up(guarantee.count * factor)
            text += f" That is too few: a bound within 5 points would need about {needed:,}."
    return text
