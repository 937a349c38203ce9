"""The two bounds in MacAulay's paper. Both are looser than Maurer's, which certificates use."""

from __future__ import annotations

import math

from tfpacbayes.bounds.binary_kl import kl_inverse
from tfpacbayes.bounds.theorems.evidence import ROUND_UP
from tfpacbayes.bounds.theorems.maurer import check_arguments


def seeger(empirical_risk: float, kl: float, n: int, delta: float) -> float:
    """MacAulay's eq. 1: kl_inverse(risk, (KL + log(n / delta)) / (n - 1)).

    Example:
        seeger(0.048, 7740, 60_000, 0.05)  # 0.232

    Args:
        empirical_risk: The posterior's mean loss on the sample, in [0, 1].
        kl: KL(posterior || prior), in nats.
        n: The number of examples.
        delta: The probability that the bound fails.
    """
    check_arguments(empirical_risk, kl, n, delta)
    return kl_inverse(empirical_risk, _complexity(kl, n, delta))


def mcallester(empirical_risk: float, kl: float, n: int, delta: float) -> float:
    """MacAulay's eq. 2: risk + sqrt((KL + log(n / delta)) / (2 (n - 1))). It may exceed 1.

    Example:
        mcallester(0.048, 7740, 60_000, 0.05)  # 0.302

    Args:
        empirical_risk: The posterior's mean loss on the sample, in [0, 1].
        kl: KL(posterior || prior), in nats.
        n: The number of examples.
        delta: The probability that the bound fails.
    """
    check_arguments(empirical_risk, kl, n, delta)
    return (float(empirical_risk) + math.sqrt(_complexity(kl, n, delta) / 2)) * ROUND_UP


def _complexity(kl: float, n: int, delta: float) -> float:
    return (float(kl) + math.log(n) - math.log(delta)) / (int(n) - 1) * ROUND_UP
