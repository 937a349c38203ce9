"""Sizes the training side, fits the members on it, and joins them into one network."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import tf_keras
from threadpoolctl import threadpool_limits

from tfpacbayes.data.schema import NamedShapes, has_text
from tfpacbayes.learners.learning_curve import size_training_side
from tfpacbayes.learners.tables.blend import Blend
from tfpacbayes.learners.tables.boosting import fit_boosting
from tfpacbayes.learners.tables.features import EncoderFeatures, TableFeatures, most_texts
from tfpacbayes.learners.tables.kernel import fit_kernel
from tfpacbayes.learners.tables.linear import fit_linear
from tfpacbayes.learners.tables.networks import fit_networks
from tfpacbayes.learners.tables.ngrams import fit_ngrams
from tfpacbayes.learners.tables.problem import ClassProblem, Member, Problem, ValueProblem
from tfpacbayes.learners.task import LearnedNetwork, LearningTask, TrialRow
from tfpacbayes.learners.validation import HeldOut
from tfpacbayes.training.priors.training_side import TrainingSide
from tfpacbayes.tuning.loop import run_in_order

# A new member is a file with one such function, and a line here. Given a generator, it draws its
# settings for a trial. It returns None where it has nothing to read, or does not suit the rows.
FitMember = Callable[[Problem, np.random.Generator | None], Member | None]
MEMBERS: dict[str, FitMember] = {  # In the order in which they are fitted, and trials visit them.
    "n-grams": fit_ngrams,
    "networks": fit_networks,
    "boosting": fit_boosting,
    "kernel": fit_kernel,
    "linear": fit_linear,
}
_FOR_THE_LEARNING_CURVE = (fit_ngrams, fit_networks)
_MOST_ROWS = 250_000
_MOST_CELLS = 20_000_000
_MANY_ROWS, _CLEARLY_LESS = 4000, 0.95
_SMALLEST_SHARE = 0.01  # A member with less of the blend's weight is left out of the network.


def learn_table(side: TrainingSide, task: LearningTask) -> LearnedNetwork:
    """Learns a blend of MLPs, boosted trees, a kernel machine and a linear model.

    Columns of text add a linear model on their n-grams. Without other columns, it is all. Trials
    try random settings of each member in turn. The network is frozen except for its last Dense.
    """
    encoder = EncoderFeatures(task.encoder, task.columns) if task.encoder else None
    extend = encoder.extend if encoder else None
    most = _most_rows(side, task, encoder)

    def problem_for(units: int, *, rough: bool = False) -> Problem:
        rows = side.take(units, most_rows=most, seed=task.seed, features=extend)
        features = TableFeatures(rows.x, task, rows.groups, encoder)
        kind = ValueProblem if task.regression else ClassProblem
        return kind(features, rows.y, rows.groups, task, rough=rough)

    def validate(units: int) -> HeldOut:
        problem = problem_for(units, rough=True)
        members = filter(None, (fit(problem) for fit in _FOR_THE_LEARNING_CURVE))
        scores = [member.scores for member in members]
        if scores[1:]:
            scores = [problem.blend(scores).outputs(scores).astype(np.float32)]
        return problem.held_out(scores[0])

    # The matrices are too small for threads to pay, and their number would change the rounding.
    with threadpool_limits(1):
        history = size_training_side(side, task, validate, most)
        problem = problem_for(side.size)
        members = _fit_members(problem)
        trials = [_result(problem, kind, member) for kind, member in members.items()]
        trials += _improve(members, problem, task.trials)
        scores = [member.scores for member in members.values()]
        blend = problem.blend(scores)
        network = _assemble(problem, list(members.values()), blend)
    weights = dict(zip(members, blend.weights.tolist(), strict=True))
    trials.append(TrialRow("blend", weights, problem.error(blend.outputs(scores))))
    if task.inputs:
        network = _with_named_inputs(network, task.inputs)
    return LearnedNetwork(network, trials, history)


def _most_rows(side: TrainingSide, task: LearningTask, encoder: EncoderFeatures | None) -> int:
    """How many rows the learner can afford."""
    cells = len(task.columns or ()) + (encoder.width if encoder else 0)
    most = min(_MOST_ROWS, _MOST_CELLS // (cells or math.prod(task.input_shape)))
    return min(most, most_texts(side, task)) if has_text(task.columns) else most


def _fit_members(problem: Problem) -> dict[str, Member]:
    """Each kind that suits the rows, at its usual settings."""
    members: dict[str, Member] = {}

    def trees_win() -> bool:
        trees, networks = members.get("boosting"), members.get("networks")
        return bool(
            trees and networks and _loss(problem, trees) < _CLEARLY_LESS * _loss(problem, networks)
        )

    for kind, fit in MEMBERS.items():
        # On many rows the kernel machine is slow. It is smooth, as the networks are, so it adds
        # little where trees clearly beat those.
        if kind == "kernel" and problem.rows > _MANY_ROWS and trees_win():
            continue
        if member := fit(problem, None):
            members[kind] = member
    return members


def _improve(members: dict[str, Member], problem: Problem, trials: int) -> list[TrialRow]:
    """Replaces each member by any of its kind that has random settings and a lower loss."""
    kinds = list(members)

    def run_trial(number: int) -> TrialRow:
        kind = kinds[number % len(kinds)]
        member = MEMBERS[kind](problem, np.random.default_rng([problem.seed, number + 1]))
        assert member is not None
        members[kind] = min(members[kind], member, key=lambda each: _loss(problem, each))
        return _result(problem, f"{kind} {number + 1}", member)

    return run_in_order(trials, run_trial)


def _loss(problem: Problem, member: Member) -> float:
    return problem.loss(member.scores, problem.validated)


def _result(problem: Problem, name: str, member: Member) -> TrialRow:
    return TrialRow(name, member.settings, problem.error(member.scores))


def _assemble(problem: Problem, members: list[Member], blend: Blend) -> tf_keras.Model:
    used = np.flatnonzero(blend.weights >= _SMALLEST_SHARE * blend.weights.sum())
    outputs = [members[index].attach() for index in used]
    joined = tf_keras.layers.Concatenate(trainable=False)(outputs) if used[1:].size else outputs[0]
    output = problem.finish(joined, blend._replace(weights=blend.weights[used]))
    return tf_keras.Model(problem.features.inputs, output)


def _with_named_inputs(network: tf_keras.Model, shapes: NamedShapes) -> tf_keras.Model:
    """A network on joined rows, as one that takes each input by its name."""
    inputs = [tf_keras.Input(shape or (1,), name=name) for name, shape in shapes]
    joined = tf_keras.layers.Concatenate()([tf_keras.layers.Flatten()(x) for x in inputs])
    return tf_keras.Model(inputs, network(joined))
