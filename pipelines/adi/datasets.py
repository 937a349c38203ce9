"""The paper's three data sets, with pixels in [0, 1]."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import pathlib

import numpy as np

from pipelines.image_tar import Split, read_image_tar
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data

TITLES = {"mnist": "MNIST", "fashion": "Fashion-MNIST", "cifar10": "CIFAR-10 (JPEG copy)"}

# The paper does not say how it scales pixels. Its training rows for the linear model, a convex
# problem, are matched by MNIST's usual mean and standard deviation on both grey data sets.
_MEAN_AND_STDDEV = {"mnist": (0.1307, 0.3081), "fashion": (0.1307, 0.3081), "cifar10": (0.47, 0.25)}


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Shuffled images and labels, so that the first n examples are a random sample."""

    train: Split
    test: Split

    @property
    def classes(self) -> int:
        return int(self.train[1].max()) + 1

    def first(self, count: int | None) -> Dataset:
        """The same with only so many training examples, or with all."""
        return Dataset((self.train[0][:count], self.train[1][:count]), self.test)

    @functools.cached_property
    def digest(self) -> str:
        """Stored with each result, so that other data never resume an old run."""
        digest = hashlib.sha256()
        for array in (*self.train, *self.test):
            digest.update(array.data)
        return digest.hexdigest()[:16]


def load(name: str, path: str) -> Dataset:
    """Reads "cifar10" from a tar of images, and the others from a folder of IDX files."""
    if name == "cifar10":
        return Dataset(*map(_prepare, read_image_tar(pathlib.Path(path))))
    source = read_data(path)
    if source.test is None:
        raise DataError(f"{path} has no test set: give the folder with all four IDX files.")
    return Dataset(
        _prepare((source.train.x, source.train.y)), _prepare((source.test.x, source.test.y))
    )


def standardise(name: str, data: Dataset) -> Dataset:
    """Shifts and scales the pixels of the data set called `name`, for training."""
    mean, stddev = _MEAN_AND_STDDEV[name]
    return Dataset(*(((x - mean) / stddev, y) for x, y in (data.train, data.test)))


def _prepare(split: Split) -> Split:
    x, y = split
    order = np.random.default_rng(0).permutation(len(y))
    return x[order].astype(np.float32) / 255, y[order].astype(np.int32)
