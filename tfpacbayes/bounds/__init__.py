"""PAC-Bayes bounds and divergences in float64, without TensorFlow.

Every bound is rounded up, so it is never below the value that exact arithmetic would give.
"""

from tfpacbayes.bounds.binary_kl import kl_inverse
from tfpacbayes.bounds.divergences import gaussian_kl, mixture_kl
from tfpacbayes.bounds.theorems import maurer, mcallester, seeger

__all__ = ["gaussian_kl", "kl_inverse", "maurer", "mcallester", "mixture_kl", "seeger"]
