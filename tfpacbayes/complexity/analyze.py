"""What `tfpacbayes analyze` does: scans prior scales, and writes the results as JSON and plots."""

from __future__ import annotations

import json
import math
import pathlib
import warnings
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tfpacbayes import complexity
from tfpacbayes.complexity import checks
from tfpacbayes.complexity.architectures import build
from tfpacbayes.complexity.scan import EXPLODING, VANISHING
from tfpacbayes.data.source import Source
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.model_file import load_network
from tfpacbayes.readers.sources import read_data

Estimate = dict[str, Any]  # As `ComplexityEstimate.to_json` writes it.
FORMAT_VERSION = 1
_DEFAULT_ARCHITECTURES = ("linear", "mlp2", "mlp4")


class _Measured(TypedDict, total=False):
    sensitivity: float
    mean_loss: float
    mean_squared_gradient_norm: float
    estimate: Estimate


class Scale(_Measured):
    """One prior scale. Where the network overflowed, nothing was measured."""

    stddev: float
    regime: str
    overflow: bool


class LambdaCurve(TypedDict):
    """The estimate of C against lambda at one scale, and the `v`, `c` and `slack` of its fit."""

    stddev: float
    estimates: list[Estimate]
    sub_gamma: dict[str, float]


class NetworkReport(TypedDict):
    """The scan of one network."""

    parameters: int
    suggested_range: tuple[float, float] | None
    scales: list[Scale]
    lambdas: LambdaCurve


class Report(TypedDict):
    """The settings of an analysis, and the scan of each network by its name."""

    format_version: int
    data: str
    sample_size: int
    examples: int
    input_divisor: float
    draws: int
    centered: bool
    seed: int
    networks: dict[str, NetworkReport]


def analyze(
    data: str | Source,
    out: pathlib.Path,
    *,
    seed: int = 0,
    architectures: Sequence[str] = (),
    model: pathlib.Path | None = None,
    centered: bool = False,
    raw: bool = False,
    draws: int = 20,
    examples: int = 2000,
) -> str:
    """Writes analysis.json, scales.png and lambdas.png under `out`, and returns a summary.

    ```python
    print(analyze("mnist", pathlib.Path("runs/analysis"), architectures=["linear", "mlp2"]))
    ```

    Args:
        data: A name for `read_data`, or its result.
        out: The folder for the results.
        seed: Fixes the sample of examples, the initial weights and the draws.
        architectures: Names from `complexity.architectures.NAMES`. With neither these nor a model,
            linear, mlp2 and mlp4 are compared.
        model: A Keras 3 `.keras` file, which is loaded in safe mode.
        centered: Centre the Gaussian prior on each network's own weights instead of zero.
        raw: Leave the inputs unscaled. By default they are divided by their format's range.
        draws: Prior draws at each scale.
        examples: The largest number of training examples to measure.

    Raises:
        ValueError: For data, a model or an option that cannot be used.
        OSError: If `out` cannot be written.
    """
    rng = np.random.default_rng(checks.count("seed", seed, 0))
    examples, draws = checks.count("examples", examples, 2), checks.count("draws", draws, 2)
    source = data if isinstance(data, Source) else read_data(data)
    sample_size = len(source.train.y)
    rows = rng.permutation(sample_size)[:examples]
    divisor = 1.0 if raw else source.value_range or 1.0
    x, y = source.train.x[rows].astype(np.float32) / divisor, source.train.y[rows]
    x = x.reshape(len(x), *(source.image_shape or x.shape[1:]))

    if isinstance(architectures, str):
        architectures = [architectures]
    names = architectures or (_DEFAULT_ARCHITECTURES if model is None else ())
    nets = {name: build(name, x.shape[1:], source.classes, seed=seed) for name in names}
    if model is not None:
        nets[pathlib.Path(model).name] = load_network(pathlib.Path(model))
    inputs = {name: _shaped_for(net, x, source) for name, net in nets.items()}
    out = pathlib.Path(out)
    out.mkdir(parents=True, exist_ok=True)

    report: Report = {
        "format_version": FORMAT_VERSION,
        "data": source.name,
        "sample_size": sample_size,
        "examples": len(x),
        "input_divisor": divisor,
        "draws": draws,
        "centered": centered,
        "seed": seed,
        "networks": {},
    }
    for name, net in nets.items():
        scan = complexity.scan_prior_scales(
            net, inputs[name], y, draws=draws, sample_size=sample_size, centered=centered, seed=seed
        )
        with warnings.catch_warnings():
            # The JSON and the plots mark each dominated estimate.
            warnings.simplefilter("ignore", complexity.DominantDrawWarning)
            report["networks"][name] = _describe(scan, sample_size, int(net.count_params()))
    text = json.dumps(report, indent=1, allow_nan=False)
    (out / "analysis.json").write_text(text + "\n", encoding="utf-8")
    plot_scales(report, out / "scales.png")
    plot_lambdas(report, out / "lambdas.png")
    return _summary(report, out)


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


def _describe(scan: complexity.ScaleScan, sample_size: int, parameters: int) -> NetworkReport:
    scales = []
    for stddev, draws, sensitivity, regime in zip(
        scan.stddevs, scan.draws, scan.sensitivities, scan.regimes, strict=True
    ):
        scale: Scale = {"stddev": stddev, "regime": regime, "overflow": draws is None}
        if draws is not None:
            scale |= {
                "sensitivity": sensitivity,
                "mean_loss": float(draws.mean_losses.mean()),
                "mean_squared_gradient_norm": float(draws.mean_squared_gradient_norms.mean()),
                "estimate": json.loads(draws.direct(math.sqrt(sample_size)).to_json()),
            }
        scales.append(scale)

    # Lambda is varied at the measured scale nearest to the middle of the suggested range.
    middle = np.log(scan.suggested_range or scan.stddevs).mean()
    measured = [(s, d) for s, d in zip(scan.stddevs, scan.draws, strict=True) if d is not None]
    stddev, chosen = min(measured, key=lambda pair: abs(math.log(pair[0]) - middle))
    curve = [chosen.direct(lam) for lam in np.geomspace(1, sample_size, 20)]
    fit = complexity.fit_sub_gamma(curve)
    return {
        "parameters": parameters,
        "suggested_range": scan.suggested_range,
        "scales": scales,
        "lambdas": {
            "stddev": stddev,
            "estimates": [json.loads(estimate.to_json()) for estimate in curve],
            "sub_gamma": {"v": fit.v, "c": fit.c, "slack": fit.slack},
        },
    }


def _summary(report: Report, out: pathlib.Path) -> str:
    centre = "each network's weights" if report["centered"] else "zero"
    divisor = report["input_divisor"]
    scaling = "unscaled" if divisor == 1 else f"divided by {divisor:g}"
    setting = f"{report['draws']} draws a scale, {report['examples']:,} examples, inputs {scaling}"
    lines = [f"Gaussian priors around {centre} on {report['data']}: {setting}."]
    width = max(map(len, report["networks"]))
    for name, network in report["networks"].items():
        first, last = network["scales"][0], network["scales"][-1]
        if network["suggested_range"] is None:
            advice = f"gradients are {first['regime']} at every scale; check the inputs' scaling"
        else:
            low, high = network["suggested_range"]
            below = "the scan starts there" if first["regime"] == "usable" else "vanishing below"
            above = "the scan ends there" if last["regime"] == "usable" else "exploding above"
            advice = f"try stddev from {low:g} ({below}) to {high:g} ({above})"
        lines.append(f"  {name:{width}}  {advice}")
    lines.append("These are estimates and a rule of thumb, not a certificate.")
    lines.append(f"Wrote analysis.json, scales.png and lambdas.png to {out}")
    return "\n".join(lines)


def plot_scales(report: Report, path: pathlib.Path) -> None:
    """The sensitivity, the mean loss and the estimate of C, each against the prior's scale."""
    figure = Figure(figsize=(12, 3.9), layout="constrained")
    figure.suptitle(f"Prior scales on {report['data']}: estimates, not certificates")
    sensitivity, loss, estimate = figure.subplots(1, 3, sharex=True)
    for index, (name, network) in enumerate(report["networks"].items()):
        scales = [scale for scale in network["scales"] if not scale["overflow"]]
        stddevs, style = [scale["stddev"] for scale in scales], f"C{index % 10}"
        sensitivity.plot(stddevs, [s["sensitivity"] for s in scales], f"{style}.-", label=name)
        loss.plot(stddevs, [s["mean_loss"] for s in scales], f"{style}.-")
        _plot_estimates(estimate, stddevs, [s["estimate"] for s in scales], style)
    sensitivity.axhspan(VANISHING, EXPLODING, color="grey", alpha=0.2, label="usable")
    sensitivity.set_title("Sensitivity to the input")
    edge = sensitivity.get_yaxis_transform()
    sensitivity.text(0.98, VANISHING / 2, "vanishing", transform=edge, ha="right", va="top")
    sensitivity.text(0.02, EXPLODING * 2, "exploding", transform=edge, ha="left", va="bottom")
    sensitivity.legend()
    loss.set_title("Mean loss under the prior")
    estimate.set_title("Direct C at λ = √m (hollow: dominated)")
    for axes in figure.axes:
        _finish(axes, "prior standard deviation")
    figure.savefig(path, dpi=80)


def plot_lambdas(report: Report, path: pathlib.Path) -> None:
    """The estimate of C against lambda, with its sub-gamma fit."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, (name, network) in enumerate(report["networks"].items()):
        curve, style = network["lambdas"], f"C{index % 10}"
        lams = np.array([estimate["lam"] for estimate in curve["estimates"]])
        v, c = curve["sub_gamma"]["v"], curve["sub_gamma"]["c"]
        _plot_estimates(axes, lams, curve["estimates"], style)
        label = f"{name}, stddev {curve['stddev']:g}: fit v = {v:.2g}, c = {c:.2g}"
        axes.plot(lams, lams**2 * v / (2 * (1 - lams * c)), f"{style}--", label=label)
    axes.axvline(math.sqrt(report["sample_size"]), color="grey", linestyle=":", label="√m")
    axes.set_title(f"Direct estimate of C on {report['data']} (hollow: one draw dominates)")
    axes.legend()
    _finish(axes, "λ")
    figure.savefig(path, dpi=80)


def _plot_estimates(axes: Axes, x: ArrayLike, estimates: list[Estimate], colour: str) -> None:
    values = [float(estimate["value"]) for estimate in estimates]
    faces = ["white" if estimate["dominated"] else colour for estimate in estimates]
    axes.plot(x, values, colour, linewidth=1)
    axes.scatter(x, values, s=18, facecolors=faces, edgecolors=colour, zorder=3)


def _finish(axes: Axes, label: str) -> None:
    axes.set(xlabel=label, xscale="log")
    if axes.dataLim.ymax > 0:  # A constant network has nothing to show on a log axis.
        axes.set_yscale("log", nonpositive="mask")
    axes.grid(alpha=0.3)
