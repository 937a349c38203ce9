"""Checks what is passed to `fit`, and counts the training examples."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from tfpacbayes.data import tf_data
from tfpacbayes.data.sample import SAMPLE_WEIGHTS_REFUSED, Sample, is_dataset
from tfpacbayes.errors import CertificationError


def refuse_weights(arguments: Mapping[str, Any]) -> None:
    """Refuses sample and class weights."""
    if any(arguments.get(name) is not None for name in ("sample_weight", "class_weight")):
        raise CertificationError(SAMPLE_WEIGHTS_REFUSED)


def count_examples(
    arguments: Mapping[str, Any], input_shape: tuple[int, ...], classes: int
) -> int | None:
    """Counts and checks the examples that `fit` trains on, or returns None if it cannot."""

    def count(x: Any, y: Any) -> int:
        sample = Sample(x, y, input_shape=input_shape, classes=classes, soft_labels=True)
        return sum(len(labels) for _, labels in sample.batches())

    x: Any = arguments.get("x")
    y = arguments.get("y")
    if is_dataset(x):
        steps = arguments.get("steps_per_epoch") or arguments.get("steps")
        if steps and not tf_data.has_known_length(x):
            return count(x.take(steps), y)  # By Keras's convention, an epoch is one pass.
        return None if x.cardinality() == tf.data.INFINITE_CARDINALITY else count(x, y)
    if isinstance(x, tf_keras.utils.Sequence):
        batches = (x[index] for index in range(len(x)))
        return sum(count(*batch) if len(batch) == 2 else count(batch, None) for batch in batches)
    if y is None and not hasattr(x, "shape"):
        return None
    return math.floor(count(x, y) * (1 - (arguments.get("validation_split") or 0)))
