"""How each cell is computed and stored."""

from __future__ import annotations

import dataclasses
import json
import math
import pathlib
import warnings

import keras
import numpy as np

import tfpacbayes as pb
from pipelines.adi import paper, store, training
from pipelines.adi.datasets import Dataset
from tfpacbayes import complexity
from tfpacbayes.complexity import architectures


def run_prior(
    out: pathlib.Path,
    dataset: str,
    data: Dataset,
    architecture: str,
    stddev: float,
    *,
    draws: int,
    examples: int,
    seed: int,
    filters: int | None = None,
) -> store.Record:
    """Each draw's mean loss and gradient norm, and the library's estimates of C."""
    x, y = (array[:examples] for array in data.train)
    m = len(data.train[1])
    # The class covariances double the cost, so only the paper's favourite scale has them.
    repaired = stddev == paper.FAVOURITE_STDDEV and architecture in paper.MLPS

    def compute() -> store.Record:
        result = complexity.draw_from_prior(
            _build(architecture, data, seed, filters),
            x,
            y,
            prior=pb.Gaussian(stddev),
            draws=draws,
            sample_size=m,
            repaired=repaired,
            seed=seed,
        )
        methods = [result.direct, result.theorem_2, result.corollary_2]
        methods += [result.theorem_2_repaired] if repaired else []
        with warnings.catch_warnings():
            # Each stored estimate carries the same information.
            warnings.simplefilter("ignore", complexity.DominantDrawWarning)
            estimates = [method(math.sqrt(m)) for method in methods]
            curve = [result.direct(lam) for lam in np.geomspace(1, m, 25)]
        return {
            "m": m,
            "feature_variance": float(x.var(axis=0, dtype=np.float64).mean()),
            "mean_losses": result.mean_losses.tolist(),
            "gradient_norms": result.mean_squared_gradient_norms.tolist(),
            "at_root_m": {e.method: json.loads(e.to_json()) for e in estimates},
            "direct_curve": [(e.lam, e.value, e.dominated) for e in curve],
        }

    settings = _settings(dataset, data, architecture, stddev, filters)
    settings |= {"draws": draws, "examples": len(y), "seed": seed}
    return store.ensure_cell(out / "prior", settings, compute)


def run_training(
    out: pathlib.Path,
    dataset: str,
    data: Dataset,
    architecture: str,
    stddev: float,
    recipe: training.Recipe,
    filters: int | None = None,
) -> store.Record:
    """The losses and the KL of one trained posterior."""
    settings = _settings(dataset, data, architecture, stddev, filters) | dataclasses.asdict(recipe)
    checkpoint = store.cell_path(out / "checkpoints", settings).with_suffix(".npz")
    return store.ensure_cell(
        out / "training",
        settings,
        lambda: training.train(
            _build(architecture, data, recipe.seed, filters), data, stddev, recipe, checkpoint
        ),
    )


def _settings(
    dataset: str, data: Dataset, architecture: str, stddev: float, filters: int | None
) -> store.Record:
    found = {
        "dataset": dataset,
        "data": data.digest,
        "architecture": architecture,
        "stddev": stddev,
    }
    return {**found, "filters": filters} if filters else found


def _build(architecture: str, data: Dataset, seed: int, filters: int | None) -> keras.Model:
    shape = data.train[0].shape[1:]
    if not filters:
        return architectures.build(architecture, shape, data.classes, seed=seed)
    parts = {"skip": "noskip" not in architecture, "batch_norm": "nobn" not in architecture}
    return architectures.resnet18(shape, data.classes, filters=filters, seed=seed, **parts)
