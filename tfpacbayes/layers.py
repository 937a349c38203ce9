"""Serialisable TensorFlow Probability layers whose every weight and bias is Gaussian.

`convert` builds them from ordinary layers. They are `tf_keras` layers, and so are this module's
`Columns` and `Wavelets`.
"""

from tfpacbayes.modeling.columns import TfKerasColumns as Columns
from tfpacbayes.modeling.layers import (
    Convolution1DFlipout,
    Convolution1DReparameterization,
    Convolution2DFlipout,
    Convolution2DReparameterization,
    DenseFlipout,
    DenseLocalReparameterization,
    DenseReparameterization,
    EmbeddingReparameterization,
)
from tfpacbayes.modeling.wavelets import TfKerasWavelets as Wavelets

__all__ = [
    "Columns",
    "Convolution1DFlipout",
    "Convolution1DReparameterization",
    "Convolution2DFlipout",
    "Convolution2DReparameterization",
    "DenseFlipout",
    "DenseLocalReparameterization",
    "DenseReparameterization",
    "EmbeddingReparameterization",
    "Wavelets",
]
