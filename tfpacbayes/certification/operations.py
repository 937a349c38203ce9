"""What the sampler needs of a layer, and how each kind of layer does it, with noise or without."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.certification.kept_weights import as_variables
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.gpu_guards import checked_tokens

Tensors = Mapping[str, tf.Tensor]
_PRODUCTS_FOR_A_ROW_ALONE = 2**20  # With fewer, a step of a loop costs more than it saves.


@dataclasses.dataclass(frozen=True)
class LayerOutputs:
    """A layer's outputs. With `times`, no noise has reached them, and each stands for so many."""

    values: tf.Tensor
    times: tf.Tensor | None = None

    def count(self) -> tf.Tensor:
        return tf.shape(self.values)[0] * (1 if self.times is None else self.times)

    def repeated(self) -> tf.Tensor:
        if self.times is None:
            return self.values
        return tf.gather(self.values, tf.range(self.count()) // self.times)


class LayerOperation(Protocol):
    """One layer in inference. Each family of posteriors has its own."""

    variables: dict[str, tf.Variable]

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        """The outputs without noise. `weights` may stand in for the posterior's means."""

    def scales(self) -> Tensors:
        """What all draws share, so that it is computed once."""

    def with_noise(
        self, scales: Tensors, seeds: tf.Tensor
    ) -> Callable[[LayerOutputs], LayerOutputs]:
        """The layer under one draw for each row. Called again, it has the same weights."""

    def floats_per_row(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> int:
        """About how much memory one row needs."""


class FixedOperation:
    """A layer whose variables, if any, are constants."""

    def __init__(self, spec: LayerSpec, values: Mapping[str, NDArray[np.float32]]) -> None:
        self._spec, self._values = spec, values
        self._function = allow_list.function_of(spec.kind)
        self._layer: tf_keras.layers.Layer | None = None
        self.variables: dict[str, tf.Variable] = {}
        if self._function:
            self.variables = {role: tf.Variable(value, False) for role, value in values.items()}

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        if self._function:
            return self._function(inputs, **self._spec.settings, **self.variables)
        if self._spec.kind == "Embedding":
            inputs = checked_tokens(inputs, self._spec.settings["input_dim"])
        if self._layer is None:  # Keras makes the variables once it knows the input's shape.
            self._layer = allow_list.create(self._spec.kind, self._spec.settings, self._spec.name)
            self._layer(inputs, training=False)
            with tf.init_scope():
                allow_list.assign(self._layer, self._values)
            self.variables = allow_list.variables_of(self._layer)
        return self._layer(inputs, training=False)

    def scales(self) -> Tensors:
        return {}

    def with_noise(
        self, scales: Tensors, seeds: tf.Tensor
    ) -> Callable[[LayerOutputs], LayerOutputs]:
        return self._on_rows

    def floats_per_row(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> int:
        working = allow_list.working_floats(self._spec.kind, input_shape, self._spec.settings)
        return math.prod(output_shape) + working

    def _on_rows(self, inputs: LayerOutputs | list[LayerOutputs]) -> LayerOutputs:
        if isinstance(inputs, LayerOutputs):
            return LayerOutputs(self.apply(inputs.values, {}), inputs.times)
        if all(part.times is not None for part in inputs):
            return LayerOutputs(self.apply([part.values for part in inputs], {}), inputs[0].times)
        return LayerOutputs(self.apply([part.repeated() for part in inputs], {}))


class Dense:
    """A kernel on the last axis. `uses` says how often one prediction calls the layer.

    `for_cpu` draws from the same distribution in a way that only suits a CPU, and no export.
    """

    MEANS = "kernel_mean"

    def __init__(
        self, spec: LayerSpec, values: Mapping[str, NDArray[np.float32]], uses: int, for_cpu: bool
    ) -> None:
        self.variables = as_variables(values)
        self._settings, self._uses, self._for_cpu = spec.settings, uses, for_cpu
        self._activation = tf_keras.activations.get(spec.settings.get("activation", "linear"))
        self._kernel, self._bias = self.variables[self.MEANS], self.variables.get("bias_mean")
        self._fan_in = math.prod(self._kernel.shape[:-1])

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        outputs = self._linear(inputs, weights.get("kernel_mean", self._kernel))
        if self._bias is not None:
            outputs += weights.get("bias_mean", self._bias)
        return self._activation(outputs)

    def scales(self) -> Tensors:
        names = ("kernel",) if self._bias is None else ("kernel", "bias")
        scales = {name: tf.exp(self.variables[f"{name}_log_stddev"]) for name in names}
        if "kernel_mask" in self.variables:  # The audit has found the pruned means to be zero.
            scales = {name: scales[name] * self.variables[f"{name}_mask"] for name in names}
        return {**scales, "variance": tf.square(scales["kernel"])}

    def with_noise(
        self, scales: Tensors, seeds: tf.Tensor
    ) -> Callable[[LayerOutputs], LayerOutputs]:
        def draw(inputs: LayerOutputs) -> LayerOutputs:
            if self._outputs_are_independent(inputs.values.shape[1:]):
                return LayerOutputs(self._draw_outputs(inputs, scales, seeds[0]))
            return LayerOutputs(self._draw_weights(inputs, scales, seeds))

        return draw

    def floats_per_row(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> int:
        if self._outputs_are_independent(input_shape):
            return math.prod(output_shape)
        patches = 0 if self._goes_row_by_row(output_shape) else math.prod(output_shape[:-1])
        return math.prod(output_shape) + self._fan_in * (patches + output_shape[-1])

    def _normal(self, shape: tf.Tensor | Sequence[int], seed: tf.Tensor) -> tf.Tensor:
        """Standard Gaussian values, which the seed fixes."""
        if not self._for_cpu:
            return tf.random.stateless_normal(shape, seed, alg="philox")
        values = tf.numpy_function(box_muller, [shape, seed], tf.float32, stateful=False)
        return tf.reshape(values, shape)

    def _goes_row_by_row(self, output_shape: Sequence[int]) -> bool:
        """Whether each row has a product of its own, so that its patches stay in the cache."""
        return self._for_cpu and self._fan_in * math.prod(output_shape) >= _PRODUCTS_FOR_A_ROW_ALONE

    def _linear(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return inputs @ kernel if inputs.shape.rank == 2 else tf.tensordot(inputs, kernel, 1)

    def _patches(self, inputs: tf.Tensor) -> tf.Tensor:
        """For each position of the output, the values under the kernel."""
        return inputs

    def _outputs_are_independent(self, input_shape: Sequence[int]) -> bool:
        """Whether each weight meets each example only once."""
        return len(input_shape) == 1 and self._uses == 1

    def _draw_outputs(self, inputs: LayerOutputs, scales: Tensors, seed: tf.Tensor) -> tf.Tensor:
        """Draws each row's outputs from the Gaussian that its own weights would give."""
        mean = tf.matmul(inputs.values, self._kernel)
        variance = tf.matmul(tf.square(inputs.values), scales["variance"])
        if self._bias is not None:
            mean = tf.nn.bias_add(mean, self._bias)
            variance = tf.nn.bias_add(variance, tf.square(scales["bias"]))
        mean, stddev = (
            LayerOutputs(part, inputs.times).repeated() for part in (mean, tf.sqrt(variance))
        )
        return self._activation(mean + stddev * self._normal(tf.shape(mean), seed))

    def _draw_weights(self, inputs: LayerOutputs, scales: Tensors, seeds: tf.Tensor) -> tf.Tensor:
        """Draws a kernel and a bias for each row, and applies them at all of its positions."""
        rows, units = inputs.count(), self._kernel.shape[-1]
        patches = self._patches(inputs.values)  # A graph computes them only if they are used.
        shape, positions = (*patches.shape[1:-1], units), math.prod(patches.shape[1:-1])
        noise = self._normal([rows, *self._kernel.shape], seeds[0])
        kernels = tf.reshape(self._kernel + scales["kernel"] * noise, [rows, self._fan_in, units])
        biases = None
        if self._bias is not None:
            biases = self._bias + scales["bias"] * self._normal([rows, units], seeds[1])

        def one_row(row: tf.Tensor) -> tf.Tensor:
            own = tf.gather(inputs.values, [row if inputs.times is None else row // inputs.times])
            # Not `_linear`: oneDNN can be many times slower at convolutions in such a loop.
            outputs = tf.reshape(self._patches(own), [positions, -1]) @ tf.gather(kernels, row)
            if biases is not None:
                outputs = tf.nn.bias_add(outputs, tf.gather(biases, row))
            return self._activation(outputs)

        if self._goes_row_by_row(shape):
            outputs = tf.map_fn(one_row, tf.range(rows), fn_output_signature=tf.float32)
            return tf.reshape(outputs, [rows, *shape])
        patches = tf.reshape(patches, [-1, positions, self._fan_in])
        outputs = LayerOutputs(patches, inputs.times).repeated() @ kernels
        if biases is not None:  # Broadcasting along a middle axis takes five times as long.
            outputs += tf.tile(tf.expand_dims(biases, 1), [1, positions, 1])
        return self._activation(tf.reshape(outputs, [rows, *shape]))


class Convolution(Dense):
    """A kernel that slides over a sequence, an image or a volume."""

    def _linear(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        strides, rates = self._settings["strides"], self._settings["dilation_rate"]
        padding = self._settings["padding"].upper()
        if padding == "CAUSAL":
            before = rates[0] * (kernel.shape[0] - 1)
            inputs, padding = tf.pad(inputs, [[0, 0], [before, 0], [0, 0]]), "VALID"
        return tf.nn.convolution(inputs, kernel, strides, padding, None, rates)

    def _patches(self, inputs: tf.Tensor) -> tf.Tensor:
        size, channels = tuple(inputs.shape[1:-1]), inputs.shape[-1]
        # Gathering by the patches of the positions' numbers is quicker. The padding comes last.
        places, is_inside = tf.constant(0), tf.constant(True)
        for axis, length in enumerate(size):
            along = self._places(axis, length)
            shape = np.ones(2 * len(size), int)  # The positions' axes, and then the kernel's.
            shape[[axis, len(size) + axis]] = along.shape
            along = along.reshape(shape).astype(np.int32)
            places = places * length + along
            is_inside &= (along >= 0) & (along < length)
        flat = tf.reshape(inputs, [-1, math.prod(size), channels])
        if self._settings["padding"].upper() != "VALID":
            flat = tf.pad(flat, [[0, 0], [0, 1], [0, 0]])
            places = tf.where(is_inside, places, math.prod(size))
        patches = tf.gather(flat, places, axis=1)
        return tf.reshape(patches, [-1, *places.shape[: len(size)], self._fan_in])

    def _places(self, axis: int, length: int) -> NDArray[np.int64]:
        """Along one axis, what the kernel covers at each position of the output."""
        size, stride, rate = (
            self._settings[name][axis] for name in ("kernel_size", "strides", "dilation_rate")
        )
        reach, padding = (size - 1) * rate, self._settings["padding"].upper()
        starts = np.arange(0, length - reach if padding == "VALID" else length, stride)
        before = reach if padding == "CAUSAL" else max(0, starts[-1] + reach + 1 - length) // 2
        return np.asarray(starts[:, None] + rate * np.arange(size) - before)


class Embedding(Dense):
    """A table of vectors. Only those that a row looks up are drawn, and each only once."""

    def with_noise(
        self, scales: Tensors, seeds: tf.Tensor
    ) -> Callable[[LayerOutputs], LayerOutputs]:
        tokens_in_all, width = self._kernel.shape
        # A key stands for one row's draw of one token.
        keys, noise, use = tf.zeros([0], tf.int64), tf.zeros([0, width]), 0

        def draw(rows: LayerOutputs) -> LayerOutputs:
            nonlocal keys, noise, use
            inputs, known, use = rows.repeated(), tf.size(keys), use + 1
            tokens = tf.cast(tf.reshape(inputs, [-1, math.prod(inputs.shape[1:])]), tf.int64)
            wanted = tf.range(tf.shape(tokens, tf.int64)[0])[:, None] * tokens_in_all + tokens
            # Keys stay in the order of their first appearance, so known ones keep their places.
            keys, places = tf.unique(tf.concat([keys, tf.reshape(wanted, [-1])], 0))
            seed = tf.random.experimental.stateless_fold_in(seeds[0], use, alg="philox")
            noise = tf.concat([noise, self._normal([tf.size(keys) - known, width], seed)], 0)
            mean = self._linear(inputs, self._kernel)
            drawn = tf.reshape(tf.gather(noise, places[known:]), tf.shape(mean))
            return LayerOutputs(mean + self._linear(inputs, scales["kernel"]) * drawn)

        return draw

    def floats_per_row(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> int:
        return 4 * math.prod(output_shape) * self._uses

    def _linear(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.gather(kernel, tf.cast(checked_tokens(inputs, kernel.shape[0]), tf.int32))


# By the ordinary layer that a Bayesian one stands for.
OPERATIONS = {
    "Dense": Dense,
    "Embedding": Embedding,
    **dict.fromkeys(("Conv1D", "Conv2D", "Conv3D"), Convolution),
}


def box_muller(shape: NDArray[np.int32], seed: NDArray[np.int32]) -> NDArray[np.float32]:
    """Standard Gaussian values, flat. TensorFlow uses this transform too, but value by value."""
    count = math.prod(shape.tolist())
    bits = np.random.SFC64(seed.view(np.uint32)).random_raw((count + 1) // 2)
    first, second = values = bits.view(np.int32).astype(np.float32).reshape(2, -1)
    radius = np.sqrt(-2 * np.log((np.abs(first) + 0.5) * 2.0**-31))
    second *= math.pi * 2.0**-31
    np.sin(second, out=first)
    np.cos(second, out=second)
    values *= radius
    return values.reshape(-1)[:count]


class FullDense(Dense):
    """Its kernel is a basis times independent coordinates, so it turns its inputs first."""

    MEANS = "kernel_coordinates"

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        # Weights that stand in for the means are those of an ordinary kernel.
        return super().apply(inputs if "kernel_mean" in weights else self._turn(inputs), weights)

    def with_noise(
        self, scales: Tensors, seeds: tf.Tensor
    ) -> Callable[[LayerOutputs], LayerOutputs]:
        draw = super().with_noise(scales, seeds)
        return lambda inputs: draw(LayerOutputs(self._turn(inputs.values), inputs.times))

    def _turn(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._linear(inputs, self.variables["kernel_basis"])
