"""Has TensorFlow trace any Keras model, to use it as it is or to copy it as an encoder."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from tfpacbayes.checks import check_count
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.blueprint import unused_name
from tfpacbayes.graph.either_keras import KerasLayer, KerasVariable, tf_variables
from tfpacbayes.graph.traced.encoder import TABLE_PARTS, WEIGHT_TYPE, TracedEncoder
from tfpacbayes.graph.traced.graph_defs import (
    GraphDef,
    NodeDef,
    check_operations,
    library_of,
    nodes_of,
)
from tfpacbayes.graph.traced.model import Function, TracedModel

ROWS_PER_CALL = 32  # Nothing says how much memory a row needs.


def trace_model(
    call: Callable[..., Any],
    specs: Sequence[tf.TensorSpec],
    *,
    holding: Sequence[object],
    subject: str = "the model",
) -> TracedModel:
    """Traces a model in inference. It runs nothing, and changes nothing.

    Args:
        call: From a batch of each input to the outputs, which are flattened and cast to float32.
        specs: The inputs.
        holding: The layers or modules that own its lookup tables.
        subject: What a message calls it.

    Raises:
        CertificationError: It is not one fixed function.
    """

    def outputs(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return [tf.cast(part, tf.float32) for part in tf.nest.flatten(call(*inputs))]

    try:
        # Keras converts the code of users' own layers itself, if that is allowed here. And if it
        # sees a GPU, its recurrent layers use cuDNN, which a CPU could neither verify nor serve.
        with tf.init_scope(), mock.patch.object(tf.config, "list_logical_devices", return_value=[]):
            function = tf.function(outputs).get_concrete_function(*specs)
    except Exception as error:  # The model's own code can raise anything.
        raise CertificationError(
            f"On inputs like {list(specs)}, {subject} cannot be traced by TensorFlow: "
            f"{str(error).strip()[-600:]}\nPass the examples as you would to its predict()."
        ) from error
    needed = _operations_behind(function.outputs)
    _check_fixed(function, needed)
    # TensorFlow lists the variables by their addresses, but the captures in the order of reading.
    variables = {id(variable.handle): variable for variable in function.variables}
    read = (id(outer) for outer, inner in function.graph.captures if inner.op in needed)
    weights = by_name(variables.pop(handle) for handle in read if handle in variables)
    resources = [*_tables_read_by(function, holding), *variables.values()]
    return TracedModel(function, weights, resources, subject)


def trace_encoder(
    function: Callable[..., Any],
    input_shape: Sequence[int],
    *,
    title: str,
    holding: Sequence[object] = (),
    rows_per_call: int = ROWS_PER_CALL,
    given: Sequence[Sequence[int]] | None = None,
    may_read: Iterable[KerasVariable] | None = None,
) -> TracedEncoder:
    """Traces a function of float32 rows. It runs nothing, and copies all that the function reads.

    Args:
        function: Returns one tensor, of a fixed shape for each row. A layer gets training=False.
        input_shape: The shape of one row.
        title: What a certificate calls it.
        holding: The layers or modules that own its lookup tables, unless it does so itself.
        rows_per_call: The most rows that it gets at once.
        given: Unless it is a frozen backbone, the shapes of the weights that follow the rows.
        may_read: The variables that are accounted for, if not all are.

    Raises:
        CertificationError: It is not one fixed function of each example.
    """
    check_count("rows_per_call", rows_per_call, minimum=1)
    options = {"training": False} if isinstance(function, KerasLayer) else {}
    model = trace_model(
        lambda *inputs: function(*inputs, **options),
        [tf.TensorSpec(shape) for shape in ([None, *input_shape], *(given or ()))],
        holding=[function, *holding],
        subject=f"the {'frozen backbone' if given is None else 'layer'} {title!r}",
    )
    shapes = [output.shape for output in model.function.outputs]
    if len(shapes) != 1 or (shapes[0].rank or 0) < 2 or not shapes[0][1:].is_fully_defined():
        raise CertificationError(
            f"Expected {model.subject} to give one array of a fixed shape for each "
            f"example, received the shapes {shapes}. Keep one output, and pool or reshape it."
        )
    program, variables = _program_of(model)
    if may_read is not None:
        known = {id(copy.handle) for variable in may_read for copy in tf_variables(variable)}
        if others := [one.name for one in variables if id(one.handle) not in known]:
            raise CertificationError(
                f"The variables {', '.join(others)} reach the output of {model.subject}, but are "
                "neither random nor public. Make each a weight of the layer that uses it, with "
                "add_weight, and read it in `call` itself and not in a tf.function."
            )
    values = (variable.read_value() for variable in variables)
    return TracedEncoder(program, values, str(title), int(rows_per_call))


def by_name(variables: Iterable[tf.Variable]) -> dict[str, tf.Variable]:
    """The variables in order, under their own names, which are lengthened where they repeat."""
    found: dict[str, tf.Variable] = {}
    for variable in variables:
        found[unused_name(variable.name.removesuffix(":0"), found)] = variable
    return found


def _operations_behind(outputs: Iterable[tf.Tensor]) -> set[tf.Operation]:
    """The operations whose results flow into `outputs`."""
    found: set[tf.Operation] = set()
    pending = [output.op for output in outputs]
    while pending:
        operation = pending.pop()
        if operation not in found:
            found.add(operation)
            pending += [tensor.op for tensor in operation.inputs]
    return found


def _check_fixed(function: Function, needed: set[tf.Operation]) -> None:
    library = library_of(function.graph.as_graph_def())
    types = {node.op for body in library.values() for node in body.node_def}
    types |= {operation.type for operation in needed}
    # Keras's recurrent layers have a form for cuDNN, which is stateful only if it gets a dropout.
    types = {name for name in types - library.keys() if not name.startswith("CudnnRNN")}
    others = {
        operation.type
        for operation in function.graph.get_operations()
        if not _advances_an_idle_seed(operation, needed)
    }
    check_operations(types, others)


def _advances_an_idle_seed(operation: tf.Operation, needed: set[tf.Operation]) -> bool:
    """Keras 3's recurrent layers draw a dropout mask even in inference, and then ignore it."""
    if operation.type != "AssignVariableOp":
        return False
    variable, value = operation.inputs
    return variable.op not in needed and bool(value.dtype.is_integer)


def _tables_read_by(function: Function, holding: Sequence[object]) -> list[Any]:
    """The resources other than variables that the function reads, in its order."""
    variables = {id(variable.handle) for variable in function.variables}
    handles = [
        tensor
        for tensor in function.captured_inputs
        if tensor.dtype == tf.resource and id(tensor) not in variables
    ]
    if not handles:
        return []
    root = tf.Module()
    root.parts = list(holding)
    parts = tf.train.TrackableView(root).descendants()
    # A `Frozen` layer hides its encoder from TensorFlow, so that no checkpoint holds it.
    parts += [table for part in parts for table in getattr(part, "encoder_tables", ())]
    owners = {
        id(part.resource_handle): part
        for part in parts
        if isinstance(part, tf.saved_model.experimental.TrackableResource)
    }
    if any(id(handle) not in owners for handle in handles):
        raise CertificationError(
            "The model reads a table that none of its layers holds, so it cannot be exported. "
            "Make the table an attribute of the layer that uses it."
        )
    return [owners[id(handle)] for handle in handles]


def _program_of(model: TracedModel) -> tuple[GraphDef, list[tf.Variable]]:
    """The program that the output and the assertions need, and the variables that it reads."""
    traced = model.function
    graph, whole = traced.graph, traced.graph.as_graph_def()
    checks = [operation for operation in graph.get_operations() if operation.type == "Assert"]
    needed = _operations_behind([*traced.outputs, *(t for check in checks for t in check.inputs)])
    arguments = traced.inputs[: len(traced.inputs) - len(traced.captured_inputs)]
    names = {operation.name for operation in (*needed, *checks, *(one.op for one in arguments))}
    captured = {inner.op.name: outer for outer, inner in graph.captures}
    owners = {id(variable.handle): variable for variable in traced.variables}
    owners |= {id(table.resource_handle): table for table in model.tables}

    program, variables = GraphDef(versions=whole.versions), []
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
            node.attr[WEIGHT_TYPE].type = owner.dtype.as_datatype_enum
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


def _table_nodes(placeholder: NodeDef, table: Any) -> list[NodeDef]:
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
            f"The frozen backbone reads a {type(table).__name__}, which cannot be copied. Use a "
            "hash table, or do that step before the model."
        )
    maker.name = placeholder.name
    maker.attr["shared_name"].s = hashlib.sha256(maker.attr["model"].s).hexdigest().encode()
    return [maker]


def _constant(name: str, value: object, dtype: tf.DType) -> NodeDef:
    node = NodeDef(name=name, op="Const")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return node


def _add_called_functions(program: GraphDef, whole: GraphDef) -> None:
    """Hints of other gradients and implementations are dropped: a file would not hold those."""
    left = library_of(whole)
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
