"""The training objective: a PAC-Bayes bound on a differentiable stand-in for the error."""

from __future__ import annotations

import math
import numbers
from typing import Any, TypeGuard

import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.training import objectives
from tfpacbayes.training.own_functions import (
    OwnFunction,
    call_checked,
    check_signature,
    describe,
    require,
    without_descriptions,
)

_BOUNDS_IN_N = {
    "kl": objectives.stretched_maurer,
    "quadratic": objectives.quadratic,
    "mcallester": objectives.mcallester,
}
_TAKE_LAMBDA = ("alquier", "catoni", "lambda")
_OBJECTIVES = (*_BOUNDS_IN_N, *_TAKE_LAMBDA)
_NAMED_LAMBDAS = {"n": tf.identity, "sqrt_n": tf.sqrt}
# Nearer to the error than cross-entropy, yet with a gradient on confident mistakes.
_BOUNDED_POWER = 0.7
_LEAST_LOG = math.log(1e-4)
# Each is a function of the log of the right class's probability.
_SURROGATES = {
    "bounded": lambda log_p: -tf.math.expm1(_BOUNDED_POWER * log_p),
    "cross_entropy": lambda log_p: -log_p,
    "bounded_cross_entropy": lambda log_p: tf.maximum(log_p, _LEAST_LOG) / _LEAST_LOG,
}
_NEAR_CHANCE = 0.75
_LEAST_KL = 1e-3  # For a user's objective, whose root would have no gradient at the prior.


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class PacBayesLoss(tf_keras.losses.Loss):
    """Trains a converted model to have a small bound.

    A loss only steers training: `certify` computes its own KL and bound. `fit` logs `error` (of
    the batches so far), `kl_over_n`, and `bound_estimate`, which guarantees nothing.

    Example:
        model.compile(optimizer="adam", loss=PacBayesLoss())
        model.compile("adam", PacBayesLoss(objective=lambda risk, kl, n: risk + kl / n))

    Args:
        tolerance: For a regression, the largest miss that is no error, in the label's units. The
            logs also hold `absolute_error`.
        miss_share: For a regression without a tolerance: trains for the smallest one whose
            bound is this share, 0.1 by default. Each batch finds its own, which is logged as
            `tolerance`, and a quarter of its logarithm is added to the loss.
        objective: Your own function of three float32 scalars, (risk, kl, n), or a name. "kl" is
            the bound that certificates use, reported as -log(1 - bound). "quadratic" is its
            quadratic relaxation, "lambda" PAC-Bayes-lambda, "catoni" Catoni's bound, and
            "mcallester" MacAulay's eq. 2. "alquier" is risk + (KL + log(1 / delta)) / lam, which
            leaves out the term C(lambda, p) that the posterior cannot change.
        surrogate: What stands for the error. With p the probability of the right class, "bounded"
            is 1 - p^0.7, "cross_entropy" is -log p, and "bounded_cross_entropy" is that with p at
            least 0.0001, scaled to [0, 1]. Your own is a function of (y_true, y_pred), as in
            Keras, which returns each example's loss. It gets one-hot labels and log-probabilities,
            which are also logits; or in a regression, two vectors. The objective "kl" needs a
            risk in [0, 1], so it takes a mean "cross_entropy" r as r / (1 + r).
        lam: For "alquier" and "catoni": "n" (the default), "sqrt_n", or a positive number. For
            "lambda": a number between 0 and 2, or by default the best one at each step.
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
        objective: str | OwnFunction = "kl",
        surrogate: str | OwnFunction = "bounded",
        lam: float | str | None = None,
        gradient_penalty: float = 0.0,
        delta: float = 0.05,
        sample_size: int | None = None,
        name: str = "pac_bayes_loss",
    ) -> None:
        super().__init__(name=name)
        _check_choice("objective", objective, _OBJECTIVES, "risk", "kl", "n")
        _check_choice("surrogate", surrogate, tuple(_SURROGATES), "y_true", "y_pred")
        _check_lambda(lam, objective)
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
        if callable(self.surrogate):
            risk = self.own_risk(targets, log_probabilities, weights)
        else:
            losses = tf.reduce_sum(targets * _SURROGATES[self.surrogate](log_probabilities), axis=1)
            risk = tf.cast(_mean(losses, weights), tf.float64)
        if (self.objective, self.surrogate) == ("kl", "cross_entropy"):
            risk /= 1 + risk
        wrong = tf.argmax(log_probabilities, axis=1) != tf.argmax(targets, axis=1)
        error = _mean(tf.cast(wrong, tf.float32), weights)
        chance = 1 - 1 / targets.shape[1]
        return self.bound_on_risk(risk, kl, n, error=error, error_by_chance=chance)

    def own_risk(
        self, y_true: tf.Tensor, y_pred: tf.Tensor, weights: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The mean of the user's surrogate over one batch, in float64."""
        assert callable(self.surrogate)
        losses = call_checked(self.surrogate, "surrogate", y_true, y_pred)
        is_mean = losses.shape.rank == 0
        if not (losses.shape.is_compatible_with(y_true.shape[:1]) or (is_mean and weights is None)):
            raise ValueError(
                f"Expected the surrogate to return one loss for each example, but its result has "
                f"the shape {losses.shape}. Sum over the classes, and not over the batch."
            )
        risk = tf.cast(_mean(losses, weights), tf.float64)
        if self.objective not in ("kl", "quadratic", "lambda"):
            return risk
        most = 1 + 1e-6 if self.objective == "kl" else math.inf
        cause = (
            f"the objective {self.objective} needs a surrogate between 0 and 1. Scale yours, or "
            "choose the objective mcallester or alquier, or your own"
        )
        return require(~((risk < 0) | (risk > most)), cause, risk)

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
        if callable(self.objective):
            return self._own_objective(self.objective, risk, kl, n)
        kl = tf.cast(kl, tf.float64)
        lam = self.lam if isinstance(self.lam, float) else _NAMED_LAMBDAS[self.lam or "n"](n)
        eased = _ease_gradient(kl, n, guessing=error > _NEAR_CHANCE * error_by_chance)
        if self.objective == "alquier":
            value = objectives.alquier(risk, kl, lam, self.delta)
        elif self.objective == "catoni":
            value = objectives.catoni(risk, kl, n, lam, self.delta)
        elif self.objective == "lambda" and self.lam:
            value = objectives.pac_bayes_lambda(risk, kl, n, lam, self.delta)
        else:  # At the best lambda, PAC-Bayes-lambda is the quadratic bound.
            value = _BOUNDS_IN_N.get(self.objective, objectives.quadratic)(
                risk, eased, n, self.delta
            )
        return tf.cast(value, tf.float32)

    @staticmethod
    def _own_objective(
        objective: OwnFunction, risk: tf.Tensor, kl: tf.Tensor, n: tf.Tensor
    ) -> tf.Tensor:
        risk, kl, n = (tf.cast(term, tf.float32) for term in (risk, kl, n))
        kl += tf.stop_gradient(tf.nn.relu(_LEAST_KL - kl))
        value = call_checked(objective, "objective", risk, kl, n)
        if value.shape.num_elements() not in (1, None):
            raise ValueError(f"Expected the objective to return one number, got {value.shape}.")
        return tf.reshape(value, [])

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        """Refuses: labels and predictions alone say nothing about the KL."""
        raise TypeError(
            "PacBayesLoss needs the model's KL and the size of the data. Use it as the only loss "
            "of a model from tfpacbayes.convert, which also accepts tfpacbayes.layers."
        )

    def get_config(self) -> dict[str, object]:
        """Returns the arguments. Of a user's function, it has only the name and a digest."""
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
        config = {name: getattr(self, name) for name in (*names, *given)}
        return {key: describe(one) if callable(one) else one for key, one in config.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> PacBayesLoss:
        """Undoes `get_config`. The default takes the place of a user's function, with a warning."""
        return cls(**without_descriptions(config))


def _check_choice(role: str, given: object, names: tuple[str, ...], *arguments: str) -> None:
    if callable(given):
        check_signature(given, role, *arguments)
    elif given not in names:
        raise ValueError(
            f"Expected the {role} to be one of {list(names)} or a function of "
            f"({', '.join(arguments)}), got {given!r}."
        )


def _check_lambda(lam: object, objective: object) -> None:
    if lam is None:
        return
    if objective not in _TAKE_LAMBDA:
        raise ValueError(f"lam belongs to the objectives {_TAKE_LAMBDA}, not to {objective!r}.")
    if objective == "lambda" and not (_is_finite(lam) and 0 < lam < 2):
        raise ValueError(f"Expected PAC-Bayes-lambda's lam between 0 and 2, got {lam!r}.")
    if not (lam in tuple(_NAMED_LAMBDAS) or (_is_finite(lam) and lam > 0)):
        raise ValueError(f"Expected lam to be 'n', 'sqrt_n' or a positive number, got {lam!r}.")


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
