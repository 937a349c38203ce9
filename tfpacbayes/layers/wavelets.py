"""The wavelet transform as a layer without variables, for each of the two Kerases."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.checks import check_count
from tfpacbayes.layers import wavelet_transform
from tfpacbayes.layers.tf_keras_only import TfKerasOnly

_WAVELENGTHS = (2.5, 128)
_MAX_BANDS = 8
_MAX_CELLS = 32


class _Wavelets:
    """What the two layers share."""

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
        channels = wavelet_transform.image_shape(input_shape)[2]
        count = wavelet_transform.feature_count(
            channels, self.wavelengths, self.cells, self.second_order_cells
        )
        return input_shape[0], count

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """The features of each image."""
        return wavelet_transform.compute(inputs, **self._settings())

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments."""
        return {**super().get_config(), **self._settings()}  # type: ignore[misc]

    def _settings(self) -> dict[str, Any]:
        """Stored searches know a layer by these, so later ones appear only if they are given."""
        later = {"second_order_cells": self.second_order_cells, "whitening": self.whitening}
        given = {name: value for name, value in later.items() if value}
        return {"wavelengths": list(self.wavelengths), "cells": self.cells, **given}


@keras.saving.register_keras_serializable("tfpacbayes")
class Wavelets(_Wavelets, keras.layers.Layer):
    """Fixed features of an image, on which a small classifier has a tight data-free bound.

    ```python
    net = keras.Sequential([keras.Input((28, 28)), Wavelets(), keras.layers.Dense(10)])
    ```

    It takes [height, width] or [height, width, channels], with pixels on any scale, and returns a
    flat vector. It has no variables, so it adds nothing to the KL. Its design was chosen on MNIST,
    Fashion-MNIST and CIFAR-10: a certificate on those pays for `Wavelets.DESIGNS` candidates.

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
