"""A Bayesian layer's posterior as named tensors, each with its own KL, in float64."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.bounds.priors import Gaussian, Prior, ZeroSpike, prior_from_config
from tfpacbayes.graph.blueprint import LayerSpec


@dataclasses.dataclass(frozen=True)
class DiagonalGaussian:
    """One kernel or bias whose weights are independent."""

    prior: Prior
    mean: NDArray[np.float32]
    log_stddev: NDArray[np.float32]
    centre: NDArray[np.float32] | None  # The prior's, unless that is zero.
    fan_in: int

    @property
    def offset(self) -> NDArray[np.float64]:
        """The means, measured from the prior's centre."""
        return self.mean.astype(np.float64) - (0 if self.centre is None else self.centre)

    @property
    def stddev(self) -> NDArray[np.float64]:
        """The very scales that the sampler uses."""
        return np.asarray(tf.exp(self.log_stddev), np.float64)

    def kl(self) -> float:
        """KL(posterior || prior), or an upper bound on it."""
        return self.prior.kl(self.offset, self.stddev, self.fan_in)

    def draw(self, generator: np.random.RandomState) -> tuple[NDArray[np.float32], float]:
        """One draw w, rounded to float32, and log Q(w)/P(w) before the rounding."""
        stddev = np.exp(self.log_stddev.astype(np.float64))
        noise = generator.standard_normal(self.mean.shape)
        log_ratio = self.prior.log_ratio(self.offset, stddev, noise, self.fan_in)
        return (self.mean + stddev * noise).astype(np.float32), log_ratio


@dataclasses.dataclass(frozen=True)
class FullGaussian:
    """A kernel that is `basis` times independent Gaussian coordinates, under a Gaussian prior.

    Nothing assumes that the basis is orthogonal.
    """

    prior: Gaussian
    basis: NDArray[np.float32]
    coordinates: NDArray[np.float32]
    log_stddev: NDArray[np.float32]
    centre: NDArray[np.float32] | None

    @functools.cached_property
    def mean(self) -> NDArray[np.float64]:
        """That of the weights themselves."""
        return self.basis.astype(np.float64) @ self.coordinates

    def kl(self) -> float:
        """KL(posterior || prior)."""
        stddev = np.asarray(tf.exp(self.log_stddev), np.float64)
        return self.prior.kl(self._offset, self._lengths * stddev, 0) + self._for_skew()

    def draw(self, generator: np.random.RandomState) -> tuple[NDArray[np.float32], float]:
        """As for `DiagonalGaussian`."""
        stddev = np.exp(self.log_stddev.astype(np.float64))
        noise = generator.standard_normal(stddev.shape)
        change, along_axes = self.basis @ (stddev * noise), self._lengths * stddev
        scale = self.prior.scale_for(self._offset, along_axes)
        terms = np.log(scale / along_axes) + (((self._offset + change) / scale) ** 2 - noise**2) / 2
        return (self.mean + change).astype(np.float32), float(terms.sum()) + self._for_skew()

    @property
    def _offset(self) -> NDArray[np.float64]:
        return self.mean - (0 if self.centre is None else self.centre)

    @property
    def _lengths(self) -> NDArray[np.float64]:
        """Of the basis's columns, with one for each row of the coordinates."""
        return np.linalg.norm(self.basis.astype(np.float64), axis=0)[:, None]

    def _for_skew(self) -> float:
        """The entropy that the posterior lacks because its axes are not at right angles."""
        _, log_volume = np.linalg.slogdet(self.basis / self._lengths.T)
        return max(0.0, -float(log_volume)) * self.coordinates.shape[1]


@dataclasses.dataclass(frozen=True)
class PrunedGaussian:
    """A kernel or a bias whose weights are independent, or exactly zero where `mask` is."""

    prior: ZeroSpike
    mean: NDArray[np.float32]
    log_stddev: NDArray[np.float32]
    mask: NDArray[np.bool_]
    centre: None = None

    @property
    def slab(self) -> DiagonalGaussian:
        """The weights that are kept."""
        return DiagonalGaussian(
            Gaussian(), self.mean[self.mask], self.log_stddev[self.mask], None, 0
        )

    def kl(self) -> float:
        """KL(posterior || prior), exactly."""
        return self._for_places() + (self.slab.kl() if self.mask.any() else 0.0)

    def draw(self, generator: np.random.RandomState) -> tuple[NDArray[np.float32], float]:
        """As for `DiagonalGaussian`."""
        weights, log_ratio = np.zeros_like(self.mean), 0.0
        if self.mask.any():
            weights[self.mask], log_ratio = self.slab.draw(generator)
        return weights, self._for_places() + log_ratio

    def _for_places(self) -> float:
        return self.prior.nats_for_places(self.mask.shape, int(self.mask.sum()))


RandomTensor = DiagonalGaussian | FullGaussian | PrunedGaussian


def random_tensors(
    spec: LayerSpec, values: Mapping[str, NDArray[np.float32]]
) -> dict[str, RandomTensor]:
    """A Bayesian layer's tensors by name."""
    prior = prior_from_config(spec.settings["prior"])
    parts = ("kernel", "bias") if spec.settings.get("use_bias") else ("kernel",)
    return {part: _tensor(prior, part, values) for part in parts}


def _tensor(prior: Prior, part: str, values: Mapping[str, NDArray[np.float32]]) -> RandomTensor:
    log_stddev, centre = values[f"{part}_log_stddev"], values.get(f"{part}_centre")
    if isinstance(prior, Gaussian) and f"{part}_basis" in values:
        basis, coordinates = values[f"{part}_basis"], values[f"{part}_coordinates"]
        return FullGaussian(prior, basis, coordinates, log_stddev, centre)
    mean = values[f"{part}_mean"]
    if isinstance(prior, ZeroSpike):
        return PrunedGaussian(prior, mean, log_stddev, values[f"{part}_mask"] > 0)
    fan_in = math.prod(values["kernel_log_stddev"].shape[:-1])
    return DiagonalGaussian(prior, mean, log_stddev, centre, fan_in)
