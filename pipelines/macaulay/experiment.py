"""The paper's table and figures, with every term of the bound paid."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import tf_keras

import tfpacbayes as pb
from pipelines.macaulay import figures, recipe
from pipelines.sparsity import bayesian_layers, share_on_spike
from pipelines.two_classes import two_classes
from tfpacbayes.certification.observed_error import measure_error
from tfpacbayes.data.source import Source
from tfpacbayes.storage import write_record


def run(source: Source, out: Path, method: recipe.MacAulay, *, trials: int, seed: int) -> str:
    """Runs the pipeline in `out`, adds both figures and results.json, and returns the table."""
    source = two_classes(source)
    if source.test is None:
        raise ValueError("The table needs MNIST's test files beside its training files.")
    result = pb.pipeline.run(source, method, out=out, trials=trials, seed=seed)
    # The averaged posterior is always the one exported, so nothing is chosen by these figures.
    model, certificate = pb.load(result.export)
    results = {"averaged": _row(model, certificate, result.test_error)}
    figures.divergence_by_mean(out / "figure1.png")
    before = np.load(result.training / recipe.PRETRAINED)
    figures.histograms(before, kernel_means(model), out / "figure2.png")

    tf_keras.utils.set_random_seed(seed)
    with np.load(result.training / recipe.LAST_STEP) as stored:
        for variable, name in zip(model.trainable_weights, stored.files, strict=True):
            variable.assign(stored[name])
    last = pb.certify(model, source.train.x, source.train.y)
    test_error = measure_error(model, source.test.x, source.test.y)
    results = {"last": _row(model, last, test_error), **results}
    write_record(out / "results.json", results, version=1)
    return f"{result}\n\n{table(results)}"


def _row(model: tf_keras.Model, certificate: pb.Certificate, test_error: Any) -> dict[str, float]:
    return {
        "bound": 1 - certificate.error_bound,
        "train": 1 - certificate.empirical_error,
        "test": 1 - test_error,
        "kl_over_n": certificate.kl / certificate.sample_size,
        "on_spike": share_on_spike(model),
    }


def kernel_means(model: tf_keras.Model) -> np.ndarray:
    """The posterior means of all kernels, in one vector."""
    return np.concatenate(
        [np.ravel(layer.kernel_posterior.mean()) for layer in bayesian_layers(model)]
    )


def table(results: dict[str, dict[str, float]]) -> str:
    """The paper's table, in accuracies as there, above ours."""
    lines = [
        "FC-300-100  Accuracy bound  Train accuracy  Test accuracy  KL/N   On the spike",
        "paper       0.768           0.952           0.961          0.129",
    ]
    for name, row in results.items():
        bound = math.floor(row["bound"] * 1000) / 1000
        lines.append(
            f"{name:<12}{bound:<16.3f}{row['train']:<16.3f}{row['test']:<15.3f}"
            f"{row['kl_over_n']:<7.3f}{row['on_spike']:.2%}"
        )
    return "\n".join(lines)
