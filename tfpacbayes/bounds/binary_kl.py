"""The KL divergence between two coins, and its upper inverse."""

from __future__ import annotations

import math

# Well above the relative rounding error of `_binary_kl`, which is a few dozen ulps.
_EVALUATION_ERROR = 2.0**-44
# Below this, quotients overflow and products lose precision.
_SMALLEST = 1e-290


def kl_inverse(q: float, c: float) -> float:
    """Returns the largest p with kl(q || p) <= c, never less than the exact value.

    Example:
        kl_inverse(0.048, 0.129)  # 0.232

    Args:
        q: An observed rate, in [0, 1].
        c: The divergence allowed, in nats. May be infinite.
    """
    q, c = float(q), float(c)
    if not 0 <= q <= 1:
        raise ValueError(f"Expected q in [0, 1], received {q}.")
    if not c >= 0:
        raise ValueError(f"Expected c >= 0, received {c}.")
    if c == 0:
        return q
    # The inverse grows with both arguments, so raising them is safe.
    q, c = max(q, _SMALLEST), max(c, _SMALLEST)
    # Bisection keeps `high` provably above the root; Newton's method stops on an unknown side.
    low, high = q, 1.0
    middle = (low + high) / 2
    while low < middle < high:
        if _binary_kl(q, middle) * (1 - _EVALUATION_ERROR) > c:
            high = middle
        else:
            low = middle
        middle = (low + high) / 2
    return high


def _binary_kl(q: float, p: float) -> float:
    """kl(q || p) for 0 < q < p < 1, as two positive terms so that nothing cancels."""
    gap = p - q
    return q * _log_gap(gap / q, p / q) + (1 - q) * _log_gap(-gap / (1 - q), (1 - p) / (1 - q))


def _log_gap(x: float, one_plus_x: float) -> float:
    """Returns x - log(1 + x). The caller supplies 1 + x, which it knows better near x = -1."""
    if abs(x) < 0.25:
        return math.fsum((-x) ** power / power for power in range(2, 30))
    return x - math.log(one_plus_x)
