"""Analyzer: measures what the report shows of a posterior's weights and gradients."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.certifier import CertifiedExport
from tfpacbayes.pipeline.stages.example_gen import StoredSplit
from tfpacbayes.report.records import GradientScan, Histogram, Inspection

if TYPE_CHECKING:
    from tfpacbayes.certification.network import Network

_BINS = 60
_SCAN_EXAMPLES = 128
_SCAN_DRAWS = 4
_SCAN_STDDEVS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
# Behind these, the input is not one array of continuous values on one scale.
_NOT_CONTINUOUS = {"Columns", "TextColumn", "InputPart", "EmbeddingReparameterization"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Analysis(Artifact):
    """The `inspection` of the exported posterior."""

    inspection: Inspection


def analyze(runner: Runner, exported: CertifiedExport, examples: StoredSplit) -> Analysis | None:
    """None if the bound is about no posterior."""
    if not exported.certificate.kl_by_layer:
        return None
    return runner.stage(
        "Analyzer", Analysis, lambda _: _inspect(exported, examples), [exported, examples]
    )


def _inspect(exported: CertifiedExport, examples: StoredSplit) -> Analysis:
    quiet.import_tensorflow()
    from tfpacbayes.certification.network import Network
    from tfpacbayes.certification.posterior import PrunedGaussian
    from tfpacbayes.serving.load import read_export

    network = read_export(exported.path).network
    assert isinstance(network, Network)
    histograms = {}
    for layer in network.random_layers():
        kernel = layer.tensors["kernel"]
        if isinstance(kernel, PrunedGaussian):
            kernel = kernel.slab
        if kernel.mean.size:
            histograms[layer.name] = [
                _histogram("mean", kernel.mean),
                _histogram("log₁₀ standard deviation", kernel.log_stddev / np.log(10)),
            ]
    return Analysis(inspection=Inspection(histograms, _scan(network, examples)))


def _histogram(of: str, values: np.ndarray) -> Histogram:
    counts, edges = np.histogram(values.astype(np.float64), _BINS)
    return Histogram(of, counts.tolist(), edges.tolist())


def _scan(network: Network, examples: StoredSplit) -> GradientScan | None:
    """It is about a classifier's loss, and no gradient passes through an encoder."""
    from tfpacbayes.certification.predictors import Fixed
    from tfpacbayes.complexity.scan import EXPLODING, VANISHING, scan_prior_scales
    from tfpacbayes.graph.building import plain_network

    blueprint = network.blueprint
    kinds = {spec.kind for spec in blueprint.layers}
    if blueprint.regression or blueprint.programs or kinds & _NOT_CONTINUOUS:
        return None
    arrays = examples.arrays()
    rows = np.random.default_rng(0).permutation(len(arrays.y))[:_SCAN_EXAMPLES]
    x = arrays.x[rows].astype(np.float32).reshape(-1, *blueprint.input_shape)
    try:
        net = plain_network(blueprint, Fixed.at_centre(network).weights)
        scan = scan_prior_scales(net, x, arrays.y[rows], stddevs=_SCAN_STDDEVS, draws=_SCAN_DRAWS)
    except ValueError:  # An estimate must not hold up a certified model.
        return None
    return GradientScan(
        stddevs=list(scan.stddevs),
        sensitivities=[s if np.isfinite(s) else None for s in scan.sensitivities],
        usable=(VANISHING, EXPLODING),
        examples=len(x),
        draws=_SCAN_DRAWS,
    )
