"""Finds the reader for the name of a data set."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from tfpacbayes.data import idx
from tfpacbayes.data.records import Examples, Source
from tfpacbayes.errors import DataError

__all__ = ["Examples", "Source", "read_source"]

_TFDS = "tfds:"
_ACCEPTED = (
    "Give 'digits', 'tfds:NAME' (such as tfds:mnist), or a folder of IDX files named like "
    "train-images-idx3-ubyte.gz and train-labels-idx1-ubyte.gz."
)


def read_source(name: str | os.PathLike[str]) -> Source:
    """Reads a classification data set into memory.

    Args:
        name: "digits" for scikit-learn's bundled digits, "tfds:NAME" for a data set of
            tensorflow-datasets, or a folder of IDX files. A path object is always a folder.

    Raises:
        DataError: If the data set cannot be found or read.
    """
    if name == "digits":
        return _read_digits()
    if isinstance(name, str) and name.startswith(_TFDS):
        from tfpacbayes.data import tfds  # Imports TensorFlow, which takes seconds.

        return tfds.read_tfds(name.removeprefix(_TFDS))
    if not os.fspath(name):
        raise DataError(f"The name of the data set is empty. {_ACCEPTED}")
    # Shells leave the tilde in --data=~/mnist alone. Unlike Path's method, this one never raises.
    path = Path(os.path.expanduser(name))
    try:
        return _read_folder(path)
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from error


def _read_folder(path: Path) -> Source:
    if not path.exists():
        raise DataError(f"There is no data set or folder called '{path}'. {_ACCEPTED}")
    if not path.is_dir():
        raise DataError(f"{path} is a file, not a folder. {_ACCEPTED}")
    if not idx.has_idx_files(path):
        raise DataError(f"{path} holds no IDX files. {_ACCEPTED}")
    return idx.read_idx_folder(path)


def _read_digits() -> Source:
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    x, y = load_digits(return_X_y=True)
    return Source(
        name="digits",
        train=Examples(x, y.astype(np.int64)),
        test=None,
        classes=10,
        image_shape=(8, 8, 1),
        value_range=16.0,  # Each value counts the inked pixels in a 4x4 block.
    )
