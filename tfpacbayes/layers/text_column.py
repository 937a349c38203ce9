"""The layer that takes a text out of a table's row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tf_keras

from tfpacbayes.data.given import GivenInputs
from tfpacbayes.data.schema import TEXT_WIDTH, Kind, Schema, as_columns
from tfpacbayes.layers import column_features
from tfpacbayes.layers.fixed_layer import FixedLayer
from tfpacbayes.layers.tf_keras_only import TfKerasOnly
from tfpacbayes.readers.tables import frames


class _TextColumn(FixedLayer):
    SETTINGS = ("columns", "index")
    IS_COSTLY = False
    compute = staticmethod(column_features.text_column)

    def __init__(self, *, columns: Sequence[tuple[str, Kind]], index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns, self.index = as_columns(columns), int(index)
        if not self.columns[index].is_text:
            raise ValueError(f"The column {self.columns[index].name!r} holds no text.")

    def encode(self, x: GivenInputs) -> GivenInputs:
        """A DataFrame or strings as the rows that this layer takes. Any other `x` is left."""
        return frames.encode_inputs(x, Schema(columns=self.columns))

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        return input_shape[0], TEXT_WIDTH


@keras.saving.register_keras_serializable("tfpacbayes")
class TextColumn(_TextColumn, keras.layers.Layer):
    """Returns the values of a row that hold column number `index`, which is text.

    A model that has this layer takes the table `columns`, and its export takes strings.
    """


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasTextColumn(_TextColumn, TfKerasOnly, tf_keras.layers.Layer):
    """`TextColumn` for a `tf_keras` model."""
