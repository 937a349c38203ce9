"""KL divergences of Gaussian posteriors, weight by weight, in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def gaussian_kl(
    mean: ArrayLike, stddev: ArrayLike, prior_mean: ArrayLike, prior_stddev: ArrayLike
) -> NDArray[np.float64]:
    """Returns KL(N(mean, stddev^2) || N(prior_mean, prior_stddev^2)) for each weight.

    ```python
    gaussian_kl([0.0, 1.0], 1.0, 0.0, 1.0)  # array([0. , 0.5])
    ```

    Args:
        mean: The posterior's means. All four arguments broadcast.
        stddev: Its standard deviations.
        prior_mean: The prior's means.
        prior_stddev: Its standard deviations.
    """
    mean, prior_mean = _finite("mean", mean), _finite("prior_mean", prior_mean)
    stddev, prior_stddev = _positive("stddev", stddev), _positive("prior_stddev", prior_stddev)
    with np.errstate(over="ignore"):
        # expm1 keeps the digits of a posterior that has hardly left its prior.
        log_variance_ratio = 2 * np.log(stddev / prior_stddev)
        spread = np.maximum(np.expm1(log_variance_ratio) - log_variance_ratio, 0)
        return np.asarray((spread + ((mean - prior_mean) / prior_stddev) ** 2) / 2)


def mixture_kl(
    mean: ArrayLike,
    stddev: ArrayLike,
    prior_weights: Sequence[float],
    prior_stddevs: Sequence[float],
) -> NDArray[np.float64]:
    """Bounds KL(N(mean, stddev^2) || sum_j p_j N(0, s_j^2)) from above, for each weight.

    The bound is -log sum_j p_j exp(-KL(q || N(0, s_j^2))): MacAulay's variational bound at its
    optimum, for any number of components.

    ```python
    mixture_kl([0.0, 0.5], 0.01, [0.99, 0.01], [0.01, 0.2])  # array([ 0.01, 10.23])
    ```

    Args:
        mean: The posterior's means.
        stddev: Its standard deviations.
        prior_weights: The probabilities p_j, which sum to 1.
        prior_stddevs: The standard deviations s_j.
    """
    check_mixture(prior_weights, prior_stddevs)
    terms = [
        math.log(weight) - gaussian_kl(mean, stddev, 0, scale)
        for weight, scale in zip(prior_weights, prior_stddevs, strict=True)
        if weight > 0
    ]
    return np.asarray(np.maximum(-np.logaddexp.reduce(terms, axis=0), 0))


def log_density_ratio(
    mean: NDArray[np.float64],
    stddev: NDArray[np.float64],
    noise: NDArray[np.float64],
    prior_weights: Sequence[float],
    prior_stddevs: Sequence[float],
) -> float:
    """Sums log q(w) - log p(w) at w = mean + stddev * noise, with the exact mixture density."""
    point = mean + stddev * noise
    terms = [
        np.log(weight * stddev / scale) + (noise**2 - (point / scale) ** 2) / 2
        for weight, scale in zip(prior_weights, prior_stddevs, strict=True)
    ]
    return -float(np.logaddexp.reduce(terms, axis=0).sum())


def check_mixture(weights: Sequence[float], stddevs: Sequence[float]) -> None:
    """Raises ValueError unless the arguments describe a normalised mixture."""
    if len(weights) != len(stddevs):
        raise ValueError(
            f"Expected one stddev for each of the {len(weights)} weights, received {len(stddevs)}."
        )
    if not (all(weight >= 0 for weight in weights) and abs(math.fsum(weights) - 1) < 1e-12):
        raise ValueError(f"Expected non-negative mixture weights that sum to 1, got {weights}.")
    _positive("each stddev of the mixture", stddevs)


def _finite(name: str, values: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(values, np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"Expected {name} to be finite, received NaN or infinity.")
    return array


def _positive(name: str, values: ArrayLike) -> NDArray[np.float64]:
    array = _finite(name, values)
    if not (array > 0).all():
        raise ValueError(f"Expected {name} to be positive, received {array.min()}.")
    return array
