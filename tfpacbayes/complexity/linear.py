"""Corollary 1 of Adi et al.: the closed form for a linear model."""

from __future__ import annotations

import math

from tfpacbayes.complexity import checks
from tfpacbayes.complexity.estimate import ComplexityEstimate


def corollary_1(
    lam: float,
    *,
    sample_size: int,
    stddev: float,
    classes: int,
    features: int,
    lipschitz: float = math.sqrt(2),
    exact: bool = False,
) -> ComplexityEstimate:
    """The paper's expression for a linear model under the prior N(0, stddev^2).

    With u = (lam lipschitz stddev)^2 / sample_size, eq. 18 is -classes features log(1 - 8u), and
    eq. 17 integrates exactly to -(classes features / 2) log(1 - 4u). Each is infinite once its
    logarithm has no value. Both omit the variation between classes, so the true C can be larger.

    ```python
    print(corollary_1(100, sample_size=60_000, stddev=0.1, classes=10, features=784))
    ```

    Args:
        lam: The lambda of Alquier's theorem.
        sample_size: The size m of the training set.
        stddev: The prior's standard deviation.
        classes: The number of logits.
        features: The number of inputs.
        lipschitz: The loss's Lipschitz constant in the logits. The default fits NLL and hinge.
        exact: Integrate eq. 17 exactly, instead of using eq. 18 as printed.
    """
    lam, stddev = checks.positive("lam", lam), checks.positive("stddev", stddev)
    lipschitz = checks.positive("lipschitz", lipschitz)
    weights = checks.count("classes", classes, 2) * checks.count("features", features)
    u = (lam * lipschitz * stddev) ** 2 / checks.count("sample_size", sample_size)
    power, load = (weights / 2, 4 * u) if exact else (weights, 8 * u)
    return ComplexityEstimate(
        method="corollary_1_exact" if exact else "corollary_1",
        value=-power * math.log1p(-load) if load < 1 else math.inf,
        lam=lam,
        sample_size=sample_size,
        prior=f"Gaussian(stddev={stddev!r}) around zero",
        loss=f"{lipschitz:.4g}-Lipschitz",
    )
