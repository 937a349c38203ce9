"""The layers for text, in both Kerases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count
from tfpacbayes.data.given import GivenInputs
from tfpacbayes.data.schema import TEXT_WIDTH, Kind, Schema, as_columns
from tfpacbayes.layers.text import computations
from tfpacbayes.layers.tf_keras_only import TfKerasOnly
from tfpacbayes.readers.tables import frames


class _TextColumn:
    def __init__(self, *, columns: Sequence[tuple[str, Kind]], index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns, self.index = as_columns(columns), int(index)
        if not self.columns[index].is_text:
            raise ValueError(f"The column {self.columns[index].name!r} holds no text.")

    def encode(self, x: GivenInputs) -> GivenInputs:
        """A DataFrame or strings as the rows that this layer takes. Any other `x` is left."""
        return frames.encoded(x, Schema(columns=self.columns))

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        return input_shape[0], TEXT_WIDTH

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, rows: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return computations.text_column(rows, columns=self.columns, index=self.index)

    def get_config(self) -> dict[str, Any]:
        own = {"columns": [list(column) for column in self.columns], "index": self.index}
        return {**super().get_config(), **own}  # type: ignore[misc]


class _NGrams:
    def __init__(self, *, units: int, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_count("units", units, minimum=1)
        check_count("size", size, minimum=1)
        self.units, self.size = int(units), int(size)

    def build(self: Any, input_shape: Sequence[int | None]) -> None:
        if tuple(input_shape)[1:] != (TEXT_WIDTH,):
            raise ValueError(
                f"NGrams expects one text, received shape {tuple(input_shape)[1:]}. Put a "
                "TextColumn layer before it."
            )
        shapes = [(self.size,), (self.size,), (self.size, self.units)]
        for name, shape in zip(computations.VARIABLES, shapes, strict=True):
            variable = self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)
            setattr(self, name, variable)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        return input_shape[0], self.units

    @tf.autograph.experimental.do_not_convert
    def call(self, values: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        fitted = {
            name: tf.convert_to_tensor(getattr(self, name)) for name in computations.VARIABLES
        }
        return computations.ngrams(values, units=self.units, size=self.size, **fitted)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "size": self.size}  # type: ignore[misc]


@keras.saving.register_keras_serializable("tfpacbayes")
class NGrams(_NGrams, keras.layers.Layer):
    """A fixed linear map, to `units` outputs, of a text's hashed word and character n-grams.

    It knows at most `size` of them. A `Vocabulary` gives its variables.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # XLA has no strings.


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasNGrams(_NGrams, TfKerasOnly, tf_keras.layers.Layer):
    """`NGrams` for a `tf_keras` model."""


@keras.saving.register_keras_serializable("tfpacbayes")
class TextColumn(_TextColumn, keras.layers.Layer):
    """Returns the values of a row that hold column number `index`, which is text.

    A model that has this layer takes the table `columns`, and its export takes strings.
    """


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasTextColumn(_TextColumn, TfKerasOnly, tf_keras.layers.Layer):
    """`TextColumn` for a `tf_keras` model."""
