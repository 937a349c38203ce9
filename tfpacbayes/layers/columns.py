"""The first layer of a network on a table: it imputes, scales and encodes the columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.checks import check_count
from tfpacbayes.data.anonymity import owners_of, pool_values
from tfpacbayes.data.categories import Codes, respellings, spellings_of_short_codes
from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.given import GivenInputs, is_frame
from tfpacbayes.data.groups import Owners, commonest
from tfpacbayes.data.schema import (
    MISSING,
    Column,
    Kind,
    Schema,
    as_columns,
    row_width,
    without_text,
)
from tfpacbayes.layers import column_features
from tfpacbayes.layers.column_features import NO_CATEGORY, VARIABLES
from tfpacbayes.layers.tf_keras_only import TfKerasOnly
from tfpacbayes.readers.tables import frames

if TYPE_CHECKING:
    import pandas

_OPTIONS = ("categories", "standardise", "flag_missing", "spellings")
_FIRST_VALUES = (0, 1, 0, NO_CATEGORY)


class _Columns:
    """What the two layers share."""

    def __init__(
        self,
        columns: pandas.DataFrame | Sequence[tuple[str, Kind]],
        *,
        categories: int = 32,
        standardise: bool = True,
        flag_missing: bool = True,
        spellings: str = "",
        conventions: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_count("categories", categories, minimum=1)
        if is_frame(columns):
            columns = frames.frame_columns(columns)
        if not columns or any(isinstance(column, str) or len(column) != 2 for column in columns):
            raise ValueError(
                "Expected a DataFrame of the features, or a pair (name, is_categorical) for each "
                f"column, received {columns!r}."
            )
        are_bare = not all(isinstance(column, Column) for column in columns)
        columns = as_columns(columns)
        self.columns = columns
        # Only `adapt` needs these. They tell of single rows, so they are no part of the config,
        # and a layer that is rebuilt from its config must be given them again.
        self.other_spellings: Sequence[Codes] = () if are_bare else [c.spellings for c in columns]
        if not without_text(self.columns):
            raise ValueError("Columns reads numbers and categories, but every column is text.")
        self.categories = int(categories)
        self.standardise, self.flag_missing = bool(standardise), bool(flag_missing)
        self.spellings = spellings
        # These rows may be only a few, so their gaps say nothing.
        notations = {c.name: c.notation._replace(gaps=None) for c in columns if c.notation}
        self.conventions = Conventions.from_config(conventions).updated(
            Conventions(notations=notations)
        )

    def build(self, input_shape: Sequence[int | None]) -> None:
        """Creates the variables, which change nothing until they are fitted."""
        width = row_width(self.columns)
        if tuple(input_shape)[1:] != (width,):
            raise ValueError(
                f"Columns expects rows of {width} values, received shape "
                f"{tuple(input_shape)[1:]}. Put Input(({width},)) before it."
            )
        numeric, categorical = (len(self._positions(kind)) for kind in (False, True))
        shapes = [(numeric,)] * 3 + [(categorical, self.categories)]
        for name, shape, value in zip(VARIABLES, shapes, _FIRST_VALUES, strict=True):
            if shape[0]:
                variable = self.add_weight(  # type: ignore[attr-defined]
                    name=name, shape=shape, initializer="zeros", trainable=False
                )
                variable.assign(np.full(shape, value, np.float32))
                setattr(self, name, variable)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        """The numbers, then whether each was missing, then the one-hot categories."""
        numbers = len(self._positions(False)) * (1 + self.flag_missing)
        return input_shape[0], numbers + len(self._positions(True)) * self.categories

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self: Any, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """The features of each row."""
        fitted = {name: getattr(self, name) for name in VARIABLES if hasattr(self, name)}
        settings = {name: getattr(self, name) for name in _OPTIONS}
        return column_features.compute(inputs, columns=self.columns, **settings, **fitted)

    def encode(self, x: GivenInputs) -> GivenInputs:
        """A DataFrame as the rows that this layer takes. Any other `x` is left as it is."""
        if not is_frame(x):
            return x
        # Rows that it has yet to be fitted on may fill a column that was empty so far.
        schema = Schema(columns=self.columns, conventions=self.conventions.without_empty_columns())
        if not (self.other_spellings or self.is_fitted):  # It was made from bare names.
            self.other_spellings = frames.spellings_in(x, schema) or ()
            self.conventions = frames.learn_conventions(schema, x).without_empty_columns()
        return frames.encode_frame(x, schema)

    @property
    def is_fitted(self) -> bool:
        """Whether any variable has left its first value."""
        first = zip(VARIABLES, _FIRST_VALUES, strict=True)
        return any(np.any(np.asarray(getattr(self, name, v)) != v) for name, v in first)

    def adapt(self: Any, rows: NDArray[np.float32], groups: Owners | None = None) -> None:
        """Fits the variables to encoded rows, of which those of one group count as one person's."""
        schema = Schema(columns=self.columns, conventions=self.conventions)
        self.conventions = frames.learn_conventions(schema, rows)
        owners = owners_of(rows, groups)
        numeric, categorical = self._positions(False), self._positions(True)
        if numeric:
            values: Any = np.ma.masked_invalid(pool_values(rows[:, numeric], owners))
            spread = values.std(axis=0).filled(0).astype(np.float32)
            self.centre.assign(values.mean(axis=0).filled(0).astype(np.float32))
            self.spread.assign(np.where(spread > 1e-30, spread, np.float32(1)))
            self.has_gaps.assign(np.any(rows[:, numeric] == MISSING, axis=0).astype(np.float32))
        if categorical:
            self._adapt_categories(rows, categorical, owners)

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments."""
        return {
            **super().get_config(),  # type: ignore[misc]
            "columns": [list(column) for column in self.columns],
            **{name: getattr(self, name) for name in _OPTIONS},
            "conventions": self.conventions.to_config(),
        }

    def _positions(self, categorical: bool) -> list[int]:
        return [i for i, (_, kind) in enumerate(self.columns) if kind == categorical]

    def _adapt_categories(
        self: Any, rows: NDArray[np.float32], positions: list[int], owners: Owners
    ) -> None:
        # Even the lack of a spelling would tell of a rare category, so those count as never seen.
        seen = [commonest(rows[:, i], owners) for i in positions]
        vocabulary = np.full((len(seen), self.categories), NO_CATEGORY, np.float32)
        for kept, codes in zip(vocabulary, seen, strict=True):
            kept[: len(codes)] = codes[: self.categories]
        # An audit notices other rows by the variables, so the spellings never change without them.
        if np.array_equal(vocabulary, self.vocabulary.numpy()):
            return
        self.vocabulary.assign(vocabulary)
        others = self.other_spellings or [spellings_of_short_codes()] * len(self.columns)
        self.spellings = column_features.pack_spellings(
            [
                respellings(others[i], codes, codes[: self.categories])
                for i, codes in zip(positions, seen, strict=True)
            ]
        )


@keras.saving.register_keras_serializable("tfpacbayes")
class Columns(_Columns, keras.layers.Layer):
    """Turns a table's raw columns into features. `learn_prior` fits it on the prior's split.

    A missing number becomes its column's mean, and a new category becomes all zeros. So does one of
    fewer than 5 rows, which is not stored. The four most extreme values at each end move no mean
    or spread. A new spelling of a category, such as 2134 for 02134, counts as that category. The
    model then takes DataFrames, and its export takes one input for each column.

    Args:
        columns: A DataFrame of the features, of which the names, the types and the spellings of
            categories are read; the `columns` from `read_data`; or a pair (name, is_categorical)
            for each column.
        categories: How many of each column's commonest categories get a feature.
        standardise: Whether numbers get mean 0 and standard deviation 1, clipped to ±10.
        flag_missing: Whether each numeric column gets a second feature, for being missing.
        spellings: Which new spellings stand for which categories. Fitting sets it.
        conventions: How the columns are written, as `get_config` stores it.

    Example:
        net = keras.Sequential([keras.Input((frame.shape[1],)), pb.Columns(frame), Dense(2)])
        model = pb.learn_prior(net, frame, labels)
    """


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasColumns(_Columns, TfKerasOnly, tf_keras.layers.Layer):
    """`tfpacbayes.Columns` for a `tf_keras` model."""
