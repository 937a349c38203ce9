"""How sparse a posterior is under a spike-and-slab prior."""

from __future__ import annotations

import numpy as np
import tf_keras
from tf_keras import layers


def bayesian_layers(model: tf_keras.Model) -> list[layers.Layer]:
    """The layers that have a posterior."""
    return [layer for layer in model.layers if hasattr(layer, "kernel_posterior")]


def share_on_spike(model: tf_keras.Model) -> float:
    """The share of the kernels' weights that the spike explains better than the slab."""
    found = []
    for layer in bayesian_layers(model):
        mean, stddev = layer.kernel_posterior.mean(), layer.kernel_posterior.stddev()
        found.append(np.ravel(layer.current_prior().spike(mean, stddev, layer.fan_in).holds))
    return float(np.concatenate(found).mean())


def slab_over_spike(model: tf_keras.Model) -> list[float]:
    """How much wider each layer's slab is. Where it hardly is, the spike means no sparsity."""
    scales = (layer.current_prior().components(layer.fan_in)[1] for layer in bayesian_layers(model))
    return [slab / spike for spike, slab in scales]
