"""The base of our layers without a posterior, for either Keras.

A new one is one file, and one line in `FIXED_LAYERS` in `graph/allow_list.py`:

```python
class _Clip(FixedLayer):
    SETTINGS = ("limit",)

    def __init__(self, *, limit, **kwargs):
        super().__init__(**kwargs)
        self.limit = limit

    @staticmethod
    def compute(inputs, *, limit):
        return tf.clip_by_value(inputs, -limit, limit)


@keras.saving.register_keras_serializable("tfpacbayes")
class Clip(_Clip, keras.layers.Layer): ...


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasClip(_Clip, TfKerasOnly, tf_keras.layers.Layer): ...
```
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import tensorflow as tf

from tfpacbayes.old_files.blueprints import without_unused_settings

if TYPE_CHECKING:
    from tf_keras.layers import Layer as _Layer
else:  # Each of the final classes brings its own Keras's Layer.
    _Layer = object

Shape = tuple[int, ...]


class FixedLayer(_Layer):
    """A pure function of its input, its settings and its variables, which nothing trains.

    Attributes:
        SETTINGS: The arguments that define it. Each is an attribute too, and plain JSON.
        VARIABLES: The names of its float32 variables. They start at zero.
        IS_COSTLY: Whether training should keep its outputs, and not compute them in each epoch.
        DESIGNS: If examples helped to choose its constants: among how many designs. A certificate
            on data that it `was_designed_on` pays for those.
        compute: The static function. It gets the settings and the variables by name, and must
            treat each example alone. Certification calls it without making a layer.
    """

    SETTINGS: ClassVar[tuple[str, ...]] = ()
    VARIABLES: ClassVar[tuple[str, ...]] = ()
    IS_COSTLY: ClassVar[bool] = True
    DESIGNS: ClassVar[int] = 1
    compute: Callable[..., tf.Tensor]

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        """In the order of `VARIABLES`. It raises ValueError for examples that it cannot take."""
        return ()

    @staticmethod
    def working_floats(example_shape: Shape, settings: Mapping[str, Any]) -> int:
        """About how many floats one example occupies on its way, besides its output."""
        return 0

    @staticmethod
    def was_designed_on(x: np.ndarray) -> bool:
        """Whether these inputs are from data that helped to choose its constants."""
        return False

    def build(self, input_shape: Sequence[int]) -> None:
        """Makes the variables."""
        shapes = self.variable_shapes(tuple(input_shape)[1:])
        for name, shape in zip(self.VARIABLES, shapes, strict=True):
            variable = self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)
            setattr(self, name, variable)

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """The outputs for each example."""
        variables = {name: tf.convert_to_tensor(getattr(self, name)) for name in self.VARIABLES}
        return self.compute(inputs, **self._settings(), **variables)

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments."""
        return {**super().get_config(), **self._settings()}

    def _settings(self) -> dict[str, Any]:
        settings = {name: _lists(getattr(self, name)) for name in self.SETTINGS}
        return without_unused_settings(kind_name(type(self)), settings)


def kind_name(cls: type) -> str:
    """What a blueprint calls one of our layers, whichever Keras it is for."""
    return cls.__name__.removeprefix("TfKeras")


def _lists(value: object) -> Any:
    return [*map(_lists, value)] if isinstance(value, tuple | list) else value
