"""The squared norm of each example's loss gradient with respect to its input."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfpacbayes.checks import check_count
from tfpacbayes.complexity.weights import OWN_DISTRIBUTIONS, DrawnNetwork
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.spool import chunks
from tfpacbayes.graph.either_keras import KerasModel, KerasVariable

_NOT_DIFFERENTIABLE = (
    "The logits are not differentiable with respect to the input{}. An embedding, a lookup, "
    "rounding or a cast to integers does that: pass the part of the network after it, and that "
    "part's inputs."
)
_REMOVE_ACTIVATION = "Remove its last activation, so that it returns one logit per class."


class NonFiniteError(ValueError):
    """The network overflowed, or has no finite gradient at some example."""


class Measurement(NamedTuple):
    """Float64 values, one per example."""

    losses: np.ndarray
    squared_norms: np.ndarray
    projected_norms: np.ndarray


def squared_gradient_norms(
    net: KerasModel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    loss: str = "nll",
    batch_size: int = 256,
    under: str | None = None,
    draws: int = 20,
    seed: int = 0,
) -> np.ndarray:
    """Returns ||d loss(net(x_i), y_i) / d x_i||^2 for each example, in float64.

    The network runs in inference mode, so batch normalisation uses its stored statistics and the
    results do not depend on `batch_size`. Each call traces once, so pass many examples at a time.

    Example:
        norms = squared_gradient_norms(net, x, y)
        most_sensitive = x[norms.argmax()]

    Args:
        net: A Keras 3 or tf_keras classifier that ends in logits, a softmax or one sigmoid unit.
            For a Bayesian one, of ours or of TFP's layers, the result is a mean over its weights.
        x: An array with one example a row.
        y: Integer or one-hot labels.
        loss: "nll", or "hinge" for max_j(z_j - z_y + [j != y]).
        batch_size: How many examples are in memory at once.
        under: For a Bayesian model: "posterior", the default, or "prior".
        draws: How many draws of its weights. All examples share each.
        seed: Fixes those.

    Raises:
        ValueError: If the network is not differentiable, is random, mixes the examples of a batch,
            or gives NaN or infinity.
    """
    x, weights = check_inputs(x), DrawnNetwork(net)
    if under is not None and not (weights.is_bayesian and under in OWN_DISTRIBUTIONS):
        raise ValueError(
            f'Expected under="prior" or "posterior", and a Bayesian model; received {under!r}. For '
            "a plain network under a prior, use complexity.draw_from_prior."
        )
    check_count("draws", draws, minimum=1)
    check_count("seed", seed, minimum=0)
    probe = Probe(weights.net, x, loss=loss, batch_size=batch_size)
    y, total = class_numbers(y, len(x), probe.classes), np.zeros(len(x))
    times = draws if weights.is_bayesian else 1
    with restoring(weights.net.non_trainable_variables):
        probe.check(x)
        for index in range(times):
            if weights.is_bayesian:
                weights.draw(under or "posterior", np.random.default_rng([seed, index, 1]))
            total += probe.measure(x, y).squared_norms
    return total / times


def check_inputs(x: ArrayLike) -> np.ndarray:
    """Returns `x` as one array of finite numbers, without a copy where that is possible."""
    if isinstance(x, dict) or hasattr(x, "element_spec"):
        raise TypeError(
            f"Expected x to be one array with a row per example, received a {type(x).__name__}. "
            "From a tf.data.Dataset, take a sample: x, y = next(iter(dataset.rebatch(5000)))."
        )
    array = np.asarray(x)
    if array.dtype.kind not in "buif":
        raise ValueError(
            f"Expected x to hold real numbers, received dtype {array.dtype}. A gradient needs "
            "continuous inputs: encode the data, and pass the part of the network after that."
        )
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"Expected x to hold at least one example, received shape {array.shape}.")
    # A ReLU can swallow a NaN, so checking the results would not do.
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise ValueError(f"Example {row} of x holds NaN or infinity. Impute or remove such values.")
    return array


def class_numbers(y: ArrayLike, examples: int, classes: int) -> np.ndarray:
    """Integer or one-hot labels as int32. The inputs are left out, as they may be float64."""
    sample = Sample(np.zeros(examples), y, input_shape=(1,), classes=classes)
    return np.concatenate([batch.y for batch in sample.batches()], dtype=np.int32)


class Probe:
    """One compiled pass for losses and input gradients, which follows the network's variables."""

    def __init__(
        self, net: KerasModel, x: np.ndarray, *, loss: str, batch_size: int, project: bool = False
    ) -> None:
        if loss not in ("nll", "hinge"):
            raise ValueError(f'Expected loss to be "nll" or "hinge", received {loss!r}.')
        check_count("batch_size", batch_size, minimum=1)
        self._batch_size = batch_size
        self.spec = _input_spec(net, x)
        self._features = x[0].size
        loss_and_derivative = _nll if loss == "nll" else _hinge

        def run(x: tf.Tensor, y: tf.Tensor, factor: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # Only the input is watched, so no gradient of a weight is ever computed.
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                logits = _logits(net, x)
            z = tf.cast(logits, tf.float64)
            losses, derivative = loss_and_derivative(z, tf.one_hot(y, z.shape[1], dtype=tf.float64))
            try:
                gradient = tape.gradient(logits, x, tf.cast(derivative, logits.dtype))
            except LookupError as error:
                raise _TracingError(_NOT_DIFFERENTIABLE.format(f" ({error})")) from error
            if gradient is None:
                raise _TracingError(_NOT_DIFFERENTIABLE.format(""))
            gradient = tf.reshape(gradient, [-1, self._features])
            gradient = tf.cast(gradient, factor.dtype)
            norms = _squared_norms(gradient)
            projected = (
                _squared_norms(tf.matmul(gradient, factor, transpose_b=True)) if project else norms
            )
            return tf.stack([losses, norms, projected]), z, _a_relu_met_nan(x.graph)

        self._gradient_dtype = tf.float64 if self.spec.dtype == tf.float64 else tf.float32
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
        _check_logits(first_logits.numpy(), second_logits.numpy())

    def measure(
        self, x: np.ndarray, y: np.ndarray, factor: np.ndarray | None = None
    ) -> Measurement:
        """Measures each example; `projected_norms` is ||factor @ gradient||^2, if asked for."""
        matrix = self._no_factor if factor is None else tf.constant(factor, self._gradient_dtype)
        values, hidden_nan = np.empty((3, len(x))), False
        for rows in chunks(len(x), self._batch_size):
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


class _TracingError(ValueError):
    """A refusal raised while tracing."""

    # Stops AutoGraph from burying the message under a traceback of this package.
    ag_pass_through = True


def _input_spec(net: KerasModel, x: np.ndarray) -> tf.TensorSpec:
    """Builds `net` if it is not built, and returns the description of a batch of its inputs."""
    if isinstance(net, keras.Layer) and keras.backend.backend() != "tensorflow":
        raise ValueError(
            f"Keras runs on {keras.backend.backend()}, and gradients are taken with "
            "TensorFlow. Start Python with KERAS_BACKEND=tensorflow."
        )
    declared = getattr(net, "inputs", None) or []
    if len(declared) > 1:
        raise ValueError(
            f"Expected a network with one input, received one with {len(declared)}. "
            "Wrap it in a model that splits a single input."
        )
    dtype = tf.as_dtype(declared[0].dtype if declared else net.dtype or "float32")
    if not dtype.is_floating:
        raise ValueError(
            f"The network's input has dtype {dtype.name}, which is not differentiable. Pass the "
            "part of the network after its embedding or cast, and that part's inputs."
        )
    if not net.built:
        net(tf.constant(x[:1].astype(dtype.as_numpy_dtype)), training=False)
    return tf.TensorSpec((None, *x.shape[1:]), dtype)


def _logits(net: KerasModel, x: tf.Tensor) -> tf.Tensor:
    """Traces `net` in inference mode. A final softmax or sigmoid is bypassed, to lose no digits."""
    output = net(x, training=False)
    if isinstance(output, list | tuple) and len(output) == 1:
        output = output[0]
    if not tf.is_tensor(output):
        raise _TracingError(
            f"Expected the network to return one tensor, received a {type(output).__name__}. "
            "Wrap it in a model that returns the logits alone."
        )
    if output.shape.rank != 2 or not output.shape[1]:
        raise _TracingError(
            f"Expected logits of shape (examples, classes), received shape {output.shape}. "
            "Flatten or pool the features before the last layer."
        )
    last = output.op
    while last.type in ("Identity", "Cast"):
        last = last.inputs[0].op
    if output.shape[1] == 1:
        # The values of one unit cannot tell a logit from a probability, so the graph must.
        if last.type not in ("Sigmoid", "MatMul", "BiasAdd", "AddV2"):
            raise _TracingError(
                f"Expected a single output to be a logit or its sigmoid, received a {last.type}. "
                "End the network with Dense(1)."
            )
        logit = last.inputs[0] if last.type == "Sigmoid" else output
        return tf.concat([tf.zeros_like(logit), logit], axis=1)
    if last.type == "Sigmoid":
        raise _TracingError(
            f"The network returns probabilities from a sigmoid. {_REMOVE_ACTIVATION}"
        )
    return last.inputs[0] if last.type == "Softmax" else output


def _check_logits(first: np.ndarray, second: np.ndarray) -> None:
    """Checks the logits of two batches that share their first example and no other."""
    both = np.concatenate([first, second])
    if not np.isfinite(both).all():
        return  # The measurement reports this, with the example at fault.
    if (both >= 0).all() and np.allclose(both.sum(axis=1), 1, rtol=0, atol=1e-3):
        raise ValueError(f"The network returns probabilities. {_REMOVE_ACTIVATION}")
    if np.abs(first[0] - second[0]).max() > 1e-4 * np.abs(first[0]).max():
        raise ValueError(
            "The logits of an example are random, or depend on the rest of its batch. Do not "
            "force training=True on batch normalisation or dropout."
        )


@contextlib.contextmanager
def restoring(variables: Iterable[KerasVariable]) -> Iterator[None]:
    """Gives the variables their values back on exit, also after an error."""
    saved = [(variable, np.array(variable.numpy())) for variable in variables]
    try:
        yield
    finally:
        for variable, value in saved:
            variable.assign(value)
