"""KL divergences of Gaussian posteriors, weight by weight, in float64."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray


def gaussian_kl(
    mean: ArrayLike, stddev: ArrayLike, prior_mean: ArrayLike, prior_stddev: ArrayLike
) -> NDArray[np.float64]:
    """Returns KL(N(mean, stddev^2) || N(prior_mean, prior_stddev^2)) for each weight.

    Example:
        gaussian_kl([0.0, 1.0], 1.0, 0.0, 1.0)  # array([0. , 0.5])

    Args:
        mean: The posterior's means. All four arguments broadcast.
        stddev: Its standard deviations.
        prior_mean: The prior's means.
        prior_stddev: Its standard deviations.
    """
    mean, prior_mean = _as_finite("mean", mean), _as_finite("prior_mean", prior_mean)
    stddev, prior_stddev = as_positive("stddev", stddev), as_positive("prior_stddev", prior_stddev)
    with np.errstate(over="ignore"):
        # expm1 keeps the digits of a posterior that has hardly left its prior.
        log_variance_ratio = 2 * np.log(stddev / prior_stddev)
        spread = np.maximum(np.expm1(log_variance_ratio) - log_variance_ratio, 0)
        return np.asarray((spread + ((mean - prior_mean) / prior_stddev) ** 2) / 2)


def gaussian_log_ratio(
    mean: NDArray[np.float64],
    stddev: NDArray[np.float64],
    noise: NDArray[np.float64],
    prior_mean: float,
    prior_stddev: float,
) -> NDArray[np.float64]:
    """Returns log q(w) - log p(w) for each weight, at w = mean + stddev * noise."""
    distance = (mean + stddev * noise - prior_mean) / prior_stddev
    return np.asarray(np.log(prior_stddev / stddev) + (distance**2 - noise**2) / 2)


def _as_finite(name: str, values: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(values, np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"Expected {name} to be finite, received NaN or infinity.")
    return array


def as_positive(name: str, values: ArrayLike) -> NDArray[np.float64]:
    """The values in float64. Raises ValueError unless all are finite and positive."""
    array = _as_finite(name, values)
    if not (array > 0).all():
        raise ValueError(f"Expected {name} to be positive, received {array.min()}.")
    return array
