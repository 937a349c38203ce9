"""The paper's two figures, and one of pruning."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tfpacbayes as pb
from pipelines.macaulay.quadrature import mixture_kl_by_quadrature

_SPIKE_STDDEV = 0.01
_WEIGHTS = (0.99, 0.01)


def divergence_by_mean(path: Path) -> None:
    """Figure 1: one weight's KL against its mean, under a narrow slab and a wide one."""
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    means = np.linspace(-1, 1, 801)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, slab in zip(panels, (0.2, 1.0), strict=True):
        posterior_and_prior = (_SPIKE_STDDEV, _WEIGHTS, (_SPIKE_STDDEV, slab))
        axes.plot(means, pb.bounds.mixture_kl(means, *posterior_and_prior), label="upper bound")
        true_kl = [mixture_kl_by_quadrature(mean, *posterior_and_prior) for mean in means]
        axes.plot(means, true_kl, ":", label="true KL")
        axes.set(title=f"λ₂ = {slab:g}  (λ₁ = 0.01, p₁ = 0.99)", xlabel="posterior mean")
    panels[0].set_ylabel("KL (nats)")
    panels[1].legend()
    figure.savefig(path, dpi=100)


def histograms(before: np.ndarray, after: np.ndarray, path: Path) -> None:
    """Figure 2: the weights' means before and after optimising the bound."""
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    limit = max(np.abs(before).max(), np.abs(after).max())
    panels = figure.subplots(1, 2, sharey=True)
    titles = ("After pre-training", "After optimising the bound")
    for axes, means, title in zip(panels, (before, after), titles, strict=True):
        axes.hist(means, np.linspace(-limit, limit, 162), log=True)
        axes.set(title=title, xlabel="posterior mean")
    panels[0].set_ylabel("weights")
    figure.savefig(path, dpi=100)


def bound_by_weights(bounds: dict[int, float], certified: tuple[int, float], path: Path) -> None:
    """Figure 3: the estimated bound after each stage of pruning, and the one that is certified."""
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*sorted(bounds.items()), strict=True), "o-", label="estimate, after each stage")
    axes.plot(*certified, "*", markersize=13, label="certified, for one network")
    axes.set(xlabel="weights and biases that are not zero", ylabel="error bound", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)
