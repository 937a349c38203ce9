"""The true KL to a mixture, for comparison with its upper bound. No certificate uses it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import integrate

from tfpacbayes.bounds.priors.gaussian_mixture import check_mixture


def mixture_kl_by_quadrature(
    mean: float, stddev: float, prior_weights: Sequence[float], prior_stddevs: Sequence[float]
) -> float:
    """Estimates the true KL that `mixture_kl` bounds, for one weight."""
    check_mixture(prior_weights, prior_stddevs)
    weights, scales = np.asarray(prior_weights), np.asarray(prior_stddevs)
    weights, scales = weights[weights > 0], scales[weights > 0]

    def integrand(z: float) -> float:
        log_prior = np.log(weights * stddev / scales) - ((mean + stddev * z) / scales) ** 2 / 2
        return float(math.exp(-z * z / 2) * (-z * z / 2 - np.logaddexp.reduce(log_prior)))

    # A narrow component is a dent that the integrator would step over.
    dents = np.unique(np.round((np.outer(scales, np.arange(-8, 9, 2)) - mean) / stddev, 6))
    area, _ = integrate.quad(integrand, -12, 12, points=dents[np.abs(dents) < 12], limit=500)
    return float(area) / math.sqrt(2 * math.pi)
