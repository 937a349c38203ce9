"""What all mixtures of Gaussians share: the bound on their KL, their density and their draws.

For a group of weights that come from one component, which may be a single weight,

    KL(q || sum_j p_j P_j) <= -log sum_j p_j exp(-KL(q || P_j))

This is MacAulay's variational bound at its optimum, and it holds for any components.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfpacbayes.bounds.divergences import as_positive, gaussian_kl, gaussian_log_ratio
from tfpacbayes.bounds.priors.prior import Array, Prior, Spike, Tensor

# What may share a component, and the axis of a kernel that numbers those groups.
GROUPS = {None: None, "unit": -1, "input": -2}
_SUM_TOLERANCE = 1e-6  # Enough for weights in float32.


class Components(NamedTuple):
    """A mixture's numbers: floats to certify, and tensors to train. No `means` are all zero."""

    weights: Sequence[float | Tensor]
    stddevs: Sequence[float | Tensor]
    means: Sequence[float | Tensor] | None = None

    def each(self) -> Iterator[tuple[float | Tensor, float | Tensor, float | Tensor]]:
        """The weight, the standard deviation and the mean of each component."""
        return zip(self.weights, self.stddevs, self.means or [0.0] * len(self.weights), strict=True)


@dataclasses.dataclass(frozen=True)
class GaussianMixture(Prior):
    """A subclass defines `components`. If weights may share one, it has the field `group`."""

    def components(self, fan_in: int) -> Components:
        """Those of one layer."""
        raise NotImplementedError

    @property
    def _group(self) -> str | None:
        return getattr(self, "group", None)

    def kl(self, offset: Array, stddev: Array, fan_in: int) -> float:
        scores = _scores(offset, stddev, self.components(fan_in), self._group)
        return float(np.maximum(-_log_sum_exp(scores), 0).sum())

    def log_ratio(self, offset: Array, stddev: Array, noise: Array, fan_in: int) -> float:
        axes = _axes_within(self._group, offset.ndim)
        scores = (
            math.log(weight) - gaussian_log_ratio(offset, stddev, noise, mean, scale).sum(axes)
            for weight, scale, mean in self.components(fan_in).each()
        )
        return -float(_log_sum_exp(scores).sum())

    def initial_stddev(self, fan_in: int) -> float:
        """That of the likeliest component, and of several the narrowest."""
        weights, stddevs, _ = self.components(fan_in)
        return float(min(zip(np.negative(weights), stddevs, strict=True))[1])

    def training_numbers(
        self, tf: ModuleType, variables: Mapping[str, Tensor], fan_in: int
    ) -> Tensor:
        """The weights, then the standard deviations, then any means."""
        weights, stddevs, means = self.components(fan_in)
        return tf.constant([*weights, *stddevs, *(means or ())], tf.float32)

    def kl_sums(
        self, tf: ModuleType, offset: Tensor, stddev: Tensor, log_stddev: Tensor, numbers: Tensor
    ) -> tuple[Tensor, ...]:
        weights, _, means = self.components(fan_in=1)
        rows = tf.unstack(tf.reshape(numbers, [3 if means else 2, len(weights)]))
        components = Components(*map(tf.unstack, rows))
        return (differentiable_kl(tf, offset, stddev, log_stddev, components, self._group),)

    def spike(self, offset: Array, stddev: Array, fan_in: int) -> Spike | None:
        """The narrowest component at zero. It holds the weights that it explains best.

        In MacAulay's section 4.4, q_j is proportional to p_j exp(-KL(posterior || component j)).
        """
        components = self.components(fan_in)
        at_zero = [(scale, j) for j, (_, scale, mean) in enumerate(components.each()) if not mean]
        if not at_zero or len(components.weights) == 1:
            return None
        scale, index = min(at_zero)
        best = np.argmax(list(_scores(offset, stddev, components, self._group)), axis=0)
        holds = np.broadcast_to(best == index, np.shape(offset))
        return Spike(holds, scale, max(components.stddevs))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], fan_in: int | None) -> Array:
        weights, stddevs, means = np.array(list(self.components(fan_in or 1).each())).T
        noise = rng.standard_normal(shape, dtype=np.float32)
        within = _axes_within(self._group, len(shape))
        uniform = rng.random([1 if axis in within else size for axis, size in enumerate(shape)])
        chosen = np.searchsorted(np.cumsum(weights[:-1]), uniform, "right")
        return np.asarray(means[chosen] + stddevs[chosen] * noise)


def check_group(group: object) -> None:
    """Raises ValueError unless it names a way to share a component."""
    if group not in tuple(GROUPS):
        raise ValueError(f'Expected group="unit", "input" or None, received {group!r}.')


def check_mixture(
    weights: Sequence[float], stddevs: Sequence[float], means: Sequence[float] | None = None
) -> None:
    """Raises ValueError unless the arguments describe a normalised mixture."""
    given = {"weights": weights, "stddevs": stddevs, "means": weights if means is None else means}
    for name, values in given.items():
        if np.ndim(values) != 1 or np.asarray(values).dtype.kind not in "fiu":
            raise ValueError(f"Expected {name} to be a list of numbers, received {values!r}.")
        if np.size(values) != len(weights):
            raise ValueError(
                f"Expected as many {name} as weights, which is {len(weights)}, "
                f"received {np.size(values)}."
            )
    if not all(weight >= 0 for weight in weights):
        raise ValueError(f"Expected mixture weights that are not negative, received {weights}.")
    if not abs((total := math.fsum(weights)) - 1) < _SUM_TOLERANCE:
        raise ValueError(
            f"Expected mixture weights that sum to 1, but {list(map(float, weights))} sum to "
            f"{total:.7g}. Divide each by their sum."
        )
    as_positive("each stddev of the mixture", stddevs)
    if means is not None and not np.isfinite(means).all():
        raise ValueError(f"Expected finite means, received {means}.")


def mixture_kl(
    mean: ArrayLike,
    stddev: ArrayLike,
    prior_weights: Sequence[float],
    prior_stddevs: Sequence[float],
) -> Array:
    """Bounds KL(N(mean, stddev^2) || sum_j p_j N(0, s_j^2)) from above, for each weight.

    Example:
        mixture_kl([0.0, 0.5], 0.01, [0.99, 0.01], [0.01, 0.2])  # array([ 0.01, 10.23])

    Args:
        mean: The posterior's means.
        stddev: Its standard deviations.
        prior_weights: The probabilities p_j, which sum to 1.
        prior_stddevs: The standard deviations s_j.
    """
    check_mixture(prior_weights, prior_stddevs)
    weights = np.divide(prior_weights, math.fsum(prior_weights)).tolist()
    scores = _scores(mean, stddev, Components(weights, prior_stddevs), None)
    return np.asarray(np.maximum(-_log_sum_exp(scores), 0))


def differentiable_kl(
    tf: ModuleType,
    offset: Tensor,
    stddev: Tensor,
    log_stddev: Tensor,
    components: Components,
    group: str | None = None,
) -> Tensor:
    """The bound on the KL of one tensor, for training."""
    first, second, size = offset, tf.square(offset) + tf.square(stddev), 1.0
    if axes := _axes_within(group, offset.shape.rank):
        first, second = tf.reduce_sum(first, axes), tf.reduce_sum(second, axes)
        size = tf.cast(tf.size(offset) // tf.size(second), offset.dtype)
        log_stddev = tf.reduce_sum(log_stddev, axes)
    scores = []
    for numbers in components.each():
        weight, scale, mean = (tf.cast(number, offset.dtype) for number in numbers)
        squares = second + mean * (size * mean - 2 * first) if components.means else second
        constant = tf.math.log(weight) - size * tf.math.log(scale)
        scores.append(constant - squares * (0.5 / tf.square(scale)))
    largest = tf.stop_gradient(functools.reduce(tf.maximum, scores))
    # The floor keeps exp away from subnormal numbers, which are slow.
    total = functools.reduce(tf.add, (tf.exp(tf.maximum(score - largest, -30)) for score in scores))
    return -tf.reduce_sum(largest + tf.math.log(total) + log_stddev + size / 2)


def _axes_within(group: str | None, rank: int) -> tuple[int, ...]:
    """The axes along which weights share a component. Each bias is a group of its own."""
    apart = GROUPS[group]
    if apart is None or rank < 2:
        return ()
    return tuple(axis for axis in range(rank) if axis != rank + apart)


def _scores(
    offset: ArrayLike, stddev: ArrayLike, components: Components, group: str | None
) -> Iterator[Array]:
    """For each component, log p_j - KL(q || P_j) of each group."""
    for weight, scale, mean in components.each():
        if weight > 0:
            kls = gaussian_kl(offset, stddev, mean, scale)
            yield math.log(weight) - kls.sum(_axes_within(group, kls.ndim), keepdims=True)


def _log_sum_exp(scores: Iterable[Array]) -> Array:
    """One component at a time, so that a hundred of them need no more memory than two."""
    return np.asarray(functools.reduce(np.logaddexp, scores))
