"""Checks that a model's prediction for an example depends on that example alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.sample import Inputs
from tfpacbayes.errors import CertificationError

_TOGETHER = 128
_ALONE = 32
# Kernels for different batch sizes round differently. This is relative to an example's outputs.
_ROUNDING = 1e-3


def check_independence(outputs: Callable[[Inputs], NDArray[np.float32]], x: Inputs) -> None:
    """Predicts some examples together, again, in another order and alone.

    Raises:
        CertificationError: The results differ.
    """
    x = x[np.random.default_rng(0).permutation(len(x))[:_TOGETHER]]
    together = outputs(x)
    if _differ(together, outputs(x)):
        raise CertificationError(
            "The model's predictions depend on chance: the same batch gave other outputs the "
            "second time. Switch off its noise in inference."
        )
    alone = np.concatenate([outputs(example[None]) for example in x[:_ALONE]])
    if _differ(together[:_ALONE], alone) or _differ(together, outputs(x[::-1])[::-1]):
        raise CertificationError(
            "The model's prediction for an example depends on the others in its batch, so no "
            "bound holds for other batches. Look for a mean, a maximum or a softmax over axis 0, "
            "or a normalisation layer that is called with training=True."
        )


def _differ(a: NDArray[np.float32], b: NDArray[np.float32]) -> bool:
    scale = np.maximum(np.abs(a).max(axis=1, keepdims=True), np.abs(a).mean())
    return bool((np.abs(a - b) > _ROUNDING * scale).any())
