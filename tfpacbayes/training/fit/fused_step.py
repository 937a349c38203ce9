"""The shortcuts that one training step lends to the Bayesian layers.

A layer's estimator and its KL both read every weight, so one pass computes the two together. In a
large layer that pass is one XLA kernel, and the noise comes from a quick hash.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf
import tf_keras

from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.layers.call_mode import Form, Noise, Scatter
from tfpacbayes.training.fit import fusion


class FusedStep:
    """The `Shortcuts` for one step.

    The weights must not change while it is on loan, and nothing may be differentiated twice.
    """

    def __init__(self) -> None:
        self._kls: dict[tuple[int, str], tf.Tensor] = {}

    def new_noise(self, layer: BayesianLayer) -> Noise:
        noise_class = fusion.HashedNoise if _is_large(layer) else Noise
        return noise_class(layer.noise_seed, layer.noise_counter)

    def weights_as(
        self, layer: BayesianLayer, part: str, form: Form, **noise: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Also computes the KL of these weights, and keeps it for `kl_of`."""
        mean, log_stddev = layer.mean_and_log_stddev(part)
        learned, fixed = {"mean": mean, "log_stddev": log_stddev}, dict(noise)
        if layer.has_centre:
            fixed["centre"] = layer.centre_of(part)
        if (numbers := layer.prior_numbers()) is not None:
            (learned if layer.learns_prior else fixed)["numbers"] = numbers
        run = fusion.run_fused if part == "kernel" and _is_large(layer) else fusion.run_plainly
        results = run(_form_and_kl_sums, learned, fixed, form=form, kl_sums=layer.prior.kl_sums)
        # A fused function returns a flat tuple. Only the sums in it are scalars.
        sums = [result for result in results if result.shape.rank == 0]
        kl = layer.prior.kl_from_sums(tf, sums, math.prod(mean.shape))
        self._kls.setdefault((id(layer), part), kl)
        return tuple(result for result in results if result.shape.rank > 0)

    def noisy_outputs(
        self,
        layer: BayesianLayer,
        scatter: Scatter,
        mean: tf.Tensor,
        spread: tf.Tensor,
        noise: tf.Tensor,
    ) -> tf.Tensor:
        """Of the activations, only relu goes into the kernel."""
        run = fusion.run_fused if _is_large(layer) else fusion.run_plainly
        relu = layer.activation is tf_keras.activations.relu
        learned = {"mean": mean, "spread": spread}
        (outputs,) = run(_noisy_outputs, learned, {"noise": noise}, scatter=scatter, relu=relu)
        return outputs if relu else layer.activation(outputs)

    def kl_of(self, layer: BayesianLayer, part: str) -> tf.Tensor:
        known = self._kls.get((id(layer), part))
        return layer.kl_of(part) if known is None else known


def _is_large(layer: BayesianLayer) -> bool:
    return math.prod(layer.kernel_log_stddev.shape) >= fusion.MIN_SIZE


def _form_and_kl_sums(
    *,
    form: Form,
    kl_sums: Callable[..., tuple[tf.Tensor, ...]],
    mean: tf.Tensor,
    log_stddev: tf.Tensor,
    centre: tf.Tensor | None = None,
    numbers: tf.Tensor | None = None,
    **noise: tf.Tensor,
) -> tuple[tf.Tensor, ...]:
    """All of a step's elementwise work on one tensor of weights."""
    stddev = tf.exp(log_stddev)
    offset = mean if centre is None else mean - centre
    values = form(mean, stddev, **noise)
    return *values, *kl_sums(tf, offset, stddev, log_stddev, numbers)


def _noisy_outputs(
    mean: tf.Tensor, spread: tf.Tensor, noise: tf.Tensor, scatter: Scatter, relu: bool
) -> tuple[tf.Tensor]:
    outputs = mean + scatter(spread, noise)
    return (tf.nn.relu(outputs) if relu else outputs,)
