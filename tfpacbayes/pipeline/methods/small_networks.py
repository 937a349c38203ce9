"""The networks for a prior that is never trained. Every weight costs KL, so they are small."""

from __future__ import annotations

import math
from collections.abc import Sequence

import tensorflow as tf
import tf_keras
from tf_keras import layers

from tfpacbayes.data.schema import Column, without_text
from tfpacbayes.data.source import Source
from tfpacbayes.encoders.adapters import AdaptedEncoder
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.layers.ngrams import TfKerasNGrams
from tfpacbayes.layers.text_column import TfKerasTextColumn
from tfpacbayes.learners.image_networks import wavelets_for
from tfpacbayes.learners.tables.features import EncoderFeatures
from tfpacbayes.learners.task import suits_wavelets

_PRINCIPAL_AXES = "principal_axes"
_MOST_AXES = 2048  # The rotation is a dense square matrix.
_COLUMNS_FOR_AN_ENCODER = 16  # Its features together vary as much as so many numbers.
_NGRAMS = 2**14
_TEXT_AXES, _TEXT_AXES_FOR_A_CLASS = (128, 384), 8


def small_network(
    source: Source,
    encoder: TracedEncoder | None,
    adapted: AdaptedEncoder | None = None,
    *,
    hidden_units: int,
    rotate: bool,
) -> tuple[tf_keras.Model, str | None]:
    """A network on raw inputs, and the name of its layer of principal axes if it has one.

    Args:
        source: The data, of which only the format is read.
        encoder: A pretrained one. Without it, larger images get wavelets, and texts n-grams.
        adapted: The same encoder with adapters, to use in its place.
        hidden_units: The width of the one hidden layer, or 0 for a linear model.
        rotate: Whether features are turned to their principal axes, unless wavelets or too many.
    """
    if source.inputs:
        inputs = [tf_keras.Input(shape or (1,), name=name) for name, shape in source.inputs]
        h = layers.Concatenate()([layers.Flatten()(x) for x in inputs])
    else:
        inputs = h = tf_keras.Input(source.train.x.shape[1:])

    axes, wavelets = None, suits_wavelets(source.image_shape) and not encoder
    if wavelets and source.image_shape:
        h = wavelets_for(source.image_shape)(layers.Reshape(source.image_shape)(h))
    else:
        h = (
            _encoder_features(h, EncoderFeatures(encoder, source.columns), adapted)
            if encoder
            else _scaled_features(h, source)
        )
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


def _scaled_features(x: tf.Tensor, source: Source) -> tf.Tensor:
    """Flat features of about unit size. Pixels share one scale, so that faint ones stay faint."""
    if source.columns:
        return _of_columns(x, source.columns, source.classes)
    return layers.Normalization(axis=None if source.image_shape else -1)(layers.Flatten()(x))


def _encoder_features(
    x: tf.Tensor, encoded: EncoderFeatures, adapted: AdaptedEncoder | None
) -> tf.Tensor:
    """The standardised features, beside any other columns, which they must not drown."""
    features = layers.Normalization()(encoded.attach(x, adapted))
    if not without_text(encoded.columns):
        return features
    shrunk = layers.Rescaling(math.sqrt(_COLUMNS_FOR_AN_ENCODER / encoded.width))(features)
    return layers.Concatenate()([TfKerasColumns(encoded.columns or ())(x), shrunk])


def _of_columns(x: tf.Tensor, columns: Sequence[Column], classes: int) -> tf.Tensor:
    """The scaled numbers and the categories, and the leading axes of each text's n-grams."""
    parts = [TfKerasColumns(columns)(x)] if without_text(columns) else []
    fewest, most = _TEXT_AXES
    axes = min(max(_TEXT_AXES_FOR_A_CLASS * classes, fewest), most)
    for index in range(len(without_text(columns)), len(columns)):
        text = TfKerasTextColumn(columns=columns, index=index)(x)
        parts.append(TfKerasNGrams(units=axes, size=_NGRAMS)(text))
    return layers.Concatenate()(parts) if parts[1:] else parts[0]
