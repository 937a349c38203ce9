"""Linear models on the n-grams of a table's texts and its other features, merged into one.

For classes they are support vector machines, each class against the rest: a plain one, and one
whose features are scaled by naive Bayes's log-count ratios (Wang and Manning, 2012). For values it
is ridge regression.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from tfpacbayes.learners.tables.features import Floats, frozen_dense
from tfpacbayes.learners.tables.linear import ridge
from tfpacbayes.learners.tables.problem import Member, Problem
from tfpacbayes.training.priors.training_side import Indices

_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_USUAL_PENALTY = 1.0
_MOST_CLASSES_FOR_RATIOS = 20  # With more, they would double the time of a slow fit.
_WORK_FOR_A_SEARCH = 3e7  # Entries × outputs. Beyond it, one fold chooses the penalty.
_SCORE_SCALE = 4  # Brings margins to about the size of logits.


class _Linear(NamedTuple):
    """One kind of model: its penalty, its scores of the validated rows, and its final fit."""

    penalty: float
    scores: Floats
    fit: Callable[[], Floats]


def fit_ngrams(problem: Problem, rng: np.random.Generator | None = None) -> Member | None:
    """Chooses each model's penalty on the folds, and weighs the models by their scores there.

    Args:
        problem: The rows.
        rng: If given, it draws the one penalty to try.
    """
    features = problem.features
    text, width = features.text, features.scaled.shape[1]
    if text is None:
        return None
    # A fine-tuned encoder has learned these rows by heart, which would leave the n-grams nothing.
    used = width - (features.encoded.shape[1] if problem.is_fine_tuned else 0)
    # The other features weigh as much as a text's words.
    shrinking = (np.arange(width) < used).astype(np.float32) / math.sqrt(max(1, used))
    x, served = (
        sparse.hstack([ngrams, features.scaled * shrinking], "csr", np.float64)
        for ngrams in (text.matrix, text.served)
    )
    penalty = _USUAL_PENALTY if problem.rough else None
    if rng is not None:
        penalty = 10 ** rng.uniform(-1.3, 1.7)
    models = {"penalty": _validate(problem, x, served, penalty, ratios=False)}
    if not (problem.regression or problem.outputs > _MOST_CLASSES_FOR_RATIOS):
        models["penalty with ratios"] = _validate(problem, x, served, penalty, ratios=True)
    each = [model.scores for model in models.values()]
    shares = problem.blend(each).weights + 1e-6 if each[1:] else np.ones(1)
    shares = (shares / shares.sum()).astype(np.float32)

    def attach() -> tf.Tensor:
        weights = np.tensordot(shares, [model.fit() for model in models.values()], 1)
        of_text, of_others = np.split(weights[:-1], [text.matrix.shape[1]])
        parts = text.attach(features.inputs, of_text)
        if width:
            parts.append(
                frozen_dense(features.tensors.scaled, of_others * shrinking[:, None], weights[-1])
            )
        total = tf_keras.layers.Add(trainable=False)(parts) if parts[1:] else parts[0]
        return total if width else _add_bias(total, weights[-1])

    settings: dict[str, str | float] = {name: model.penalty for name, model in models.items()}
    return Member(settings, np.tensordot(shares, each, 1).astype(np.float32), attach)


def _add_bias(scores: tf.Tensor, bias: Floats) -> tf.Tensor:
    return frozen_dense(scores, np.eye(len(bias), dtype=np.float32), bias)


def _validate(
    problem: Problem,
    x: sparse.csr_matrix,
    served: sparse.csr_matrix,
    penalty: float | None,
    *,
    ratios: bool,
) -> _Linear:
    """Without a penalty, it walks from the usual one for as long as the validation loss falls."""

    def fit(rows: Indices, penalty: float) -> Floats:
        if problem.regression:
            return ridge(x[rows], problem.targets(rows), problem.weights_of(rows), penalty)
        return _machines(problem, x, rows, penalty, ratios)

    @functools.cache
    def scores(index: int, penalty: float) -> Floats:
        fold = problem.folds[index]
        weights = fit(fold.train, penalty)
        return np.asarray(served[fold.validation] @ weights[:-1] + weights[-1], np.float32)

    def scores_of_folds(folds: int, penalty: float) -> Floats:
        return np.concatenate([scores(index, penalty) for index in range(folds)])

    if penalty is None:
        folds = 1 if x.nnz * problem.outputs > _WORK_FOR_A_SEARCH else len(problem.folds)
        judged = np.concatenate([fold.validation for fold in problem.folds[:folds]])
        penalty = _descend(lambda penalty: problem.loss(scores_of_folds(folds, penalty), judged))
    final = functools.partial(fit, np.arange(problem.rows), penalty)
    return _Linear(penalty, scores_of_folds(len(problem.folds), penalty), final)


def _descend(loss: Callable[[float], float]) -> float:
    start = _PENALTIES.index(_USUAL_PENALTY)
    best = _USUAL_PENALTY
    for way in (_PENALTIES[start + 1 :], _PENALTIES[start - 1 :: -1]):
        for penalty in way:
            if loss(penalty) >= loss(best):
                break
            best = penalty
        if best != _USUAL_PENALTY:
            break
    return best


def _machines(
    problem: Problem, x: sparse.csr_matrix, rows: Indices, penalty: float, ratios: bool
) -> Floats:
    """The kernel, with the bias as its last row. scikit-learn would drop a fold's absent class."""
    x, labels = x[rows], problem.labels[rows]
    weights = np.zeros((x.shape[1] + 1, problem.outputs), np.float32)
    is_pair = problem.outputs == 2
    for number in range(is_pair, problem.outputs):
        inside = labels == number
        if inside.all() or not inside.any():
            weights[-1, number] = 1 if inside.all() else -1
            continue
        scale = _log_count_ratios(x, inside, problem.features.scaled.shape[1]) if ratios else 1
        machine = LinearSVC(C=1 / penalty, dual=True, tol=0.1, max_iter=100, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The folds judge the result.
            machine.fit(
                x.multiply(scale).tocsr() if ratios else x, inside, problem.weights_of(rows)
            )
        weights[:, number] = np.append(machine.coef_[0] * scale, machine.intercept_)
    if is_pair:
        weights = weights[:, 1:] * np.array([-0.5, 0.5], np.float32)
    return _SCORE_SCALE * weights


def _log_count_ratios(x: sparse.csr_matrix, inside: np.ndarray, others: int) -> np.ndarray:
    """How much commoner each n-gram is in a class than outside it, and 1 for the last `others`."""
    counts = [1 + x[rows].getnnz(axis=0)[: x.shape[1] - others] for rows in (inside, ~inside)]
    within, without = (count / count.sum() for count in counts)
    return np.append(np.log(within / without), np.ones(others))
