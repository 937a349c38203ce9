"""What `fit` logs under a PAC-Bayes loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf
import tf_keras

from tfpacbayes.training import objectives

# These describe the training sample, so they would mislead beside a validation error.
TRAINING_ONLY = ("kl_over_n", "bound_estimate")


class TrainingLogs:
    """The metrics of a compiled model, and n. `compile` makes it anew for a loaded model."""

    def __init__(self, delta: float, observed: Sequence[str], layers: Sequence[str]) -> None:
        self._delta, self._layers = delta, layers
        # A variable, so that fitting other data needs no new trace. Zero means not yet known.
        self.sample_size = tf.Variable(0, dtype=tf.float64, trainable=False)
        self._kls = tf.Variable(
            tf.zeros(len(layers)),
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )
        self._loss = tf_keras.metrics.Mean("loss")
        self._observed = {name: tf_keras.metrics.Mean(name) for name in observed}
        self._kl_over_n = _Latest("kl_over_n")
        estimate = _Derived("bound_estimate", self._estimate)
        self.metrics = [self._loss, *self._observed.values(), self._kl_over_n, estimate]

    def update(self, loss: tf.Tensor, observed: Mapping[str, tf.Tensor], kls: tf.Tensor) -> None:
        """Records one batch, with each layer's KL."""
        self._kls.assign(kls)
        self._loss.update_state(loss, sample_weight=tf.shape(observed["error"])[0])
        for name, values in observed.items():
            self._observed[name].update_state(values)
        self._kl_over_n.update_state(tf.reduce_sum(kls) / tf.cast(self.sample_size, tf.float32))

    def add_terms(self, epoch: int, logs: dict[str, float]) -> None:
        """At an epoch's end. As metrics, these would change what `train_on_batch` returns."""
        n = float(self.sample_size.numpy())
        logs["confidence_over_n"] = math.log(2 * math.sqrt(n) / self._delta) / n
        for name, nats in zip(self._layers, self._kls.numpy().tolist(), strict=True):
            logs[f"kl/{name}"] = nats

    def _estimate(self) -> tf.Tensor:
        n = tf.maximum(self.sample_size, 1)
        error, kl_over_n = (
            tf.cast(tf.math.divide_no_nan(metric.total, metric.count), tf.float64)
            for metric in (self._observed["error"], self._kl_over_n)
        )
        return tf.cast(objectives.maurer(error, kl_over_n * n, n, self._delta), tf.float32)


# A model that is saved to a folder lists its metrics, so Keras must be able to make them again.
@tf_keras.saving.register_keras_serializable("tfpacbayes")
class _Latest(tf_keras.metrics.Mean):
    def update_state(self, values: tf.Tensor, sample_weight: object = None) -> None:
        self.total.assign(values)
        self.count.assign(1.0)


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class _Derived(tf_keras.metrics.Metric):
    def __init__(
        self, name: str, compute: Callable[[], tf.Tensor] = float, dtype: str | None = None
    ) -> None:
        super().__init__(name, dtype)
        self._compute = compute

    def update_state(self) -> None:
        """There is no state of its own."""

    @tf.autograph.experimental.do_not_convert
    def result(self) -> tf.Tensor:
        return self._compute()
