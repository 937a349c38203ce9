"""Shifts and mirror images, and a test of whether they leave the labels true."""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Images = NDArray[np.floating]
AnyImages = TypeVar("AnyImages", bound=Images)
_PIXELS_PER_SHIFT = 14  # An image of 28 pixels moves by up to 2.
# A harmless change still confuses a briefly trained network a little.
_ALLOWED_RISE = 0.015
_ALLOWED_RELATIVE_RISE = 0.1


def shifted(images: Images, rng: np.random.Generator) -> Images:
    """Moves each of [count, height, width, channels] by a few pixels, repeating its edges."""
    count, height, width, _ = images.shape
    down, across = (max(1, side // _PIXELS_PER_SHIFT) for side in (height, width))
    padded = np.pad(images, [(0, 0), (down, down), (across, across), (0, 0)], "edge")
    windows = sliding_window_view(padded, (height, width), axis=(1, 2))
    tops, lefts = (rng.integers(0, 2 * most + 1, count) for most in (down, across))
    return windows[np.arange(count), tops, lefts].transpose(0, 2, 3, 1)


def mirrored(images: AnyImages) -> AnyImages:
    """Swaps left and right."""
    return np.flip(images, axis=2)


def either(first: Images, second: Images, rng: np.random.Generator) -> Images:
    """Each row from one array or from the other, at random."""
    coins = rng.random((len(first),) + (1,) * (first.ndim - 1)) < 0.5
    return np.where(coins, first, second)


def keeps_labels(wrong: NDArray[np.bool_], wrong_when_changed: NDArray[np.bool_]) -> bool:
    """Whether a classifier errs about as often on changed validation images as on the originals."""
    rises = wrong_when_changed.astype(float) - wrong
    noise = rises.std() / math.sqrt(len(rises))
    return bool(rises.mean() <= _ALLOWED_RISE + _ALLOWED_RELATIVE_RISE * wrong.mean() + noise)
