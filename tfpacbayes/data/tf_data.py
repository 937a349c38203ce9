"""Reads a `tf.data.Dataset`, and finds the steps that make it something other than a sample.

`Step` reads private names of tf.data. If one of them changes, the dataset is refused.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data.schema import fits
from tfpacbayes.errors import SAMPLE_WEIGHTS_REFUSED, CertificationError, unreadable_internals

Batch = tuple[NDArray[Any], NDArray[Any]]
_RANDOM_OP = re.compile(r"Random(?!.*Shuffle)|TruncatedNormal|Multinomial|SampleDistorted")


def batches(dataset: tf.data.Dataset, input_shape: tuple[int, ...], size: int) -> Iterator[Batch]:
    """Yields about `size` examples at a time, however the dataset is batched."""
    if not is_batched(dataset, input_shape):
        dataset = dataset.batch(size if _has_fixed_shapes(dataset) else 1)
    pending: list[Batch] = []
    count = 0
    for x, y in dataset.as_numpy_iterator():
        pending.append((np.atleast_1d(x), np.atleast_1d(y)))
        count += len(pending[-1][0])
        if count >= size:
            yield _join_batches(pending)
            pending, count = [], 0
    if count:
        yield _join_batches(pending)


def _has_fixed_shapes(dataset: tf.data.Dataset) -> bool:
    return all(spec.shape.is_fully_defined() for spec in dataset.element_spec)


def has_known_length(dataset: tf.data.Dataset) -> bool:
    """Whether the dataset is known to end."""
    return bool(dataset.cardinality() >= 0)


def shuffles(dataset: tf.data.Dataset) -> bool:
    """Whether any of its steps changes the order at random."""
    return any(step.shuffles for step in steps_of(dataset))


def violations(dataset: tf.data.Dataset) -> list[str]:
    """What the definition of a dataset shows to be wrong with it as a certification sample."""
    steps, found = steps_of(dataset), []
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        found.append("The dataset is endless. Certify on the examples before repeat().")
    elif any(step.repeats for step in steps):
        found.append("The dataset is repeated. Certify on the examples before repeat().")
    if any(map(_joins_a_source_to_itself, steps)):
        found.append(
            "The dataset is repeated: it joins examples to altered copies of themselves. Augment "
            "for training only, and certify on the original examples."
        )
    # Reading twice does not show this: under a global seed, each pass has the same noise.
    random_ops = sorted({op for step in steps for op in step.op_types if _RANDOM_OP.search(op)})
    if random_ops:
        found.append(
            f"The dataset is randomly augmented or sampled (it uses {', '.join(random_ops)}). Do "
            "that for training only, and certify on the original examples."
        )
    return found


def _joins_a_source_to_itself(join: Step) -> bool:
    """Whether one branch holds a whole source, and another holds more of the same examples."""
    for pair in itertools.combinations(join.joined, 2):
        shared = set.intersection(*({id(step.dataset) for step in one.lineage} for one in pair))
        branches = [[s for s in one.lineage if id(s.dataset) not in shared] for one in pair]
        is_whole = [not any(step.selects for step in branch) for branch in branches]
        # Unaltered copies need no refusal here: their fingerprints give them away.
        alters = any(step.op_types and not step.selects for own in branches for step in own)
        if shared and ((alters and any(is_whole)) or (join.concatenates and all(is_whole))):
            return True
    return False


def is_batched(dataset: tf.data.Dataset, input_shape: tuple[int, ...]) -> bool:
    """Whether a dataset of (inputs, labels) holds batches, rather than single examples."""
    spec = dataset.element_spec
    if isinstance(spec, tuple) and len(spec) == 3:
        raise CertificationError(SAMPLE_WEIGHTS_REFUSED)
    is_pair = isinstance(spec, tuple) and len(spec) == 2
    if not (is_pair and all(isinstance(part, tf.TensorSpec) for part in spec)):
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


def _join_batches(parts: list[Batch]) -> Batch:
    if any(len(x) != len(y) for x, y in parts) or len({x.shape[1:] for x, _ in parts}) > 1:
        raise CertificationError(
            "Expected batches with one label for each input, and inputs that all have one shape."
        )
    return np.concatenate([x for x, _ in parts]), np.concatenate([y for _, y in parts])


class Step:
    """The last transformation of a dataset. The public way to it would copy all of the data."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self.dataset = dataset
        self.sources = [Step(source) for source in dataset._inputs()]
        self.lineage: list[Step] = sum((source.lineage for source in self.sources), [self])
        self.op_types: set[str] = set()  # Of the functions that it applies.
        for graph in (wrapper.function.graph.as_graph_def() for wrapper in dataset._functions()):
            for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
                self.op_types.update(node.op for node in nodes)
        # Classes are taken from examples, so that their names do not matter.
        one, kind = tf.data.Dataset.range(1), type(dataset)
        selections = one.take(1), one.skip(1), one.shard(2, 0), one.filter(lambda _: True)
        self.selects = kind in map(type, selections)
        self.shuffles = kind is type(one.shuffle(1, seed=0))
        self.concatenates = kind is type(one.concatenate(one))
        chooses = kind is type(tf.data.Dataset.choose_from_datasets([one, one], one))
        # The sources whose elements it passes on. A choice's first source holds the turns.
        self.joined = self.sources if self.concatenates else self.sources[1:] if chooses else []
        self.repeats = kind is type(one.repeat(2)) and int(dataset._count) != 1


def steps_of(dataset: tf.data.Dataset) -> list[Step]:
    """Reads a dataset's definition, once a known one has shown that reading still works."""
    try:
        known, last = Step(tf.data.Dataset.range(1).map(tf.negative).repeat(2)), Step(dataset)
        if not (known.repeats and known.sources and "Neg" in known.sources[0].op_types):
            raise AttributeError("a mapped and repeated dataset is not seen as such")
    except AttributeError as error:
        raise CertificationError(unreadable_internals("TensorFlow", error)) from error
    return last.lineage
