"""The loss and the logs of a regression, whose error is a miss by more than a tolerance."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfpacbayes.training import objectives
from tfpacbayes.training.loss import PacBayesLoss

_USUAL_MISS_SHARE = 0.1
_NATS_FOR_CHOICES = 20  # About what a certificate pays for a prior's scale and for the tolerance.
_SMALLEST_TOLERANCE = 1e-30
# About how much the stand-in falls when the tolerance grows by a factor of e.
_SLOPE = 0.25


@dataclasses.dataclass(frozen=True)
class ValueTargets:
    """Labels that are numbers.

    Attributes:
        loss: The model's own, or beside an ordinary loss the default, for the logs.
    """

    loss: PacBayesLoss

    def __post_init__(self) -> None:
        is_own = callable(self.loss.surrogate)
        if not (is_own or self.loss.surrogate == "bounded") or self.loss.gradient_penalty:
            raise ValueError(
                "A regression has no cross-entropy. Leave out surrogate and gradient_penalty."
            )

    @property
    def logs(self) -> tuple[str, ...]:
        """The names of what is observed."""
        return ("error", "absolute_error", *(() if self.loss.tolerance else ("tolerance",)))

    def bound(
        self,
        y: tf.Tensor,
        outputs: tf.Tensor,
        kl: tf.Tensor,
        n: tf.Tensor,
        weights: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """The objective of `PacBayesLoss` for one batch. No example has a weight."""
        labels, misses = _flat(y), _misses(y, outputs)
        tolerance = self._tolerance(misses, kl, n)
        by_a_constant = tf.abs(labels - tf.reduce_mean(labels))
        if is_own := callable(self.loss.surrogate):
            risk = self.loss.own_risk(tf.cast(labels, tf.float32), tf.reshape(outputs, [-1]))
        else:
            risk = tf.reduce_mean(stand_in(misses / tolerance))
        value = self.loss.bound_on_risk(
            risk,
            kl,
            n,
            error=tf.reduce_mean(tf.cast(misses > tolerance, tf.float32)),
            error_by_chance=tf.reduce_mean(tf.cast(by_a_constant > tolerance, tf.float32)),
        )
        if self.loss.tolerance or is_own:
            return value
        # This has no gradient, but without it the loss would not fall as the misses shrink.
        return value + tf.cast(_SLOPE * tf.math.log(tolerance), tf.float32)

    def observe(
        self, y: tf.Tensor, outputs: tf.Tensor, kl: tf.Tensor, n: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Each of `logs`, for each example."""
        misses = _misses(y, outputs)
        tolerance = self._tolerance(misses, kl, n) * tf.ones_like(misses)
        # The miss that set a batch's tolerance counts, or a small batch would never show an error.
        wrong = misses > tolerance if self.loss.tolerance else misses >= tolerance
        found = {"error": wrong, "absolute_error": misses, "tolerance": tolerance}
        return {name: tf.cast(found[name], tf.float32) for name in self.logs}

    def example_weights(self, y: tf.Tensor) -> tf.Tensor | None:
        """There are no classes to weigh."""
        return None

    def for_keras(self, y: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """The labels as Keras's losses and metrics take them."""
        return tf.cast(tf.reshape(y, [-1, 1]), tf.float32)

    def _tolerance(self, misses: tf.Tensor, kl: tf.Tensor, n: tf.Tensor) -> tf.Tensor:
        """The given one, or else the smallest that the bound would allow on this batch."""
        if self.loss.tolerance:
            return tf.constant(self.loss.tolerance, tf.float64)
        nats = tf.cast(tf.stop_gradient(kl), tf.float64) + _NATS_FOR_CHOICES
        wanted = self.loss.miss_share or _USUAL_MISS_SHARE
        share = objectives.largest_risk(wanted, nats, n, self.loss.delta)
        beyond = tf.cast(share * tf.cast(tf.size(misses), tf.float64), tf.int32)
        largest_first = tf.sort(tf.stop_gradient(misses), direction="DESCENDING")
        # With an index in place of this mask, XLA would compile anew for each value of the KL.
        within = tf.cast(tf.range(tf.size(misses)) >= beyond, tf.float64)
        return tf.maximum(tf.reduce_max(largest_first * within), _SMALLEST_TOLERANCE)


def stand_in(misses: tf.Tensor) -> tf.Tensor:
    """A smooth loss in [0, 1) for misses in units of the tolerance.

    One half is a step at 1. The other nears 1 only as 1 / miss, so far misses keep a gradient.
    """
    squares = tf.square(misses)
    return 1 - (1 / (1 + tf.square(squares)) + tf.math.rsqrt(1 + squares)) / 2


def _flat(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(values, [-1]), tf.float64)


def _misses(y: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    return tf.abs(_flat(outputs) - _flat(y))
