"""Trains the user's own network on the training side."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import numpy as np

from tfpacbayes.data.fingerprints import digest, fingerprints
from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph import heads
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.provenance import PublicWeights
from tfpacbayes.graph.tracing import Trace
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.convert import checked_trace
from tfpacbayes.training.learners.learned import Learned, Trial
from tfpacbayes.training.priors.plain_training import PlainTraining
from tfpacbayes.training.priors.training_side import TrainingSide

# Measuring an arbitrary network's learning curve would cost several trainings, so this is fixed.
_SHARE = 0.6
_VALIDATION_SHARE = 0.2  # Of the training side, in a search.
_MAX_EPOCHS = 30
# Large data sets get fewer epochs and larger batches.
_EXAMPLES_SEEN = 600_000
_SMALL_DATA = 10_000
_LEARNING_RATE = 3e-3


def learn_own_network(
    side: TrainingSide,
    net: KerasModel,
    *,
    public_weights: PublicWeights,
    trials: int,
    seed: int,
    folder: Path,
    verbose: int,
) -> Learned:
    """Trains a copy of `net`, afresh unless its weights are public.

    Args:
        side: The examples.
        net: An ordinary network of allowed layers.
        public_weights: Declares that its weights owe nothing to this data.
        trials: How many other learning rates and batch sizes to compare with the usual ones.
        seed: Fixes the initialisation, the order of the batches and the search.
        folder: For checkpoints.
        verbose: As for Keras's `fit`.
    """
    source = checked_trace(net, public_weights, learns_prior=True)
    x, y = side.take(max(1, min(round(_SHARE * side.total), side.largest)))
    usual = PlainTraining(
        epochs=min(_MAX_EPOCHS, math.ceil(_EXAMPLES_SEEN / len(y))),
        batch_size=32 if side.total < _SMALL_DATA else 128,
        learning_rate=_LEARNING_RATE,
        public_weights=public_weights,
        seed=seed,
    )
    examples = digest(fingerprints(x, y))
    settings = [usual, *_others(usual, trials)]
    tried: list[Trial] = []
    if trials:
        for number, training in enumerate(settings):
            tried.append(_trial(number, training, source, x, y, folder, examples))
        usual = settings[int(np.argmin([trial["error"] for trial in tried]))]
    chosen = dataclasses.replace(usual, verbose=verbose)
    return Learned(chosen.trained_copy(source, x, y, folder / "network", examples), tried)


def _others(usual: PlainTraining, count: int) -> list[PlainTraining]:
    rng = np.random.default_rng(derive_seed(usual.seed, "trials"))
    return [
        dataclasses.replace(
            usual,
            learning_rate=float(f"{usual.learning_rate * 10 ** rng.uniform(-1, 1):.2g}"),
            batch_size=int(usual.batch_size * rng.choice([0.5, 1, 2])),
        )
        for _ in range(count)
    ]


def _trial(
    number: int,
    training: PlainTraining,
    source: Trace,
    x: Inputs,
    y: Labels,
    folder: Path,
    examples: str,
) -> Trial:
    values = {"learning_rate": training.learning_rate, "batch_size": training.batch_size}
    trial: Trial = {"id": str(number), "values": {**values}, "error": 1.0, "failure": None}
    cut = max(1, int((1 - _VALIDATION_SHARE) * len(y)))
    try:
        copy = training.trained_copy(source, x[:cut], y[:cut], folder / f"trial_{number}", examples)
    except DivergedError as error:
        return {**trial, "failure": str(error)}
    outputs = copy.predict(x[cut:], batch_size=256, verbose=0)
    right = np.asarray(heads.predicted_labels(outputs, source.blueprint.head)) == y[cut:]
    return {**trial, "error": float(1 - right.mean())}
