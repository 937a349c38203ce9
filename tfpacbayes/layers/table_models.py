"""The fixed layers that hold the default learner's models for tables. It sets their variables.

Positions are stored as float32, like every other variable, which is exact up to 2²⁴.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count
from tfpacbayes.layers.fixed_layer import FixedLayer, Shape
from tfpacbayes.layers.tf_keras_only import TfKerasOnly

# Keeps the square root from magnifying rounding errors at a distance of zero.
SMOOTHING = 1e-3
_MOST_SPREADS = 1e6
_LARGEST_FEATURE = 10.0


class _OnRows(FixedLayer):
    """Takes flat rows, and gives `units` outputs for each."""

    def __init__(self, *, units: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        check_count("units", units, minimum=1)
        self.units = int(units)

    def build(self, input_shape: Sequence[int]) -> None:
        if len(input_shape) != 2:
            raise ValueError(
                f"{type(self).__name__} expects flat rows, received shape "
                f"{tuple(input_shape)[1:]}. Put a Flatten layer before it."
            )
        super().build(input_shape)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        return input_shape[0], self.units


class _RobustScaling(_OnRows):
    SETTINGS = ("units",)
    VARIABLES = ("kept", "centre", "spread", "offset", "scale")
    IS_COSTLY = False

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        return [(self.units,)] * len(self.VARIABLES)

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        self.spread.assign([1.0] * self.units)  # So that it divides by no zero until it is set.

    @staticmethod
    def compute(
        inputs: tf.Tensor,
        *,
        units: int,
        kept: tf.Tensor,
        centre: tf.Tensor,
        spread: tf.Tensor,
        offset: tf.Tensor,
        scale: tf.Tensor,
    ) -> tf.Tensor:
        """(asinh((x - centre) / spread) - offset) · scale for the kept features, clipped to ±10."""
        values = tf.gather(inputs, tf.cast(kept, tf.int32), axis=1)
        values = tf.clip_by_value((values - centre) / spread, -_MOST_SPREADS, _MOST_SPREADS)
        # TensorFlow Lite has no asinh.
        values = tf.sign(values) * tf.math.log(tf.abs(values) + tf.sqrt(values * values + 1))
        values = tf.clip_by_value((values - offset) * scale, -_LARGEST_FEATURE, _LARGEST_FEATURE)
        return tf.reshape(values, [-1, units])


class _RadialBasis(_OnRows):
    SETTINGS = ("units", "power")
    VARIABLES = ("scale", "centres")

    def __init__(self, *, units: int, power: float, **kwargs: object) -> None:
        super().__init__(units=units, **kwargs)
        self.power = float(power)

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        return [example_shape, (self.units, *example_shape)]

    @staticmethod
    def compute(
        inputs: tf.Tensor, *, units: int, power: float, scale: tf.Tensor, centres: tf.Tensor
    ) -> tf.Tensor:
        """exp(-(‖x · scale - centre‖² + SMOOTHING) ^ power), for each centre."""
        points = inputs * scale
        squares = tf.reduce_sum(points * points, axis=1, keepdims=True)
        squares += tf.reduce_sum(centres * centres, axis=1)
        distances = tf.nn.relu(squares - 2 * tf.matmul(points, centres, transpose_b=True))
        return tf.reshape(tf.exp(-((distances + SMOOTHING) ** power)), [-1, units])


class _Trees(_OnRows):
    SETTINGS = ("units", "nodes", "depth")
    VARIABLES = ("roots", "feature", "threshold", "left", "right", "value")

    def __init__(self, *, units: int, nodes: int, depth: int, **kwargs: object) -> None:
        super().__init__(units=units, **kwargs)
        self.nodes, self.depth = int(nodes), int(depth)

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        return [(self.units,), *[(self.nodes,)] * (len(self.VARIABLES) - 1)]

    @staticmethod
    def compute(
        inputs: tf.Tensor,
        *,
        units: int,
        nodes: int,
        depth: int,
        roots: tf.Tensor,
        feature: tf.Tensor,
        threshold: tf.Tensor,
        left: tf.Tensor,
        right: tf.Tensor,
        value: tf.Tensor,
    ) -> tf.Tensor:
        """The value of the leaf that a row reaches in each tree. A leaf is its own child."""
        feature = tf.cast(feature, tf.int32)
        children = tf.cast(tf.concat([left, right], axis=0), tf.int32)
        node = tf.tile(tf.reshape(tf.cast(roots, tf.int32), [1, units]), [tf.shape(inputs)[0], 1])
        for _ in range(depth):
            tested = tf.gather(inputs, tf.gather(feature, node), batch_dims=1)
            goes_right = tf.cast(tested > tf.gather(threshold, node), tf.int32)
            node = tf.gather(children, node + nodes * goes_right)
        return tf.gather(value, node)


@keras.saving.register_keras_serializable("tfpacbayes")
class RobustScaling(_RobustScaling, keras.layers.Layer):
    """Keeps `units` of the features, and scales them so that a long tail grows like a logarithm."""


@keras.saving.register_keras_serializable("tfpacbayes")
class RadialBasis(_RadialBasis, keras.layers.Layer):
    """A row's similarity to each of `units` centres. `power` 1 is Gaussian, and 0.5 Laplacian."""


@keras.saving.register_keras_serializable("tfpacbayes")
class Trees(_Trees, keras.layers.Layer):
    """The outputs of `units` decision trees of at most this `depth`, with `nodes` nodes in all."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasRobustScaling(_RobustScaling, TfKerasOnly, tf_keras.layers.Layer):
    """`RobustScaling` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasRadialBasis(_RadialBasis, TfKerasOnly, tf_keras.layers.Layer):
    """`RadialBasis` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasTrees(_Trees, TfKerasOnly, tf_keras.layers.Layer):
    """`Trees` for a `tf_keras` model."""
