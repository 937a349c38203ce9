"""The paper's three data sets, with pixels in [0, 1]."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import io
import pathlib
import tarfile

import numpy as np
from PIL import Image

from tfpacbayes.data.sources import read_source
from tfpacbayes.errors import DataError

TITLES = {"mnist": "MNIST", "fashion": "Fashion-MNIST", "cifar10": "CIFAR-10 (JPEG copy)"}

# The paper does not say how it scales pixels. Its training rows for the linear model, a convex
# problem, are matched by MNIST's usual mean and standard deviation on both grey data sets.
_MEAN_AND_STDDEV = {"mnist": (0.1307, 0.3081), "fashion": (0.1307, 0.3081), "cifar10": (0.47, 0.25)}

Split = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Shuffled images and labels, so that the first n examples are a random sample."""

    train: Split
    test: Split

    @property
    def classes(self) -> int:
        return int(self.train[1].max()) + 1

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
        return Dataset(*map(_prepare, _read_image_tar(pathlib.Path(path))))
    source = read_source(path)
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


def _read_image_tar(path: pathlib.Path) -> tuple[Split, Split]:
    """Reads members named .../{train,test}/CLASS/NAME.jpg without unpacking them."""
    layout = "Expected a tar with train/CLASS/*.jpg and test/CLASS/*.jpg."
    images: dict[str, dict[tuple[str, str], np.ndarray]] = {"train": {}, "test": {}}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                parts = pathlib.PurePosixPath(member.name).parts[-3:]
                if member.isfile() and len(parts) == 3 and parts[0] in images:
                    file = archive.extractfile(member)
                    if file is not None and member.name.endswith(".jpg"):
                        image = Image.open(io.BytesIO(file.read())).convert("RGB")
                        images[parts[0]][parts[1], parts[2]] = np.asarray(image)
    except (OSError, EOFError, tarfile.TarError) as error:
        raise DataError(f"Cannot read {path}: {error}. {layout}") from error
    if not all(images.values()):
        raise DataError(f"{path} lacks training or test images. {layout}")
    classes = sorted({label for split in images.values() for label, _ in split})

    def stack(split: dict[tuple[str, str], np.ndarray]) -> Split:
        keys = sorted(split)
        return np.stack([split[k] for k in keys]), np.array([classes.index(k[0]) for k in keys])

    return stack(images["train"]), stack(images["test"])
