"""The learner for the user's own network."""

from __future__ import annotations

import math

import numpy as np
import tf_keras

from tfpacbayes.data.sample import digest, fingerprints
from tfpacbayes.graph import readout
from tfpacbayes.graph.traced.feature_cache import reading_cache
from tfpacbayes.graph.tracing import trace
from tfpacbayes.learners.labels import LabelScale, balancing_shift
from tfpacbayes.learners.learning_curve import size_without_a_curve
from tfpacbayes.learners.task import LearnedNetwork, LearningTask
from tfpacbayes.learners.validation import HeldOut, best_settings, cut_folds
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.convertible import checked_trace
from tfpacbayes.training.fit.fixed_layers import cache_features, outputs_of
from tfpacbayes.training.priors.plain_training import PlainTraining
from tfpacbayes.training.priors.training_side import TrainingRows, TrainingSide

# Measuring an arbitrary network's learning curve would cost several trainings, so this is fixed.
_SHARE = 0.6
_MAX_EPOCHS = 30
# Large data sets get fewer epochs and larger batches.
_EXAMPLES_SEEN = 600_000
_SMALL_DATA = 10_000
_LEARNING_RATE = 3e-3
_SMALLEST_PROBABILITY = 1e-38


def learn_own_network(side: TrainingSide, task: LearningTask) -> LearnedNetwork | None:
    """Trains a copy of `task.network`, afresh unless its weights are public.

    Trials compare other learning rates and batch sizes with the usual ones.
    """
    if task.network is None:
        return None
    source = checked_trace(
        task.network, task.public_weights, learns_prior=True, regression=task.regression
    )
    size = size_without_a_curve(side, task, usual=round(_SHARE * side.total))
    rows = side.take(size, most_rows=_EXAMPLES_SEEN, seed=task.seed)
    if task.regression:
        rows = rows._replace(y=LabelScale.of(rows.y).tame(rows.y))
    count, identity = len(rows.y), digest(fingerprints(rows.x, rows.y))
    is_small = (count / _SHARE if side.grouped else side.total) < _SMALL_DATA
    candidates = _candidates(task, batch_size=32 if is_small else 128)

    def train(number: int, rows: TrainingRows, name: str, verbose: int = 0) -> tf_keras.Model:
        training = PlainTraining(
            epochs=min(_MAX_EPOCHS, math.ceil(_EXAMPLES_SEEN / count)),
            batch_size=int(candidates[number]["batch_size"]),
            learning_rate=candidates[number]["learning_rate"],
            # Shifting the logits would need them calibrated, which an arbitrary network's are not.
            class_weight="balanced" if task.goal.balanced else None,
            checkpoints=task.checkpoints(name),
            verbose=verbose,
        )
        return training.fit_fresh_copy(source, task.public_weights, rows, identity, task.seed)

    if not task.trials:
        return LearnedNetwork(train(0, rows, "network", task.verbose))
    kept, held = map(rows.select, cut_folds(rows.y, rows.groups, rough=True)[0])
    best, trials = best_settings(
        task,
        candidates,
        lambda number: _predict(train(number, kept, f"trial_{number}"), held, task),
    )
    return LearnedNetwork(train(best, rows, "network", task.verbose), trials)


def _candidates(task: LearningTask, batch_size: int) -> list[dict[str, float]]:
    """The usual settings, and then random ones around them."""
    rng = np.random.default_rng(derive_seed(task.seed, "trials"))
    others = [
        {
            "learning_rate": float(f"{_LEARNING_RATE * 10 ** rng.uniform(-1, 1):.2g}"),
            "batch_size": int(batch_size * rng.choice([0.5, 1, 2])),
        }
        for _ in range(task.trials)
    ]
    return [{"learning_rate": _LEARNING_RATE, "batch_size": batch_size}, *others]


def _predict(network: tf_keras.Model, rows: TrainingRows, task: LearningTask) -> HeldOut:
    source = trace(network)
    cache_features(source, rows.x)
    with reading_cache(source.layers):
        outputs = outputs_of(network, rows.x)
    if not task.regression:
        probabilities = readout.probabilities(outputs, source.blueprint.head)
        outputs = np.log(np.asarray(probabilities, float) + _SMALLEST_PROBABILITY)
    if task.goal.balanced:  # Validation takes outputs for the classes as they occur.
        outputs -= balancing_shift(np.bincount(rows.y, minlength=outputs.shape[1]))
    return HeldOut(outputs, rows.y, rows.groups)
