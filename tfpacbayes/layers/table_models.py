"""The fixed layers that hold the default learner's models for tables. It sets their variables.

Positions are stored as float32, like every other variable, which is exact up to 2²⁴.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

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

    def __init__(self, **kwargs: Any) -> None:
        settings = {name: kwargs.pop(name) for name in self.SETTINGS}
        super().__init__(**kwargs)
        check_count("units", settings["units"], minimum=1)
        self.__dict__.update(settings)  # Keras would wrap a list in a tracker.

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
    def compute(inputs: tf.Tensor, **given: Any) -> tf.Tensor:
        """(asinh((x - centre) / spread) - offset) · scale for the kept features, clipped to ±10."""
        values = tf.gather(inputs, tf.cast(given["kept"], tf.int32), axis=1) - given["centre"]
        values = tf.clip_by_value(values / given["spread"], -_MOST_SPREADS, _MOST_SPREADS)
        # TensorFlow Lite has no asinh.
        values = tf.sign(values) * tf.math.log(tf.abs(values) + tf.sqrt(values * values + 1))
        values = (values - given["offset"]) * given["scale"]
        return tf.clip_by_value(values, -_LARGEST_FEATURE, _LARGEST_FEATURE)


class _RadialBasis(_OnRows):
    SETTINGS = ("units", "power")
    VARIABLES = ("scale", "centres")

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        return [example_shape, (self.units, *example_shape)]

    @staticmethod
    def compute(inputs: tf.Tensor, *, power: float, **given: Any) -> tf.Tensor:
        """exp(-(‖x · scale - centre‖² + SMOOTHING) ^ power), for each centre."""
        points, centres = inputs * given["scale"], given["centres"]
        squares = tf.reduce_sum(points * points, axis=1, keepdims=True)
        squares += tf.reduce_sum(centres * centres, axis=1)
        distances = tf.nn.relu(squares - tf.matmul(2 * points, centres, transpose_b=True))
        return tf.exp(-((distances + SMOOTHING) ** power))


class _Perceptrons(_OnRows):
    SETTINGS = ("units", "copies", "width")
    VARIABLES = ("kernel_1", "bias_1", "kernel_2", "bias_2", "kernel_3", "bias_3")

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        sizes = itertools.pairwise([*example_shape, self.width, self.width, self.units])
        return [(self.copies, rows, out) for width, out in sizes for rows in (width, 1)]

    @staticmethod
    def working_floats(example_shape: Shape, settings: Mapping[str, Any]) -> int:
        return int(2 * settings["copies"] * settings["width"])

    @staticmethod
    def compute(inputs: tf.Tensor, **given: Any) -> tf.Tensor:
        """The mean of the outputs of the copies, each with two hidden ReLU layers."""
        hidden = tf.nn.relu(inputs[None] @ given["kernel_1"] + given["bias_1"])
        hidden = tf.nn.relu(hidden @ given["kernel_2"] + given["bias_2"])
        return tf.reduce_mean(hidden @ given["kernel_3"] + given["bias_3"], axis=0)


class _Rules(_OnRows):
    SETTINGS = ("units", "splits", "levels")
    VARIABLES = ("feature", "threshold", "parent", "condition", "value")

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        rules = sum(self.levels)
        return [(self.splits,), (self.splits, 1), (rules,), (rules,), (rules, self.units)]

    @staticmethod
    def working_floats(example_shape: Shape, settings: Mapping[str, Any]) -> int:
        return int(settings["splits"] + max(settings["levels"]))

    @staticmethod
    def compute(inputs: tf.Tensor, *, levels: list[int], **given: Any) -> tf.Tensor:
        """The sum of the values of the rules that hold.

        Conditions 0 to `splits` - 1 are feature > threshold, and the next are their opposites. A
        rule holds if its condition does, and so does its parent, in the level before. The examples
        lie along the last axis: TensorFlow gathers whole rows far faster than single numbers.
        """
        tested = tf.gather(tf.transpose(inputs), tf.cast(given["feature"], tf.int32))
        above = tested > given["threshold"]
        conditions = tf.concat([above, ~above], axis=0)
        links = [tf.cast(given[name], tf.int32) for name in ("parent", "condition")]
        by_level = [tf.split(part, levels) for part in (*links, given["value"])]
        holds, sums = None, []
        for parent, condition, value in zip(*by_level, strict=True):
            met = tf.gather(conditions, condition)
            holds = met if holds is None else met & tf.gather(holds, parent)
            sums.append(tf.matmul(tf.cast(holds, tf.float32), value, transpose_a=True))
        return tf.add_n(sums)


class _Trees(_OnRows):
    SETTINGS = ("units", "nodes", "depth")
    VARIABLES = ("roots", "feature", "threshold", "left", "right", "value")

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        return [(self.units,), *[(self.nodes,)] * (len(self.VARIABLES) - 1)]

    @staticmethod
    def compute(inputs: tf.Tensor, *, nodes: int, depth: int, **given: Any) -> tf.Tensor:
        """The value of the leaf that a row reaches in each tree. A leaf is its own child."""
        feature = tf.cast(given["feature"], tf.int32)
        children = tf.cast(tf.concat([given["left"], given["right"]], axis=0), tf.int32)
        node = tf.tile(tf.cast(given["roots"], tf.int32)[None], [tf.shape(inputs)[0], 1])
        for _ in range(depth):
            tested = tf.gather(inputs, tf.gather(feature, node), axis=1, batch_dims=1)
            goes_right = tf.cast(tested > tf.gather(given["threshold"], node), tf.int32)
            node = tf.gather(children, node + nodes * goes_right)
        return tf.gather(given["value"], node)


@keras.saving.register_keras_serializable("tfpacbayes")
class RobustScaling(_RobustScaling, keras.layers.Layer):
    """Keeps `units` of the features, and scales them so that a long tail grows like a logarithm."""


@keras.saving.register_keras_serializable("tfpacbayes")
class RadialBasis(_RadialBasis, keras.layers.Layer):
    """A row's similarity to each of `units` centres. `power` 1 is Gaussian, and 0.5 Laplacian."""


@keras.saving.register_keras_serializable("tfpacbayes")
class Trees(_Trees, keras.layers.Layer):
    """The outputs of `units` decision trees. Earlier releases wrote it, where `Rules` now is."""


@keras.saving.register_keras_serializable("tfpacbayes")
class Rules(_Rules, keras.layers.Layer):
    """A sum of decision trees, as so many rules of each length (`levels`) over so many `splits`."""


@keras.saving.register_keras_serializable("tfpacbayes")
class Perceptrons(_Perceptrons, keras.layers.Layer):
    """The mean of so many `copies` of an MLP, whose hidden layers have this `width`."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasRobustScaling(_RobustScaling, TfKerasOnly, tf_keras.layers.Layer):
    """`RobustScaling` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasRadialBasis(_RadialBasis, TfKerasOnly, tf_keras.layers.Layer):
    """`RadialBasis` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasTrees(_Trees, TfKerasOnly, tf_keras.layers.Layer):
    """`Trees` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasRules(_Rules, TfKerasOnly, tf_keras.layers.Layer):
    """`Rules` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasPerceptrons(_Perceptrons, TfKerasOnly, tf_keras.layers.Layer):
    """`Perceptrons` for a `tf_keras` model."""
