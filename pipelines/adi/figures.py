"""Draws figures 1 to 7 from the stored cells. A panel whose cells are missing says so."""

from __future__ import annotations

import math
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pipelines.adi import paper, store
from pipelines.adi.datasets import TITLES
from tfpacbayes.complexity import ComplexityEstimate, fit_sub_gamma

_SIGMA = paper.FAVOURITE_STDDEV
_TABLE_C = "C as in the paper's tables"
_PANELS = (("mnist", paper.MLPS), ("fashion", paper.MLPS), ("cifar10", paper.CNNS))


def write(out: pathlib.Path) -> list[pathlib.Path]:
    """Writes adi-figure-N.png for each figure that has any results."""
    prior, trained = store.read_cells(out / "prior"), store.read_cells(out / "training")
    figures = [
        _sub_gamma(prior, [("cifar10", "resnet18"), ("mnist", "linear")]),
        _direct(prior),
        _against_scale(prior, "mean loss under the prior", lambda r: np.mean(r["mean_losses"])),
        _against_scale(prior, "mean squared gradient norm", lambda r: np.mean(r["gradient_norms"])),
        _sub_gamma(prior, [("mnist", name) for name in paper.MLPS[1:]]),
        _both_rates(prior),
        _resnets(prior, trained),
    ]
    paths = []
    for number, figure in enumerate(figures, 1):
        if not any(axes.lines for axes in figure.axes):
            continue
        for axes in figure.axes:
            if axes.lines:
                axes.legend(fontsize=8)
                axes.grid(alpha=0.3)
            else:
                axes.set(xscale="linear", yscale="linear", xticks=[], yticks=[])
                axes.text(0.5, 0.5, "not run", ha="center", transform=axes.transAxes)
        paths.append(out / f"adi-figure-{number}.png")
        figure.savefig(paths[-1], dpi=80)
    return paths


def _figure(columns: int, width: float = 4.2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * columns, 3.6), layout="constrained")
    return figure, figure.subplots(1, columns, squeeze=False)[0]


def _sub_gamma(prior: store.Cells, cells: Sequence[tuple[str, str]]) -> Figure:
    figure, row = _figure(len(cells), 4.2 if len(cells) < 4 else 3.2)
    for axes, (dataset, name) in zip(row, cells, strict=True):
        axes.set(title=f"{name}, {TITLES[dataset]}, σ = {_SIGMA}", xlabel="λ")
        record = prior.get((dataset, name, _SIGMA))
        if record is None:
            continue
        lams = np.geomspace(1, record["m"], 25)
        values = [paper.table_value(record, lam).value for lam in lams]
        # The fit takes estimates. The tables' quantity is eq. 19 with another constant.
        common = {"method": "corollary_2", "sample_size": record["m"], "prior": "", "loss": "nll"}
        fit = fit_sub_gamma(
            ComplexityEstimate(lam=lam, value=value, **common)
            for lam, value in zip(lams, values, strict=True)
        )
        axes.loglog(lams, values, "o", markersize=4, label="estimate")
        axes.loglog(lams, [fit(lam) for lam in lams], label=f"v = {fit.v:.2g}, c = {fit.c:.2g}")
    row[0].set_ylabel(_TABLE_C)
    return figure


def _direct(prior: store.Cells) -> Figure:
    figure, (axes,) = _figure(1, 6.5)
    axes.set(xlabel="λ", ylabel="direct estimate of C")
    axes.set_title(f"MNIST, σ = {_SIGMA}. Dotted: one draw dominates. ×: float32 overflows")
    for index, name in enumerate(paper.MLPS):
        if record := prior.get(("mnist", name, _SIGMA)):
            lams, values, dominated = np.array(record["direct_curve"]).T
            axes.loglog(lams, np.where(dominated, np.nan, values), f"C{index}-", label=name)
            axes.loglog(lams, values, f"C{index}:")
            limit = paper.FLOAT32_EXPONENT / max(record["mean_losses"])
            height = np.exp(np.interp(np.log(limit), np.log(lams), np.log(values)))
            axes.plot(limit, height, f"C{index}x")
    return figure


def _against_scale(prior: store.Cells, label: str, value: Callable[[store.Record], Any]) -> Figure:
    figure, row = _figure(3)
    for axes, (dataset, names) in zip(row, _PANELS, strict=True):
        _lines(axes, prior, dataset, names, value)
        axes.set_title(TITLES[dataset])
    row[0].set_ylabel(label)
    return figure


def _both_rates(prior: store.Cells) -> Figure:
    figure = Figure(figsize=(12.6, 6.4), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    for row, rate, value in ((top, "√m", _at_root_m), (bottom, "m", _at_m)):
        for axes, (dataset, names) in zip(row, _PANELS, strict=True):
            _lines(axes, prior, dataset, names, value)
            axes.set_title(f"{TITLES[dataset]}, λ = {rate}")
            if axes.lines:
                axes.axhline(paper.FLOAT32_EXPONENT, color="grey", ls=":", label="float32's limit")
        row[0].set_ylabel(_TABLE_C)
    return figure


def _resnets(prior: store.Cells, trained: store.Cells) -> Figure:
    figure, (losses, kl, complexity) = _figure(3)
    lengths = {
        f"{r['epochs'] * r['steps_per_epoch']} steps"
        if r["steps_per_epoch"]
        else f"{r['epochs']} epochs"
        for (dataset, _, _), r in trained.items()
        if dataset == "cifar10"
    }
    figure.suptitle(f"{TITLES['cifar10']}; training: {', '.join(sorted(lengths)) or 'not run'}")
    _lines(losses, trained, "cifar10", paper.RESNETS, lambda r: r.get("train_loss", np.nan))
    _lines(losses, trained, "cifar10", paper.RESNETS, lambda r: r.get("test_loss", np.nan), True)
    _lines(kl, trained, "cifar10", paper.RESNETS, lambda r: r.get("kl", np.nan))
    _lines(complexity, prior, "cifar10", paper.RESNETS, _at_root_m)
    losses.set_ylabel("train loss, test loss (dashed)")
    kl.set_ylabel("KL")
    complexity.set_ylabel(f"{_TABLE_C}, λ = √m")
    return figure


def _lines(
    axes: Any,
    cells: store.Cells,
    dataset: str,
    names: Sequence[str],
    value: Callable[[store.Record], Any],
    dashed: bool = False,
) -> None:
    axes.set_xlabel("prior standard deviation σ")
    for index, name in enumerate(names):
        points = [
            (s, value(cells[dataset, name, s]))
            for s in paper.STDDEVS
            if (dataset, name, s) in cells
        ]
        if points := [(stddev, height) for stddev, height in points if height > 0]:
            style = f"C{index}{'x--' if dashed else '.-'}"
            axes.loglog(*zip(*points, strict=True), style, label=None if dashed else name)


def _at_root_m(record: store.Record) -> float:
    return paper.table_value(record, math.sqrt(record["m"])).value


def _at_m(record: store.Record) -> float:
    return paper.table_value(record, record["m"]).value
