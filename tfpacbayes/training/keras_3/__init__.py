"""Lets `compile` and `fit` take Keras 3's optimisers, losses, metrics and callbacks."""

from tfpacbayes.training.keras_3.callbacks import adapted
from tfpacbayes.training.keras_3.translation import translated

__all__ = ["adapted", "translated"]
