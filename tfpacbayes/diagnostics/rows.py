"""The examples in the one form that all checks read, cut to a size that bounds their work."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.columns import MISSING, has_text, slices
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.diagnostics import text_sketch

_MOST_ROWS = 2**20
_MOST_CELLS = 2**25
_MOST_CELLS_READ = 2**28
_MOST_COLUMNS = 4096
_MOST_TARGETS = 40
_CHUNK_CELLS = 2**22
_STRETCHES = 256
_THUMBNAIL_SIDE = 12


class Feature(NamedTuple):
    """A column of `Rows.values`.

    Attributes:
        name: What messages call it.
        categorical: Whether its values have no order.
        has_flag: Whether --group and --ignore can name it.
    """

    name: str
    categorical: bool = False
    has_flag: bool = False


@dataclasses.dataclass(frozen=True)
class Rows:
    """Examples in the order of their file.

    Attributes:
        values: The inputs as [columns, rows], with NaN for a missing one.
        features: What each of those columns is.
        are_pixels: Whether the columns are those of thumbnails, and mean nothing one by one.
        ignored: The columns that the user left out, as numbers in the order of their values.
        y: The labels.
        regression: Whether those are amounts.
        groups: The number of each row's group, if groups are known.
        group_name: The column that they come from.
    """

    values: NDArray[np.float32]
    features: tuple[Feature, ...]
    are_pixels: bool
    ignored: dict[str, NDArray[np.float32]]
    y: np.ndarray
    regression: bool
    groups: NDArray[np.intp] | None
    group_name: str | None

    def __len__(self) -> int:
        return len(self.y)

    def only(self, chosen: np.ndarray) -> Rows:
        """The rows at some positions."""
        return dataclasses.replace(
            self,
            values=self.values.take(chosen, axis=1),
            ignored={name: column[chosen] for name, column in self.ignored.items()},
            y=self.y[chosen],
            groups=None if self.groups is None else self.groups[chosen],
        )

    def units(self) -> NDArray[np.intp]:
        """Numbers what the certificate will take for independent: groups, or else rows."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def targets(self) -> NDArray[np.float32]:
        """The labels as vectors, whose squared distance says how far two disagree."""
        if self.regression:
            # Outliers would leave a comparison to a few rows.
            clipped = np.clip(self.y, *np.quantile(self.y.astype(np.float64), [0.01, 0.99]))
            return standardised(clipped[None]).T
        classes = numbered(self.y) % _MOST_TARGETS
        return np.eye(classes.max() + 1, dtype=np.float32)[classes]


def rows_of(source: Source, examples: Examples) -> Rows:
    """One split of a source. Of a large one it takes stretches, which keep neighbours together."""
    width = math.prod(examples.x.shape[1:])
    kept_width = _flattened(examples.x[:1], source).shape[1]
    most = min(_MOST_ROWS, _MOST_CELLS // kept_width, max(1, _MOST_CELLS_READ // width))
    chosen = _stretches(len(examples.y), most)
    values = np.empty((kept_width, len(chosen)), np.float32)
    for part in chunks(len(chosen), _CHUNK_CELLS // width):
        block = _flattened(examples.x[chosen[part]], source)
        values[:, part] = np.where(np.isfinite(block) & (block != MISSING), block, np.nan).T
    return Rows(
        values=values,
        features=_features(source, kept_width),
        are_pixels=source.image_shape is not None,
        ignored={name: column[chosen] for name, column in examples.ignored.items()},
        y=examples.y[chosen],
        regression=not source.classes,
        groups=None
        if examples.groups is None
        else numbered(np.asarray(examples.groups[chosen], str)),
        group_name=source.group_column,
    )


def numbered(values: np.ndarray) -> NDArray[np.intp]:
    """Numbers the distinct values in their order, from 0. All NaN are one value, the last."""
    return np.unique(values, return_inverse=True)[1]


def standardised(values: np.ndarray) -> NDArray[np.float32]:
    """Gives each of [columns, rows] mean 0 and variance 1. Missing values take the mean."""
    result = np.zeros(values.shape, np.float32)
    for column, scaled in zip(values, result, strict=True):
        known = ~np.isnan(column)
        present = column[known].astype(np.float64)
        if len(present) and present.min() < present.max():
            scaled[known] = (present - present.mean()) / present.std()
    return result


def chunks(count: int, size: int) -> Iterator[slice]:
    """Covers `count` positions in slices of `size`, or of one."""
    size = max(1, size)
    return (slice(start, start + size) for start in range(0, count, size))


def _stretches(count: int, most: int) -> NDArray[np.intp]:
    if count <= most:
        return np.arange(count)
    length = max(1, most // _STRETCHES)
    starts = np.linspace(0, count - length, most // length).astype(np.intp)
    return (starts[:, None] + np.arange(length)).reshape(-1)


def _flattened(x: np.ndarray, source: Source) -> NDArray[np.float32]:
    """Rows as vectors. Images shrink, so that one which is shifted a little stays near."""
    x = np.asarray(x, np.float32)
    if source.columns and has_text(source.columns):
        places = zip(source.columns, slices(source.columns), strict=True)
        x = np.hstack([text_sketch.of(x[:, at]) if c.is_text else x[:, at] for c, at in places])
    if source.image_shape is not None:
        x = x.reshape(len(x), *source.image_shape)
        for axis in (1, 2):
            step = math.ceil(x.shape[axis] / _THUMBNAIL_SIDE)
            x = np.add.reduceat(x / step, np.arange(0, x.shape[axis], step), axis=axis)
    flat = x.reshape(len(x), -1)
    return flat[:, :: _column_step(flat.shape[1])]


def _column_step(width: int) -> int:
    return math.ceil(width / _MOST_COLUMNS)


def _features(source: Source, kept_width: int) -> tuple[Feature, ...]:
    if source.columns:
        features = [
            Feature(column.name, column.categorical is True, True)
            for column in source.columns
            for _ in range(text_sketch.WIDTH if column.is_text else 1)
        ]
    elif source.inputs:
        features = [
            Feature(name, has_flag=True) if math.prod(shape) == 1 else Feature(f"{name}[{index}]")
            for name, shape in source.inputs
            for index in range(math.prod(shape))
        ]
    else:
        step = 1 if source.image_shape else _column_step(math.prod(source.train.x.shape[1:]))
        return tuple(Feature(f"x[{index * step}]") for index in range(kept_width))
    return tuple(features[:: _column_step(len(features))])
