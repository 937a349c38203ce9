"""Trains the user's own network on the training side."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import numpy as np

from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import digest, fingerprints
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph import readout
from tfpacbayes.graph.feature_cache import reading_cache
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.provenance import PublicWeights
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.learners.forecasts import Guesses, balancing_shift, comparable_errors
from tfpacbayes.learners.learned import Learned, Trial
from tfpacbayes.learners.learning_curve import size_without_a_curve
from tfpacbayes.learners.taken import Indices, Taken, gather, hold_out, part, take
from tfpacbayes.learners.values import Units
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.convert import checked_trace
from tfpacbayes.training.front_ends import compute_features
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
_SMALLEST_PROBABILITY = 1e-38


def learn_own_network(
    side: TrainingSide,
    net: KerasModel,
    *,
    public_weights: PublicWeights,
    regression: bool,
    aim: Aim,
    delta: float,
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
        regression: Whether the labels are values.
        aim: What will be certified.
        delta: The probability that the bound may fail, which helps to size the training side.
        trials: How many other learning rates and batch sizes to compare with the usual ones.
        seed: Fixes the initialisation, the order of the batches and the search.
        folder: For checkpoints.
        verbose: As for Keras's `fit`.
    """
    source = checked_trace(net, public_weights, learns_prior=True, regression=regression)
    share = round(_SHARE * side.total)
    size = size_without_a_curve(side, share, aim=aim, regression=regression, delta=delta)
    taken = take(side, size, most_rows=_EXAMPLES_SEEN, seed=seed)
    if regression:
        taken = dataclasses.replace(taken, y=Units.of(taken.y).tame(taken.y))
    x, y = taken.x, taken.y
    rows = len(y) / _SHARE if side.grouped else side.total
    usual = PlainTraining(
        epochs=min(_MAX_EPOCHS, math.ceil(_EXAMPLES_SEEN / len(y))),
        batch_size=32 if rows < _SMALL_DATA else 128,
        learning_rate=_LEARNING_RATE,
        public_weights=public_weights,
        seed=seed,
        # Shifting the logits would need them calibrated, which an arbitrary network's are not.
        class_weight="balanced" if aim.balanced else None,
    )
    examples = digest(fingerprints(x, y))
    settings = [usual, *_others(usual, trials)]
    tried: list[Trial] = []
    if trials and len(y) > 1:
        tried = _search(settings, source, taken, aim, folder, examples)
        usual = settings[int(np.argmin([trial["error"] for trial in tried]))]
    chosen = dataclasses.replace(usual, verbose=verbose)
    network = chosen.trained_copy(source, x, y, folder / "network", examples, _ids(taken.groups))
    return Learned(network, tried)


def _ids(groups: Indices | None) -> GroupIds | None:
    return None if groups is None else groups.astype(np.uint64)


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


def _search(
    settings: list[PlainTraining],
    source: Trace,
    taken: Taken,
    aim: Aim,
    folder: Path,
    examples: str,
) -> list[Trial]:
    """Trains with each of the settings on most of the rows, and validates on the others."""
    cut = max(1, int((1 - _VALIDATION_SHARE) * len(taken.y)))
    kept, held = hold_out(len(taken.y), cut, taken.groups)
    x, y, groups = gather(taken.x, kept), taken.y[kept], _ids(part(taken.groups, kept))
    tried: list[Trial] = []
    guesses: list[Guesses] = []
    for number, training in enumerate(settings):
        values = {"learning_rate": training.learning_rate, "batch_size": training.batch_size}
        tried.append({"id": str(number), "values": {**values}, "error": 1.0, "failure": None})
        try:
            copy = training.trained_copy(source, x, y, folder / f"trial_{number}", examples, groups)
        except DivergedError as error:
            tried[-1]["failure"] = str(error)
            continue
        unseen = gather(taken.x, held)
        compute_features(trace(copy), unseen)
        with reading_cache(source.layers):
            outputs = copy.predict(unseen, batch_size=256, verbose=0)
        if not source.blueprint.regression:
            probabilities = readout.probabilities(outputs, source.blueprint.head)
            outputs = np.log(np.asarray(probabilities, float) + _SMALLEST_PROBABILITY)
        if aim.balanced:  # Guesses are for the classes as they occur.
            outputs -= balancing_shift(np.bincount(taken.y[held], minlength=source.classes))
        guesses.append(Guesses(outputs, taken.y[held], part(taken.groups, held)))
    errors = comparable_errors(guesses, aim, regression=source.blueprint.regression)
    for trial, found in zip([one for one in tried if not one["failure"]], errors, strict=True):
        trial["error"] = found
    return tried
