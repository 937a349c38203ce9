"""Checks of the arguments that the analysis shares."""

from __future__ import annotations

import numbers

import numpy as np
from numpy.typing import ArrayLike

from tfpacbayes.checks import check_count

# Products of a few such numbers stay inside float64.
_LARGEST = 1e50


def positive(name: str, value: object) -> float:
    """Returns `value` as a float, or raises ValueError."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"Expected {name} to be a positive number, received {value!r}.")
    if not 0 < float(value) <= _LARGEST:
        raise ValueError(f"Expected {name} above 0 and at most {_LARGEST:g}, received {value!r}.")
    return float(value)


def count(name: str, value: int, least: int = 1) -> int:
    """Returns `value` as an int, or raises ValueError."""
    check_count(name, value, minimum=least)
    return int(value)


def inputs(x: ArrayLike) -> np.ndarray:
    """Returns `x` as one array of finite numbers, without a copy where that is possible."""
    if isinstance(x, dict) or hasattr(x, "element_spec"):
        raise TypeError(
            f"Expected x to be one array with a row per example, received a {type(x).__name__}. "
            "From a tf.data.Dataset, take a sample: x, y = next(iter(dataset.rebatch(5000)))."
        )
    array = np.asarray(x)
    if array.dtype.kind not in "buif":
        raise ValueError(
            f"Expected x to hold real numbers, received dtype {array.dtype}. A gradient needs "
            "continuous inputs: encode the data, and pass the part of the network after that."
        )
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"Expected x to hold at least one example, received shape {array.shape}.")
    # A ReLU can swallow a NaN, so checking the results would not do.
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise ValueError(f"Example {row} of x holds NaN or infinity. Impute or remove such values.")
    return array


def labels(y: ArrayLike, examples: int, classes: int) -> np.ndarray:
    """Returns integer or one-hot labels as class indices."""
    array = np.asarray(y)
    expected = f"Expected integer labels from 0 to {classes - 1}, or one-hot rows of {classes}"
    if array.dtype.kind not in "buif":
        raise ValueError(f"{expected}, received dtype {array.dtype}. Number the classes.")
    if array.shape == (examples, classes):
        if not (((array == 0) | (array == 1)).all() and (array.sum(axis=1) == 1).all()):
            raise ValueError(f"{expected}, received rows that are not one-hot.")
        return array.argmax(axis=1).astype(np.int32)
    if array.shape not in ((examples,), (examples, 1)):
        raise ValueError(f"{expected}, for {examples} examples; received shape {array.shape}.")
    array = array.reshape(-1)
    known = np.isin(array, np.arange(classes))
    if not known.all():
        raise ValueError(
            f"{expected}, received {array[~known][0]}. The network has {classes} classes."
        )
    return array.astype(np.int32)
