"""The betting bound on a fixed network's mean error over groups that it never saw."""

from __future__ import annotations

import dataclasses
import math

from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.bounds.theorems.rate import Rate
from tfpacbayes.bounds.theorems.wealth import STEPS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Betting(Binomial):
    """`sample_size` counts groups, and `empirical_error` is the mean of their error rates.

    Attributes:
        histogram: The share of the groups at each error rate, from `wealth.histogram`.
    """

    theorem = "betting"

    histogram: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        mean = math.fsum(step * share for step, share in enumerate(self.histogram)) / STEPS
        if max(abs(mean - self.empirical_error), abs(math.fsum(self.histogram) - 1)) > 1e-9:
            raise ValueError("The groups' errors do not add up to the observed error.")

    @property
    def rate(self) -> Rate:
        size = self.sample_size
        return Rate(count=size, mean=self.empirical_error, trials=size, histogram=self.histogram)

    def figures(self, delta: float) -> dict[str, str]:
        theorem = "Betting, on held-out groups (Ming, Shen and Wang 2026)"
        return {**super().figures(delta), "Theorem": theorem}
