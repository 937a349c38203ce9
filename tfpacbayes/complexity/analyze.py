"""What `tfpacbayes analyze` does: scans prior scales, and writes the results as JSON and plots."""

from __future__ import annotations

import dataclasses
import json
import math
import pathlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfpacbayes.checks import check_count
from tfpacbayes.complexity.architectures import build
from tfpacbayes.complexity.draws import DominantDrawWarning, PriorDraws
from tfpacbayes.complexity.estimate import ComplexityEstimate, SubGammaFit, fit_sub_gamma
from tfpacbayes.complexity.sampling import PriorSampler
from tfpacbayes.complexity.scan import (
    EXPLODING,
    VANISHING,
    ScaleScan,
    feature_variance,
    scan_prior_scales,
)
from tfpacbayes.complexity.weights import OWN_DISTRIBUTIONS, DrawnNetwork
from tfpacbayes.data.source import Source
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.model_file import load_network
from tfpacbayes.readers.sources import read_data

FORMAT_VERSION = 1
_DEFAULT_ARCHITECTURES = ("linear", "mlp2", "mlp4")


class _Analysis(NamedTuple):
    """What was found for one network.

    Attributes:
        parameters: How many it has.
        scan: Its scan of the prior's scales.
        by_scale: The estimate of C at lambda = sqrt(m), at each scale where it did not overflow.
        stddev: The scale at which lambda is varied.
        by_lambda: The estimates there.
        fit: The curve above them.
        own: For a Bayesian model, the means under its "prior" and its "posterior".
    """

    parameters: int
    scan: ScaleScan
    by_scale: dict[float, ComplexityEstimate]
    stddev: float
    by_lambda: list[ComplexityEstimate]
    fit: SubGammaFit
    own: dict[str, dict[str, float]]


def analyze(
    data: str | Source,
    out: pathlib.Path,
    *,
    seed: int = 0,
    architectures: Sequence[str] = (),
    model: pathlib.Path | KerasModel | None = None,
    centered: bool = False,
    raw: bool = False,
    draws: int = 20,
    examples: int = 2000,
) -> str:
    """Writes analysis.json, scales.png and lambdas.png under `out`, and returns a summary.

    Example:
        print(analyze("mnist", pathlib.Path("runs/analysis"), architectures=["linear", "mlp2"]))

    Args:
        data: A name for `read_data`, or its result.
        out: The folder for the results.
        seed: Fixes the sample of examples, the initial weights and the draws.
        architectures: Names from `complexity.architectures.NAMES`. With neither these nor a model,
            linear, mlp2 and mlp4 are compared.
        model: A Keras 3 `.keras` file, which is loaded in safe mode, or a model. A Bayesian one is
            scanned around its prior's centre, and also measured under its prior and its posterior.
        centered: Centre the Gaussian prior on each network's own weights instead of zero.
        raw: Leave the inputs unscaled. By default they are divided by their format's range.
        draws: Prior draws at each scale.
        examples: The largest number of training examples to measure.

    Raises:
        ValueError: For data, a model or an option that cannot be used.
        OSError: If `out` cannot be written.
    """
    check_count("seed", seed, minimum=0)
    check_count("examples", examples, minimum=2)
    check_count("draws", draws, minimum=2)
    source = data if isinstance(data, Source) else read_data(data)
    sample_size = len(source.train.y)
    rows = np.random.default_rng(seed).permutation(sample_size)[:examples]
    divisor = 1.0 if raw else source.value_range or 1.0
    x, y = source.train.x[rows].astype(np.float32) / divisor, source.train.y[rows]
    x = x.reshape(len(x), *(source.image_shape or x.shape[1:]))

    if isinstance(architectures, str):
        architectures = [architectures]
    names = architectures or (_DEFAULT_ARCHITECTURES if model is None else ())
    nets = {name: build(name, x.shape[1:], source.classes, seed=seed) for name in names}
    if isinstance(model, str | pathlib.Path):
        path = pathlib.Path(model)
        nets[path.name] = load_network(path, as_trained=True, also_bayesian=True)
    elif model is not None:
        nets["model"] = model
    inputs = {name: _shaped_for(net, x, source) for name, net in nets.items()}
    out = pathlib.Path(out)
    out.mkdir(parents=True, exist_ok=True)

    found = {}
    for name, net in nets.items():
        options: dict[str, Any] = {"draws": draws, "sample_size": sample_size, "seed": seed}
        scan = scan_prior_scales(net, inputs[name], y, centered=centered, **options)
        weights, own = DrawnNetwork(net), {}
        if weights.is_bayesian:
            sampler = PriorSampler(net, inputs[name], y, **options)
            own = {under: _means(sampler.run(under), x) for under in OWN_DISTRIBUTIONS}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DominantDrawWarning)  # The JSON and the plots mark it.
            found[name] = _estimate(scan, sample_size, int(weights.net.count_params()), own)
    report = {
        "format_version": FORMAT_VERSION,
        "data": source.name,
        "sample_size": sample_size,
        "examples": len(x),
        "input_divisor": divisor,
        "draws": int(draws),
        "centered": centered,
        "seed": seed,
        "networks": {name: _as_json(analysis, x) for name, analysis in found.items()},
    }
    text = json.dumps(report, indent=1, allow_nan=False)
    (out / "analysis.json").write_text(text + "\n", encoding="utf-8")
    _plot_scales(found, source.name).savefig(out / "scales.png", dpi=80)
    _plot_lambdas(found, source.name, sample_size).savefig(out / "lambdas.png", dpi=80)

    centre = "each network's weights" if centered else "zero"
    if not centered and any(analysis.own for analysis in found.values()):
        centre += ", or a Bayesian model's own centre,"
    scaling = "unscaled" if divisor == 1 else f"divided by {divisor:g}"
    setting = f"{draws} draws a scale, {len(x):,} examples, inputs {scaling}"
    width = max(map(len, found))
    lines = [f"Gaussian priors around {centre} on {source.name}: {setting}."]
    for name, analysis in found.items():
        lines.append(f"  {name:{width}}  {_advice(analysis.scan)}")
        lines += [
            f"  {'':{width}}  under its {under}: sensitivity {own['sensitivity']:.3g}, mean loss "
            f"{own['mean_loss']:.3g}"
            for under, own in analysis.own.items()
        ]
    lines.append("These are estimates and a rule of thumb, not a certificate.")
    lines.append(f"Wrote analysis.json, scales.png and lambdas.png to {out}")
    return "\n".join(lines)


def _shaped_for(net: KerasModel, x: np.ndarray, source: Source) -> np.ndarray:
    """Flat rows for a model that takes them, and images for one that takes those."""
    declared = getattr(net, "inputs", None)
    if not declared or None in declared[0].shape[1:]:
        return x
    shape = tuple(declared[0].shape[1:])
    if math.prod(shape) != x[0].size:
        raise ValueError(
            f"The model takes examples of shape {shape}, and those of {source.name} have shape "
            f"{x.shape[1:]}. Give the data that the model was built for."
        )
    return x.reshape(len(x), *shape)


def _draws_by_scale(scan: ScaleScan) -> dict[float, PriorDraws]:
    """The draws at each scale where the network did not overflow."""
    return {stddev: draws for stddev, draws in zip(scan.stddevs, scan.draws, strict=True) if draws}


def _estimate(
    scan: ScaleScan, sample_size: int, parameters: int, own: dict[str, dict[str, float]]
) -> _Analysis:
    measured = _draws_by_scale(scan)
    by_scale = {stddev: draws.direct(math.sqrt(sample_size)) for stddev, draws in measured.items()}
    # Lambda is varied at the measured scale nearest to the middle of the suggested range.
    middle = np.log(scan.suggested_range or scan.stddevs).mean()
    stddev = min(measured, key=lambda stddev: abs(math.log(stddev) - middle))
    by_lambda = [measured[stddev].direct(lam) for lam in np.geomspace(1, sample_size, 20)]
    return _Analysis(parameters, scan, by_scale, stddev, by_lambda, fit_sub_gamma(by_lambda), own)


def _means(draws: PriorDraws, x: np.ndarray) -> dict[str, float]:
    norm = float(draws.mean_squared_gradient_norms.mean())
    return {
        "sensitivity": feature_variance(x) * norm,
        "mean_loss": float(draws.mean_losses.mean()),
        "mean_squared_gradient_norm": norm,
    }


def _as_json(analysis: _Analysis, x: np.ndarray) -> dict[str, Any]:
    scan, scales = analysis.scan, []
    for stddev, draws, regime in zip(scan.stddevs, scan.draws, scan.regimes, strict=True):
        scales.append({"stddev": stddev, "regime": regime, "overflow": draws is None})
        if draws is not None:
            estimate = json.loads(analysis.by_scale[stddev].to_json())
            scales[-1] |= {**_means(draws, x), "estimate": estimate}
    return {
        "parameters": analysis.parameters,
        "suggested_range": scan.suggested_range,
        **analysis.own,
        "scales": scales,
        "lambdas": {
            "stddev": analysis.stddev,
            "estimates": [json.loads(estimate.to_json()) for estimate in analysis.by_lambda],
            "sub_gamma": dataclasses.asdict(analysis.fit),
        },
    }


def _advice(scan: ScaleScan) -> str:
    if scan.suggested_range is None:
        return f"gradients are {scan.regimes[0]} at every scale; check the inputs' scaling"
    low, high = scan.suggested_range
    below = "the scan starts there" if scan.regimes[0] == "usable" else "vanishing below"
    above = "the scan ends there" if scan.regimes[-1] == "usable" else "exploding above"
    return f"try stddev from {low:g} ({below}) to {high:g} ({above})"


def _plot_scales(found: Mapping[str, _Analysis], data: str) -> Figure:
    """The sensitivity, the mean loss and the estimate of C, each against the prior's scale."""
    figure = Figure(figsize=(12, 3.9), layout="constrained")
    figure.suptitle(f"Prior scales on {data}: estimates, not certificates")
    sensitivity, loss, estimate = figure.subplots(1, 3, sharex=True)
    for index, (name, analysis) in enumerate(found.items()):
        scan, measured, style = analysis.scan, _draws_by_scale(analysis.scan), f"C{index % 10}"
        stddevs = list(measured)
        sensitivity.plot(scan.stddevs, scan.sensitivities, f"{style}.-", label=name)
        loss.plot(stddevs, [draws.mean_losses.mean() for draws in measured.values()], f"{style}.-")
        _plot_estimates(estimate, stddevs, list(analysis.by_scale.values()), style)
        for (under, own), dashes in zip(analysis.own.items(), (":", "--"), strict=False):
            sensitivity.axhline(own["sensitivity"], color=style, ls=dashes, label=f"its {under}")
            loss.axhline(own["mean_loss"], color=style, ls=dashes)
    sensitivity.axhspan(VANISHING, EXPLODING, color="grey", alpha=0.2, label="usable")
    sensitivity.set_title("Sensitivity to the input")
    edge = sensitivity.get_yaxis_transform()
    sensitivity.text(0.98, VANISHING / 2, "vanishing", transform=edge, ha="right", va="top")
    sensitivity.text(0.02, EXPLODING * 2, "exploding", transform=edge, ha="left", va="bottom")
    sensitivity.legend()
    loss.set_title("Mean loss")
    estimate.set_title("Direct C at λ = √m (hollow: dominated)")
    for axes in figure.axes:
        _finish(axes, "prior standard deviation")
    return figure


def _plot_lambdas(found: Mapping[str, _Analysis], data: str, sample_size: int) -> Figure:
    """The estimate of C against lambda, with its sub-gamma fit."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, (name, analysis) in enumerate(found.items()):
        fit, style = analysis.fit, f"C{index % 10}"
        lams = [estimate.lam for estimate in analysis.by_lambda]
        _plot_estimates(axes, lams, analysis.by_lambda, style)
        label = f"{name}, stddev {analysis.stddev:g}: fit v = {fit.v:.2g}, c = {fit.c:.2g}"
        axes.plot(lams, list(map(fit, lams)), f"{style}--", label=label)
    axes.axvline(math.sqrt(sample_size), color="grey", linestyle=":", label="√m")
    axes.set_title(f"Direct estimate of C on {data} (hollow: one draw dominates)")
    axes.legend()
    _finish(axes, "λ")
    return figure


def _plot_estimates(
    axes: Axes, x: list[float], estimates: list[ComplexityEstimate], colour: str
) -> None:
    values = [estimate.value for estimate in estimates]
    faces = ["white" if estimate.dominated else colour for estimate in estimates]
    axes.plot(x, values, colour, linewidth=1)
    axes.scatter(x, values, s=18, facecolors=faces, edgecolors=colour, zorder=3)


def _finish(axes: Axes, label: str) -> None:
    axes.set(xlabel=label, xscale="log")
    if axes.dataLim.ymax > 0:  # A constant network has nothing to show on a log axis.
        axes.set_yscale("log", nonpositive="mask")
    axes.grid(alpha=0.3)
