"""Gives Keras's losses and metrics what they expect of a classifier with a single output."""

from __future__ import annotations

import tensorflow as tf
from tf_keras import metrics

from tfpacbayes.graph import heads
from tfpacbayes.graph.blueprint import Head

# A metric that was given as a string or a function is known by its name.
_BINARY_NAMES = ("accuracy", "acc", "binary_accuracy", "crossentropy", "ce", "binary_crossentropy")
_BINARY_CLASSES = (
    metrics.AUC,
    metrics.BinaryAccuracy,
    metrics.BinaryCrossentropy,
    metrics.BinaryIoU,
    metrics.FalseNegatives,
    metrics.FalsePositives,
    metrics.FBetaScore,
    metrics.Precision,
    metrics.PrecisionAtRecall,
    metrics.Recall,
    metrics.RecallAtPrecision,
    metrics.SensitivityAtSpecificity,
    metrics.SpecificityAtSensitivity,
    metrics.TrueNegatives,
    metrics.TruePositives,
)


def labels(targets: tf.Tensor) -> tf.Tensor:
    """One-hot targets of two classes as the single column that the output stands for."""
    return targets[:, 1:]


def metric_arguments(
    metric: metrics.Metric, targets: tf.Tensor, outputs: tf.Tensor, head: Head
) -> tuple[tf.Tensor, tf.Tensor]:
    """The labels and predictions for one metric. One that we do not know gets the raw output."""
    probabilities = heads.probabilities(outputs, head)
    if _is(metric, (metrics.CategoricalAccuracy,), ("categorical_accuracy",)):
        return targets, probabilities
    if _is(metric, (metrics.SparseCategoricalAccuracy,), ("sparse_categorical_accuracy",)):
        return labels(targets), probabilities
    if _is(metric, _BINARY_CLASSES, _BINARY_NAMES) and not _is_set_up_for_logits(metric):
        return labels(targets), probabilities[:, 1:]
    return labels(targets), outputs


def _is(metric: metrics.Metric, classes: tuple[type, ...], names: tuple[str, ...]) -> bool:
    is_function = type(metric) is metrics.MeanMetricWrapper
    return metric.name.lower() in names if is_function else isinstance(metric, classes)


def _is_set_up_for_logits(metric: metrics.Metric) -> bool:
    config = metric.get_config()
    thresholds = tf.nest.flatten(config.get("threshold", config.get("thresholds")))
    outside = [value for value in thresholds if value is not None and not 0 < value < 1]
    return bool(outside or config.get("from_logits") or getattr(metric, "_from_logits", False))
