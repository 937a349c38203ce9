"""Reads a `tf.data.Dataset`, and finds the steps that make it something other than a sample."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data.sample import SAMPLE_WEIGHTS_REFUSED, fits
from tfpacbayes.errors import CertificationError

_RANDOM_OP = re.compile(r"Random(?!.*Shuffle)|TruncatedNormal|Multinomial|SampleDistorted")


def batches(
    dataset: tf.data.Dataset, input_shape: tuple[int, ...], size: int
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yields about `size` examples at a time, however the dataset is batched."""
    if not _is_batched(dataset, input_shape):
        dataset = dataset.batch(size)
    pending: list[tuple[NDArray[Any], NDArray[Any]]] = []
    count = 0
    for x, y in dataset.as_numpy_iterator():
        pending.append((np.atleast_1d(x), np.atleast_1d(y)))
        count += len(pending[-1][0])
        if count >= size:
            yield _joined(pending)
            pending, count = [], 0
    if count:
        yield _joined(pending)


def has_known_length(dataset: tf.data.Dataset) -> bool:
    """Whether the dataset is known to end."""
    return bool(dataset.cardinality() >= 0)


def violations(dataset: tf.data.Dataset) -> list[str]:
    """What the definition of a dataset shows to be wrong with it as a certification sample."""
    steps, found = _steps(dataset), []
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        found.append("The dataset is endless. Certify on the examples before repeat().")
    elif any(_is(step, "Repeat") and int(step._count) != 1 for step in steps):
        found.append("The dataset is repeated. Certify on the examples before repeat().")
    if any(_is(step, "Concatenate") and _joins_a_source_to_itself(step) for step in steps):
        found.append(
            "The dataset is repeated: it joins examples to altered copies of themselves. Augment "
            "for training only, and certify on the original examples."
        )
    # Reading twice does not show this: under a global seed, each pass has the same noise.
    if random_ops := sorted(filter(_RANDOM_OP.search, _op_types(steps))):
        found.append(
            f"The dataset is randomly augmented or sampled (it uses {', '.join(random_ops)}). Do "
            "that for training only, and certify on the original examples."
        )
    return found


def _steps(dataset: tf.data.Dataset) -> list[Any]:
    # This reads private attributes, because serialising the dataset would copy all of its data.
    return [dataset, *(step for source in dataset._inputs() for step in _steps(source))]


def _is(step: Any, *kinds: str) -> bool:
    return type(step).__name__ in {f"_{kind}Dataset" for kind in kinds}


def _joins_a_source_to_itself(concatenation: Any) -> bool:
    first, second = map(_steps, concatenation._inputs())
    shared = set(map(id, first)) & set(map(id, second))
    own = [step for step in (*first, *second) if id(step) not in shared]
    return bool(shared) and not any(_is(step, "Take", "Skip", "Shard", "Filter") for step in own)


def _op_types(steps: list[Any]) -> set[str]:
    found: set[str] = set()
    for wrapper in (wrapper for step in steps for wrapper in step._functions()):
        graph = wrapper.function.graph.as_graph_def()
        found.update(node.op for node in graph.node)
        found.update(node.op for function in graph.library.function for node in function.node_def)
    return found


def _is_batched(dataset: tf.data.Dataset, input_shape: tuple[int, ...]) -> bool:
    spec = dataset.element_spec
    if isinstance(spec, tuple) and len(spec) == 3:
        raise CertificationError(SAMPLE_WEIGHTS_REFUSED)
    if not (
        isinstance(spec, tuple)
        and len(spec) == 2
        and all(isinstance(part, tf.TensorSpec) for part in spec)
    ):
        raise CertificationError(
            f"Expected a dataset of (inputs, labels) pairs, received {spec}. "
            "Map it to pairs; for tfds, pass as_supervised=True."
        )
    for x, y in dataset.take(1):
        could_be_batch = bool(x.shape.rank and y.shape.rank and x.shape[0] == y.shape[0])
        if could_be_batch and fits(tuple(x.shape[1:]), input_shape):
            return True
        return could_be_batch and not fits(tuple(x.shape), input_shape)
    return True


def _joined(parts: list[tuple[NDArray[Any], NDArray[Any]]]) -> tuple[NDArray[Any], NDArray[Any]]:
    if any(len(x) != len(y) for x, y in parts) or len({x.shape[1:] for x, _ in parts}) > 1:
        raise CertificationError(
            "Expected batches with one label for each input, and inputs that all have one shape."
        )
    return np.concatenate([x for x, _ in parts]), np.concatenate([y for _, y in parts])
