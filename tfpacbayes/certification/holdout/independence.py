"""Checks that a model's prediction for an example depends on that example alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.certification.sampler import split_rows
from tfpacbayes.data.sample import Inputs
from tfpacbayes.errors import CertificationError

Outputs = Callable[[Inputs], NDArray[np.float32]]

# Nothing says how much memory an example needs, so the batches are small.
_FIRST_BATCHES, _SECOND_BATCHES = 128, 37
_ALONE = 8


def checked_outputs(outputs: Outputs, x: Inputs, rounding: float) -> NDArray[np.float32]:
    """Predicts every example twice, in different company, and a few alone.

    Args:
        outputs: The model, on one batch.
        x: The examples.
        rounding: By what share outputs may differ, as kernels for other sizes round differently.

    Raises:
        CertificationError: The results differ by more.
    """
    first = _in_batches(outputs, x, _FIRST_BATCHES)
    scale = np.maximum(np.abs(first).max(axis=1, keepdims=True), np.abs(first).mean())
    order = np.random.default_rng(0).permutation(len(x))
    for rows, size in ((order, _SECOND_BATCHES), (order[:_ALONE], 1)):
        again = _in_batches(outputs, x[rows], size)
        if (np.abs(again - first[rows]) > rounding * scale[rows]).any():
            raise CertificationError(
                "The model's prediction for an example depends on the others in its batch, or on "
                "chance, so no bound holds for new batches. Look for a mean, a maximum or a "
                "softmax over axis 0, and for text that is padded to the longest in its batch "
                "without a mask."
            )
    return first


def _in_batches(outputs: Outputs, x: Inputs, size: int) -> NDArray[np.float32]:
    return np.concatenate([outputs(batch) for batch in split_rows(x, size)])
