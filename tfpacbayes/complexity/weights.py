"""Puts draws into a plain network's own variables, so that nothing is rebuilt or traced again."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.priors import Prior
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.posterior import PrunedGaussian, RandomTensor
from tfpacbayes.graph import allow_list, stock_layers
from tfpacbayes.graph.building import plain_network
from tfpacbayes.graph.either_keras import KerasLayer, KerasModel, KerasVariable, layers_within
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.training.convert import convert

OWN_DISTRIBUTIONS = ("prior", "posterior")
# By name, because Keras 3 and tf_keras each have their own classes.
_NORMALISATIONS = {f"{kind}Normalization" for kind in ("Batch", "Group", "Layer", "RMS")}


class DrawnNetwork:
    """A network whose weights can be drawn. A Bayesian model is copied, and stays as it is.

    Attributes:
        net: The plain network, which holds the draws.
        is_bayesian: Whether it has a prior and a posterior of its own.
    """

    def __init__(self, model: KerasModel) -> None:
        if not hasattr(type(model), "trainable_weights"):
            raise TypeError(f"Expected a Keras 3 or tf_keras model, got {type(model).__name__}.")
        self.net, layers = model, layers_within(model)
        self._tensors: list[tuple[KerasVariable, RandomTensor]] = []
        is_stock = any(map(stock_layers.is_stock, layers))
        self.is_bayesian = is_stock or any(isinstance(layer, BayesianLayer) for layer in layers)
        if self.is_bayesian:
            self._copy(convert(model, seed=0) if is_stock else model)

    def _copy(self, model: KerasModel) -> None:
        """At the posterior's means. Only the layers with a posterior are left trainable."""
        network = audit(model)
        if network.blueprint.regression:
            raise ValueError(
                "Gradient norms are about a classifier's loss, and not a regression's."
            )
        weights = [dict(values) for values in network.weights]
        random = list(network.random_layers())
        for layer in random:
            weights[layer.position] = {
                n: t.mean.astype("float32") for n, t in layer.tensors.items()
            }
        self.net = plain_network(network.blueprint, weights)
        for plain in self.net.layers:
            plain.trainable = plain.name in {layer.name for layer in random}
        for layer in random:
            variables = allow_list.variables_of(self.net.get_layer(layer.name))
            self._tensors += [(variables[part], tensor) for part, tensor in layer.tensors.items()]

    def prepare(self, calibration: tf.Tensor, *, centered: bool) -> None:
        """Finds what a `Prior` draws: every trainable variable but a normalisation layer's.

        A batch normalisation's stored statistics belong to the old weights. After each draw they
        are set to those of `calibration`, and then stay fixed, so no example affects another.
        """
        net, layers = self.net, layers_within(self.net)
        kept = {id(v) for layer in layers if _is(layer, _NORMALISATIONS) for v in layer.weights}
        self._variables = [v for v in net.trainable_weights if id(v) not in kept]
        if not self._variables:
            raise ValueError(
                "The network has no trainable weights to draw. Set net.trainable = True."
            )
        own = {id(v): tensor.centre for v, tensor in self._tensors if tensor.centre is not None}
        default = "the centre of the model's prior" if own else "zero"
        self.centre_in_words = "the network's weights" if centered else default
        self._centres = [
            np.array(v.numpy()) if centered else own.get(id(v), 0.0) for v in self._variables
        ]
        self._fan_ins = {
            id(variable): math.prod(layer.kernel.shape[:-1])
            for layer in layers
            if getattr(layer, "kernel", None) is not None
            for variable in (layer.kernel, getattr(layer, "bias", None))
        }
        fitted = [one for one in layers if _is(one, {"BatchNormalization"}) and one.trainable]
        self._calibrate = _trace_calibration(net, fitted, calibration) if fitted else lambda: None

    def draw(self, prior: Prior | str, rng: np.random.Generator) -> None:
        """Overwrites the weights with a draw from `prior`, or from one of `OWN_DISTRIBUTIONS`."""
        if isinstance(prior, str):
            legacy = np.random.RandomState(rng.bit_generator)
            for variable, tensor in self._tensors:
                drawn = _from_prior(tensor, rng) if prior == "prior" else tensor.draw(legacy)[0]
                variable.assign(drawn.astype(np.float32))
            return
        for variable, centre in zip(self._variables, self._centres, strict=True):
            try:
                offsets = prior.draw(rng, tuple(variable.shape), self._fan_ins.get(id(variable)))
            except ValueError as error:
                name = getattr(variable, "path", variable.name)
                raise ValueError(f"Cannot draw {name}. {error}") from None
            variable.assign((centre + offsets).astype(tf.as_dtype(variable.dtype).as_numpy_dtype))
        self._calibrate()


def _from_prior(tensor: RandomTensor, rng: np.random.Generator) -> np.ndarray:
    """From the prior that a certificate would use. What pruning has fixed at zero stays there."""
    if isinstance(tensor, PrunedGaussian):
        weights = np.zeros_like(tensor.mean)
        if tensor.mask.any():
            weights[tensor.mask] = _from_prior(tensor.slab, rng)
        return weights
    centre = 0.0 if tensor.centre is None else tensor.centre
    offset = tensor.mean.astype(np.float64) - centre
    prior = tensor.prior.fitted_to(offset, np.exp(tensor.log_stddev, dtype=np.float64))
    return np.asarray(centre + prior.draw(rng, tensor.mean.shape, getattr(tensor, "fan_in", None)))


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
