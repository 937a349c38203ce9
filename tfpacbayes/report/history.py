"""Plots what `fit` has logged: the terms of the bound, and each layer's KL."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tfpacbayes.bounds.binary_kl import kl_inverse

if TYPE_CHECKING:
    import tf_keras

Logs = Mapping[str, Sequence[float]]
_LAYER = "kl/"
_MOST_LAYERS = 8  # The others share one line.


def plot_history(
    history: tf_keras.callbacks.History | Logs, path: str | os.PathLike[str] | None = None
) -> Figure:
    """Plots the terms of the estimated bound, and the KL of each layer, after each epoch.

    Example:
        plot_history(model.fit(x, y, epochs=20), "history.png")

    Args:
        history: What `fit` returned for a converted model, or its `history` dict.
        path: A file to save it to, whose ending gives the format.

    Returns:
        The matplotlib figure.
    """
    logs = history if isinstance(history, Mapping) else history.history
    if not len(logs.get("bound_estimate", ())):
        raise ValueError(
            "This history has no bound. Pass what fit returned for a model from convert or "
            "learn_prior, after at least one epoch."
        )
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for axes, draw in zip(figure.subplots(1, 2), (bound_terms, kl_by_layer), strict=True):
        axes.set_title(draw(axes, logs))
        legend = axes.legend(
            loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    if path is not None:
        figure.savefig(os.path.expanduser(path))
    return figure


def bound_terms(axes: Axes, logs: Logs) -> str:
    """Three bands that add up to the estimate. Returns a description."""
    error, bound = np.array(logs["error"]), np.array(logs["bound_estimate"])
    confidence = logs.get("confidence_over_n", [0.0])[-1]  # It is the same in each epoch.
    without_kl = [kl_inverse(rate, confidence) if rate >= 0 else rate for rate in error.tolist()]
    bands = {
        "Training error": error,
        "Added for confidence": without_kl - error,
        "Added for the KL": bound - without_kl,
    }
    edges = np.arange(len(error) + 1) + 0.5  # Steps, so that a single epoch shows too.
    heights = [np.append(band, band[-1]) for band in bands.values()]
    colours = ["#5b6573", "#98a1ad", "#e8a87c"]  # Blue is for guarantees.
    axes.stackplot(edges, heights, labels=list(bands), colors=colours, step="post", linewidth=0)
    axes.set(xlim=(0.5, edges[-1]), xlabel="epoch", ylabel="estimated bound")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    return "The terms of the estimated bound"


def kl_by_layer(axes: Axes, logs: Logs) -> str:
    """A line for each of the costliest layers. Returns a description."""
    lines = {k.removeprefix(_LAYER): list(v) for k, v in logs.items() if k.startswith(_LAYER)}
    others = sorted(lines, key=lambda name: -lines[name][-1])[_MOST_LAYERS:]
    if others:
        lines[f"{len(others)} others"] = np.sum([lines.pop(name) for name in others], 0).tolist()
    last = len(logs["error"])
    for name, nats in lines.items():
        axes.plot(range(last - len(nats) + 1, last + 1), nats, marker=".", label=name)
    top = max(10, axes.get_ylim()[1])
    if top > 20 * max([1, *(nats[-1] for nats in lines.values())]):  # It may start at millions.
        axes.set_yscale("symlog", linthresh=1)
    axes.set(ylim=(0, 1.1 * top), xlabel="epoch", ylabel="KL in nats")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    return "The KL of each layer"
