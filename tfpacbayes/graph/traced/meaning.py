"""Whether a graph gives probabilities or scores, as its operations show."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Literal

from tfpacbayes.graph.traced.graph_defs import GraphDef, Library, NodeDef, library_of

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


def meaning_of(output: str, graph: GraphDef, weights: Container[str] = ()) -> _Meaning:
    """What one of its tensors is. `weights` names the placeholders that are no examples."""
    return _meaning(output, graph.node, library_of(graph), weights)


def _meaning(
    output: str, nodes: Sequence[NodeDef], library: Library, weights: Container[str] = ()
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
        if name in weights:
            found.add("constant")
        elif node is None:  # An argument of the function.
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
