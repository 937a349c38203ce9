"""The networks that the default learner trains on images."""

from __future__ import annotations

from tfpacbayes.layers.wavelets import TfKerasWavelets

ImageShape = tuple[int, int, int]


def wavelets_for(image_shape: ImageShape) -> TfKerasWavelets:
    """Wavelets of the default sizes for 32 pixels, and in proportion for larger images."""
    finest = min(3 * max(1, min(image_shape[:2]) / 32), 64)
    return TfKerasWavelets(wavelengths=(finest, 2 * finest))
