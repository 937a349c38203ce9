"""Compares priors and objectives on one task, by the package's public names alone."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import tfpacbayes as pb

BATCH_SIZE = 250

# Each layer learns its prior's numbers from these starts, so that no row was tuned by hand.
TWO = {"weights": [0.9, 0.1], "stddevs": [0.05, 0.5], "learn_scales": True}
PRIORS = {
    "Gaussian at the start": pb.Gaussian(),
    "Gaussian at zero": pb.Gaussian(zero_mean=True),
    "Laplace": pb.Laplace(),
    "Two scales": pb.Mixture(**TWO),
    "Two scales, by unit": pb.Mixture(**TWO, group="unit"),
    "Two scales, by input": pb.Mixture(**TWO, group="input"),
    "Three shared means": pb.Mixture(
        [0.02, 0.96, 0.02], [0.05, 0.05, 0.05], means=[-0.2, 0, 0.2], learn_scales=True
    ),
    "Horseshoe, by unit": pb.Horseshoe(0.05, group="unit", learn_scales=True),
}
LOSSES = {
    "Quadratic": pb.PacBayesLoss(objective="quadratic"),
    "PAC-Bayes-λ, λ = 1": pb.PacBayesLoss(objective="lambda", lam=1),
    "Catoni, λ = n": pb.PacBayesLoss(objective="catoni"),
    "McAllester": pb.PacBayesLoss(objective="mcallester"),
    "Our own: risk + 2 KL/n": pb.PacBayesLoss(objective=lambda risk, kl, n: risk + 2 * kl / n),
    "Cross-entropy": pb.PacBayesLoss(surrogate="cross_entropy"),
    "Bounded cross-entropy": pb.PacBayesLoss(surrogate="bounded_cross_entropy"),
}
# Every prior under the default loss, and every other loss under the default prior.
ROWS = [
    *(("prior", name, prior, pb.PacBayesLoss()) for name, prior in PRIORS.items()),
    *(("loss", name, pb.Gaussian(), loss) for name, loss in LOSSES.items()),
]


def measure(
    prior: Any, loss: pb.PacBayesLoss, x: np.ndarray, y: np.ndarray, *, epochs: int, candidates: int
) -> dict[str, float]:
    """Trains 784-32-2 and certifies it; under a prior around zero, also after pruning."""
    layers = keras.layers
    pixels = [keras.Input(x.shape[1:]), layers.Rescaling(1 / 255), layers.Flatten()]
    net = keras.Sequential([*pixels, layers.Dense(32, "relu"), layers.Dense(2)])
    model = pb.convert(net, prior=prior)
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * math.ceil(len(x) / BATCH_SIZE))
    model.compile(keras.optimizers.Adam(rate), loss)
    model.fit(x, y, epochs=epochs, batch_size=BATCH_SIZE, verbose=0)
    certificate = pb.certify(model, x, y, candidates=candidates, progress=False)
    terms = {
        "bound": certificate.error_bound,
        "error": certificate.empirical_error,
        "kl": certificate.kl,
        "selection": certificate.selection_nats,
    }
    if prior == pb.Gaussian():
        return terms
    pruned, _ = pb.prune(
        model, x, y, epochs=math.ceil(epochs / 5), batch_size=BATCH_SIZE, verbose=0
    )
    small = pb.certify(pruned, x, y, candidates=candidates, progress=False)
    kept = sum(int(np.sum(weight)) for weight in pruned.weights if "mask" in weight.name)
    return {**terms, "pruned": small.error_bound, "units": pruned.layers[-2].units, "kept": kept}


def plot(runs: pd.DataFrame, path: Path) -> None:
    """Each run's bound, and the training error that it starts from."""
    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True)
    titles = {"prior": "Priors, under the default loss", "loss": "Losses, under the default prior"}
    for axes, (varied, title) in zip(panels, titles.items(), strict=True):
        rows = runs[runs.varied == varied]
        axes.plot(rows.error, rows.name, "|", color="grey", label="training error")
        axes.plot(rows.bound, rows.name, "o", alpha=0.6, label="certified bound")
        axes.plot(rows.pruned, rows.name, "x", label="after pruning")
        axes.axvline(runs[runs.name == ROWS[0][1]].bound.median(), ls=":", label="both defaults")
        axes.set(title=title, xlim=(0, 1.05 * runs[["bound", "pruned"]].max(axis=None)))
        axes.invert_yaxis()
        axes.grid(alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=100)


def study(x: np.ndarray, y: np.ndarray, out: Path, *, epochs: int, seeds: int) -> pd.DataFrame:
    """Writes runs.csv and study.png, and returns each row's medians."""
    out.mkdir(parents=True, exist_ok=True)
    # The loss is free. To pick the best bound is to choose a prior, a seed and whether to prune.
    found, candidates = [], len(PRIORS) * seeds * 2
    for seed in range(seeds):
        for varied, name, prior, loss in ROWS:
            keras.utils.set_random_seed(seed)
            terms = measure(prior, loss, x, y, epochs=epochs, candidates=candidates)
            found.append({"varied": varied, "name": name, "seed": seed, **terms})
            runs = pd.DataFrame(found)
            runs.to_csv(out / "runs.csv", index=False)
            print(f"{name}, seed {seed}: {terms['bound']:.4f}", flush=True)
    plot(runs, out / "study.png")
    return runs.drop(columns=["varied", "seed"]).groupby("name", sort=False).median()
