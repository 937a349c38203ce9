"""The loss and the logs of a classifier, also of one with a single output."""

from __future__ import annotations

import dataclasses

import tensorflow as tf
import tf_keras
from tf_keras import metrics

from tfpacbayes.graph import readout
from tfpacbayes.graph.blueprint import Head
from tfpacbayes.layers.call_mode import calling_with
from tfpacbayes.training.loss import PacBayesLoss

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


@dataclasses.dataclass(frozen=True)
class ClassTargets:
    """Labels that are class numbers or rows of probabilities.

    Attributes:
        loss: The model's own, or beside an ordinary loss the default, for the logs.
        head: What the outputs are.
        count: The number of classes.
        weights: What each class weighs in training.
    """

    loss: PacBayesLoss
    head: Head
    count: int
    weights: tuple[float, ...] | None = None
    logs = ("error",)

    def __post_init__(self) -> None:
        if self.loss.tolerance or self.loss.miss_share:
            raise ValueError(
                "tolerance and miss_share are for a regression. Pass regression=True to convert "
                "or learn_prior, or leave them out."
            )

    def bound(
        self,
        y: tf.Tensor,
        outputs: tf.Tensor,
        kl: tf.Tensor,
        n: tf.Tensor,
        weights: tf.Tensor | None,
    ) -> tf.Tensor:
        """The objective of `PacBayesLoss` for one batch."""
        log_probabilities = readout.log_probabilities(outputs, self.head)
        return self.loss.bound(self._one_hot(y), log_probabilities, kl, n, weights)

    def observe(
        self, y: tf.Tensor, outputs: tf.Tensor, kl: tf.Tensor, n: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Each of `logs`, for each example. Only a regression's depend on `kl` and `n`."""
        labels = tf.argmax(self._one_hot(y), axis=1)
        return {
            "error": tf.cast(readout.predicted_labels(outputs, self.head) != labels, tf.float32)
        }

    def example_weights(self, y: tf.Tensor) -> tf.Tensor | None:
        """What each example weighs in training."""
        if self.weights is None:
            return None
        return tf.reduce_sum(self._one_hot(y) * self.weights, axis=1)

    def for_keras(self, y: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """The labels as Keras's losses and metrics take them. A single output is about class 1."""
        return self._one_hot(y)[:, 1:] if outputs.shape[1] == 1 else self._with_width(y)

    def metric_arguments(
        self, metric: tf_keras.metrics.Metric, y: tf.Tensor, outputs: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What a metric gets of a single output. One that we do not know gets it as it is."""
        targets, probabilities = self._one_hot(y), readout.probabilities(outputs, self.head)
        if _is(metric, (metrics.CategoricalAccuracy,), ("categorical_accuracy",)):
            return targets, probabilities
        labels = self.for_keras(y, outputs)
        if _is(metric, (metrics.SparseCategoricalAccuracy,), ("sparse_categorical_accuracy",)):
            return labels, probabilities
        if _is(metric, _BINARY_CLASSES, _BINARY_NAMES) and not _is_set_up_for_logits(metric):
            return labels, probabilities[:, 1:]
        return labels, outputs

    def mean_squared_gradient_norm(
        self, model: tf_keras.Model, x: tf.Tensor, y: tf.Tensor
    ) -> tf.Tensor:
        """Of the cross-entropy, with respect to the inputs."""
        x = tf.cast(x, tf.float32)
        # The penalty is differentiated again, which the shortcuts do not allow.
        with calling_with(shortcuts=None), tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            # No layer mixes examples, so the sum's gradient holds each example's own.
            total = -tf.reduce_sum(
                self._one_hot(y) * readout.log_probabilities(model(x), self.head)
            )
        gradients = tape.gradient(total, x, unconnected_gradients="zero")  # Tokens have none.
        return tf.reduce_sum(tf.square(gradients)) / tf.cast(tf.shape(x)[0], x.dtype)

    def _with_width(self, y: tf.Tensor) -> tf.Tensor:
        """Keras keeps only the rank of a stream's labels. There, two axes mean one-hot."""
        y = tf.convert_to_tensor(y)
        width_is_unknown = y.shape.rank == 2 and y.shape[1] is None
        return tf.ensure_shape(y, [None, self.count]) if width_is_unknown else y

    def _one_hot(self, y: tf.Tensor) -> tf.Tensor:
        y = self._with_width(y)
        if y.shape.rank == 2 and y.shape[1] == self.count:
            return tf.cast(y, tf.float32)
        return tf.one_hot(tf.cast(tf.reshape(y, [-1]), tf.int32), self.count)


def _is(metric: metrics.Metric, classes: tuple[type, ...], names: tuple[str, ...]) -> bool:
    is_function = type(metric) is metrics.MeanMetricWrapper
    return metric.name.lower() in names if is_function else isinstance(metric, classes)


def _is_set_up_for_logits(metric: metrics.Metric) -> bool:
    config = metric.get_config()
    thresholds = tf.nest.flatten(config.get("threshold", config.get("thresholds")))
    outside = [value for value in thresholds if value is not None and not 0 < value < 1]
    return bool(outside or config.get("from_logits") or getattr(metric, "_from_logits", False))
