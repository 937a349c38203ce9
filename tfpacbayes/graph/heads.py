"""From a network's outputs to classes and probabilities."""

from __future__ import annotations

import tensorflow as tf

from tfpacbayes.graph.blueprint import Head

_SMALLEST_PROBABILITY = 1e-15  # Any smaller, and the second derivative of its log overflows.
Outputs = dict[str, tf.Tensor]


def predicted_labels(outputs: tf.Tensor, head: Head) -> tf.Tensor:
    """The class with the largest output, and the first of them in a tie."""
    return tf.argmax(_with_all_classes(outputs, head), axis=1)


def probabilities(outputs: tf.Tensor, head: Head) -> tf.Tensor:
    """One probability for each class."""
    outputs = _with_all_classes(outputs, head)
    return tf.nn.softmax(outputs) if head == "logits" else outputs


def log_probabilities(outputs: tf.Tensor, head: Head) -> tf.Tensor:
    """Their logarithms, with a gradient even where the network is sure and wrong."""
    # Keras leaves the logits on the output of its softmax and sigmoid.
    logits = outputs if head == "logits" else getattr(outputs, "_keras_logits", None)
    if logits is None:
        return tf.math.log(probabilities(outputs, head) + _SMALLEST_PROBABILITY)
    return tf.nn.log_softmax(_with_all_classes(logits, "logits"))


def _with_all_classes(outputs: tf.Tensor, head: Head) -> tf.Tensor:
    if outputs.shape[-1] > 1:
        return outputs
    return tf.concat([tf.zeros_like(outputs) if head == "logits" else 1 - outputs, outputs], 1)
