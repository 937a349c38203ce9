"""One seed, and unrelated streams derived from it."""

from __future__ import annotations

import hashlib
import math
import random

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.checks import check_count


def resolve_seed(seed: int | None) -> int:
    """Returns `seed`, or one from Python's generator, which Keras's `set_random_seed` fixes."""
    if seed is None:
        return random.getrandbits(31)
    check_count("seed", seed, minimum=0)
    return int(seed)


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Returns a 31-bit seed for one purpose. Stored priors depend on this exact rule."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "little") >> 1


def seeded_initialisation(shape: tuple[int, ...], seed: int) -> NDArray[np.float32]:
    """He's uniform initialisation of a kernel, with the same bits on every machine."""
    # Unlike NumPy's newer generators and TensorFlow's, this one is frozen for good.
    uniform = np.random.RandomState(seed).random_sample(tuple(shape))
    return ((2 * uniform - 1) * math.sqrt(6 / math.prod(shape[:-1]))).astype(np.float32)


def seeded_centre(
    seed: int, part: str, kernel_shape: tuple[int, ...], fill: int | None = None
) -> NDArray[np.float32]:
    """Where a Bayesian layer with this seed starts, and centres a prior that saw no data."""
    if fill is not None:  # Any other number would be a choice to pay for.
        return np.full(kernel_shape, fill == 1, np.float32)
    if part == "bias":
        return np.zeros(kernel_shape[-1], np.float32)
    return seeded_initialisation(kernel_shape, derive_seed(seed, "centre"))
