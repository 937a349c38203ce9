"""The sub-gamma curve lambda^2 v / (2 (1 - lambda c)) that lies just above some estimates."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize_scalar

from tfpacbayes.complexity import checks
from tfpacbayes.complexity.estimate import ComplexityEstimate


@dataclasses.dataclass(frozen=True, kw_only=True)
class SubGammaFit:
    """A fitted curve; call it with a lambda. Such a curve always exists, so it proves nothing.

    Attributes:
        v: The variance factor.
        c: The scale. The curve ends at lambda = 1 / c.
        slack: The largest ratio of the curve to a positive estimate; 1 is a perfect fit.
    """

    v: float
    c: float
    slack: float

    def __call__(self, lam: float) -> float:
        lam = checks.positive("lam", lam)
        if lam * self.c >= 1:
            raise ValueError(f"The curve needs lam below 1/c = {1 / self.c:g}, received {lam:g}.")
        return lam**2 * self.v / (2 * (1 - lam * self.c))


def fit_sub_gamma(estimates: Iterable[ComplexityEstimate]) -> SubGammaFit:
    """Of the sub-gamma curves on or above all `estimates`, returns the one with the least slack.

    ```python
    curve = fit_sub_gamma([draws.direct(lam) for lam in (1, 10, 100)])
    print(curve.v, curve.c, curve(50))
    ```

    Args:
        estimates: One method's finite estimates for one prior, at two or more values of lambda.
    """
    points = list(estimates)
    if not all(isinstance(point, ComplexityEstimate) for point in points):
        raise TypeError("Expected ComplexityEstimates, such as [draws.direct(x) for x in lams].")
    if len({point.lam for point in points}) < 2:
        raise ValueError("A fit of v and c needs estimates at two or more values of lam.")
    if len({(p.method, p.prior, p.loss, p.sample_size) for p in points}) > 1:
        raise ValueError(
            "The estimates differ in method, prior, loss or sample size. Fit each alone."
        )
    infinite = [point.lam for point in points if math.isinf(point.value)]
    if infinite:
        raise ValueError(
            f"The estimate at lam = {min(infinite):g} is infinite. Fit below that lam."
        )
    largest = max(point.lam for point in points)
    lams, values = np.array([(p.lam, p.value) for p in points if p.value > 0]).reshape(-1, 2).T
    if not len(values):
        return SubGammaFit(v=0.0, c=0.0, slack=1.0)

    def scale(z: float) -> float:
        # z = -log(1 - c * largest) resolves a pole just beyond the last lambda.
        return -math.expm1(-z) / largest

    def log_needed_v(z: float) -> np.ndarray:
        return np.asarray(np.log(values) - 2 * np.log(lams) + np.log(2 * (1 - lams * scale(z))))

    def log_slack(z: float) -> float:
        return float(np.ptp(log_needed_v(z)))

    # The slack is quasi-convex in c, so a local minimum is the global one.
    found = minimize_scalar(log_slack, bounds=(0, 25), method="bounded", options={"xatol": 1e-10})
    z = found.x if found.fun < log_slack(0) - 1e-9 else 0.0
    with np.errstate(over="ignore"):
        v, slack = np.exp([log_needed_v(z).max(), log_slack(z)])
    return SubGammaFit(v=float(v), c=scale(z), slack=float(slack))
