"""Which weights a spike-and-slab prior has switched off."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds.divergences import gaussian_kl
from tfpacbayes.bounds.priors import Gaussian, SpikeAndSlab
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.posterior import DiagonalGaussian, PrunedGaussian
from tfpacbayes.report.records import LayerSparsity


def on_spike(
    prior: SpikeAndSlab, offset: ArrayLike, stddev: ArrayLike, fan_in: int
) -> NDArray[np.bool_]:
    """Whether each weight's variational probability of the spike, q1, is above a half.

    In MacAulay's section 4.4, q_j is proportional to p_j exp(-KL(posterior || component j)).

    Args:
        prior: The layer's prior.
        offset: The posterior's means, measured from the prior's centre.
        stddev: The posterior's standard deviations.
        fan_in: The layer's fan-in, which scales the slab.
    """
    (spike_weight, slab_weight), (spike_stddev, slab_stddev) = prior.components(fan_in)
    spike = math.log(spike_weight) - gaussian_kl(offset, stddev, 0, spike_stddev)
    slab = math.log(slab_weight) - gaussian_kl(offset, stddev, 0, slab_stddev)
    return spike > slab


def sparsity_of(network: Network) -> dict[str, LayerSparsity]:
    """Each kernel under a spike-and-slab prior, by its layer's name."""
    found: dict[str, LayerSparsity] = {}
    for layer in network.random_layers():
        kernel = layer.tensors["kernel"]
        if isinstance(kernel, PrunedGaussian):
            size, kept = kernel.prior.size_of("kernel"), kernel.slab
            slab_stddev = Gaussian().scale_for(kept.offset, kept.stddev) if kept.mean.size else 0.0
            found[layer.name] = LayerSparsity(
                weights=size,
                on_spike=size - kept.mean.size,
                spike_stddev=0.0,
                slab_stddev=slab_stddev,
            )
        elif isinstance(kernel, DiagonalGaussian) and isinstance(kernel.prior, SpikeAndSlab):
            _, (spike_stddev, slab_stddev) = kernel.prior.components(kernel.fan_in)
            switched_off = on_spike(kernel.prior, kernel.offset, kernel.stddev, kernel.fan_in)
            found[layer.name] = LayerSparsity(
                weights=kernel.mean.size,
                on_spike=int(switched_off.sum()),
                spike_stddev=spike_stddev,
                slab_stddev=slab_stddev,
            )
    return found
