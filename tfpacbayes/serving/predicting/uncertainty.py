"""How unsure a classifier is of each row, from many draws of its weights."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy.special import entr


def summarise_draws(draws: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """From each draw's probabilities p: their mean, H(mean p), and H(mean p) - mean H(p).

    The last is the mutual information between the label and the weights. Both are in nats.
    """
    count, total, own_entropy = 0, np.zeros(()), np.zeros(())
    for probabilities in draws:
        exact = probabilities.astype(np.float64)
        count, total, own_entropy = count + 1, total + exact, own_entropy + entr(exact).sum(axis=1)
    entropy = entr(total / count).sum(axis=1)
    return {
        "probabilities": (total / count).astype(np.float32),
        "entropy": entropy,
        "mutual_information": np.maximum(entropy - own_entropy / count, 0),  # Despite rounding.
    }
