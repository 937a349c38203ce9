"""What can be read off a TensorFlow graph: whether it is one fixed function, and its digest.

Stored certificates and exports depend on how the digests are made.
"""

from __future__ import annotations

import hashlib
import importlib.util
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError

GraphDef: TypeAlias = tf.compat.v1.GraphDef
NodeDef: TypeAlias = tf.compat.v1.NodeDef
Library: TypeAlias = Mapping[str, FunctionDef]

_RANDOM = "Random|TruncatedNormal|Multinomial|SampleDistorted|^Rng|CandidateSampler|^Timestamp"
_WRITING = "^Assign|^ResourceScatter|^ResourceApply|StridedSliceAssign|^LookupTable(Insert|Remove)"
_READING_FILES = ("ReadFile", "MatchingFiles", "ImmutableConst")
# TensorFlow calls these stateful, but they only read the model's own state.
_READING_ITSELF = re.compile(
    "ReadVariableOp|ResourceGather(Nd)?|VariableShape|LookupTable(Find|Size)V2|Assert|CheckNumerics"
    "|While|If|Case|StatefulPartitionedCall|Sentencepiece.*|Wordpiece.*"
)


def library_of(graph: GraphDef) -> dict[str, FunctionDef]:
    """The bodies of its loops, branches and calls, by name."""
    return {function.signature.name: function for function in graph.library.function}


def nodes_of(graph: GraphDef) -> Iterator[NodeDef]:
    """All its operations, with those in loops and branches."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def check_operations(needed: set[str], others: set[str]) -> None:
    """Refuses a graph that is not one fixed function of its inputs, weights and tables.

    Args:
        needed: The types of the operations that its outputs may depend on.
        others: The types of those that only run beside them.

    Raises:
        CertificationError: It draws noise, has a state, calls Python or reads a file.
    """
    _check_installed(needed)
    random = _matching(_RANDOM, needed)
    writing, python = (_matching(pattern, needed | others) for pattern in (_WRITING, "PyFunc"))
    stateful = {name for name in needed if _is_stateful(name) or name in _READING_FILES}
    stateful -= {*random, *writing, *python, *filter(_READING_ITSELF.fullmatch, stateful)}
    reasons = {
        "The model's predictions depend on chance ({}). Do not call a layer with "
        "training=True.": random,
        "The model changes its own state while it predicts ({}), so a prediction depends on other "
        "examples. Do not call a layer with training=True, or make one stateful.": writing,
        "The model calls back into Python ({}), which an export cannot hold. Write that step with "
        "TensorFlow's or Keras's operations.": python,
        "The model is not a fixed function of its input: it runs {}. Leave out whatever draws "
        "noise, keeps a state, prints or reads a file.": stateful,
    }
    found = [text.format(", ".join(sorted(names))) for text, names in reasons.items() if names]
    if found:
        raise CertificationError(*found)


def _check_installed(types: set[str]) -> None:
    if None in map(_is_stateful, types) and importlib.util.find_spec("tensorflow_text"):
        importlib.import_module("tensorflow_text")  # It registers its operations.
    unknown = sorted(name for name in types if _is_stateful(name) is None)
    if unknown:
        raise CertificationError(
            f"The model needs the operations {', '.join(unknown)}, which TensorFlow lacks. "
            "Install the package that has them: for text, pip install tensorflow-text."
        )


def _is_stateful(operation: str) -> bool | None:
    """None if there is no such operation."""
    try:
        return bool(tf.Graph().op_def_for_type(operation).is_stateful)
    except (RuntimeError, tf.errors.NotFoundError):
        return None


def _matching(pattern: str, types: Iterable[str]) -> set[str]:
    return {name for name in types if re.search(pattern, name)}


def graph_digest(graph: GraphDef) -> str:
    """Covers the operations, their wiring and their constants, but no name and no variable."""
    return json_digest(_describe_nodes(graph.node, [], [], library_of(graph)))


def tensor_digest(tensor: tf.Tensor | tf.Variable) -> str:
    """Covers the type, the shape and the values."""
    values = np.asarray(tensor.numpy())
    content = repr(values.tolist()).encode() if tensor.dtype == tf.string else values.tobytes()
    return f"{tensor.dtype.name}{list(values.shape)}{hashlib.sha256(content).hexdigest()}"


def _describe_nodes(
    nodes: Sequence[NodeDef], arguments: Sequence[str], results: Sequence[str], library: Library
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
        attributes = [[name, _describe_attribute(node.attr[name], library)] for name in public]
        described.append([_describe_function(node.op, library), inputs, attributes])
    return described


def _describe_attribute(value: tf.compat.v1.AttrValue, library: Library) -> object:
    called = [value.func] if value.HasField("func") else value.list.func
    if called:
        return [_describe_function(function.name, library) for function in called]
    return hashlib.sha256(value.SerializeToString(deterministic=True)).hexdigest()


def _describe_function(name: str, library: Library) -> object:
    """The body of a function, whose name has a running number; or the name of an operation."""
    if name not in library:
        return name
    function = library[name]
    arguments = [argument.name for argument in function.signature.input_arg]
    results = [function.ret[result.name] for result in function.signature.output_arg]
    return _describe_nodes(function.node_def, arguments, results, library)
