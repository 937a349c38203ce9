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
from tfpacbayes.learners.tables.class_names import fit_class_names
from tfpacbayes.learners.tables.features import EncoderFeatures, TableFeatures, most_texts
from tfpacbayes.learners.tables.fine_tuning import fine_tune
from tfpacbayes.learners.tables.kernel import fit_kernel
from tfpacbayes.learners.tables.linear import fit_linear
from tfpacbayes.learners.tables.networks import fit_networks
from tfpacbayes.learners.tables.ngrams import fit_ngrams
from tfpacbayes.learners.tables.problem import ClassProblem, Member, Problem, ValueProblem
from tfpacbayes.learners.tables.thinning import thin
from tfpacbayes.learners.task import LearnedNetwork, LearningTask, TrialRow
from tfpacbayes.learners.validation import MOST_VALIDATED, Fold, HeldOut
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
    "class names": fit_class_names,
}
_FOR_THE_LEARNING_CURVE = (fit_ngrams, fit_networks, fit_class_names)
_MOST_ROWS = 250_000
_MOST_CELLS = 20_000_000
_MANY_ROWS, _CLEARLY_LESS = 4000, 0.95
_SMALLEST_SHARE = 0.01  # A member with less of the blend's weight is left out of the network.
_SHARE_TO_JUDGE, _UNITS_TO_JUDGE = 0.12, 100
_LEAST_GAIN = 1e-4  # Of the loss. Adapters that learned nothing still change its rounding.
_NO_GAIN = (
    "Fine-tuning did not lower the loss on the training side, so the encoder stays frozen. It "
    "usually takes some hundreds of examples."
)


def learn_table(side: TrainingSide, task: LearningTask) -> LearnedNetwork:
    """Learns a blend of MLPs, boosted trees, a kernel machine and a linear model.

    Columns of text add a linear model on their n-grams. Without other columns, it is all. An
    encoder of text adds a head from the classes' names, if they help. Trials try random settings of
    each member in turn. The network is frozen except for its last Dense.
    """
    encoder = EncoderFeatures(task.encoder, task.columns) if task.encoder else None
    most = _most_rows(side, task, encoder)

    def validate(units: int) -> HeldOut:
        problem = _problem(side, task, units, most, encoder, rough=True)
        members = filter(None, (fit(problem) for fit in _FOR_THE_LEARNING_CURVE))
        scores = [member.scores for member in members]
        if scores[1:]:
            scores = [problem.blend(scores).outputs(scores).astype(np.float32)]
        return problem.held_out(scores[0])

    # The matrices are too small for threads to pay, and their number would change the rounding.
    with threadpool_limits(1):
        history = size_training_side(side, task, validate, most)
        if task.has_fixed_classes and side.size < side.total // 2 <= min(most, side.largest):
            side.take(side.total // 2)  # Names flatten the curve's start, and hide its later fall.
        tuned, trials = _fine_tuned(side, task, most, encoder)
        problem = tuned or _problem(side, task, side.size, most, encoder)
        members = _fit_members(problem)
        trials += [_result(problem, kind, member) for kind, member in members.items()]
        trials += _improve(members, problem, task.trials)
        blend = problem.blend([member.scores for member in members.values()])
        # With few rows, a few flipped labels would move the bound. An encoder costs far more.
        if problem.rows > _MANY_ROWS and not encoder:
            members, blend = thin(problem, members, blend)
        network = _assemble(problem, list(members.values()), blend)
    weights = dict(zip(members, blend.weights.tolist(), strict=True))
    outputs = blend.outputs([member.scores for member in members.values()])
    trials.append(TrialRow("blend", weights, problem.error(outputs)))
    if task.inputs:
        network = _with_named_inputs(network, task.inputs)
    remarks = [_NO_GAIN] if task.load_encoder and not tuned else []
    if "class names" in members and problem.outputs < task.classes:
        remarks.append(
            f"The names of the classes help, but {task.classes - problem.outputs} of the "
            f"{task.classes} classes occur only in the counted rows, so the model may not know "
            "them. If the list of classes was fixed before these examples were drawn, give all of "
            "it with --class_names."
        )
    return LearnedNetwork(network, trials, history, remarks)


def _problem(
    side: TrainingSide,
    task: LearningTask,
    units: int,
    most: int,
    encoder: EncoderFeatures | None,
    *,
    rough: bool = False,
    tuned_on: int = 0,
) -> Problem:
    """The first so many units. None of those that the encoder was `tuned_on` validates."""
    extend = encoder.extend if encoder else None
    rows = side.take(units, most_rows=most, seed=task.seed, features=extend)
    features, fold = TableFeatures(rows.x, task, rows.groups, encoder), None
    if tuned_on:
        every = np.arange(len(rows.y))
        held = every[(every if rows.groups is None else rows.groups) >= tuned_on][:MOST_VALIDATED]
        fold = Fold(np.delete(every, held), held)
    kind = ValueProblem if task.regression else ClassProblem
    return kind(features, rows.y, rows.groups, task, rough=rough, fold=fold)


def _fine_tuned(
    side: TrainingSide, task: LearningTask, most: int, frozen: EncoderFeatures | None
) -> tuple[Problem | None, list[TrialRow]]:
    """The problem behind adapters, if they serve a linear head better on units they never saw."""
    size = side.size
    units = size - max(round(_SHARE_TO_JUDGE * size), min(_UNITS_TO_JUDGE, size // 3))
    if not (frozen and task.load_encoder) or units == size:
        return None, []
    tuned = EncoderFeatures(fine_tune(side, task, frozen, units), task.columns)
    problems = [_problem(side, task, size, most, one, tuned_on=units) for one in (frozen, tuned)]
    heads = [head for head in map(fit_linear, problems) if head]
    before, after = (_loss(problems[0], head) for head in heads)
    names = ("frozen encoder", "fine-tuned encoder")
    trials = [_result(problems[0], *pair) for pair in zip(names, heads, strict=True)]
    return problems[1] if after < (1 - _LEAST_GAIN) * before else None, trials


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
