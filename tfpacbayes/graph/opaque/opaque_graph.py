"""Any Keras model in inference, as one graph that is digested but not taken apart."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Head
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.opaque.fixedness import check_fixed, operations_behind
from tfpacbayes.graph.opaque.graph_digest import graph_digest, tensor_digest
from tfpacbayes.graph.opaque.head import head_of


@dataclasses.dataclass(frozen=True)
class OpaqueGraph:
    """A traced model.

    Attributes:
        function: From a batch of each input to one row of outputs for each example.
        variables: All that its outputs depend on.
        resources: What else must be stored with it, such as vocabularies.
        digest: Of all that defines it, except the values of the variables.
        head: What the outputs are.
        classes: The number of classes.
    """

    function: tf.types.experimental.ConcreteFunction
    variables: Sequence[tf.Variable]
    resources: Sequence[object]
    digest: str
    head: Head
    classes: int

    def variables_digest(self) -> str:
        """The SHA-256 of the variables as they are now."""
        return json_digest([tensor_digest(variable) for variable in self.variables])


def trace_opaque(
    model: KerasModel, pack: Callable[..., Any], specs: Sequence[tf.TensorSpec], regression: bool
) -> OpaqueGraph:
    """Traces `model(pack(*inputs), training=False)`. It runs nothing, and changes nothing.

    Raises:
        CertificationError: The graph is not one fixed classifier.
    """

    def outputs(*inputs: tf.Tensor) -> list[tf.Tensor]:
        found = tf.nest.flatten(model(pack(*inputs), training=False))
        return [tf.cast(t[:, None] if t.shape.rank == 1 else t, tf.float32) for t in found]

    try:
        # Keras converts the code of users' own layers itself, if that is allowed here.
        function = tf.function(outputs).get_concrete_function(*specs)
    except Exception as error:  # The model's own code can raise anything.
        raise CertificationError(
            f"The model cannot be traced by TensorFlow on inputs like {list(specs)}: "
            f"{str(error).strip()[-600:]}\nPass the examples as you would to its predict()."
        ) from error
    check_fixed(function)
    units = _units(function.outputs)
    tables = tables_read_by(function, model)
    constants = [tensor for tensor in function.captured_inputs if tensor.dtype != tf.resource]
    digest = json_digest(
        [
            graph_digest(function.graph.as_graph_def()),
            [*map(tensor_digest, constants)],
            [*map(_table_digest, tables)],
        ]
    )
    if regression and units != 1:
        raise CertificationError(
            f"Expected one numeric output for a regression, received {units}. Certify one value."
        )
    head: Head = "value" if regression else head_of(function, units)
    classes = NO_CLASSES if regression else max(2, units)
    needed = operations_behind(function.outputs)
    read = {id(outer) for outer, inner in function.graph.captures if inner.op in needed}
    variables = [variable for variable in function.variables if id(variable.handle) in read]
    idle = [variable for variable in function.variables if id(variable.handle) not in read]
    return OpaqueGraph(function, variables, [*tables, *idle], digest, head, classes)


def _units(outputs: Sequence[tf.Tensor]) -> int:
    shapes = [output.shape for output in outputs]
    if len(shapes) != 1 or shapes[0].rank != 2 or not shapes[0][1]:
        raise CertificationError(
            f"Expected one output with a value for each class, received the shapes {shapes}. Keep "
            "the output for the classes, and end it with a Dense layer on a flat input."
        )
    return int(shapes[0][1])


def tables_read_by(function: tf.types.experimental.ConcreteFunction, owner: object) -> list[object]:
    """The resources other than variables that the function reads, in its order."""
    variables = {id(variable.handle) for variable in function.variables}
    handles = [
        tensor
        for tensor in function.captured_inputs
        if tensor.dtype == tf.resource and id(tensor) not in variables
    ]
    if not handles:
        return []
    parts = tf.train.TrackableView(owner).descendants()
    front_ends = [part.front_end for part in parts if allow_list.kind_of(part) == "Frozen"]
    owners = {
        id(part.resource_handle): part
        for part in (*parts, *(table for one in front_ends for table in one.tables.values()))
        if isinstance(part, tf.saved_model.experimental.TrackableResource)
    }
    if any(id(handle) not in owners for handle in handles):
        raise CertificationError(
            "The model reads a table that none of its layers holds, so it cannot be exported. "
            "Make the table an attribute of the layer that uses it."
        )
    return [owners[id(handle)] for handle in handles]


def _table_digest(table: Any) -> object:
    if not hasattr(table, "export"):  # A tokeniser, say, which is made once and never changes.
        return type(table).__name__
    keys, values = (tensor.numpy().tolist() for tensor in table.export())
    return json_digest(sorted(map(repr, zip(keys, values, strict=True))))
