"""The squared norm of each example's loss gradient with respect to its input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfpacbayes.complexity import checks, convolutions, network
from tfpacbayes.graph.keras_types import KerasModel

_NOT_DIFFERENTIABLE = (
    "The logits are not differentiable with respect to the input{}. An embedding, a lookup, "
    "rounding or a cast to integers does that: pass the part of the network after it, and that "
    "part's inputs."
)


class NonFiniteError(ValueError):
    """The network overflowed, or has no finite gradient at some example."""


class Measurement(NamedTuple):
    """Float64 values, one per example."""

    losses: np.ndarray
    squared_norms: np.ndarray
    projected_norms: np.ndarray


def squared_gradient_norms(
    net: KerasModel, x: ArrayLike, y: ArrayLike, *, loss: str = "nll", batch_size: int = 256
) -> np.ndarray:
    """Returns ||d loss(net(x_i), y_i) / d x_i||^2 for each example, in float64.

    The network runs in inference mode, so batch normalisation uses its stored statistics and the
    results do not depend on `batch_size`. Each call traces once, so pass many examples at a time.

    ```python
    norms = squared_gradient_norms(net, x, y)
    most_sensitive = x[norms.argmax()]
    ```

    Args:
        net: A Keras 3 or tf_keras classifier that ends in logits, a softmax or one sigmoid unit.
        x: An array with one example a row.
        y: Integer or one-hot labels.
        loss: "nll", or "hinge" for max_j(z_j - z_y + [j != y]).
        batch_size: How many examples are in memory at once.

    Raises:
        ValueError: If the network is not differentiable, is random, mixes the examples of a batch,
            or gives NaN or infinity.
    """
    x = checks.inputs(x)
    probe = Probe(net, x, loss=loss, batch_size=batch_size)
    y = checks.labels(y, len(x), probe.classes)
    with network.restoring(net.non_trainable_variables):
        probe.check(x)
        return probe.measure(x, y).squared_norms


class Probe:
    """One compiled pass for losses and input gradients, which follows the network's variables."""

    def __init__(
        self, net: KerasModel, x: np.ndarray, *, loss: str, batch_size: int, project: bool = False
    ) -> None:
        if loss not in ("nll", "hinge"):
            raise ValueError(f'Expected loss to be "nll" or "hinge", received {loss!r}.')
        self._batch_size = checks.count("batch_size", batch_size)
        self.spec = network.prepare(net, x)
        self._features = x[0].size
        loss_and_derivative = _nll if loss == "nll" else _hinge

        def run(x: tf.Tensor, y: tf.Tensor, factor: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # Only the input is watched, so no gradient of a weight is ever computed.
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                logits = network.logits(net, x)
            z = tf.cast(logits, tf.float64)
            losses, derivative = loss_and_derivative(z, tf.one_hot(y, z.shape[1], dtype=tf.float64))
            try:
                gradient = tape.gradient(logits, x, tf.cast(derivative, logits.dtype))
            except LookupError as error:
                raise network.TracingError(_NOT_DIFFERENTIABLE.format(f" ({error})")) from error
            if gradient is None:
                raise network.TracingError(_NOT_DIFFERENTIABLE.format(""))
            gradient = tf.reshape(gradient, [-1, self._features])
            gradient = tf.cast(gradient, factor.dtype)
            norms = _squared_norms(gradient)
            projected = (
                _squared_norms(tf.matmul(gradient, factor, transpose_b=True)) if project else norms
            )
            return tf.stack([losses, norms, projected]), z, _a_relu_met_nan(x.graph)

        self._gradient_dtype = tf.float64 if self.spec.dtype == tf.float64 else tf.float32
        with convolutions.fast_input_gradients(net):
            self._run = tf.function(run).get_concrete_function(
                self.spec,
                tf.TensorSpec([None], tf.int32),
                tf.TensorSpec([None, self._features], self._gradient_dtype),
            )
        self._no_factor = tf.zeros([0, self._features], self._gradient_dtype)
        self.classes = int(self._run.structured_outputs[1].shape[1])

    def batch(self, x: np.ndarray) -> tf.Tensor:
        """Some examples, as a tensor of the network's type."""
        return tf.convert_to_tensor(x.astype(self.spec.dtype.as_numpy_dtype, copy=False))

    def check(self, x: np.ndarray) -> None:
        """Refuses probabilities, randomness and batch statistics, at the current weights."""
        # Two batches that share their first example, and no other.
        first = x[np.arange(4) * len(x) // 4].astype(np.float64)
        second = first.copy()
        second[1:] = first[-1] * 1.5 + 0.25
        y = tf.zeros([4], tf.int32)
        _, first_logits, _ = self._run(self.batch(first), y, self._no_factor)
        _, second_logits, _ = self._run(self.batch(second), y, self._no_factor)
        network.check_logits(first_logits.numpy(), second_logits.numpy())

    def measure(
        self, x: np.ndarray, y: np.ndarray, factor: np.ndarray | None = None
    ) -> Measurement:
        """Measures each example; `projected_norms` is ||factor @ gradient||^2, if asked for."""
        matrix = self._no_factor if factor is None else tf.constant(factor, self._gradient_dtype)
        values, hidden_nan = np.empty((3, len(x))), False
        for start in range(0, len(x), self._batch_size):
            rows = slice(start, start + self._batch_size)
            values[:, rows], _, nan = self._run(self.batch(x[rows]), tf.constant(y[rows]), matrix)
            hidden_nan |= bool(nan)
        finite = np.isfinite(values)
        if not finite[0].all():
            raise NonFiniteError(
                f"The logits are NaN or infinite for {(~finite[0]).sum()} of {len(x)} examples. "
                "Check the weights, and use smaller inputs or a narrower prior if they overflow."
            )
        if not finite.all():
            raise NonFiniteError(
                f"The gradient is NaN or infinite for {(~finite.all(axis=0)).sum()} of {len(x)} "
                "examples. It overflows, or the network is not differentiable there, like a "
                "square root at 0: use a narrower prior, or add a small constant under the root."
            )
        if hidden_nan:
            raise NonFiniteError(
                "A hidden layer's values are NaN or infinite. Check the weights, and use smaller "
                "inputs or a narrower prior if they overflow."
            )
        return Measurement(*values)


def _a_relu_met_nan(graph: tf.Graph) -> tf.Tensor:
    """On some processors ReLU turns NaN into 0, so an overflow would pass for a zero gradient."""
    relus = [op for op in graph.get_operations() if op.type in ("Relu", "Relu6")]
    return tf.reduce_any([False, *(tf.math.is_nan(tf.reduce_max(op.inputs[0])) for op in relus)])


def _nll(z: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each example's loss, and its derivative with respect to the logits `z`."""
    log_p = tf.nn.log_softmax(z)
    return -tf.reduce_sum(log_p * target, axis=1), tf.exp(log_p) - target


def _hinge(z: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """As `_nll`, for the hinge loss."""
    margins = z - tf.reduce_sum(z * target, axis=1, keepdims=True) + (1 - target)
    worst = tf.one_hot(tf.argmax(margins, axis=1), z.shape[1], dtype=tf.float64)
    return tf.reduce_sum(margins * worst, axis=1), worst - target


def _squared_norms(rows: tf.Tensor) -> tf.Tensor:
    """Float64 sums of squares. Deep networks under a prior leave the range of a float32 square."""
    quick = tf.cast(tf.reduce_sum(tf.square(rows), axis=1), tf.float64)
    return tf.cond(
        tf.reduce_all((quick > 1e-25) & (quick < 1e35)),
        lambda: quick,
        lambda: tf.reduce_sum(tf.square(tf.cast(rows, tf.float64)), axis=1),
    )
