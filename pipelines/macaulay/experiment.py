"""The paper's table and figures, with every term of the bound paid."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import tf_keras

import tfpacbayes as pb
from pipelines.macaulay import figures, recipe
from pipelines.macaulay.observed_error import measure_error
from pipelines.sparsity import bayesian_layers, share_on_spike
from pipelines.two_classes import two_classes
from tfpacbayes.data.source import Source
from tfpacbayes.storage import write_record

_STEPS_FOR_AN_EPOCH_OF_PRUNING = 2500  # So a short trial run is short throughout.


def run(source: Source, out: Path, method: recipe.MacAulay, *, trials: int, seed: int) -> str:
    """Runs the pipeline in `out`, adds figures, a pruned export and results.json, and tabulates."""
    source = two_classes(source)
    if source.test is None:
        raise ValueError("The table needs MNIST's test files beside its training files.")
    result = pb.pipeline.run(source, method, out=out, trials=trials, seed=seed)
    # The averaged posterior is always the one exported, so nothing is chosen by these figures.
    model, certificate = pb.load(result.export)
    results = {"averaged": _row(certificate, result.test_error, share_on_spike(model))}
    figures.divergence_by_mean(out / "figure1.png")
    before = np.load(result.training / recipe.PRETRAINED)
    figures.histograms(before, kernel_means(model), out / "figure2.png")

    tf_keras.utils.set_random_seed(seed)
    results["pruned"], about_pruning = _pruned(model, source, out, method.steps)
    with np.load(result.training / recipe.LAST_STEP) as stored:
        for variable, name in zip(model.trainable_weights, stored.files, strict=True):
            variable.assign(stored[name])
    last = pb.certify(model, source.train.x, source.train.y)
    test_error = measure_error(model, source.test.x, source.test.y)
    results = {"last": _row(last, test_error, share_on_spike(model)), **results}
    write_record(out / "results.json", results, version=1)
    return f"{result}\n\n{table(results)}\n\n{about_pruning}"


def _pruned(
    model: tf_keras.Model, source: Source, out: Path, steps: int
) -> tuple[dict[str, float], str]:
    """Prunes, certifies one network and exports it. Returns its row, and its size in words."""
    x, y = source.train.x, source.train.y
    epochs = math.ceil(steps / _STEPS_FOR_AN_EPOCH_OF_PRUNING)
    pruned, bounds = pb.prune(model, x, y, epochs=epochs, verbose=0)
    network, certificate = pb.certify_draw(pruned, x, y)
    pb.export(network, certificate, out / "pruned", overwrite=True)
    kept = sum(map(np.count_nonzero, network.get_weights()))
    figures.bound_by_weights(bounds, (kept, certificate.error_bound), out / "figure3.png")
    whole = sum(
        math.prod(layer.mean_and_log_stddev(part)[0].shape)
        for layer in bayesian_layers(model)
        for part in layer.parts
    )
    test_error = np.mean(pb.predict(out / "pruned", source.test.x) != source.test.y)
    widths = "-".join(str(layer.units) for layer in bayesian_layers(pruned)[:-1])
    about = (
        f"The pruned network, FC-{widths}, is in {out / 'pruned'}. Of the "
        f"{whole:,} weights and biases, {kept:,} are not zero, and it stores only those."
    )
    return _row(certificate, float(test_error), 1 - kept / whole), about


def _row(certificate: pb.Certificate, test_error: Any, on_spike: float) -> dict[str, float]:
    return {
        "bound": 1 - certificate.error_bound,
        "train": 1 - certificate.empirical_error,
        "test": 1 - test_error,
        "kl_over_n": certificate.kl / certificate.sample_size,
        "on_spike": on_spike,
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
