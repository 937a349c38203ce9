"""The networks that Adi et al. (2020) compare, as plain Keras 3 models that return logits."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
from keras.initializers import Initializer

from tfpacbayes.checks import check_count

__all__ = ["NAMES", "build", "cnn", "linear", "mlp", "resnet18"]

# The paper gives no widths. These are fitted to its tables, and give 88,000 to 127,000
# parameters on 784 pixels.
_FITTED_WIDTHS = {2: 160, 3: 112, 4: 95, 5: 84}


def linear(input_shape: Sequence[int], classes: int, *, seed: int = 0) -> keras.Model:
    """Multinomial logistic regression.

    Example:
        net = linear((28, 28), classes=10)

    Args:
        input_shape: The shape of one example.
        classes: The number of logits.
        seed: Fixes the initial weights.
    """
    inputs = _input(input_shape, classes)
    return _classifier(inputs, inputs, classes, _initializers(seed), "linear")


def mlp(
    input_shape: Sequence[int],
    classes: int,
    *,
    depth: int = 2,
    parameters: int | None = None,
    seed: int = 0,
) -> keras.Model:
    """A ReLU network of `depth` dense layers, whose hidden layers share one width.

    Example:
        net = mlp((28, 28), classes=10, depth=3, parameters=50_000)

    Args:
        input_shape: The shape of one example.
        classes: The number of logits.
        depth: Dense layers, the output layer included.
        parameters: Choose the width that comes nearest to this many parameters. By default,
            depths 2 to 5 have the widths 160, 112, 95 and 84, which reproduce the paper.
        seed: Fixes the initial weights.
    """
    inputs = _input(input_shape, classes)
    check_count("depth", depth, minimum=2)
    if parameters is not None:
        check_count("parameters", parameters, minimum=1)
        width = _nearest_width(math.prod(input_shape), classes, depth, parameters)
    elif depth in _FITTED_WIDTHS:
        width = _FITTED_WIDTHS[depth]
    else:
        raise ValueError(f"Only depths 2 to 5 have a default width: pass parameters= for {depth}.")
    initializers = _initializers(seed)
    x = keras.layers.Flatten()(inputs)
    for _ in range(depth - 1):
        x = keras.layers.Dense(width, activation="relu", kernel_initializer=next(initializers))(x)
    return _classifier(inputs, x, classes, initializers, f"mlp{depth}")


def cnn(
    input_shape: Sequence[int], classes: int, *, depth: int = 2, filters: int = 32, seed: int = 0
) -> keras.Model:
    """`depth` 3x3 ReLU convolutions, each followed by 2x2 max pooling, then one dense layer.

    Example:
        net = cnn((28, 28), classes=10, depth=3)

    Args:
        input_shape: The shape of one image, with any channels last.
        classes: The number of logits.
        depth: The number of convolutions.
        filters: The channels of each.
        seed: Fixes the initial weights.
    """
    inputs = _input(input_shape, classes)
    check_count("depth", depth, minimum=1)
    check_count("filters", filters, minimum=1)
    initializers = _initializers(seed)
    x = _as_image(inputs)
    for _ in range(depth):
        x = keras.layers.Conv2D(
            filters, 3, padding="same", activation="relu", kernel_initializer=next(initializers)
        )(x)
        # Padding keeps one pixel where small images would otherwise be pooled away.
        x = keras.layers.MaxPooling2D(padding="same")(x)
    return _classifier(inputs, x, classes, initializers, f"cnn{depth}")


def resnet18(
    input_shape: Sequence[int],
    classes: int,
    *,
    skip: bool = True,
    batch_norm: bool = True,
    filters: int = 64,
    seed: int = 0,
) -> keras.Model:
    """ResNet-18 (He et al. 2016) with the 3x3 stem that is usual for CIFAR-10.

    Example:
        net = resnet18((32, 32, 3), classes=10, batch_norm=False)

    Args:
        input_shape: The shape of one image, channels last.
        classes: The number of logits.
        skip: Whether blocks add their input to their output.
        batch_norm: Whether batch normalisation follows each convolution. If not, a bias does.
        filters: Channels in the first of the four stages; each later stage doubles them.
        seed: Fixes the initial weights.
    """
    inputs = _input(input_shape, classes)
    check_count("filters", filters, minimum=1)
    initializers = _initializers(seed, keras.initializers.HeNormal)

    def convolve(x: keras.KerasTensor, channels: int, size: int, stride: int) -> keras.KerasTensor:
        x = keras.layers.Conv2D(
            channels,
            size,
            strides=stride,
            padding="same",
            use_bias=not batch_norm,
            kernel_initializer=next(initializers),
        )(x)
        return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x) if batch_norm else x

    x = keras.layers.ReLU()(convolve(_as_image(inputs), filters, 3, 1))
    for stage, block in itertools.product(range(4), range(2)):
        channels = filters * 2**stage
        stride = 2 if stage > 0 and block == 0 else 1
        y = keras.layers.ReLU()(convolve(x, channels, 3, stride))
        y = convolve(y, channels, 3, 1)
        if skip:
            y = keras.layers.Add()([y, x if stride == 1 else convolve(x, channels, 1, stride)])
        x = keras.layers.ReLU()(y)
    x = keras.layers.GlobalAveragePooling2D()(x)
    name = "resnet18" + ("" if skip else "-noskip") + ("" if batch_norm else "-nobn")
    return _classifier(inputs, x, classes, initializers, name)


_BUILDERS: dict[str, Callable[..., keras.Model]] = {
    "linear": linear,
    **{f"mlp{depth}": functools.partial(mlp, depth=depth) for depth in range(2, 6)},
    **{f"cnn{depth}": functools.partial(cnn, depth=depth) for depth in range(2, 6)},
    "resnet18": resnet18,
    "resnet18-noskip": functools.partial(resnet18, skip=False),
    "resnet18-nobn": functools.partial(resnet18, batch_norm=False),
    "resnet18-noskip-nobn": functools.partial(resnet18, skip=False, batch_norm=False),
}
NAMES = tuple(_BUILDERS)


def build(name: str, input_shape: Sequence[int], classes: int, *, seed: int = 0) -> keras.Model:
    """The architecture called `name`, at its default size.

    Example:
        net = build("mlp2", (28, 28), classes=10)

    Args:
        name: One of `NAMES`.
        input_shape: The shape of one example.
        classes: The number of logits.
        seed: Fixes the initial weights.
    """
    if name not in _BUILDERS:
        raise ValueError(f"Unknown architecture {name!r}: expected one of {', '.join(NAMES)}.")
    return _BUILDERS[name](input_shape, classes, seed=seed)


def _input(input_shape: Sequence[int], classes: int) -> keras.KerasTensor:
    check_count("classes", classes, minimum=2)
    return keras.Input(tuple(input_shape))


def _as_image(inputs: keras.KerasTensor) -> keras.KerasTensor:
    shape = tuple(inputs.shape[1:])
    if len(shape) not in (2, 3):
        raise ValueError(
            "A convolutional network expects examples of shape (height, width) or (height, width, "
            f"channels), received {shape}. Reshape the data, or use an MLP."
        )
    return inputs if len(shape) == 3 else keras.layers.Reshape((*shape, 1))(inputs)


def _classifier(
    inputs: keras.KerasTensor,
    features: keras.KerasTensor,
    classes: int,
    initializers: Iterator[Initializer],
    name: str,
) -> keras.Model:
    if len(features.shape) != 2:
        features = keras.layers.Flatten()(features)
    logits = keras.layers.Dense(classes, kernel_initializer=next(initializers))(features)
    return keras.Model(inputs, logits, name=name)


def _initializers(
    seed: int, kind: type[Initializer] = keras.initializers.GlorotUniform
) -> Iterator[Initializer]:
    """One initialiser per kernel: with a shared seed, kernels of one shape would start equal."""
    rng = np.random.default_rng(seed)
    while True:
        yield kind(seed=int(rng.integers(2**31 - 1)))


def _nearest_width(features: int, classes: int, depth: int, parameters: int) -> int:
    # The count is (depth - 2) w^2 + slope w + classes. This form of its root allows depth 2.
    slope = features + classes + depth - 1
    rest = max(parameters - classes, 0)
    return max(1, round(2 * rest / (slope + math.sqrt(slope**2 + 4 * (depth - 2) * rest))))
