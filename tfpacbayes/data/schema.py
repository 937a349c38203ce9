"""What a model takes and returns."""

from __future__ import annotations

import dataclasses
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.data.columns import Column

NamedShapes = tuple[tuple[str, tuple[int, ...]], ...]


class Text(Protocol):
    """Turns the texts of the inputs `names` into numbers along one more axis, and back."""

    names: frozenset[str]

    def encode(self, texts: ArrayLike) -> NDArray[np.float32]: ...

    def decode(self, codes: NDArray[np.float32]) -> NDArray[np.object_]: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """What a model takes and returns. A reader follows what is given here, and infers the rest.

    Attributes:
        input_shape: The shape of one row.
        inputs: For several inputs, the name and the shape of each. A row holds them flattened.
        columns: For a table, what each value of a row is.
        class_names: The labels, in the order of the model's outputs, if they are names.
        frame_columns: For one plain input, the columns of the DataFrame that it was fitted on.
        text: If some inputs hold text, what stands for it in a row.
        image_side: Without an `input_shape`, the longest side that image files may keep.
    """

    input_shape: tuple[int, ...] | None = None
    inputs: NamedShapes | None = None
    columns: tuple[Column, ...] | None = None
    class_names: tuple[str, ...] | None = None
    frame_columns: tuple[str, ...] | None = None
    text: Text | None = None
    image_side: int | None = None

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The names by which a table's columns are found, if the model knows any."""
        return tuple(name for name, _ in self.columns) if self.columns else self.frame_columns


def fits(shape: tuple[int, ...], input_shape: tuple[int, ...]) -> bool:
    """Whether two shapes differ at most by axes of length one, such as a grey channel."""
    return [size for size in shape if size != 1] == [size for size in input_shape if size != 1]
