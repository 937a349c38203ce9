"""The GraphDef of a front end: which operations it may hold, and how it is imported.

Its first placeholder is the input, and its last node the output. Each other placeholder is a
variable, or a table if the constants NAME/keys and NAME/values follow.
"""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import tensorflow as tf
from tensorflow.python.saved_model.function_deserialization import load_function_def_library

from tfpacbayes.errors import CertificationError

Program: TypeAlias = tf.compat.v1.GraphDef
TABLE_PARTS = ("keys", "values")
# TensorFlow calls these stateful, but they only read the front end's own state.
_READING = re.compile(
    "ReadVariableOp|ResourceGather(Nd)?|VariableShape|LookupTable(Find|Size)V2|Assert|CheckNumerics"
    "|While|If|Case|StatefulPartitionedCall|Sentencepiece.*|Wordpiece.*"
)
_REACHING_OUT = re.compile("ReadFile|MatchingFiles|ImmutableConst|.*PyFunc.*")


def nodes_of(program: Program) -> Iterator[tf.compat.v1.NodeDef]:
    """All its operations, with those in loops and branches."""
    yield from program.node
    for function in program.library.function:
        yield from function.node_def


def check_operations(program: Program) -> None:
    """Raises CertificationError unless each operation is known, and a function of its inputs."""
    functions = {function.signature.name for function in program.library.function}
    types = sorted({node.op for node in nodes_of(program)} - functions)
    if None in map(_is_stateful, types) and importlib.util.find_spec("tensorflow_text"):
        importlib.import_module("tensorflow_text")  # It registers its operations.
    unknown = [name for name in types if _is_stateful(name) is None]
    if unknown:
        raise CertificationError(
            f"The front end needs the operations {', '.join(unknown)}, which TensorFlow lacks. "
            "Install the package that has them: for text, pip install tensorflow-text."
        )
    active = [
        name
        for name in types
        if _REACHING_OUT.fullmatch(name) or (_is_stateful(name) and not _READING.fullmatch(name))
    ]
    if active:
        raise CertificationError(
            f"The front end is not a fixed function of its input: it runs {', '.join(active)}. "
            "Leave out whatever draws noise, keeps a state, prints or reads a file."
        )


def imported(program: Program, placeholders: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Adds the operations to the function that is being traced, and returns the output."""
    copy = Program()
    copy.versions.CopyFrom(program.versions)
    stored = {f"{name}/{part}" for name in placeholders for part in TABLE_PARTS}
    copy.node.extend(n for n in program.node if n.name not in placeholders and n.name not in stored)
    # This gives the functions new names, as those from another process may be taken here.
    with tf.init_scope():
        functions = load_function_def_library(program.library)
    for function in functions.values():
        function.add_to_graph(tf.compat.v1.get_default_graph())
    names = {name: tf.compat.as_str(function.name) for name, function in functions.items()}
    for node in copy.node:
        node.op = names.get(node.op, node.op)
        for value in node.attr.values():
            for called in [value.func] if value.HasField("func") else value.list.func:
                called.name = names[called.name]
    read = {source.partition(":")[0] for node in copy.node for source in node.input}
    inputs = {f"{name}:0": tensor for name, tensor in placeholders.items() if name in read}
    return tf.graph_util.import_graph_def(copy, inputs, [f"{copy.node[-1].name}:0"])[0]


def _is_stateful(operation: str) -> bool | None:
    """None if there is no such operation."""
    try:
        return bool(tf.Graph().op_def_for_type(operation).is_stateful)
    except (RuntimeError, tf.errors.NotFoundError):
        return None
