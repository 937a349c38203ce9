"""Analyzer: measures what the report shows of an export's weights and gradients."""

from __future__ import annotations

import math

import numpy as np

from tfpacbayes.bounds.priors import SpikeAndSlab, prior_from_config
from tfpacbayes.certification.network import Network
from tfpacbayes.complexity.scan import EXPLODING, VANISHING, scan_prior_scales
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.building import plain_network
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.report.records import (
    Histogram,
    Histograms,
    Inspection,
    LayerSparsity,
    Scan,
    Unavailable,
)
from tfpacbayes.pipeline.report.sparsity import on_spike
from tfpacbayes.serving.load import read_export

_BINS = 60
_SCAN_EXAMPLES = 128
_SCAN_DRAWS = 4
_SCAN_STDDEVS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def inspect(exported: artifacts.Export, examples: artifacts.Examples) -> Inspection:
    """The record of an `Analysis`."""
    network = read_export(exported.path).network
    histograms: dict[str, Histograms] = {}
    sparsity: dict[str, LayerSparsity] = {}
    for spec, values in zip(network.blueprint.layers, network.weights, strict=True):
        if not allow_list.is_bayesian(spec.kind):
            continue
        means, log_stddevs = values["kernel_mean"], values["kernel_log_stddev"]
        histograms[spec.name] = {
            "means": _histogram(means),
            "log10_stddevs": _histogram(log_stddevs / np.log(10)),
        }
        prior = prior_from_config(spec.settings["prior"])
        if isinstance(prior, SpikeAndSlab):
            offsets = means - values.get("kernel_centre", 0)
            sparsity[spec.name] = _sparsity(prior, offsets, np.exp(log_stddevs))
    return {"histograms": histograms, "sparsity": sparsity, "scan": _scan(network, examples)}


def _sparsity(prior: SpikeAndSlab, offsets: np.ndarray, stddevs: np.ndarray) -> LayerSparsity:
    fan_in = math.prod(offsets.shape[:-1])
    _, (spike_stddev, slab_stddev) = prior.components(fan_in)
    return {
        "weights": offsets.size,
        "on_spike": int(on_spike(prior, offsets, stddevs, fan_in).sum()),
        "spike_stddev": spike_stddev,
        "slab_stddev": slab_stddev,
    }


def _histogram(values: np.ndarray) -> Histogram:
    counts, edges = np.histogram(values.astype(np.float64), _BINS)
    return {"counts": counts.tolist(), "edges": edges.tolist()}


def _scan(network: Network, examples: artifacts.Examples) -> Scan | Unavailable:
    kinds = {spec.kind for spec in network.blueprint.layers}
    if kinds & {"Columns", "InputPart", "EmbeddingReparameterization"}:
        return {"unavailable": "its input is not one array of continuous values on one scale."}
    arrays = examples.arrays()
    rows = np.random.default_rng(0).permutation(len(arrays.y))[:_SCAN_EXAMPLES]
    x = arrays.x[rows].astype(np.float32).reshape(-1, *network.blueprint.input_shape)
    try:
        net = plain_network(network.blueprint, network.weights)
        scan = scan_prior_scales(net, x, arrays.y[rows], stddevs=_SCAN_STDDEVS, draws=_SCAN_DRAWS)
    except ValueError as error:  # An estimate must not hold up a certified model.
        return {"unavailable": str(error)}
    return {
        "stddevs": list(scan.stddevs),
        "sensitivities": [s if np.isfinite(s) else None for s in scan.sensitivities],
        "usable": [VANISHING, EXPLODING],
        "examples": len(x),
        "draws": _SCAN_DRAWS,
    }
