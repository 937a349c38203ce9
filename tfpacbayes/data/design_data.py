"""Recognises the data that the wavelets were designed on, where a certificate pays for them.

design_data.json holds the mean `signatures` of each class of MNIST (LeCun, Cortes and Burges),
Fashion-MNIST (Xiao, Rasul and Vollgraf) and CIFAR-10 (Krizhevsky). A sample of one of them has
nearly a mixture of its classes' signatures, whatever its order, labels, scale or compression.
Data that merely looks alike pays too, which loosens its bound and cannot make it wrong.
"""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SIGNATURES = Path(__file__).with_suffix(".json")
_CELLS = 5
_MOST_VALUES = 2**23  # Of the pixels that are looked at.
_SHAPES_OF_FLAT_ROWS = {(784,): (28, 28, 1), (3072,): (32, 32, 3)}
# Any varied photographs average to much the same grey, so CIFAR-10 is also known by its size.
_REQUIRED_SIDES = {"CIFAR-10": (32, 32)}
_TOLERANCE = 0.01  # For compression and resizing, as a share of the range of the pixels.
_STANDARD_ERRORS = 3


def recognise(x: np.ndarray, image_shape: tuple[int, ...] | None = None) -> str | None:
    """The name of the design data set that these examples come from, if any."""
    of_rows = (*x.shape[1:], 1)[:3] if x.ndim in (3, 4) else _SHAPES_OF_FLAT_ROWS.get(x.shape[1:])
    shape = image_shape or of_rows
    if shape is None or min(shape[:2]) < _CELLS:
        return None
    count = min(len(x), max(64, _MOST_VALUES // math.prod(shape)))
    rows = np.sort(np.random.RandomState(0).choice(len(x), count, replace=False))
    each = signatures(x[rows].reshape(-1, *shape))
    if not np.isfinite(each).all():
        return None
    allowed = _TOLERANCE + _STANDARD_ERRORS * math.sqrt(each.var(axis=0).mean() / count)
    for name, classes in json.loads(SIGNATURES.read_bytes()).items():
        has_the_size = shape[:2] == _REQUIRED_SIDES.get(name, shape[:2])
        if has_the_size and _distance(each.mean(axis=0), np.array(classes)) < allowed:
            return name
    return None


def signatures(images: np.ndarray) -> NDArray[np.float64]:
    """For each image, the brightness of each cell of a coarse grid, and the squares of those.

    Args:
        images: [count, height, width, channels]. Their darkest value counts as 0, their
            brightest as 1.
    """
    darkest, brightest = float(images.min()), float(images.max())
    grey = (images.mean(axis=3, dtype=np.float64) - darkest) / (brightest - darkest or 1)
    down, across = (_cell_weights(side) for side in grey.shape[1:])
    cells = (down @ grey @ across.T).reshape(len(images), -1)
    return np.concatenate([cells, cells**2], axis=1)


def _cell_weights(side: int) -> NDArray[np.float64]:
    """[cell, pixel]: the share of each cell that each pixel covers."""
    slices_of_pixels = np.repeat(np.eye(side), _CELLS, axis=0)
    return slices_of_pixels.reshape(_CELLS, side, side).mean(axis=1)


def _distance(signature: NDArray[np.float64], classes: NDArray[np.float64]) -> float:
    """The root mean square difference from the nearest mixture of the classes' signatures."""
    from scipy.optimize import nnls  # Slow to import, and most data never gets here.

    # A heavy last equation makes the shares of the classes sum to 1.
    heavy = 100
    equations = np.vstack([classes.T, np.full(len(classes), heavy)])
    _, residual = nnls(equations, np.append(signature, heavy))
    return float(residual) / math.sqrt(len(signature))
