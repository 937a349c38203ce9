"""From a network's outputs to its answers, for measuring and for serving alike."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfpacbayes.bounds.outcomes import Decision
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


@dataclasses.dataclass(frozen=True)
class Readout:
    """What the outputs are, and the rule that decides from them."""

    head: Head
    decision: Decision

    def for_signature(self, outputs: tf.Tensor) -> Outputs:
        """What a signature returns."""
        if self.head == "value":
            return {"value": outputs[:, 0]}
        labels, scores = self._labels_and_scores(outputs)
        found = {"label": labels, "probabilities": probabilities(outputs, self.head)}
        if self.decision.rule == "abstain":
            found["abstained"] = ~(scores > self.decision.threshold)
        return found

    def for_measuring(self, outputs: tf.Tensor) -> tf.Tensor:
        """For each row, its class or value, and the score that a threshold applies to."""
        labels, scores = self._labels_and_scores(outputs)
        return tf.stack([tf.cast(labels, tf.float32), scores], axis=1)

    def _labels_and_scores(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        decision, no_scores = self.decision, tf.zeros_like(outputs[:, 0])
        if self.head == "value":
            return outputs[:, 0], no_scores
        if decision.rule == "largest":
            return predicted_labels(outputs, self.head), no_scores
        shares = probabilities(outputs, self.head)
        if decision.rule == "abstain":
            return predicted_labels(outputs, self.head), tf.reduce_max(shares, 1)
        scores = no_scores if decision.favoured is None else shares[:, decision.favoured]
        return decision.labels(shares, tf), scores


def _with_all_classes(outputs: tf.Tensor, head: Head) -> tf.Tensor:
    if outputs.shape[-1] > 1:
        return outputs
    return tf.concat([tf.zeros_like(outputs) if head == "logits" else 1 - outputs, outputs], 1)
