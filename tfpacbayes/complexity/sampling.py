"""Measures a network's losses and input gradients under draws from a prior.

The draws go into the network's own variables, so that nothing is rebuilt or traced again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfpacbayes.bounds.priors import Gaussian, Prior, check_prior
from tfpacbayes.checks import check_count
from tfpacbayes.complexity import curves
from tfpacbayes.complexity.draws import Draw, PriorDraws
from tfpacbayes.complexity.gradient_norms import Probe, check_inputs, class_numbers, restoring
from tfpacbayes.graph.either_keras import KerasLayer, KerasModel, layers_within

_CALIBRATION_EXAMPLES = 256
# By name, because Keras 3 and tf_keras each have their own classes.
_NORMALISATIONS = {
    "BatchNormalization",
    "GroupNormalization",
    "LayerNormalization",
    "RMSNormalization",
}


def draw_from_prior(
    net: KerasModel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    prior: Prior,
    draws: int = 50,
    sample_size: int | None = None,
    loss: str = "nll",
    centered: bool = False,
    repaired: bool = True,
    batch_size: int = 256,
    seed: int = 0,
) -> PriorDraws:
    """Draws the weights of `net` from `prior`, and keeps what the estimates of C need.

    The network holds the draws while this runs, and has its own weights back afterwards. Frozen
    layers, and the scale and shift of normalisation layers, are not drawn. Batch normalisation
    takes its statistics from 256 of the examples after each draw.

    Example:
        draws = draw_from_prior(net, x[:2000], y[:2000], prior=Gaussian(0.1), sample_size=len(x))
        print(draws.direct(lam=100))

    Args:
        net: A Keras 3 or tf_keras classifier, as for `squared_gradient_norms`.
        x: An array with one example a row. A few thousand random rows are usually enough.
        y: Integer or one-hot labels.
        prior: `Gaussian(stddev)` or `SpikeAndSlab()`.
        draws: The number of draws, at least 2.
        sample_size: The size m of the training set, if `x` is only a sample of it.
        loss: "nll" or "hinge".
        centered: Centre the prior on the weights of `net`. By default its mean is zero.
        repaired: Also measure what `theorem_2_repaired` needs. For each example, that costs one
            product with a matrix of min(features, class size) by features.
        batch_size: How many examples are in memory at once.
        seed: Fixes the draws. With one seed, more draws extend fewer.
    """
    check_prior(prior)
    sampler = PriorSampler(
        net,
        x,
        y,
        draws=draws,
        sample_size=sample_size,
        loss=loss,
        centered=centered,
        repaired=repaired,
        batch_size=batch_size,
        seed=seed,
    )
    return sampler.run(prior)


class PriorSampler:
    """Traces a network once, and then measures it under any number of priors."""

    def __init__(
        self,
        net: KerasModel,
        x: ArrayLike,
        y: ArrayLike,
        *,
        draws: int,
        sample_size: int | None,
        loss: str,
        centered: bool,
        repaired: bool,
        batch_size: int,
        seed: int,
    ) -> None:
        self.x = x = check_inputs(x)
        self._draws, self._seed = draws, seed
        self._sample_size = len(x) if sample_size is None else sample_size
        check_count("draws", draws, minimum=2)
        check_count("seed", seed, minimum=0)
        check_count("sample_size", self._sample_size, minimum=1)
        self._net, self._loss, self._centered, self._repaired = net, loss, centered, repaired
        self._probe = Probe(net, x, loss=loss, batch_size=batch_size, project=repaired)
        y = class_numbers(y, len(x), self._probe.classes)
        rows = np.random.default_rng(seed).permutation(len(x))[:_CALIBRATION_EXAMPLES]
        self._weights = _WeightSampler(net, self._probe.batch(x[rows]), centered=centered)
        # The inputs, labels and covariance factor of each class, or else all examples at once.
        self._groups: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = [(x, y, None)]
        if repaired:
            members = [(x[y == label], y[y == label]) for label in np.unique(y)]
            self._groups = [(xs, ys, _covariance_factor(xs)) for xs, ys in members]

    def run(self, prior: Prior) -> PriorDraws:
        """Measures all draws. The noise is the same for every prior, which smooths comparisons."""
        description, summaries = _describe(prior, self._centered), []
        with restoring([*self._net.trainable_weights, *self._net.non_trainable_variables]):
            for index in range(self._draws):
                self._weights.draw(prior, np.random.default_rng([self._seed, index, 1]))
                if index == 0:
                    self._probe.check(self.x)
                summaries.append(self._summarise())
        return PriorDraws(
            summaries, sample_size=self._sample_size, prior=description, loss=self._loss
        )

    def _summarise(self) -> Draw:
        groups = [self._probe.measure(*group) for group in self._groups]
        losses = np.concatenate([group.losses for group in groups])
        norms = np.concatenate([group.squared_norms for group in groups])
        class_losses = class_forms = None
        if self._repaired:
            class_losses = np.array([group.losses.mean() for group in groups])
            class_forms = np.array([group.projected_norms.mean() for group in groups])
        nodes = curves.tabulate(losses, norms)
        return Draw(losses.mean(), norms.mean(), nodes, class_losses, class_forms)


def _describe(prior: Prior, centered: bool) -> str:
    name = repr(prior)
    if isinstance(prior, Gaussian):
        if prior.zero_mean and centered:
            raise ValueError("centered=True contradicts a prior with zero_mean=True. Drop one.")
        name = f"Gaussian(stddev={prior.stddev})"
    return f"{name} around the network's weights" if centered else f"{name} around zero"


def _covariance_factor(x: np.ndarray) -> np.ndarray:
    """A matrix F with F'F equal to the covariance of the rows, and no larger than `x` itself."""
    rows = x.reshape(len(x), -1).astype(np.float64)
    rows = (rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    return rows if len(rows) <= rows.shape[1] else np.asarray(np.linalg.qr(rows, mode="r"))


class _WeightSampler:
    """Draws every trainable variable except the scale and shift of normalisation layers.

    A batch normalisation's stored statistics belong to the old weights. After each draw they are
    set to those of `calibration`, and then stay fixed, so examples do not affect each other.
    """

    def __init__(self, net: KerasModel, calibration: tf.Tensor, *, centered: bool) -> None:
        layers = layers_within(net)
        kept = {id(v) for layer in layers if _is(layer, _NORMALISATIONS) for v in layer.weights}
        self._variables = [v for v in net.trainable_weights if id(v) not in kept]
        if not self._variables:
            raise ValueError(
                "The network has no trainable weights to draw. Set net.trainable = True."
            )
        self._centres = [np.array(v.numpy()) if centered else 0.0 for v in self._variables]
        self._fan_ins = {
            id(variable): math.prod(layer.kernel.shape[:-1])
            for layer in layers
            if getattr(layer, "kernel", None) is not None
            for variable in (layer.kernel, getattr(layer, "bias", None))
        }
        fitted = [
            layer for layer in layers if _is(layer, {"BatchNormalization"}) and layer.trainable
        ]
        self._calibrate = _trace_calibration(net, fitted, calibration) if fitted else lambda: None

    def draw(self, prior: Prior, rng: np.random.Generator) -> None:
        """Overwrites the network's weights with one draw."""
        for variable, centre in zip(self._variables, self._centres, strict=True):
            try:
                offsets = prior.draw(rng, tuple(variable.shape), self._fan_ins.get(id(variable)))
            except ValueError as error:
                name = getattr(variable, "path", variable.name)
                raise ValueError(f"Cannot draw {name}. {error}") from None
            variable.assign((centre + offsets).astype(tf.as_dtype(variable.dtype).as_numpy_dtype))
        self._calibrate()


def _is(layer: KerasLayer, names: set[str]) -> bool:
    return any(cls.__name__ in names for cls in type(layer).__mro__)


def _trace_calibration(
    net: KerasModel, layers: list[KerasLayer], batch: tf.Tensor
) -> Callable[[], object]:
    """One inference pass in which each of `layers` first adopts the statistics of its input.

    A training pass would switch dropout on too, and move the statistics only by their momentum.
    """

    def adopting(layer: KerasLayer) -> Callable[..., tf.Tensor]:
        original = layer.call

        def call(inputs: tf.Tensor, *args: object, **kwargs: object) -> tf.Tensor:
            rank = len(inputs.shape)
            channels = [axis % rank for axis in tf.nest.flatten(layer.axis)]
            others = [axis for axis in range(rank) if axis not in channels]
            mean, variance = tf.nn.moments(tf.cast(inputs, layer.variable_dtype), others)
            layer.moving_mean.assign(tf.reshape(mean, layer.moving_mean.shape))
            layer.moving_variance.assign(tf.reshape(variance, layer.moving_variance.shape))
            return original(inputs, *args, **kwargs)

        return call

    try:
        for layer in layers:
            vars(layer)["call"] = adopting(layer)  # Keras would track an assignment.
        traced = tf.function(lambda x: net(x, training=False)).get_concrete_function(batch)
    finally:
        for layer in layers:
            vars(layer).pop("call", None)
    return lambda: traced(batch)
