"""Reads logits from a Keras 3 or tf_keras classifier, and refuses one that has none to give."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import keras
import numpy as np
import tensorflow as tf

from tfpacbayes.graph.keras_types import KerasModel, KerasVariable

_REMOVE_ACTIVATION = "Remove its last activation, so that it returns one logit per class."


class TracingError(ValueError):
    """A refusal raised while tracing."""

    # Stops AutoGraph from burying the message under a traceback of this package.
    ag_pass_through = True


def prepare(net: KerasModel, x: np.ndarray) -> tf.TensorSpec:
    """Builds `net` if it is not built, and returns the description of a batch of its inputs."""
    if not hasattr(type(net), "trainable_weights"):
        raise TypeError(f"Expected a Keras 3 or tf_keras model, received {type(net).__name__}.")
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


def logits(net: KerasModel, x: tf.Tensor) -> tf.Tensor:
    """Traces `net` in inference mode. A final softmax or sigmoid is bypassed, to lose no digits."""
    output = net(x, training=False)
    if isinstance(output, list | tuple) and len(output) == 1:
        output = output[0]
    if not tf.is_tensor(output):
        raise TracingError(
            f"Expected the network to return one tensor, received a {type(output).__name__}. "
            "Wrap it in a model that returns the logits alone."
        )
    if output.shape.rank != 2 or not output.shape[1]:
        raise TracingError(
            f"Expected logits of shape (examples, classes), received shape {output.shape}. "
            "Flatten or pool the features before the last layer."
        )
    last = output.op
    while last.type in ("Identity", "Cast"):
        last = last.inputs[0].op
    if output.shape[1] == 1:
        # The values of one unit cannot tell a logit from a probability, so the graph must.
        if last.type not in ("Sigmoid", "MatMul", "BiasAdd", "AddV2"):
            raise TracingError(
                f"Expected a single output to be a logit or its sigmoid, received a {last.type}. "
                "End the network with Dense(1)."
            )
        logit = last.inputs[0] if last.type == "Sigmoid" else output
        return tf.concat([tf.zeros_like(logit), logit], axis=1)
    if last.type == "Sigmoid":
        raise TracingError(
            f"The network returns probabilities from a sigmoid. {_REMOVE_ACTIVATION}"
        )
    return last.inputs[0] if last.type == "Softmax" else output


def check_logits(first: np.ndarray, second: np.ndarray) -> None:
    """Checks the logits of two batches that share their first example and no other."""
    both = np.concatenate([first, second])
    if not np.isfinite(both).all():
        return  # The measurement reports this, with the example at fault.
    if (both >= 0).all() and np.allclose(both.sum(axis=1), 1, rtol=0, atol=1e-3):
        raise ValueError(f"The network returns probabilities. {_REMOVE_ACTIVATION}")
    if np.abs(first[0] - second[0]).max() > 1e-4 * np.abs(first[0]).max():
        raise ValueError(
            "The logits of an example are random, or depend on the rest of its batch. Pass the "
            "plain network rather than the result of convert, and do not force training=True on "
            "batch normalisation or dropout."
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
