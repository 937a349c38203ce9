"""A digest of what a traced function computes, whatever its operations happen to be called."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

from tfpacbayes.digests import json_digest

_Node: TypeAlias = tf.compat.v1.NodeDef


def graph_digest(graph: tf.compat.v1.GraphDef) -> str:
    """Covers the operations, their wiring and their constants, but no variable's value."""
    library = {function.signature.name: function for function in graph.library.function}
    return json_digest(_described(graph.node, [], [], library))


def tensor_digest(tensor: tf.Tensor | tf.Variable) -> str:
    """Covers the type, the shape and the values."""
    values = np.asarray(tensor.numpy())
    content = repr(values.tolist()).encode() if tensor.dtype == tf.string else values.tobytes()
    return f"{tensor.dtype.name}{list(values.shape)}{hashlib.sha256(content).hexdigest()}"


def _described(
    nodes: Sequence[_Node],
    arguments: Sequence[str],
    results: Sequence[str],
    library: Mapping[str, FunctionDef],
) -> list[object]:
    numbers = {name: i for i, name in enumerate([*arguments, *(node.name for node in nodes)])}

    def source(tensor: str) -> list[object]:
        name, _, output = tensor.partition(":")
        return [numbers[name], output]

    described: list[object] = [source(tensor) for tensor in results]
    for node in nodes:
        # Control inputs only order the operations, and private attributes are hints.
        inputs = [source(tensor) for tensor in node.input if not tensor.startswith("^")]
        public = sorted(name for name in node.attr if not name.startswith("_"))
        attributes = [[name, _attribute(node.attr[name], library)] for name in public]
        described.append([_function(node.op, library), inputs, attributes])
    return described


def _attribute(value: tf.compat.v1.AttrValue, library: Mapping[str, FunctionDef]) -> object:
    called = [value.func] if value.HasField("func") else value.list.func
    if called:
        return [_function(function.name, library) for function in called]
    return hashlib.sha256(value.SerializeToString(deterministic=True)).hexdigest()


def _function(name: str, library: Mapping[str, FunctionDef]) -> object:
    """The body of a function, whose name has a running number; or the name of an operation."""
    if name not in library:
        return name
    function = library[name]
    arguments = [argument.name for argument in function.signature.input_arg]
    results = [function.ret[result.name] for result in function.signature.output_arg]
    return _described(function.node_def, arguments, results, library)
