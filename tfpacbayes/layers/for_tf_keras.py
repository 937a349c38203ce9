"""The `tf_keras` forms of the fixed layers, under the names that `tfpacbayes.layers` offers."""

from tfpacbayes.layers.columns import TfKerasColumns as Columns
from tfpacbayes.layers.wavelets import TfKerasWavelets as Wavelets

__all__ = ["Columns", "Wavelets"]
