"""Serialisable TensorFlow Probability layers whose every weight and bias is Gaussian.

`convert` builds them from ordinary layers. They are `tf_keras` layers.
"""

from tfpacbayes.modeling.layers import (
    Convolution2DFlipout,
    Convolution2DReparameterization,
    DenseFlipout,
    DenseLocalReparameterization,
    DenseReparameterization,
)

__all__ = [
    "Convolution2DFlipout",
    "Convolution2DReparameterization",
    "DenseFlipout",
    "DenseLocalReparameterization",
    "DenseReparameterization",
]
