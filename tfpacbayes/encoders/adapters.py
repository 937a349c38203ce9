"""Low-rank adapters (Hu et al., 2022) in an encoder, through Keras's `enable_lora`.

A kernel W becomes W + AB. B starts at zero, so the start is the public network.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.encoders.cut import Cut
from tfpacbayes.encoders.network import EncoderNetwork
from tfpacbayes.errors import EncoderError
from tfpacbayes.graph.either_keras import layers_within
from tfpacbayes.graph.traced import open_weights
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.graph.traced.freezing import TfKerasFrozen, TfKerasTraced
from tfpacbayes.graph.traced.tracer import trace_encoder
from tfpacbayes.layers.weights import TfKerasWeights
from tfpacbayes.seeds import derive_seed

ADAPTED = "adapted"  # The name of the layer that is given random adapters.
_USUAL_FAN_IN = 384
# For plain training. In a block, all kernels learn more than the queries and values alone.
_BLOCKS, _CONVOLUTIONS = 6, 12
_RANK, _A_STDDEV, _USUAL_KERNEL = 8, 0.05, 0.06
_UNIT_OF_B = 2.0  # In sizes of the layer's outputs. B is then about as large as a head's weights.


def add_adapters(network: EncoderNetwork, seed: int) -> list[tf.Variable]:
    """Gives adapters to the last blocks of attention, or convolutions, and returns each A and B.

    Each is scaled to its kernel, so that one learning rate suits all networks.
    """
    layers, variables = _adaptable(network), []
    starts = [place for place, one in enumerate(layers) if "query" in one.name][-_BLOCKS:]
    for number, layer in enumerate(layers[starts[0] if starts else -_CONVOLUTIONS :]):
        start = keras.initializers.RandomNormal(0, _A_STDDEV, derive_seed(seed, "adapter", number))
        layer.enable_lora(_RANK, _RANK * _scale(layer) / _USUAL_KERNEL, start)
        variables += [layer.lora_kernel_a.value, layer.lora_kernel_b.value]
    return variables


def weights_per_token(network: EncoderNetwork) -> int:
    """How many multiplications each token costs."""
    layers = layers_within(network.backbone)
    return sum(math.prod(layer.kernel.shape) for layer in layers if hasattr(layer, "kernel"))


@dataclasses.dataclass(frozen=True)
class AdaptedEncoder:
    """An encoder with one adapter that can be random, as layers of a network to convert.

    Every random weight costs KL, and every draw a pass through the adapted layers. So only the
    last queries get an adapter, as they choose what the features attend to. Its A is fixed.

    Attributes:
        front: The frozen first layers, whose outputs are cached.
        rest: The others. It is given B.
    """

    front: TracedEncoder
    rest: TracedEncoder

    @classmethod
    def of(cls, network: EncoderNetwork) -> AdaptedEncoder:
        """Adds the adapter to `network`, and traces its two parts."""
        layers = _adaptable(network)
        layer = ([one for one in layers if "query" in one.name] or layers)[-1]

        def rest(states: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
            with open_weights.reading(opened, [b]):
                return network.after(cut, states)

        with network.preset.reading("last layers"):
            a, cut = _along_the_usual_input(layer, network), Cut.before(layer, network.backbone)
            layer.enable_lora(a.shape[-1], a_initializer="zeros")
            layer.lora_kernel_a.assign(a)
            layer.lora_kernel_a.trainable = False
            opened, _ = open_weights.open_weights(layer)
            front = network.traced(lambda rows: network.before(cut, rows))
            given = [layer.lora_kernel_b.shape]
            return cls(
                front, trace_encoder(rest, front.output_shape, title=front.title, given=given)
            )

    def attach(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The features of each of these inputs, under the same adapter."""
        states = list(map(TfKerasFrozen.of(self.front), inputs))
        b = TfKerasWeights(shape=self.rest.given[0], fill=0, name="lora_kernel_b")(states[0])
        rest = TfKerasTraced.of(self.rest, name=ADAPTED, activation=self.rest.activation)
        return [rest([one, b]) for one in states]


def work_of(rest: TracedEncoder) -> int:
    """At most about how many multiplications an example costs in `AdaptedEncoder.rest`."""
    weights = sum(math.prod(weight.shape) for weight in rest.weights.values())
    return weights * math.prod(rest.input_shape[:-1])


def _adaptable(network: EncoderNetwork) -> list[keras.Layer]:
    """From the input on, the layers with a plain kernel. No feature comes from BERT's pooler."""
    backbone = network.backbone
    kinds = (keras.layers.EinsumDense, keras.layers.Dense, keras.layers.Conv2D)
    layers = [layer for layer in layers_within(backbone) if type(layer) in kinds]
    if not layers or any(layer.lora_enabled for layer in layers):
        raise EncoderError(
            f"The encoder {network.preset.title!r} has no layer that can take a new adapter. "
            "Leave out --fine_tune."
        )
    places = {id(weight): place for place, weight in enumerate(backbone.weights)}
    layers.sort(key=lambda layer: places[id(layer.weights[0])])
    return [layer for layer in layers if layer.name != "pooled_dense"]


def _along_the_usual_input(layer: keras.Layer, network: EncoderNetwork) -> NDArray[np.floating]:
    """An A of rank 1 for each head of attention, which reads the direction of the mean input.

    B then moves the outputs of all tokens alike. Under a random A, most of B's noise would go into
    their differences, and gain nothing.
    """
    rows, kernel = tf.constant(network.made_up_rows(), tf.float32), np.asarray(layer.kernel)
    inputs = Cut(layer, is_at_input=True).read(lambda: network.features_for_training(rows))
    inputs = np.reshape(inputs, (-1, inputs.shape[-1]))
    mean, size = inputs.mean(axis=0), kernel.std() * np.linalg.norm(inputs, axis=1).mean()
    reader = _UNIT_OF_B * size * mean / (mean @ mean or 1)
    if isinstance(layer, keras.layers.EinsumDense) and kernel.ndim == 3:
        return reader[:, None, None] * np.eye(kernel.shape[1])
    places = math.prod(kernel.shape[:-2])  # Of a convolution's window.
    return np.broadcast_to(reader[:, None] / math.sqrt(places), (*kernel.shape[:-1], 1))


def _scale(layer: keras.Layer) -> float:
    """The size of a kernel's weights, or less if many of them add up."""
    kernel = np.asarray(layer.kernel)
    fan_in = len(kernel) if isinstance(layer, keras.layers.EinsumDense) else kernel[..., 0].size
    return float(kernel.std()) * min(1, math.sqrt(_USUAL_FAN_IN / fan_in))
