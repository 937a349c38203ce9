"""Whether a traced model gives probabilities or scores.

It is read from the graph, because a threshold must not depend on the examples.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.blueprint import Head

_Meaning = Literal["probability", "score", "constant", "unclear"]
_MEANINGS: dict[str, _Meaning] = {
    **dict.fromkeys(("Sigmoid", "Softmax"), "probability"),
    **dict.fromkeys(("MatMul", "BatchMatMulV2", "Einsum", "Conv2D"), "score"),
    **dict.fromkeys(("Const", "ReadVariableOp"), "constant"),
}
# These keep the meaning of their first input.
_REARRANGING = (
    "Identity", "Reshape", "Squeeze", "ExpandDims", "Cast", "EnsureShape", "StridedSlice", "Mean",
)  # fmt: skip
# A blend of probabilities is one, and so is a blend of scores.
_BLENDING = ("AddV2", "AddN", "BiasAdd", "Mul", "RealDiv", "Pack")


def head_of(function: tf.types.experimental.ConcreteFunction, units: int) -> Head:
    """What the function's one output is. Several scores are taken for logits."""
    graph = function.graph.as_graph_def()
    library = {body.signature.name: body for body in graph.library.function}
    meaning = _meaning(function.outputs[0].name, graph.node, library)
    if meaning == "probability":
        return "softmax" if units > 1 else "sigmoid"
    if meaning == "score" or units > 1:
        return "logits"
    raise CertificationError(
        "It is unclear whether the single output is a logit or a probability. End the model with "
        "Dense(1) or Dense(1, activation='sigmoid'), or give it one output for each class."
    )


def _meaning(
    output: str, nodes: Sequence[tf.compat.v1.NodeDef], library: Mapping[str, FunctionDef]
) -> _Meaning:
    by_name = {node.name: node for node in nodes}
    found: set[_Meaning] = set()
    pending, seen = [output], set()
    while pending:
        name, _, place = pending.pop().partition(":")
        if name.startswith("^") or (name, place) in seen:  # A control input carries no value.
            continue
        seen.add((name, place))
        node = by_name.get(name)
        if node is None:  # An argument of the function.
            found.add("unclear")
        elif node.op in _REARRANGING:
            pending.append(node.input[0])
        elif node.op in _BLENDING:
            pending += node.input
        elif node.op.endswith("PartitionedCall"):
            body = library[node.attr["f"].func.name]
            result = body.signature.output_arg[int(place.rpartition(":")[2] or 0)]
            found.add(_meaning(body.ret[result.name], body.node_def, library))
        else:
            found.add(_MEANINGS.get(node.op, "unclear"))
    found.discard("constant")
    return found.pop() if len(found) == 1 else "unclear"
