"""Sizes the training side, fits the members on it, and joins them into one network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tf_keras
from threadpoolctl import threadpool_limits

from tfpacbayes.bounds.measures.measure import OVERALL_ERROR
from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.schema import Column, has_text
from tfpacbayes.learners.forecasts import Guesses
from tfpacbayes.learners.learned import Learned, Trial
from tfpacbayes.learners.learning_curve import size_training_side
from tfpacbayes.learners.tables.blend import Blend
from tfpacbayes.learners.tables.boosting import fit_boosting
from tfpacbayes.learners.tables.class_problem import ClassProblem
from tfpacbayes.learners.tables.encoded import Encoded, EncodedFeatures
from tfpacbayes.learners.tables.features import Features
from tfpacbayes.learners.tables.kernel import fit_kernel
from tfpacbayes.learners.tables.linear import fit_linear
from tfpacbayes.learners.tables.networks import fit_networks
from tfpacbayes.learners.tables.ngrams import fit_ngrams
from tfpacbayes.learners.tables.problem import Member, Problem
from tfpacbayes.learners.tables.value_problem import ValueProblem
from tfpacbayes.learners.taken import take
from tfpacbayes.learners.text_features import most_texts
from tfpacbayes.training.priors.training_side import TrainingSide

# In the order in which trials visit them.
_MEMBERS = {
    "n-grams": fit_ngrams,
    "networks": fit_networks,
    "boosting": fit_boosting,
    "kernel": fit_kernel,
    "linear": fit_linear,
}
_MOST_ROWS = 250_000
_MOST_CELLS = 20_000_000
_MANY_ROWS, _CLEARLY_LESS = 4000, 0.95
_SMALLEST_SHARE = 0.01  # A member with less of the blend's weight is left out of the network.


def learn_table(
    side: TrainingSide,
    *,
    input_shape: Sequence[int],
    columns: Sequence[Column] | None,
    classes: int,
    delta: float,
    aim: Aim = OVERALL_ERROR,
    trials: int = 0,
    seed: int = 0,
    encoded: Encoded | None = None,
) -> Learned:
    """Learns a blend of MLPs, boosted trees, a kernel machine and a linear model.

    Columns of text add a linear model on their n-grams. Without other columns, it is all.

    ```python
    learned = learn_table(side, input_shape=(64,), columns=None, classes=10, delta=0.05)
    ```

    Args:
        side: The examples. As many are taken as should give the tightest bound.
        input_shape: The shape of one example, which is flattened.
        columns: The table's columns, or None for a plain array.
        classes: The number of classes, or `NO_CLASSES` if the labels are values.
        delta: The probability that the bound may fail.
        aim: What will be certified.
        trials: How many random settings of the members to try, besides the defaults.
        seed: Fixes the result.
        encoded: A pretrained encoder, whose features `side` adds to the rows.

    Returns:
        A network that gives logits or a value, and is frozen except for its last Dense layer.
    """
    regression, seed = classes == NO_CLASSES, seed % 2**32
    outputs = max(1, classes)
    cells = len(columns) if columns else math.prod(input_shape)
    if encoded:
        cells = len(columns or ()) + encoded.width
    most = min(_MOST_ROWS, _MOST_CELLS // cells)
    if columns and has_text(columns):
        most = min(most, most_texts(side, columns, outputs, seed))

    def pose(units: int, *, rough: bool = False) -> Problem:
        taken = take(side, units, most_rows=most, seed=seed)
        options: dict[str, Any] = {"straight": regression, "outputs": outputs}
        features = (
            EncodedFeatures(taken.x, encoded, input_shape, groups=taken.groups, **options)
            if encoded
            else Features(taken.x, columns, groups=taken.groups, **options)
        )
        given = features, taken.y, taken.groups
        if regression:
            return ValueProblem(*given, aim=aim, seed=seed, rough=rough)
        return ClassProblem(*given, classes=classes, aim=aim, seed=seed, rough=rough)

    def guess(units: int) -> Guesses:
        problem = pose(units, rough=True)
        quick = {"n-grams": fit_ngrams, "networks": fit_networks}
        scores = [quick[kind](problem).scores for kind in _kinds(problem) if kind in quick]
        if scores[1:]:
            scores = [problem.blend(scores).outputs(scores).astype(np.float32)]
        return problem.guesses(scores[0])

    # The matrices are too small for threads to pay, and their number would change the rounding.
    with threadpool_limits(1):
        history = size_training_side(
            side, guess, aim=aim, regression=regression, delta=delta, most=most
        )
        problem = pose(side.size)
        members, tried = _fit_members(problem, trials)
        scores = [member.scores for member in members.values()]
        blend = problem.blend(scores)
        network = _assemble(problem, list(members.values()), blend)
    weights: dict[str, str | float] = dict(zip(members, blend.weights.tolist(), strict=True))
    error = problem.error(blend.outputs(scores))
    tried.append(Trial(id="blend", values=weights, error=error, failure=None))
    return Learned(network, tried, history)


def _kinds(problem: Problem) -> list[str]:
    """The members that have something to read."""
    features = problem.features
    kinds = [k for k in _MEMBERS if (features.text if k == "n-grams" else features.raw.size)]
    return [kind for kind in kinds if kind != "boosting" or features.suits_trees]


def _fit_members(problem: Problem, trials: int) -> tuple[dict[str, Member], list[Trial]]:
    """The best member of each kind, and a record of all."""
    best: dict[str, Member] = {}
    tried: list[Trial] = []

    def loss(member: Member) -> float:
        return problem.loss(member.scores, problem.validated)

    def attempt(kind: str, name: str, rng: np.random.Generator | None) -> None:
        member = _MEMBERS[kind](problem, rng)
        if member:
            error = problem.error(member.scores)
            tried.append(Trial(id=name, values=member.settings, error=error, failure=None))
            best[kind] = min(best.get(kind, member), member, key=loss)

    def trees_win() -> bool:
        trees, networks = best.get("boosting"), best.get("networks")
        return bool(trees and networks and loss(trees) < _CLEARLY_LESS * loss(networks))

    for kind in _kinds(problem):
        # On many rows the kernel machine is slow. It is smooth, as the networks are, so it adds
        # little where trees clearly beat those.
        if not (kind == "kernel" and problem.rows > _MANY_ROWS and trees_win()):
            attempt(kind, kind, None)
    kinds = list(best)
    for trial in range(trials):
        kind = kinds[trial % len(kinds)]
        attempt(kind, f"{kind} {trial + 1}", np.random.default_rng([problem.seed, trial + 1]))
    return best, tried


def _assemble(problem: Problem, members: list[Member], blend: Blend) -> tf_keras.Model:
    used = np.flatnonzero(blend.weights >= _SMALLEST_SHARE * blend.weights.sum())
    outputs = [members[index].attach() for index in used]
    joined = tf_keras.layers.Concatenate(trainable=False)(outputs) if used[1:].size else outputs[0]
    output = problem.finish(joined, blend._replace(weights=blend.weights[used]))
    return tf_keras.Model(problem.features.inputs, output)
