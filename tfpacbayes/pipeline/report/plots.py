"""The report's plots, as SVG in data URLs. No name from a model or a data set goes into them."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfpacbayes.pipeline.report.records import Histograms, Scan

_BLUE, _ORANGE = "#2b6cb0", "#c05621"


def curves(history: Mapping[str, list[float]]) -> str:
    """The error, the estimated bound and KL/n after each epoch."""
    figure = Figure(figsize=(10, 3), layout="constrained")
    errors, divergence = figure.subplots(1, 2)
    epochs = range(1, len(history["error"]) + 1)
    errors.plot(epochs, history["bound_estimate"], ".-", color=_ORANGE, label="estimated bound")
    errors.plot(epochs, history["error"], ".-", color=_BLUE, label="training error")
    errors.legend(frameon=False)
    divergence.plot(epochs, history["kl_over_n"], ".-", color=_BLUE)
    for axes, label in ((errors, "error"), (divergence, "KL/n")):
        axes.set(xlabel="epoch", ylabel=label)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _data_url(figure)


def histograms(layer: Histograms) -> str:
    """One kernel's posterior means and standard deviations."""
    figure = Figure(figsize=(10, 2.2), layout="constrained")
    panels = {"mean": layer["means"], "log₁₀ standard deviation": layer["log10_stddevs"]}
    for axes, (label, histogram) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.stairs(histogram["counts"], histogram["edges"], fill=True, color=_BLUE)
        axes.set(xlabel=label, ylabel="weights", yscale="log")
        axes.set_ylim(0.7, max(10, 1.5 * max(histogram["counts"])))
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    return _data_url(figure)


def scan(measured: Scan) -> str:
    """The sensitivity to the input against the scale of a zero-mean prior."""
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    axes.axhspan(
        *measured["usable"], color="grey", alpha=0.2, label="neither vanishing nor exploding"
    )
    axes.plot(measured["stddevs"], np.array(measured["sensitivities"], float), ".-", color=_BLUE)
    axes.set(xlabel="prior standard deviation", ylabel="sensitivity to the input", xscale="log")
    axes.set_yscale("log", nonpositive="mask")
    axes.legend(frameon=False, loc="lower right")
    return _data_url(figure)


def _data_url(figure: Figure) -> str:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
