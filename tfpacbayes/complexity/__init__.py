"""Input-gradient norms and estimates of C(lambda, p), after Adi et al. (2020)."""

from tfpacbayes.complexity.estimate import ComplexityEstimate

__all__ = ["ComplexityEstimate"]
