"""Fixed image features: how much oriented contrast lies in each region.

They follow Bruna and Mallat's scattering transform. The last step is ours: a
diagonal posterior cannot follow correlated features, so fixed orthogonal bases decorrelate them.
Stored exports depend on every constant here.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.checks import check_count
from tfpacbayes.data import design_data
from tfpacbayes.layers.fixed_layer import FixedLayer, Shape
from tfpacbayes.layers.tf_keras_only import TfKerasOnly

_WAVELENGTHS = (2.5, 128)
_MAX_BANDS = 8
_MAX_CELLS = 32
_ORIENTATIONS = 8
_ENVELOPE = 0.4  # The wavelet's standard deviation, in wavelengths.
_WAVELET_GAIN = 4.0
_SAMPLES_PER_WAVELENGTH = 2.5
_POOLING_WIDTH = 0.7  # In cells.
_MEAN_WEIGHT = 0.5
_WHITENING = 0.5
_SECOND_WAVELENGTH = 3.5  # In samples of the first order's maps, which are at least 2 pixels apart.
_SECOND_WEIGHT = 0.7  # The length of the second order's features, where the first's is 1.
# Keeps the square roots differentiable in blank regions, and from amplifying rounding errors.
_FLOOR = 1e-3

Array = NDArray[np.float64]


class _Wavelets(FixedLayer):
    SETTINGS = ("wavelengths", "cells", "second_order_cells", "whitening")
    DESIGNS = WAVELET_DESIGNS

    def __init__(
        self,
        *,
        wavelengths: Sequence[float] = (3, 6),
        cells: int = 6,
        second_order_cells: int = 0,
        whitening: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        shortest, longest = _WAVELENGTHS
        if not (
            isinstance(wavelengths, list | tuple)
            and 1 <= len(wavelengths) <= _MAX_BANDS
            and all(
                isinstance(w, numbers.Real) and shortest <= float(w) <= longest for w in wavelengths
            )
        ):
            raise ValueError(
                f"Expected a list of 1 to {_MAX_BANDS} wavelengths, each from {shortest} to "
                f"{longest} pixels, received {wavelengths!r}."
            )
        check_count("cells", cells, minimum=1)
        check_count("second_order_cells", second_order_cells, minimum=0)
        if max(cells, second_order_cells) > _MAX_CELLS:
            raise ValueError(
                f"Expected at most {_MAX_CELLS} cells, received {max(cells, second_order_cells)}."
            )
        if not (whitening is None or (isinstance(whitening, numbers.Real) and 0 < whitening <= 2)):
            raise ValueError(f"Expected a whitening above 0 and up to 2, received {whitening!r}.")
        self.wavelengths = tuple(map(float, wavelengths))
        self.cells, self.second_order_cells = int(cells), int(second_order_cells)
        self.whitening = whitening and float(whitening)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        """One flat vector for each image."""
        channels = _image_shape(input_shape)[2]
        count = _feature_count(channels, self.wavelengths, self.cells, self.second_order_cells)
        return input_shape[0], count

    @staticmethod
    def was_designed_on(x: np.ndarray) -> bool:
        return design_data.recognise(x) is not None

    @staticmethod
    def working_floats(example_shape: Shape, settings: Mapping[str, Any]) -> int:
        maps = 2 * _ORIENTATIONS * math.prod(example_shape)
        return sum(maps // _stride(wavelength) ** 2 for wavelength in settings["wavelengths"])

    @staticmethod
    def compute(
        images: tf.Tensor,
        *,
        wavelengths: Sequence[float],
        cells: int,
        second_order_cells: int = 0,
        whitening: float | None = None,
    ) -> tf.Tensor:
        """Maps a batch of images to features with a root mean square of 1."""
        height, width, channels = _image_shape(images.shape)
        images = tf.reshape(tf.cast(images, tf.float32), [-1, height, width, channels])
        brightest = tf.reduce_max(tf.abs(images), axis=[1, 2, 3], keepdims=True)
        images = tf.math.divide_no_nan(images, brightest)
        # For RGB, this gives brightness and two opponent colours.
        mixed = _float32(_cosines(channels) / math.sqrt(channels)) @ tf.transpose(
            tf.reshape(images, [-1, height * width, channels]), [0, 2, 1]
        )
        planes = tf.reshape(mixed, [-1, height, width, 1])

        means = _pool(planes, (height, width), 1, cells)
        bands = [_MEAN_WEIGHT * means * (tf.square(means) + _FLOOR**2) ** -0.25]
        moduli = [_moduli(planes, wavelength) for wavelength in wavelengths]
        for wavelength, maps in zip(wavelengths, moduli, strict=True):
            pooled = _pool(maps, (height, width), _stride(wavelength), cells)
            bands.append(tf.tensordot(tf.sqrt(pooled), _float32(_orientation_basis()), 1))
        features = _float32(_spatial_basis(cells, whitening or _WHITENING)) @ tf.concat(
            bands, axis=2
        )
        count = _feature_count(channels, wavelengths, cells, 0)
        features = tf.math.l2_normalize(tf.reshape(features, [-1, count]), axis=1)
        if second_order_cells:
            second = _second_order(moduli[0][::channels], wavelengths[0], second_order_cells)
            features = tf.concat([features, _SECOND_WEIGHT * second], 1) / math.hypot(
                1, _SECOND_WEIGHT
            )
        return features * math.sqrt(features.shape[1])


@keras.saving.register_keras_serializable("tfpacbayes")
class Wavelets(_Wavelets, keras.layers.Layer):
    """Fixed features of an image, on which a small classifier has a tight data-free bound.

    It takes [height, width] or [height, width, channels], with pixels on any scale, and returns a
    flat vector. It has no variables, so it adds nothing to the KL. Its design was chosen on MNIST,
    Fashion-MNIST and CIFAR-10: a certificate on those pays for `Wavelets.DESIGNS` candidates.

    Example:
        net = keras.Sequential([keras.Input((28, 28)), Wavelets(), keras.layers.Dense(10)])

    Args:
        wavelengths: The sizes of the patterns to detect, in pixels. The default suits images of
            about 30 pixels; scale it with the image.
        cells: The image is summarised on a grid with this many cells along each side.
        second_order_cells: Adds features of textures and corners, on a grid of this size: the
            wavelets of the first wavelength's contrast in brightness.
        whitening: By what power of its frequency each pattern across the grid is amplified; by
            default 0.5. Photographs do better with less.
    """


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasWavelets(_Wavelets, TfKerasOnly, tf_keras.layers.Layer):
    """`tfpacbayes.Wavelets` for a `tf_keras` model."""


def _image_shape(input_shape: tf.TensorShape) -> tuple[int, int, int]:
    """The height, the width and the channels of the images in a batch."""
    shape = tuple(input_shape)[1:]
    if len(shape) not in (2, 3) or None in shape:
        raise ValueError(
            "Wavelets expects examples of a fixed shape (height, width) or (height, width, "
            f"channels), received {shape}. Put a Reshape layer before it."
        )
    return shape[0], shape[1], shape[2] if len(shape) == 3 else 1


def _feature_count(channels: int, wavelengths: Sequence[float], cells: int, second: int) -> int:
    """The length of one image's features."""
    first = channels * cells**2 * (1 + _ORIENTATIONS * len(wavelengths))
    return first + (second * _ORIENTATIONS) ** 2


def _second_order(moduli: tf.Tensor, wavelength: float, cells: int) -> tf.Tensor:
    """The contrast within each orientation's map of contrast, with length 1 for each image."""
    if _stride(wavelength) == 1:
        moduli = tf.nn.avg_pool2d(moduli, 2, 2, "SAME")
    sides = moduli.shape[1], moduli.shape[2]
    maps = tf.reshape(tf.transpose(moduli, [0, 3, 1, 2]), [-1, *sides, 1])
    pooled = tf.sqrt(_pool(_moduli(maps, _SECOND_WAVELENGTH), sides, 1, cells))
    pooled = tf.reshape(pooled, [-1, _ORIENTATIONS, cells**2, _ORIENTATIONS])
    turn, spread = _float32(_orientation_basis()), _float32(_spatial_basis(cells, _WHITENING))
    features = tf.tensordot(spread @ tf.tensordot(pooled, turn, 1), turn, [[1], [0]])
    return tf.math.l2_normalize(tf.reshape(features, [-1, (cells * _ORIENTATIONS) ** 2]), axis=1)


def _stride(wavelength: float) -> int:
    return max(1, int(wavelength / _SAMPLES_PER_WAVELENGTH))


def _positions(size: int, stride: int) -> NDArray[np.int64]:
    """The pixels at which a wavelet is applied, centred on the image."""
    return np.arange((size - 1) % stride // 2, size, stride)


def _moduli(planes: tf.Tensor, wavelength: float) -> tf.Tensor:
    """The modulus of each orientation's response, with the image mirrored at its borders."""
    wavelets, stride = _morlet_wavelets(wavelength), _stride(wavelength)
    radius = len(wavelets) // 2
    for axis in (1, 2):
        size = planes.shape[axis]
        mirrored = np.pad(np.arange(size), radius, "symmetric")
        planes = tf.gather(planes, mirrored[_positions(size, stride)[0] :], axis=axis)
    kernel = np.concatenate([wavelets.real, wavelets.imag], axis=2)[:, :, None]
    squares = tf.square(tf.nn.conv2d(planes, _float32(kernel), stride, "VALID"))
    return tf.sqrt(squares[..., :_ORIENTATIONS] + squares[..., _ORIENTATIONS:] + _FLOOR**2)


def _morlet_wavelets(wavelength: float) -> NDArray[np.complex128]:
    """Plane waves under a Gaussian envelope, with zero mean, as [row, column, orientation]."""
    stddev = _ENVELOPE * wavelength
    offsets = np.arange(-math.ceil(2 * stddev), math.ceil(2 * stddev) + 1)
    rows, columns = offsets[:, None, None], offsets[None, :, None]
    angles = np.pi * np.arange(_ORIENTATIONS) / _ORIENTATIONS
    envelope = np.exp(-(rows**2 + columns**2) / (2 * stddev**2))
    envelope /= envelope.sum()
    waves = np.exp(2j * np.pi * (columns * np.cos(angles) + rows * np.sin(angles)) / wavelength)
    return np.asarray(_WAVELET_GAIN * envelope * (waves - (envelope * waves).sum(axis=(0, 1))))


def _pool(maps: tf.Tensor, sides: tuple[int, int], stride: int, cells: int) -> tf.Tensor:
    """Gaussian averages around the centres of a grid, as [batch, cell, map]."""
    _, rows, columns, depth = maps.shape
    down, across = (_float32(_windows(size, stride, cells)) for size in sides)
    maps = down @ tf.reshape(maps, [-1, rows, columns * depth])
    maps = across @ tf.reshape(maps, [-1, columns, depth])
    return tf.reshape(maps, [-1, cells**2, depth])


def _windows(size: int, stride: int, cells: int) -> Array:
    in_cells = (_positions(size, stride) + 0.5) * cells / size
    exponents = -(((in_cells - np.arange(cells)[:, None] - 0.5) / _POOLING_WIDTH) ** 2) / 2
    weights = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _cosines(size: int) -> Array:
    """The orthonormal DCT-II, with one frequency in each row."""
    return _unit_rows(np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size))


def _spatial_basis(cells: int, whitening: float) -> Array:
    frequencies = np.hypot(*np.indices((cells, cells))).reshape(-1, 1)
    return _emphasis(frequencies, whitening) * np.kron(_cosines(cells), _cosines(cells))


def _orientation_basis() -> Array:
    """The real Fourier basis, in columns, because orientation is periodic."""
    index = np.arange(_ORIENTATIONS)[:, None]
    frequencies = (index + 1) // 2
    angles = 2 * np.pi * frequencies * index.T / _ORIENTATIONS
    waves = np.where((index > 0) & (index % 2 == 0), np.sin(angles), np.cos(angles))
    return (_emphasis(frequencies, _WHITENING) * _unit_rows(waves)).T


def _emphasis(frequencies: NDArray[np.number], whitening: float) -> Array:
    """Partly whitens: high frequencies carry little of an image's energy."""
    return np.asarray((1.0 + frequencies**2) ** (whitening / 2))


def _unit_rows(matrix: Array) -> Array:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


def _float32(matrix: Array) -> tf.Tensor:
    return tf.constant(matrix, tf.float32)
