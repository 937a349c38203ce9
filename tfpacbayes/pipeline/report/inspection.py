"""Analyzer: measures what the report shows of an export's weights and gradients."""

from __future__ import annotations

import numpy as np

from tfpacbayes.certification.network import Network
from tfpacbayes.certification.posterior import PrunedGaussian
from tfpacbayes.certification.predictors import Fixed
from tfpacbayes.complexity.scan import EXPLODING, VANISHING, scan_prior_scales
from tfpacbayes.graph.building import plain_network
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.report.records import (
    Histogram,
    Histograms,
    Inspection,
    Scan,
    Unavailable,
)
from tfpacbayes.serving.load import read_export

_BINS = 60
_SCAN_EXAMPLES = 128
_SCAN_DRAWS = 4
_SCAN_STDDEVS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def inspect(exported: artifacts.Export, examples: artifacts.Examples) -> Inspection:
    """The record of an `Analysis`."""
    network = read_export(exported.path).network
    assert isinstance(network, Network)
    histograms: dict[str, Histograms] = {}
    for layer in network.random_layers():
        kernel = layer.tensors["kernel"]
        if isinstance(kernel, PrunedGaussian):
            kernel = kernel.slab
        if not kernel.mean.size:
            continue
        histograms[layer.name] = {
            "means": _histogram(kernel.mean),
            "log10_stddevs": _histogram(kernel.log_stddev / np.log(10)),
        }
    return {"histograms": histograms, "scan": _scan(network, examples)}


def _histogram(values: np.ndarray) -> Histogram:
    counts, edges = np.histogram(values.astype(np.float64), _BINS)
    return {"counts": counts.tolist(), "edges": edges.tolist()}


def _scan(network: Network, examples: artifacts.Examples) -> Scan | Unavailable:
    if network.blueprint.regression:
        return {"unavailable": "the scan is about a classifier's loss."}
    if network.blueprint.encoders:
        return {"unavailable": "no gradient passes through its frozen front end."}
    kinds = {spec.kind for spec in network.blueprint.layers}
    if kinds & {"Columns", "TextColumn", "InputPart", "EmbeddingReparameterization"}:
        return {"unavailable": "its input is not one array of continuous values on one scale."}
    arrays = examples.arrays()
    rows = np.random.default_rng(0).permutation(len(arrays.y))[:_SCAN_EXAMPLES]
    x = arrays.x[rows].astype(np.float32).reshape(-1, *network.blueprint.input_shape)
    try:
        net = plain_network(network.blueprint, Fixed.at_centre(network).weights)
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
