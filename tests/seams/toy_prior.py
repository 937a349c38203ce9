"""A whole new prior: Laplace's, around zero."""

import dataclasses
import math

import numpy as np
from scipy import special

from tfpacbayes.bounds.priors import Prior


@dataclasses.dataclass(frozen=True)
class ToyLaplace(Prior):
    scale: float

    family = "toy_laplace"
    lattice_fields = ("scale",)

    def kl(self, offset, stddev, fan_in):
        return float(self._kls(offset, stddev, np.log(stddev), np.exp, special.erf).sum())

    def log_ratio(self, offset, stddev, noise, fan_in):
        log_posterior = -np.log(stddev * math.sqrt(2 * math.pi)) - noise**2 / 2
        log_prior = -math.log(2 * self.scale) - np.abs(offset + stddev * noise) / self.scale
        return float((log_posterior - log_prior).sum())

    def initial_stddev(self, fan_in):
        return self.scale / 10

    def kl_sums(self, tf, offset, stddev, log_stddev, numbers):
        return (tf.reduce_sum(self._kls(offset, stddev, log_stddev, tf.exp, tf.math.erf)),)

    def _kls(self, offset, stddev, log_stddev, exp, erf):
        z = offset / stddev / math.sqrt(2)
        mean_distance = stddev * math.sqrt(2 / math.pi) * exp(-(z**2)) + offset * erf(z)
        entropy = log_stddev + math.log(2 * math.pi * math.e) / 2
        return math.log(2 * self.scale) + mean_distance / self.scale - entropy
