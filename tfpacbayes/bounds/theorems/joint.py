"""The largest mean of several rates that share one budget of divergence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_ROUNDING = 1e-9


def largest_mean(observed: Sequence[float], counts: Sequence[float], nats: float) -> float:
    """Bounds the mean of r, given that the sum of counts * kl(observed || r) is at most `nats`.

    For any price p > 0 it is at most the mean of max(r - p * count * kl) plus p * nats / K, and
    each maximum solves a quadratic. So a price that is not the best can only loosen the result.
    """
    from scipy import special  # Slow to import, and reading a certificate must be quick.

    q, prices = np.asarray(observed), np.geomspace(1e-9, 1e2, 4000)[:, None]
    weights = prices * np.asarray(counts)
    gap = 1 - weights
    root = np.sqrt(gap**2 + 4 * weights * q)
    # Two forms of one root, so that nothing cancels.
    r = np.where(gap > 0, (gap + root) / 2, 2 * weights * q / np.maximum(root - gap, 1e-300))
    r = np.clip(r, q, 1)
    gains = r - weights * (special.rel_entr(q, r) + special.rel_entr(1 - q, 1 - r))
    bounds = gains.mean(axis=1) + prices[:, 0] * nats / len(q)
    return min(1.0, float(bounds.min(initial=1, where=np.isfinite(bounds))) + _ROUNDING)
