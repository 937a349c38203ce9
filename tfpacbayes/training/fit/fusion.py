"""Runs elementwise work as one XLA kernel, and its gradient as another; and quick noise for it.

On a CPU, XLA is several times faster than TensorFlow at a chain of elementwise operations, but no
faster at matrix products. So it gets those chains alone. The kernels hold no variable and no fixed
shape, so all the models in a process share them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from scipy import special

from tfpacbayes.layers.call_mode import Noise

Tensors = Mapping[str, tf.Tensor]
Elementwise = Callable[..., Sequence[tf.Tensor]]
_Specs = tuple[tuple[str, tf.TensorSpec], ...]
# Compiling takes a fraction of a second for each shape, which smaller tensors would not repay.
MIN_SIZE = 2**14
# Chris Wellons's triple32 hash: a shift and a multiplier for each round, and a last shift.
_ROUNDS = ((17, 0xED5AD4BB), (11, 0xAC4C1B51), (15, 0x31848BAB))
_LAST_SHIFT = 14
_LARGEST_LOG = 15.3  # Of 1 / (1 - uniform^2), with 23 random bits.
_DEGREE = 6


def run_plainly(
    function: Elementwise, learned: Tensors, fixed: Tensors, **static: Hashable
) -> Sequence[tf.Tensor]:
    """`run_fused`, as ordinary operations."""
    return function(**learned, **fixed, **static)


def run_fused(
    function: Elementwise, learned: Tensors, fixed: Tensors, **static: Hashable
) -> Sequence[tf.Tensor]:
    """Calls `function` with all three groups as keyword arguments.

    Args:
        function: Defined at a module's top level. It returns a tuple of tensors, each a scalar
            or shaped like the first of `learned`. Returning that one itself costs no copy, and
            the gradient of its other uses is then added inside the kernel.
        learned: The tensors that get a gradient. The gradient's kernel computes again whatever
            it needs, which is quicker than reading it from memory.
        fixed: The other tensors.
        **static: Python values.
    """
    learned = {name: tf.convert_to_tensor(value) for name, value in learned.items()}
    fixed = {name: tf.convert_to_tensor(value) for name, value in fixed.items()}
    values = [*learned.values(), *fixed.values()]
    outputs = _kernels(function, _specs(learned), _specs(fixed), tuple(static.items()))(*values)
    for output in outputs:
        if output.shape.rank:
            output.set_shape(values[0].shape)
    return outputs


def compiled(
    function: Callable[..., object], *specs: tf.TensorSpec
) -> tf.types.experimental.PolymorphicFunction:
    """One kernel for arguments like `specs`, traced at its first use."""
    return tf.function(function, specs, autograph=False, jit_compile=True)


def _specs(tensors: Tensors) -> _Specs:
    return tuple((name, _spec(tensor)) for name, tensor in tensors.items())


def _spec(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec([None] * tensor.shape.rank, tensor.dtype)


@functools.cache
def _kernels(
    function: Elementwise, learned: _Specs, fixed: _Specs, static: tuple[tuple[str, Hashable], ...]
) -> Elementwise:
    names, specs = zip(*learned, *fixed, strict=True)

    def evaluate(values: tuple[tf.Tensor, ...]) -> list[tf.Tensor]:
        return list(function(**dict(zip(names, values, strict=True)), **dict(static)))

    def forward(*values: tf.Tensor) -> list[tf.Tensor | None]:
        # An input that is returned as it is would be copied, so None stands for it.
        return [None if output is values[0] else output for output in evaluate(values)]

    def backward(*values: tf.Tensor) -> list[tf.Tensor]:
        """Takes the inputs, and then the gradients with respect to the outputs."""
        sources = values[: len(learned)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = evaluate(values[: len(names)])
        return tape.gradient(outputs, sources, list(values[len(names) :]))

    @tf.custom_gradient
    def call(*values: tf.Tensor) -> tuple[list[tf.Tensor], Elementwise]:
        outputs = compiled(forward, *specs)(*values)
        outputs = [tf.identity(values[0]) if output is None else output for output in outputs]
        backward_kernel = compiled(backward, *specs, *map(_spec, outputs))

        def gradients(*upstream: tf.Tensor) -> list[tf.Tensor | None]:
            return [*backward_kernel(*values, *upstream)] + [None for _ in fixed]

        return outputs, gradients

    # TensorFlow never frees a graph that holds a custom gradient, so it must not be a model's.
    return tf.function(lambda *values: call(*values), specs, autograph=False)


class HashedNoise(Noise):
    """Noise for large layers, from a hash that is several times quicker than TensorFlow's.

    That is good enough for gradients. No certificate ever uses it.
    """

    def normal(self, like: tf.Tensor) -> tf.Tensor:
        if like.shape.rank == 1:  # A bias is too small to repay a kernel.
            return super().normal(like)
        return tf.reshape(_hashed_normal(tf.size(like), self._next_seed()), tf.shape(like))

    def _signs(self, shape: list[tf.Tensor | int]) -> tf.Tensor:
        return tf.reshape(_hashed_signs(shape[0] * shape[-1], self._next_seed()), shape)


def _hash(bits: tf.Tensor) -> tf.Tensor:
    for shift, multiplier in _ROUNDS:
        bits = _xor_shift(bits, shift) * tf.constant(multiplier, tf.uint32)
    return _xor_shift(bits, _LAST_SHIFT)


def _xor_shift(bits: tf.Tensor, shift: int) -> tf.Tensor:
    return bits ^ tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32))


def _uniform(count: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Values strictly between -1 and 1."""
    stream, step = tf.unstack(tf.bitcast(seed, tf.uint32))
    key = _hash(_hash(stream) + step)
    # A stride of its own keeps one draw from being a shifted copy of another.
    stride = _hash(key + stream) | tf.constant(1, tf.uint32)
    bits = _hash(tf.bitcast(tf.range(count), tf.uint32) * stride + key)
    signed_23_bits = tf.bitwise.right_shift(tf.bitcast(bits, tf.int32), 9)
    return (tf.cast(signed_23_bits, tf.float32) + 0.5) / 2**22


def _gaussian(uniform: tf.Tensor) -> tf.Tensor:
    """The normal quantile of (1 + uniform) / 2, to 0.1%. It is a third quicker than XLA's."""
    logs = np.linspace(1e-3, _LARGEST_LOG, 200)
    values = np.sqrt(-np.expm1(-logs))
    ratios = special.ndtri((1 + values) / 2) / values
    coefficients = np.polyfit(logs, ratios, _DEGREE, w=1 / ratios).astype(np.float32)
    return uniform * tf.math.polyval(
        list(coefficients), -tf.math.log((1 - uniform) * (1 + uniform))
    )


_SPECS = (tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.int32))
_hashed_normal = compiled(lambda count, seed: _gaussian(_uniform(count, seed)), *_SPECS)
_hashed_signs = compiled(lambda count, seed: tf.sign(_uniform(count, seed)), *_SPECS)
