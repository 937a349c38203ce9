"""The shortcuts that one training step lends to the Bayesian layers.

A layer's estimator and its KL both read every weight, so one pass computes the two together. In a
large layer that pass is one XLA kernel, and the noise comes from a quick hash.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf
import tf_keras

from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.layers.call_mode import Form, Noise, Scatter
from tfpacbayes.training.fit import fusion
from tfpacbayes.training.fit.tied_variances import Factors, packed


class FusedStep:
    """The `Shortcuts` for the step that `tape` records, in which some layers are `tied`.

    The weights must not change while it is on loan, and nothing may be differentiated twice.
    """

    def __init__(self, tape: tf.GradientTape, tied: Iterable[BayesianLayer]) -> None:
        self._tape = tape
        self._kls: dict[tuple[int, str], tf.Tensor] = {}
        matrices = (layer.kernel_log_stddev for layer in tied)
        self._factors = {id(matrix): Factors.of(matrix) for matrix in matrices}
        tape.watch(self._factors)

    def minimize(
        self,
        optimizer: tf_keras.optimizers.Optimizer,
        loss: tf.Tensor,
        variables: Sequence[tf.Variable],
    ) -> None:
        """As the optimiser does, but a tied matrix gets the gradient of its factors."""
        if not self._factors:
            optimizer.minimize(loss, variables, tape=self._tape)
            return
        gradients, of_factors = self._tape.gradient(loss, (variables, self._factors))
        optimizer.apply_gradients(
            (packed(of_factors[id(one)], gradient) if id(one) in of_factors else gradient, one)
            for gradient, one in zip(gradients, variables, strict=True)
        )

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

    def tied_moments(self, layer: BayesianLayer, inputs: tf.Tensor) -> list[tf.Tensor] | None:
        """The outputs' mean and variance. It also keeps the KL, from a Gaussian's `kl_sums`."""
        factors = self._factors.get(id(layer.kernel_log_stddev))
        if factors is None:
            return None
        per_input, per_unit = (tf.exp(2 * factor) for factor in factors)
        kernel, size = layer.kernel_mean, math.prod(layer.kernel_mean.shape)
        offset = kernel - layer.kernel_centre if layer.has_centre else kernel
        squares = 2 * tf.nn.l2_loss(offset) + tf.reduce_sum(per_input) * tf.reduce_sum(per_unit)
        logs = size * (tf.reduce_mean(factors.per_input) + tf.reduce_mean(factors.per_unit))
        self._kls[id(layer), "kernel"] = layer.prior.kl_from_sums(tf, (squares, logs), size)

        mean = layer.apply_kernel(inputs, kernel)
        left, right = [layer.apply_kernel(tf.square(inputs), per_input[:, None])], [per_unit]
        if layer.use_bias:  # As a product of rank two, the variance takes in the bias's at no cost.
            bias, stddev = self.weights_as(layer, "bias", lambda *moments: moments)
            mean = tf.nn.bias_add(mean, bias)
            left, right = [*left, tf.ones_like(left[0])], [*right, tf.square(stddev)]
        return [mean, layer.apply_kernel(tf.concat(left, -1), tf.stack(right))]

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
