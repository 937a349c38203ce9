"""The networks for a prior that is never trained. Every weight costs KL, so they are small."""

from __future__ import annotations

import tensorflow as tf
import tf_keras
from tf_keras import layers

from tfpacbayes.data.source import Source
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.training.learners.image_networks import wavelets_for

_PRINCIPAL_AXES = "principal_axes"
_MOST_AXES = 2048  # The rotation is a dense square matrix.


def small_network(
    source: Source, *, hidden_units: int, wavelets: bool, rotate: bool
) -> tuple[tf_keras.Model, str | None]:
    """A network on raw inputs, and the name of its layer of principal axes if it has one.

    Args:
        source: The data, of which only the format is read.
        hidden_units: The width of the one hidden layer, or 0 for a linear model.
        wavelets: Whether to start with wavelets, which need nothing fitted.
        rotate: Whether other features are turned to their principal axes, unless they are too many.
    """
    if source.inputs:
        inputs = [tf_keras.Input(shape or (1,), name=name) for name, shape in source.inputs]
        h = layers.Concatenate()([layers.Flatten()(x) for x in inputs])
    else:
        inputs = h = tf_keras.Input(source.train.x.shape[1:])

    axes = None
    if wavelets and source.image_shape:
        h = wavelets_for(source.image_shape)(layers.Reshape(source.image_shape)(h))
    else:
        h = _scaled(h, source)
        if rotate and h.shape[-1] <= _MOST_AXES:
            axes = _PRINCIPAL_AXES
            h = layers.Dense(h.shape[-1] + 1, name=axes)(h)

    # Wavelets and principal axes hold a steady feature, which serves as a bias without a scale of
    # its own to pay for.
    use_bias = not (wavelets or axes)
    if hidden_units:
        h = layers.Dense(hidden_units, "relu", use_bias=use_bias, name="hidden")(h)
    outputs = source.classes if source.classes > 2 else 1
    logits = layers.Dense(outputs, use_bias=use_bias, name="output")(h)
    return tf_keras.Model(inputs, logits), axes


def _scaled(x: tf.Tensor, source: Source) -> tf.Tensor:
    """Flat features of about unit size. Pixels share one scale, so that faint ones stay faint."""
    if source.columns:
        return TfKerasColumns(source.columns)(x)
    return layers.Normalization(axis=None if source.image_shape else -1)(layers.Flatten()(x))
