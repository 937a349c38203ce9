"""PAC-Bayes bounds as differentiable functions of a risk and a KL, in float64."""

from __future__ import annotations

import math
from types import ModuleType

import numpy as np
import tensorflow as tf

_NEWTON_STEPS = 8
_RISK_MARGIN = 1e-9


def mcallester(risk: tf.Tensor, kl: tf.Tensor, n: tf.Tensor, delta: float) -> tf.Tensor:
    """MacAulay's eq. 2."""
    return risk + tf.sqrt((kl + tf.math.log(n / delta)) / (2 * tf.maximum(n - 1, 1)))


def quadratic(risk: tf.Tensor, kl: tf.Tensor, n: tf.Tensor, delta: float) -> tf.Tensor:
    """Maurer's bound relaxed by kl(q || p) >= (p - q)^2 / 2p; tighter than eq. 2 below 1/4."""
    half = _complexity(kl, n, delta) / 2
    return tf.square(tf.sqrt(risk + half) + tf.sqrt(half))


def alquier(risk: tf.Tensor, kl: tf.Tensor, lam: tf.Tensor, delta: float) -> tf.Tensor:
    """Alquier's bound without C(lambda, p) / lambda, which does not depend on the posterior."""
    return risk + (kl - math.log(delta)) / lam


def catoni(risk: tf.Tensor, kl: tf.Tensor, n: tf.Tensor, lam: tf.Tensor, delta: float) -> tf.Tensor:
    """Catoni's bound. Above 1 it goes on as a straight line, so that it keeps a gradient."""
    rate = tf.cast(lam / n, tf.float64)
    exponent = rate * risk + (kl - math.log(delta)) / n
    beyond = tf.nn.relu(exponent - rate)
    return (tf.math.expm1(beyond - exponent) - beyond * tf.exp(-rate)) / tf.math.expm1(-rate)


def pac_bayes_lambda(
    risk: tf.Tensor, kl: tf.Tensor, n: tf.Tensor, lam: tf.Tensor, delta: float
) -> tf.Tensor:
    """Thiemann et al.'s bound, for a lambda between 0 and 2."""
    return (risk + _complexity(kl, n, delta) / lam) / (1 - lam / 2)


def stretched_maurer(risk: tf.Tensor, kl: tf.Tensor, n: tf.Tensor, delta: float) -> tf.Tensor:
    """-log(1 - Maurer's bound). It has the same minimum, and a gradient where the bound is 1."""
    # Clips the value, and keeps the gradient.
    risk += tf.stop_gradient(tf.clip_by_value(risk, _RISK_MARGIN, 1 - _RISK_MARGIN) - risk)
    return _stretched_kl_inverse(risk, _complexity(kl, n, delta))


def maurer(risk: tf.Tensor, kl: tf.Tensor, n: tf.Tensor, delta: float) -> tf.Tensor:
    """Maurer's bound."""
    return -tf.math.expm1(-stretched_maurer(risk, kl, n, delta))


def largest_risk(bound: float, kl: tf.Tensor, n: tf.Tensor, delta: float) -> tf.Tensor:
    """The risk at which Maurer's bound is `bound`, to a hundredth of that; or 0 if none is."""
    risks = tf.constant([bound * step / 100 for step in range(1, 100)], tf.float64)
    gaps = risks * tf.math.log(risks / bound) + (1 - risks) * tf.math.log((1 - risks) / (1 - bound))
    return tf.reduce_max(risks * tf.cast(gaps >= _complexity(kl, n, delta), tf.float64))


def _complexity(kl: tf.Tensor, n: tf.Tensor, delta: float) -> tf.Tensor:
    return (kl + tf.math.log(2 * tf.sqrt(n) / delta)) / n


def _stretched_kl_inverse(q: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    """Solves kl(q || p) = c for u = -log(1 - p), and differentiates the equation implicitly."""
    q_value, c_value = tf.stop_gradient(q), tf.stop_gradient(c)
    if tf.executing_eagerly():  # As for the logs of an epoch. NumPy is many times as quick.
        with np.errstate(all="ignore"):
            u, by_q, by_c = map(tf.constant, _solve(q_value.numpy(), c_value.numpy(), np))
    else:
        u, by_q, by_c = _solve_in_one_kernel(q_value, c_value)
    return u + by_q * (q - q_value) + by_c * (c - c_value)


def _solve(q: tf.Tensor, c: tf.Tensor, ops: ModuleType = tf.math) -> tuple[tf.Tensor, ...]:
    """The root u, and its derivatives with respect to q and to c."""
    target = c - q * ops.log(q) - (1 - q) * ops.log1p(-q)
    # Both starts are above the root. kl is convex in u, so Newton's method descends to it.
    relaxed = q + ops.sqrt(2 * q * c) + 2 * c
    u = ops.minimum(target / (1 - q), -ops.log1p(-ops.minimum(relaxed, 1)))
    for _ in range(_NEWTON_STEPS):
        p = -ops.expm1(-u)
        u -= ((1 - q) * u - q * ops.log(p) - target) * p / (p - q)
    p = -ops.expm1(-u)
    by_c = p / (p - q)
    return u, by_c * (ops.log(p / q) + ops.log1p(-q) + u), by_c


# As some hundred scalar operations, it would cost a small model a third of each step.
_SCALAR = tf.TensorSpec([], tf.float64)
_solve_in_one_kernel = tf.function(
    lambda q, c: _solve(q, c), [_SCALAR, _SCALAR], autograph=False, jit_compile=True
)
