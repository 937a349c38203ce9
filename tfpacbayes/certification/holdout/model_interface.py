"""How an arbitrary Keras model is called: from its own inputs, and else from the examples."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.given import GivenInputs, is_frame
from tfpacbayes.data.packing import frame_columns_of, is_sparse
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.data.schema import TEXT_CODE_WIDTH, Column, NamedShapes, Schema
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.either_keras import KerasModel

Structure = Literal["one", "list", "dict"]


class ModelInput(NamedTuple):
    """One input, with the shape of one example and the type that the model takes."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclasses.dataclass(frozen=True)
class ModelInterface:
    """What a model takes and returns. A certificate stores it, as the model may not say.

    Attributes:
        inputs: In the model's order.
        structure: Whether it takes one tensor, or a list or a dict of them.
        columns: If its one input is a table's rows, what they hold.
        class_names: The labels in the order of the outputs, if they are names.
        frame_columns: If its one input is a DataFrame's cells, the names of their columns.
        conventions: How the examples were written. They change nothing in the model.
    """

    inputs: tuple[ModelInput, ...]
    structure: Structure
    columns: tuple[Column, ...] | None = None
    class_names: tuple[str, ...] | None = None
    frame_columns: tuple[str, ...] | None = None
    conventions: Conventions = dataclasses.field(default_factory=Conventions)

    def to_config(self) -> dict[str, Any]:
        """Describes it in plain JSON."""
        config = {**vars(self), "conventions": self.conventions.to_config()}
        for name in ("frame_columns", "conventions"):
            if not config[name]:  # As in the stored certificates, whose hashes cover it.
                del config[name]
        return dict(json.loads(json.dumps(config)))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> ModelInterface:
        """Undoes `to_config`."""
        columns, names = config["columns"], config["class_names"]
        return cls(
            tuple(ModelInput(name, tuple(shape), dtype) for name, shape, dtype in config["inputs"]),
            config["structure"],
            columns and tuple(Column(*column) for column in columns),
            names and tuple(names),
            tuple(config.get("frame_columns", ())) or None,
            Conventions.from_config(config.get("conventions")),
        )


def find_interface(model: KerasModel, x: GivenInputs) -> ModelInterface:
    """The model's inputs. The examples settle what it leaves open, such as a sequence's length."""
    interface = _find_inputs(model, x)
    if interface.structure != "one" or interface.columns:
        return interface
    names = getattr(model, "frame_columns", None) or frame_columns_of(x, Schema())
    if not names or list(names) == list(map(str, range(len(names)))):  # Those of an array.
        return interface
    return dataclasses.replace(interface, frame_columns=tuple(names))


def _find_inputs(model: KerasModel, x: GivenInputs) -> ModelInterface:
    structure, declared = declared_inputs(model)
    if declared and not any(None in item.shape for item in declared):
        return ModelInterface(declared, structure, columns_of(model))
    given_structure, given = _given_inputs(x, [item.name for item in declared])
    if not declared:
        return ModelInterface(given, given_structure)
    by_name = {item.name: item for item in given}
    if len(declared) > 1 and by_name.keys() >= {item.name for item in declared}:
        given = tuple(by_name[item.name] for item in declared)
    if len(given) != len(declared):
        raise CertificationError(
            f"Expected the inputs {[item.name for item in declared]}, received {list(by_name)}."
        )
    return ModelInterface(tuple(map(_fill_open_sizes, declared, given)), structure)


def declared_inputs(model: KerasModel) -> tuple[Structure, tuple[ModelInput, ...]]:
    """The inputs of a Sequential or functional model, with None for any open size."""
    tensors = list(getattr(model, "inputs", None) or ())
    nested = getattr(model, "input", None) if tensors else None
    if isinstance(nested, Mapping):
        # In the order of `inputs`, which is the one in which Keras takes a list.
        return "dict", tuple(
            _describe(name, nested[name]) for name in _keys_in_order(nested, tensors)
        )
    if len(tensors) == 1:
        return "one", (_describe("x", tensors[0]),)
    return "list", tuple(_describe(tensor.name.partition(":")[0], tensor) for tensor in tensors)


def _keys_in_order(nested: Mapping[str, Any], tensors: Sequence[Any]) -> list[str]:
    places = {id(tensor): place for place, tensor in enumerate(tensors)}
    return sorted(nested, key=lambda name: places.get(id(nested[name]), 0))


def row_shapes(inputs: Sequence[ModelInput]) -> NamedShapes:
    """The shape that each input has in a row, where a string is a few numbers."""
    return tuple(
        (name, (*shape, TEXT_CODE_WIDTH) if dtype == "string" else shape)
        for name, shape, dtype in inputs
    )


def columns_of(model: KerasModel) -> tuple[Column, ...] | None:
    """The columns of a model that starts with a `Columns` or a `TextColumn` layer."""
    for layer in model.layers:
        if allow_list.kind_of(layer) in allow_list.TABLE_READERS:
            return tuple(Column(*column) for column in layer.columns)
    return None


def _describe(name: str, tensor: Any, *, batched: bool = True) -> ModelInput:
    shape = tuple(tensor.shape)
    return ModelInput(str(name), shape[1:] if batched else shape, tf.as_dtype(tensor.dtype).name)


def _given_inputs(x: GivenInputs, names: Sequence[str]) -> tuple[Structure, tuple[ModelInput, ...]]:
    first, batched = _first_examples(x, several=len(names) > 1)
    if isinstance(first, Mapping):
        return "dict", tuple(_describe(name, first[name], batched=batched) for name in first)
    if isinstance(first, tuple):
        parts = enumerate(first)
        return "list", tuple(_describe(f"input_{i}", part, batched=batched) for i, part in parts)
    return "one", (_describe("x", first, batched=batched),)


def _first_examples(x: GivenInputs, *, several: bool) -> tuple[Any, bool]:
    """Tensors like those that Keras would make of `x`, and whether they are a batch."""
    if is_dataset(x):
        element = next(iter(x), None)
        if not isinstance(element, tuple) or len(element) < 2:
            raise CertificationError("Expected a dataset that holds (inputs, labels) pairs.")
        inputs, labels = element[:2]
        lengths = {tuple(tensor.shape[:1]) for tensor in tf.nest.flatten([inputs, labels])}
        return inputs, len(lengths) == 1 and lengths != {()}
    if is_frame(x) and several:
        x = {name: x[name] for name in x.columns}
    if isinstance(x, Mapping):
        return {name: _first_row(part) for name, part in x.items()}, True
    if isinstance(x, list | tuple) and len(x) > 1 and (several or _are_batches(x)):
        return tuple(map(_first_row, x)), True
    return _first_row(x), True


def _are_batches(parts: Sequence[object]) -> bool:
    """Keras takes a list of arrays for several inputs, and a list of lists for one."""
    return all(np.ndim(part) > 0 and hasattr(part, "shape") for part in parts)  # type: ignore[arg-type]


def _first_row(part: Any) -> tf.Tensor:
    try:
        row = part.tocsr()[:1].toarray() if is_sparse(part) else np.asarray(part)[:1]
        return tf.constant(row.astype(np.float32) if row.dtype.kind == "f" else row)
    except (ValueError, IndexError, TypeError) as error:
        raise CertificationError(
            f"Expected arrays of numbers or of text, with examples of one shape ({error}). Pad "
            "sequences to one length, fixed in advance."
        ) from error


def _fill_open_sizes(declared: ModelInput, given: ModelInput) -> ModelInput:
    if None not in declared.shape:
        return declared
    shape = given.shape + (1,) * (len(declared.shape) - len(given.shape))  # A grey channel, say.
    sizes = zip(declared.shape, shape, strict=False)
    return declared._replace(shape=tuple(size or found for size, found in sizes))
