"""The frozen layers for tables, for each of the two Kerases. The learner sets their variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count
from tfpacbayes.layers.tables import computations

if TYPE_CHECKING:
    from tf_keras.layers import Layer as _Base
else:  # Each of the final classes brings its own Keras's Layer.
    _Base = object


class _Frozen(_Base):
    """A layer that applies `computation` to flat rows, and gives `units` outputs for each."""

    computation: ClassVar[Callable[..., tf.Tensor]]
    own_settings: ClassVar[tuple[str, ...]] = ("units",)

    def __init__(self, *, units: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        check_count("units", units, minimum=1)
        self.units = int(units)

    def variable_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        """The variables, in order, for rows of this width."""
        raise NotImplementedError

    def build(self, input_shape: Sequence[int]) -> None:
        if len(input_shape) != 2:
            raise ValueError(
                f"{type(self).__name__} expects flat rows, received shape "
                f"{tuple(input_shape)[1:]}. Put a Flatten layer before it."
            )
        for name, shape in self.variable_shapes(input_shape[1]).items():
            initializer = "ones" if name == "spread" else "zeros"
            variable = self.add_weight(
                name=name, shape=shape, initializer=initializer, trainable=False
            )
            setattr(self, name, variable)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        return input_shape[0], self.units

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        names = self.variable_shapes(inputs.shape[1])
        variables = {name: tf.convert_to_tensor(getattr(self, name)) for name in names}
        return type(self).computation(inputs, **self._settings(), **variables)

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), **self._settings()}

    def _settings(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self.own_settings}


class _RobustScaling(_Frozen):
    computation = computations.robust_scaling

    def variable_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(computations.SCALING_VARIABLES, (self.units,))


class _RadialBasis(_Frozen):
    computation = computations.radial_basis
    own_settings = ("units", "power")

    def __init__(self, *, units: int, power: float, **kwargs: object) -> None:
        super().__init__(units=units, **kwargs)
        self.power = float(power)

    def variable_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"scale": (width,), "centres": (self.units, width)}


class _Trees(_Frozen):
    computation = computations.trees
    own_settings = ("units", "nodes", "depth")

    def __init__(self, *, units: int, nodes: int, depth: int, **kwargs: object) -> None:
        super().__init__(units=units, **kwargs)
        self.nodes, self.depth = int(nodes), int(depth)

    def variable_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"roots": (self.units,), **dict.fromkeys(computations.NODE_VARIABLES, (self.nodes,))}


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
class TfKerasRobustScaling(_RobustScaling, tf_keras.layers.Layer):
    """`RobustScaling` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasRadialBasis(_RadialBasis, tf_keras.layers.Layer):
    """`RadialBasis` for a `tf_keras` model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasTrees(_Trees, tf_keras.layers.Layer):
    """`Trees` for a `tf_keras` model."""
