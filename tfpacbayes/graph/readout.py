"""From a network's outputs to its answers, for measuring and for serving alike."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.graph import heads
from tfpacbayes.graph.blueprint import Head


@dataclasses.dataclass(frozen=True)
class Readout:
    """What the outputs are, and the rule that decides from them."""

    head: Head
    decision: Decision

    def named(self, outputs: tf.Tensor) -> heads.Outputs:
        """What a signature returns."""
        if self.head == "value":
            return {"value": outputs[:, 0]}
        labels, scores = self._labels_and_scores(outputs)
        found = {"label": labels, "probabilities": heads.probabilities(outputs, self.head)}
        if self.decision.rule == "abstain":
            found["abstained"] = ~(scores > self.decision.threshold)
        return found

    def measured(self, outputs: tf.Tensor) -> tf.Tensor:
        """For each row, its class or value, and the score that a threshold applies to."""
        labels, scores = self._labels_and_scores(outputs)
        return tf.stack([tf.cast(labels, tf.float32), scores], axis=1)

    def _labels_and_scores(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        decision, no_scores = self.decision, tf.zeros_like(outputs[:, 0])
        if self.head == "value":
            return outputs[:, 0], no_scores
        if decision.rule == "largest":
            return heads.predicted_labels(outputs, self.head), no_scores
        probabilities = heads.probabilities(outputs, self.head)
        if decision.rule == "abstain":
            return heads.predicted_labels(outputs, self.head), tf.reduce_max(probabilities, 1)
        if decision.rule == "least_cost":
            costs = tf.constant(decision.costs, tf.float32)
            return tf.argmin(tf.matmul(probabilities, costs), axis=1), no_scores
        scores = probabilities[:, decision.favoured]
        others = probabilities - tf.one_hot(decision.favoured, probabilities.shape[1], 2.0)
        favoured = tf.constant(decision.favoured, tf.int64)
        return tf.where(scores > decision.threshold, favoured, tf.argmax(others, axis=1)), scores
