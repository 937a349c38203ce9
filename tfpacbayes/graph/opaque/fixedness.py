"""Refuses a traced function whose operations show that it is not one fixed function."""

from __future__ import annotations

import re
from collections.abc import Iterable

import tensorflow as tf

from tfpacbayes.errors import CertificationError

_RANDOM = "Random|TruncatedNormal|Multinomial|SampleDistorted|^Rng|CandidateSampler|^Timestamp"
_WRITING = "^Assign|^ResourceScatter|^ResourceApply|StridedSliceAssign|^LookupTable(Insert|Remove)"


def operations_behind(outputs: Iterable[tf.Tensor]) -> set[tf.Operation]:
    """The operations whose results flow into `outputs`."""
    found: set[tf.Operation] = set()
    pending = [output.op for output in outputs]
    while pending:
        operation = pending.pop()
        if operation not in found:
            found.add(operation)
            pending += [tensor.op for tensor in operation.inputs]
    return found


def check_fixed(function: tf.types.experimental.ConcreteFunction) -> None:
    """Raises CertificationError if it draws noise, changes its state or calls Python."""
    needed = operations_behind(function.outputs)
    library = function.graph.as_graph_def().library.function
    in_loops_and_branches = {node.op for body in library for node in body.node_def}
    for_the_outputs = in_loops_and_branches | {operation.type for operation in needed}
    with_effects = in_loops_and_branches | {
        operation.type
        for operation in function.graph.get_operations()
        if not _advances_an_idle_seed(operation, needed)
    }
    reasons = {
        _matching(_RANDOM, for_the_outputs): (
            "The model's predictions depend on chance ({}). Do not call a layer with training=True."
        ),
        _matching(_WRITING, with_effects): (
            "The model changes its own state while it predicts ({}), so a prediction depends on "
            "other examples. Do not call a layer with training=True, or make one stateful."
        ),
        _matching("PyFunc", with_effects): (
            "The model calls back into Python ({}), which an export cannot hold. Write that step "
            "with TensorFlow's or Keras's operations."
        ),
    }
    violations = [reason.format(found) for found, reason in reasons.items() if found]
    if violations:
        raise CertificationError(*violations)


def _advances_an_idle_seed(operation: tf.Operation, needed: set[tf.Operation]) -> bool:
    """Keras 3's recurrent layers draw a dropout mask even in inference, and then ignore it."""
    if operation.type != "AssignVariableOp":
        return False
    variable, value = operation.inputs
    return variable.op not in needed and bool(value.dtype.is_integer)


def _matching(pattern: str, types: set[str]) -> str:
    return ", ".join(sorted(name for name in types if re.search(pattern, name)))
