"""Runs elementwise work as one XLA kernel, and its gradient as another.

On a CPU, XLA is several times faster than TensorFlow at a chain of elementwise operations, but no
faster at matrix products. So it gets those chains alone. The kernels hold no variable and no fixed
shape, so all the models in a process share them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import tensorflow as tf

Tensors = Mapping[str, tf.Tensor]
Elementwise = Callable[..., Sequence[tf.Tensor]]
_Specs = tuple[tuple[str, tf.TensorSpec], ...]
# Compiling takes a fraction of a second for each shape, which smaller tensors would not repay.
MIN_SIZE = 2**14


def plain(
    function: Elementwise, learned: Tensors, fixed: Tensors, **static: Hashable
) -> Sequence[tf.Tensor]:
    """`fused`, as ordinary operations."""
    return function(**learned, **fixed, **static)


def fused(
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
