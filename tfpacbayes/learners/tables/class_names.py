"""A linear head on an encoder's features, which starts from those of the classes' names.

Each class is a direction: the sum of its name and its texts, after shrinking the directions in
which texts of one class vary most. A row goes to the class whose direction is nearest.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.learners.tables.features import Floats, frozen_dense
from tfpacbayes.learners.tables.problem import ClassProblem, Member, Problem
from tfpacbayes.training.priors.training_side import Indices

_WORTHS = (1.5, 5.0)  # Of a name, in texts.
_NATS_TO_GAIN = 2.0  # On all validated rows together. Useless names may gain less by chance.
_SHRINKAGE = 3.0  # Added to each variance, in mean variances.
_SCORE_SCALE = 15  # Brings cosines to about the size of logits.
_MOST_ROWS = 20_000  # Beside more, names count for nothing.


def fit_class_names(problem: Problem, rng: np.random.Generator | None = None) -> Member | None:
    """Chooses on the folds how many texts a name is worth.

    Args:
        problem: The rows.
        rng: If given, it draws that worth.

    Returns:
        None without names, or if the same head does about as well without them.
    """
    features = problem.features
    if not isinstance(problem, ClassProblem) or features.names is None or problem.rows > _MOST_ROWS:
        return None
    names = features.names[problem.seen_classes]

    def member(worth: float) -> Member:
        parts = []
        for fold in problem.folds:
            kernel, bias = _head(problem, fold.train, names, worth)
            parts.append(features.encoded[fold.validation] @ kernel + bias)

        def attach() -> tf.Tensor:
            head = _head(problem, np.arange(problem.rows), names, worth)
            return frozen_dense(features.encoded_tensor, *head)

        return Member({"worth of a name": worth}, np.concatenate(parts), attach)

    def loss(one: Member) -> float:
        return problem.loss(one.scores, problem.validated)

    if rng is not None:
        return member(10 ** rng.uniform(-0.5, 1.5))
    best = min(map(member, _WORTHS), key=loss)
    weights = problem.validation_weights
    rows = len(problem.validated) if weights is None else weights[problem.validated].sum()
    return best if rows * (loss(member(0)) - loss(best)) > _NATS_TO_GAIN else None


def _head(
    problem: ClassProblem, rows: Indices, names: Floats, worth: float
) -> tuple[Floats, Floats]:
    """The kernel and the bias. A class with neither texts nor a usable name scores 0."""
    x, members = problem.features.encoded[rows], problem.targets(rows)
    counts = problem.weights_of(rows)
    weighted = members if counts is None else members * counts[:, None]
    # Unless the list was fixed beforehand, only its rows make a class known, also in a fold.
    worths = worth * np.logical_or(problem.has_fixed_classes, members.max(axis=0))[:, None]
    centre = x.mean(axis=0, dtype=float)
    x, names = x - centre, names - centre
    totals = worths + weighted.sum(axis=0)[:, None]
    means = (worths * names + weighted.T @ x) / np.where(totals > 0, totals, 1)
    whitening = _whitening(np.vstack([x - members @ means, (worths > 0) * (names - means)]))
    x, names = x @ whitening, names @ whitening
    directions = _unit(worths * _unit(names) + weighted.T @ _unit(x))
    kernel = _SCORE_SCALE * whitening @ directions.T / (np.linalg.norm(x, axis=1).mean() or 1)
    return kernel.astype(np.float32), (-centre @ kernel).astype(np.float32)


def _whitening(deviations: NDArray[np.floating]) -> NDArray[np.floating]:
    variances, axes = np.linalg.eigh(deviations.T @ deviations)
    return axes / np.sqrt(variances / (variances.mean() or 1) + _SHRINKAGE)


def _unit(vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)
