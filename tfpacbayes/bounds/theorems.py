"""Upper bounds on the true risk of a randomised classifier, for a loss in [0, 1].

Each holds with probability at least 1 - delta over n independent examples, for all posteriors
at once, given a prior that was chosen without those examples.
"""

from __future__ import annotations

import math

from tfpacbayes.bounds.binary_kl import kl_inverse
from tfpacbayes.checks import check_count, check_delta

MIN_SAMPLE_SIZE = 8  # Maurer's theorem starts here.
_ROUND_UP = 1 + 2.0**-48  # Covers the few roundings in each formula below.


def maurer(empirical_risk: float, kl: float, n: int, delta: float) -> float:
    """Maurer (2004): kl_inverse(risk, (KL + log(2 sqrt(n) / delta)) / n). Certificates use it."""
    _check(empirical_risk, kl, n, delta)
    confidence = math.log(2 * math.sqrt(n)) - math.log(delta)
    return kl_inverse(empirical_risk, (float(kl) + confidence) / int(n) * _ROUND_UP)


def seeger(empirical_risk: float, kl: float, n: int, delta: float) -> float:
    """MacAulay's eq. 1: kl_inverse(risk, (KL + log(n / delta)) / (n - 1))."""
    _check(empirical_risk, kl, n, delta)
    return kl_inverse(empirical_risk, _seeger_complexity(kl, n, delta))


def mcallester(empirical_risk: float, kl: float, n: int, delta: float) -> float:
    """MacAulay's eq. 2: risk + sqrt((KL + log(n / delta)) / (2 (n - 1))). It may exceed 1."""
    _check(empirical_risk, kl, n, delta)
    return (float(empirical_risk) + math.sqrt(_seeger_complexity(kl, n, delta) / 2)) * _ROUND_UP


def rivasplata(empirical_risk: float, log_ratio: float, n: int, delta: float) -> float:
    """Rivasplata et al. (2020): Maurer's bound for one draw w, with log Q(w)/P(w) for the KL.

    The probability is over the draw too. The log-ratio may be negative.
    """
    _check(empirical_risk, abs(log_ratio), n, delta)
    confidence = (math.log(2 * math.sqrt(n)) - math.log(delta)) * _ROUND_UP
    return kl_inverse(empirical_risk, max(0, float(log_ratio) + confidence) / int(n) * _ROUND_UP)


def chernoff(observed: float, draws: int, delta: float) -> float:
    """Bounds the mean of `draws` independent variables in [0, 1] from their observed mean.

    Their means may differ (Hoeffding 1963, theorem 1), so each example may have its own draw.
    """
    check_delta(delta)
    check_count("draws", draws, minimum=1)
    return kl_inverse(observed, -math.log(delta) / int(draws) * _ROUND_UP)


def _seeger_complexity(kl: float, n: int, delta: float) -> float:
    return (float(kl) + math.log(n) - math.log(delta)) / (int(n) - 1) * _ROUND_UP


def _check(empirical_risk: float, kl: float, n: int, delta: float) -> None:
    if not 0 <= empirical_risk <= 1:
        raise ValueError(f"Expected an empirical risk in [0, 1], received {empirical_risk}.")
    if not kl >= 0:
        raise ValueError(f"Expected a KL divergence of at least 0, received {kl}.")
    check_count("the sample size n", n, minimum=MIN_SAMPLE_SIZE)
    check_delta(delta)
