"""Plots of what `analyze` reports. They use no pyplot, so they need no display."""

from __future__ import annotations

import math
import pathlib

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tfpacbayes.analysis.report import Estimate, Report
from tfpacbayes.complexity.scan import EXPLODING, VANISHING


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
