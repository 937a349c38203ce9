"""Traces any Keras model or function, and makes a front end of it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.frozen.frozen_graph import FrozenGraph
from tfpacbayes.graph.frozen.layers import Frozen, TfKerasFrozen
from tfpacbayes.graph.frozen.program import TABLE_PARTS, Program, nodes_of
from tfpacbayes.graph.keras_types import KerasLayer
from tfpacbayes.graph.opaque.fixedness import check_fixed, operations_behind
from tfpacbayes.graph.opaque.opaque_graph import tables_read_by

ROWS_PER_CALL = 32  # Nothing says how much memory a row needs.


def freeze(
    backbone: KerasLayer,
    *,
    input_shape: Sequence[int] | None = None,
    title: str | None = None,
    rows_per_call: int = ROWS_PER_CALL,
) -> Frozen | TfKerasFrozen:
    """Returns a layer that computes what `backbone` does in inference, and caches its features.

    `convert` and `learn_prior` do this themselves for frozen layers that they do not know. Call it
    to have the cache for any other backbone, or to trace one only once in a search.

    ```python
    net = keras.Sequential([keras.Input((64,)), freeze(backbone), keras.layers.Dense(10)])
    model = convert(net, public_weights="frozen")
    ```

    Args:
        backbone: A model or a layer of either Keras, with one input of numbers and one output. Its
            weights are copied, and the result belongs to the same Keras.
        input_shape: The shape of one example, if the backbone's own `Input` leaves it open.
        title: What a certificate calls it; by default its name.
        rows_per_call: How many examples it gets at once.

    Raises:
        CertificationError: It is not one fixed function of each example.
    """
    inputs = getattr(backbone, "inputs", None) or ()
    shape = tuple(inputs[0].shape[1:] if input_shape is None and inputs else input_shape or ())
    if not shape or None in shape:
        raise CertificationError(
            f"Expected a backbone whose input has a fixed shape, received {shape or 'none'}. Pass "
            "the shape of one example as input_shape=."
        )
    graph = freeze_graph(backbone, shape, title=title or backbone.name, rows_per_call=rows_per_call)
    return (Frozen if isinstance(backbone, keras.Layer) else TfKerasFrozen).of(graph)


def freeze_graph(
    function: Callable[..., Any],
    input_shape: Sequence[int],
    *,
    title: str,
    holding: Sequence[object] = (),
    rows_per_call: int = ROWS_PER_CALL,
) -> FrozenGraph:
    """Traces a function of float32 rows. It runs nothing, and copies all that the function reads.

    Args:
        function: Returns one tensor, of a fixed shape for each row. A layer gets training=False.
        input_shape: The shape of one row.
        title: What a certificate calls it.
        holding: The layers or modules that own its lookup tables, unless it does so itself.
        rows_per_call: The most rows that it gets at once.

    Raises:
        CertificationError: It is not one fixed function of each example.
    """
    check_count("rows_per_call", rows_per_call, minimum=1)
    options = (
        {"training": False} if isinstance(function, keras.Layer | tf_keras.layers.Layer) else {}
    )

    def outputs(rows: tf.Tensor) -> list[tf.Tensor]:
        return [tf.cast(part, tf.float32) for part in tf.nest.flatten(function(rows, **options))]

    spec = tf.TensorSpec([None, *input_shape])
    try:
        with tf.init_scope():
            traced = tf.function(outputs).get_concrete_function(spec)
    except Exception as error:  # The model's own code can raise anything.
        raise CertificationError(
            f"The front end {title!r} cannot be traced by TensorFlow on numbers of shape "
            f"{tuple(input_shape)}: {str(error).strip()[-400:]}\nGive it inputs as it expects them."
        ) from error
    check_fixed(traced)
    shapes = [output.shape for output in traced.outputs]
    if len(shapes) != 1 or (shapes[0].rank or 0) < 2 or not shapes[0][1:].is_fully_defined():
        raise CertificationError(
            f"Expected the front end {title!r} to give one array of a fixed shape for each "
            f"example, received the shapes {shapes}. Keep one output, and pool or reshape it."
        )
    owner = tf.Module()
    owner.parts = [function, *holding]
    program, variables = _self_contained(traced, tables_read_by(traced, owner))
    values = (variable.read_value() for variable in variables)
    return FrozenGraph(program, values, str(title), int(rows_per_call)).shared()


def _self_contained(
    traced: tf.types.experimental.ConcreteFunction, tables: Sequence[Any]
) -> tuple[Program, list[tf.Variable]]:
    """The program that the output and the assertions need, and the variables that it reads."""
    graph, whole = traced.graph, traced.graph.as_graph_def()
    operations = graph.get_operations()
    checks = [operation for operation in operations if operation.type == "Assert"]
    needed = operations_behind([*traced.outputs, *(t for check in checks for t in check.inputs)])
    names = {operation.name for operation in (*needed, *checks, traced.inputs[0].op)}
    captured = {inner.op.name: outer for outer, inner in graph.captures}
    owners = {id(variable.handle): variable for variable in traced.variables}
    owners |= {id(table.resource_handle): table for table in tables}

    program, variables = Program(versions=whole.versions), []
    for node in (node for node in whole.node if node.name in names):
        node.input[:] = [s for s in node.input if not s.startswith("^") or s[1:] in names]
        node.attr.pop("_class", None)  # It may name a node that is left out.
        outer = captured.get(node.name)
        owner = owners.get(id(outer))
        if outer is None:
            program.node.append(node)
        elif owner is None:
            program.node.append(_constant(node.name, outer.numpy(), outer.dtype))
        elif isinstance(owner, tf.Variable):
            node.attr["_variable_type"].type = owner.dtype.as_datatype_enum
            program.node.append(node)
            variables.append(owner)
        else:
            program.node.extend(_table_nodes(node, owner))
    output = traced.outputs[0]
    last = program.node.add(name="front_end_features", op="EnsureShape", input=[output.op.name])
    last.input.extend(f"^{check.name}" for check in checks)
    last.attr["T"].type = tf.float32.as_datatype_enum
    last.attr["shape"].shape.CopyFrom(tf.TensorShape([None, *output.shape[1:]]).as_proto())
    _add_called_functions(program, whole)
    return program, variables


def _table_nodes(placeholder: tf.compat.v1.NodeDef, table: Any) -> list[tf.compat.v1.NodeDef]:
    """A table's placeholder and its sorted content, or the node that makes a tokeniser."""
    if hasattr(table, "export"):
        with tf.init_scope():
            parts = table.export()
        order = np.argsort(parts[0].numpy())
        return [placeholder] + [
            _constant(f"{placeholder.name}/{name}", part.numpy()[order], part.dtype)
            for name, part in zip(TABLE_PARTS, parts, strict=True)
        ]
    with tf.Graph().as_default():
        maker = table._create_resource().op.node_def  # As SavedModel does.
    if maker.input or maker.op != "SentencepieceOp":
        raise CertificationError(
            f"The front end reads a {type(table).__name__}, which cannot be copied. Use a hash "
            "table, or do that step before the model."
        )
    maker.name = placeholder.name
    maker.attr["shared_name"].s = hashlib.sha256(maker.attr["model"].s).hexdigest().encode()
    return [maker]


def _constant(name: str, value: object, dtype: tf.DType) -> tf.compat.v1.NodeDef:
    node = tf.compat.v1.NodeDef(name=name, op="Const")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return node


def _add_called_functions(program: Program, whole: Program) -> None:
    """No gradient is taken, nor another implementation chosen, so their hints are dropped."""
    left = {function.signature.name: function for function in whole.library.function}
    while True:
        called = set()
        for node in nodes_of(program):
            node.attr.pop("_gradient_op_type", None)
            called.add(node.op)
            for value in node.attr.values():
                called.update(one.name for one in (value.func, *value.list.func))
        if not called & left.keys():
            return
        for name in sorted(called & left.keys()):
            program.library.function.append(left.pop(name))
            for hint in ("api_implements", "api_preferred_device", "_XlaMustCompile"):
                program.library.function[-1].attr.pop(hint, None)
