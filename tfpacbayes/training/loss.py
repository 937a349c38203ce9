"""The training objective: a PAC-Bayes bound on a differentiable stand-in for the error."""

from __future__ import annotations

import math
import numbers
from typing import TypeGuard

import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.training import objectives

_BOUNDS_IN_N = {
    "kl": objectives.stretched_maurer,
    "quadratic": objectives.quadratic,
    "mcallester": objectives.mcallester,
}
_OBJECTIVES = (*_BOUNDS_IN_N, "alquier")
_NAMED_LAMBDAS = {"n": tf.identity, "sqrt_n": tf.sqrt}
_SURROGATES = ("bounded", "cross_entropy")
# Nearer to the error than cross-entropy, yet with a gradient on confident mistakes.
_BOUNDED_POWER = 0.7
_NEAR_CHANCE = 0.75


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class PacBayesLoss(tf_keras.losses.Loss):
    """Trains a converted model to have a small bound.

    `fit` then logs `error` (of the batches so far), `kl_over_n`, and `bound_estimate`, which
    only `certify` can turn into a guarantee.

    Example:
        model.compile(optimizer="adam", loss=PacBayesLoss())
        model.fit(x, y, epochs=20)

    Args:
        tolerance: For a regression, the largest miss that is no error, in the label's units. The
            logs also hold `absolute_error`.
        miss_share: For a regression without a tolerance: trains for the smallest one whose
            bound is this share, 0.1 by default. Each batch finds its own, which is logged as
            `tolerance`, and a quarter of its logarithm is added to the loss.
        objective: "kl" is the bound that certificates use, differentiated implicitly and
            reported as -log(1 - bound). "quadratic" is its quadratic relaxation. "mcallester"
            is MacAulay's eq. 2. "alquier" is risk + (KL + log(1 / delta)) / lam: Alquier's bound
            without the term C(lambda, p), which the posterior cannot change.
        surrogate: What stands for the error, with p the probability of the right class:
            "bounded" is 1 - p^0.7, and "cross_entropy" is -log p. As "kl" needs a risk below 1,
            it takes a mean cross-entropy r as r / (1 + r).
        lam: For "alquier": "n" (the default), "sqrt_n", or a positive number.
        gradient_penalty: Adds this multiple of the mean squared norm of the cross-entropy's
            gradient with respect to the model's input. Each step then differentiates twice.
        delta: The bound's probability of failure.
        sample_size: n, for data that `fit` cannot count, such as an endless dataset.
        name: The name of the loss.
    """

    def __init__(
        self,
        *,
        tolerance: float | None = None,
        miss_share: float | None = None,
        objective: str = "kl",
        surrogate: str = "bounded",
        lam: float | str | None = None,
        gradient_penalty: float = 0.0,
        delta: float = 0.05,
        sample_size: int | None = None,
        name: str = "pac_bayes_loss",
    ) -> None:
        super().__init__(name=name)
        if objective not in _OBJECTIVES:
            raise ValueError(f"Expected an objective in {list(_OBJECTIVES)}, got {objective!r}.")
        if surrogate not in _SURROGATES:
            raise ValueError(f"Expected a surrogate in {list(_SURROGATES)}, got {surrogate!r}.")
        if lam is not None and objective != "alquier":
            raise ValueError(f"lam belongs to objective='alquier', not to {objective!r}.")
        if not (lam in (None, *_NAMED_LAMBDAS) or (_is_finite(lam) and lam > 0)):
            raise ValueError(f"Expected lam to be 'n', 'sqrt_n' or a positive number, got {lam!r}.")
        if not (_is_finite(gradient_penalty) and gradient_penalty >= 0):
            raise ValueError(f"Expected a gradient_penalty >= 0, got {gradient_penalty!r}.")
        if not (tolerance is None or (_is_finite(tolerance) and tolerance > 0)):
            raise ValueError(f"Expected a positive tolerance, got {tolerance!r}.")
        if not (miss_share is None or (_is_finite(miss_share) and 0 < miss_share < 1)):
            raise ValueError(f"Expected a miss_share strictly between 0 and 1, got {miss_share!r}.")
        if tolerance and miss_share:
            raise ValueError("Expected a tolerance or a miss_share, got both. Keep one.")
        check_delta(delta)
        if sample_size is not None:
            check_count("sample_size", sample_size, minimum=1)
        self.tolerance = None if tolerance is None else float(tolerance)
        self.miss_share = None if miss_share is None else float(miss_share)
        self.objective = objective
        self.surrogate = surrogate
        self.lam = lam if lam is None or isinstance(lam, str) else float(lam)
        self.gradient_penalty = float(gradient_penalty)
        self.delta = float(delta)
        self.sample_size = None if sample_size is None else int(sample_size)

    def bound(
        self,
        targets: tf.Tensor,
        log_probabilities: tf.Tensor,
        kl: tf.Tensor,
        n: tf.Tensor,
        weights: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """The objective for one batch of one-hot `targets`, whose examples may have `weights`."""
        if self.surrogate == "bounded":
            losses = -tf.math.expm1(_BOUNDED_POWER * log_probabilities)
        else:
            losses = -log_probabilities
        risk = tf.cast(_mean(tf.reduce_sum(targets * losses, axis=1), weights), tf.float64)
        if (self.objective, self.surrogate) == ("kl", "cross_entropy"):
            risk /= 1 + risk
        wrong = tf.argmax(log_probabilities, axis=1) != tf.argmax(targets, axis=1)
        error = _mean(tf.cast(wrong, tf.float32), weights)
        chance = 1 - 1 / targets.shape[1]
        return self.bound_on_risk(risk, kl, n, error=error, error_by_chance=chance)

    def bound_on_risk(
        self,
        risk: tf.Tensor,
        kl: tf.Tensor,
        n: tf.Tensor,
        *,
        error: tf.Tensor,
        error_by_chance: tf.Tensor | float,
    ) -> tf.Tensor:
        """The objective, given the mean of a batch's stand-in for the error, in float64."""
        kl = tf.cast(kl, tf.float64)
        if self.objective == "alquier":
            lam = self.lam if isinstance(self.lam, float) else _NAMED_LAMBDAS[self.lam or "n"](n)
            value = objectives.alquier(risk, kl, lam, self.delta)
        else:
            kl = _ease_gradient(kl, n, guessing=error > _NEAR_CHANCE * error_by_chance)
            value = _BOUNDS_IN_N[self.objective](risk, kl, n, self.delta)
        return tf.cast(value, tf.float32)

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        """Refuses: labels and predictions alone say nothing about the KL."""
        raise TypeError(
            "PacBayesLoss needs the model's KL and the size of the data. Use it as the only loss "
            "of a model from tfpacbayes.convert, which also accepts tfpacbayes.layers."
        )

    def get_config(self) -> dict[str, object]:
        """Returns the arguments."""
        names = (
            "objective",
            "surrogate",
            "lam",
            "gradient_penalty",
            "delta",
            "sample_size",
            "name",
        )
        # A stored search knows its loss by these, so later arguments appear only if they are given.
        given = [name for name in ("tolerance", "miss_share") if getattr(self, name)]
        return {name: getattr(self, name) for name in (*names, *given)}


def _is_finite(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _mean(values: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    """The weights sum to 1 in every batch, since the bounds need a risk of at most 1."""
    if weights is None:
        return tf.reduce_mean(values)
    return tf.math.divide_no_nan(tf.reduce_sum(weights * values), tf.reduce_sum(weights))


def _ease_gradient(kl: tf.Tensor, n: tf.Tensor, *, guessing: tf.Tensor) -> tf.Tensor:
    """Returns `kl`, with a weaker gradient while the model is little better than guessing.

    These bounds grow like sqrt(KL), so an untrained prior is a local minimum that holds the
    posterior for many epochs. Until it has escaped, KL/n weighs about a quarter of the risk.
    """
    value = tf.stop_gradient(kl)
    weight = tf.where(guessing, tf.minimum(tf.sqrt((value + 1) / (2 * n)), 1), 1)
    return value + weight * (kl - value)
