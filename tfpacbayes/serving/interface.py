"""The inputs and outputs of an export's signatures, as its callers see them."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds.outcomes import Predictions, as_predictions
from tfpacbayes.certification.counted_examples import PredictBatch
from tfpacbayes.certification.sampler import ROWS_PER_FORWARD_PASS, split_rows
from tfpacbayes.data import packing, text_rows
from tfpacbayes.data.categories import category_codes, cells_for
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import MISSING, Column, Schema, slices, without_text
from tfpacbayes.data.source import parts_of

Tensors = Mapping[str, tf.Tensor]
UNKNOWN = "unknown_category"
_RESERVED = {"seed", "self", *keyword.kwlist}


def input_specs(schema: Schema) -> list[tf.TensorSpec]:
    """One named batch for each column or input, or else `x`."""
    kinds: list[tuple[Any, tf.DType]]
    if schema.columns:
        kinds = [([], tf.string if column.categorical else tf.float32) for column in schema.columns]
    else:
        texts = schema.text.names if schema.text else ()
        kinds = [
            (shape[:-1], tf.string) if name in texts else (shape, tf.float32)
            for name, shape in schema.inputs or [("x", schema.input_shape or ())]
        ]
    return [
        tf.TensorSpec([None, *shape], dtype, name)
        for (shape, dtype), name in zip(kinds, argument_names(schema), strict=True)
    ]


def argument_names(schema: Schema) -> dict[str, str]:
    """For each argument of a signature, the column or input that it takes."""
    found: dict[str, str] = {}
    names = [name for name, _ in schema.columns or schema.inputs or [("x", None)]]
    exact = set(names)
    for position, name in enumerate(names):
        argument = re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")
        if not argument[:1].isalpha():
            argument = f"column_{argument or position}"
        # Another column may have exactly this name, and then keeps it.
        while (
            argument in found or argument in _RESERVED or (argument != name and argument in exact)
        ):
            argument += "_"
        found[argument] = name
    return found


def as_rows(arguments: Sequence[tf.Tensor], schema: Schema) -> tf.Tensor | list[tf.Tensor]:
    """The rows that the network takes, as the readers would have encoded them.

    It fails on a wrong shape, which TensorFlow does not check in a signature.
    """
    if schema.columns:
        return _table_rows(arguments, schema.columns)
    checked = [
        tf.ensure_shape(batch, spec.shape, name=f"shape_of_{spec.name}")
        for batch, spec in zip(arguments, input_specs(schema), strict=True)
    ]
    if schema.text:  # A row cannot hold the text itself, which such a network needs.
        lengths = tf.stack([tf.shape(batch)[0] for batch in checked])
        same = tf.debugging.assert_equal(lengths, lengths[0], "Expected inputs of one length.")
        with tf.control_dependencies([same]):
            return [tf.identity(batch) for batch in checked]
    return packing.join_tensors(checked, schema.inputs) if schema.inputs else checked[0]


def _table_rows(arguments: Sequence[tf.Tensor], table: Sequence[Column]) -> tf.Tensor:
    plain = without_text(table)
    if len(plain) == len(table):
        return _plain_rows(arguments, plain)
    parts = [_plain_rows(arguments, plain)] if plain else []
    for texts in arguments[len(plain) :]:
        checked = tf.ensure_shape(texts, [None], name="one_vector_for_each_column")
        parts.append(text_rows.encode_tensor(checked))
    return tf.concat(parts, axis=1)


def _plain_rows(arguments: Sequence[tf.Tensor], table: Sequence[Column]) -> tf.Tensor:
    """It takes the same few operations for any number of columns."""
    numeric = [i for i, column in enumerate(table) if not column.categorical]
    coded = [i for i, column in enumerate(table) if column.categorical]

    def side_by_side(positions: list[int]) -> tf.Tensor:
        cells = tf.stack([arguments[i] for i in positions], axis=1)
        return tf.ensure_shape(cells, [None, len(positions)], name="one_vector_for_each_column")

    parts = []
    if numeric:
        numbers = side_by_side(numeric)
        parts.append(tf.where(tf.math.is_nan(numbers), MISSING, numbers))
    if coded:
        parts.append(category_codes(side_by_side(coded)))
    if len(parts) == 1:
        return parts[0]
    return tf.gather(tf.concat(parts, axis=1), np.argsort(numeric + coded), axis=1)


def as_arguments(rows: NDArray[np.float32], schema: Schema) -> Tensors:
    """Undoes `as_rows`."""
    parts: list[Any] = parts_of(rows, schema)
    if schema.columns:
        places = zip(schema.columns, slices(schema.columns), strict=True)
        parts = [_cells(column, rows[:, place]) for column, place in places]
    return dict(zip(argument_names(schema), map(tf.constant, parts), strict=True))


def _cells(column: Column, values: NDArray[np.float32]) -> ArrayLike:
    if column.is_text:
        return np.array(text_rows.decode(values), object)
    if column.categorical:
        return cells_for(values[:, 0])
    return np.where(values[:, 0] == MISSING, np.float32("nan"), values[:, 0])


def named_outputs(outputs: Tensors, schema: Schema) -> Tensors:
    """Where classes have names, `label` is the name, and `class_id` the number."""
    if not schema.class_names:
        return outputs
    names = tf.gather(tf.constant(schema.class_names), outputs["label"])
    return {**outputs, "label": names, "class_id": outputs["label"]}


def class_ids(outputs: Tensors) -> NDArray[np.int64]:
    """The number of each predicted class."""
    return np.asarray(outputs.get("class_id", outputs["label"]))


def served_predictor(
    signature: Callable[..., Tensors], schema: Schema, passes: int
) -> PredictBatch:
    """Calls a signature `passes` times on each example, as a client would.

    An example's copies come in succession, so that an encoder computes its features only once.
    """

    def predict_batch(x: Inputs) -> Iterator[Predictions]:
        for done in range(0, passes, ROWS_PER_FORWARD_PASS):
            times = min(ROWS_PER_FORWARD_PASS, passes - done)
            found = [
                _answers(signature(**as_arguments(np.repeat(part, times, 0), schema)))
                for part in split_rows(x, ROWS_PER_FORWARD_PASS // times)
            ]
            yield as_predictions(np.concatenate(found)).reshape(len(x), -1)

    return predict_batch


def _answers(outputs: Tensors) -> NDArray[np.float32]:
    """An answer gets the score 1, which is above any threshold, and an abstention 0."""
    answers = np.asarray(outputs["value"]) if "value" in outputs else class_ids(outputs)
    scores = np.broadcast_to(~np.asarray(outputs.get("abstained", False)), answers.shape)
    return np.stack([answers, scores], axis=1).astype(np.float32)
