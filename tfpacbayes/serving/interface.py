"""The inputs and outputs of an export's signatures, as its callers see them."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data import columns, packing
from tfpacbayes.data.category_codes import category_codes, cells_for
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.unpacking import parts_of

Tensors = Mapping[str, tf.Tensor]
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
    """The rows that the network takes, as the readers would have encoded them."""
    if schema.text:  # A row cannot hold the text itself, which such a network needs.
        return list(arguments)
    if not schema.columns:
        return packing.packed(arguments, schema.inputs) if schema.inputs else arguments[0]
    encoded = [
        category_codes(cells)
        if column.categorical
        else tf.where(tf.math.is_nan(cells), columns.MISSING, cells)
        for column, cells in zip(schema.columns, arguments, strict=True)
    ]
    return tf.stack(encoded, axis=1)


def as_arguments(rows: NDArray[np.float32], schema: Schema) -> Tensors:
    """Undoes `as_rows`."""
    parts: list[Any] = parts_of(rows, schema)
    if schema.columns:
        parts = [
            cells_for(values)
            if column.categorical
            else np.where(values == columns.MISSING, np.float32("nan"), values)
            for column, values in zip(schema.columns, rows.T, strict=True)
        ]
    return dict(zip(argument_names(schema), map(tf.constant, parts), strict=True))


def named_outputs(outputs: Tensors, schema: Schema) -> Tensors:
    """Where classes have names, `label` is the name, and `class_id` the number."""
    if not schema.class_names:
        return outputs
    names = tf.gather(tf.constant(schema.class_names), outputs["label"])
    return {**outputs, "label": names, "class_id": outputs["label"]}


def class_ids(outputs: Tensors) -> NDArray[np.int64]:
    """The number of each predicted class."""
    return np.asarray(outputs.get("class_id", outputs["label"]))
