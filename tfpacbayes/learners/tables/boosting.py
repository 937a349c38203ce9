"""scikit-learn's boosted trees, one model for each fold, copied into a frozen layer."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import sklearn
import tensorflow as tf
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from tfpacbayes.data.anonymity import pool_values
from tfpacbayes.data.groups import FEWEST_ROWS, Owners
from tfpacbayes.layers.table_models import TfKerasRules
from tfpacbayes.learners.tables.features import Floats, frozen_dense
from tfpacbayes.learners.tables.problem import Member, Problem
from tfpacbayes.training.priors.training_side import Indices

_FEWEST_ROWS = 50
_MOST_TREES = 1800  # In all folds. Every prediction sums them all.
_FEWEST_ROUNDS = 30
_FEWEST_TREES, _FEWEST_TREES_FOR_VALUES = 150, 300
_MOST_FEATURES = 100
_MOST_WORK = 8e9  # Trees × rows × features, in one fold.
_DEEPEST = 10
_PATIENCE, _PATIENCE_FOR_VALUES = 12, 25
_ABSENT_SCORE = -10.0


class _Booster(NamedTuple):
    """A fitted model, which reads the features at these positions."""

    model: HistGradientBoostingClassifier | HistGradientBoostingRegressor
    features: Indices


def fit_boosting(problem: Problem, rng: np.random.Generator | None = None) -> Member | None:
    """Boosts until each fold's validation loss stops falling.

    Args:
        problem: The rows.
        rng: If given, it draws the settings.

    Returns:
        None where boosting does not suit the features, has too few rows, or would need too many
        trees: one for each class in each round.
    """
    raw, labels = problem.features.raw, problem.labels
    settings = _settings(problem, rng)
    if settings is None or not problem.features.suits_trees:
        return None
    kind = HistGradientBoostingRegressor if problem.regression else HistGradientBoostingClassifier
    bins = 63 if problem.rows < 2000 else 255
    binned = _round_to_bins(raw, problem.features.owners, bins)
    boosters = []
    for index, fold in enumerate(problem.folds):
        known = fold.validation
        if not problem.regression:
            known = known[np.isin(labels[known], labels[fold.train])]
        if np.ptp(labels[fold.train]) == 0 or len(known) == 0:
            return None
        features = np.arange(raw.shape[1])
        if len(features) > _MOST_FEATURES:
            relevance = np.bincount(problem.features.sources, problem.relevance[index])
            features = np.argsort(-relevance, kind="stable")[:_MOST_FEATURES]
        x = binned[:, features]
        model = kind(
            **settings,
            max_depth=_DEEPEST,
            max_bins=bins,
            early_stopping=True,
            n_iter_no_change=_PATIENCE_FOR_VALUES if problem.regression else _PATIENCE,
            random_state=(problem.seed + index) % 2**32,
        )
        model.fit(
            x[fold.train],
            labels[fold.train],
            problem.weights_of(fold.train),
            X_val=x[known],
            y_val=labels[known],
            sample_weight_val=problem.weights_of(known),
        )
        boosters.append(_Booster(model, features))
    return Member.of_copies(
        dict(settings),
        problem,
        lambda copy, rows: _scores(boosters[copy], raw[rows], problem.outputs),
        lambda copies=None: _attach(boosters[:copies], problem),
    )


def _round_to_bins(raw: Floats, owners: Owners, bins: int) -> Floats:
    """Each feature at the nearest of so many pooled values, between which the thresholds will lie.

    scikit-learn's own would be the values of single rows.
    """
    rounded = raw.copy()
    for column in rounded.T:
        shared = np.nan_to_num(pool_values(column, owners))
        values = np.unique(shared)
        if len(values) > bins:
            values = np.unique(np.quantile(shared, np.linspace(0, 1, bins), method="nearest"))
        column[:] = values[np.searchsorted(values[:-1] / 2 + values[1:] / 2, column)]
    return rounded


def _settings(problem: Problem, rng: np.random.Generator | None) -> dict[str, float] | None:
    trees_in_a_round = 1 if problem.outputs == 2 else problem.outputs
    most_trees = _MOST_TREES // max(3, len(problem.folds))
    if problem.rows < _FEWEST_ROWS or _FEWEST_ROUNDS * trees_in_a_round > most_trees:
        return None
    # Besides its features, a row costs about as much as 30 more.
    tree_work = problem.rows * (min(problem.features.raw.shape[1], _MOST_FEATURES) + 30)
    fewest = _FEWEST_TREES_FOR_VALUES if problem.regression else _FEWEST_TREES
    trees = min(max(fewest, problem.rows / 6), most_trees, _MOST_WORK / tree_work)
    rounds = max(_FEWEST_ROUNDS, int(trees / trees_in_a_round))
    leaves = math.sqrt(problem.rows) / 4
    rate = min(0.25, max(0.1, 10 / rounds))
    settings = {
        "max_iter": rounds,
        "learning_rate": rate,
        "max_leaf_nodes": int(np.clip(leaves, 6, 63)),
        "max_features": 0.4,
        "min_samples_leaf": 10,
        "l2_regularization": 1.0,
    }
    if rng is not None:
        settings["learning_rate"] = rate * 2 ** rng.uniform(-1.5, 1)
        settings["max_leaf_nodes"] = int(np.clip(leaves * 2 ** rng.uniform(-2, 2), 2, 127))
        settings["max_features"] = rng.uniform(0.1, 1)
        settings["min_samples_leaf"] = max(FEWEST_ROWS, int(2 ** rng.uniform(1, 6)))
        settings["l2_regularization"] = 10 ** rng.uniform(-1, 1.5)
    return settings


def _output_classes(booster: _Booster, classes: int) -> tuple[Indices, Floats]:
    """The class that each of the model's outputs raises, and the scores that they are added to."""
    known = getattr(booster.model, "classes_", np.array([0]))  # A value is the only output.
    start = np.full(classes, _ABSENT_SCORE, np.float32)
    start[known] = 0
    return known[1:] if len(known) == 2 else known, start


def _scores(booster: _Booster, raw: Floats, classes: int) -> Floats:
    raised, start = _output_classes(booster, classes)
    scores = np.tile(start, (len(raw), 1))
    decide = getattr(booster.model, "decision_function", booster.model.predict)
    scores[:, raised] += decide(raw[:, booster.features]).reshape(len(raw), -1)
    return scores


def _attach(boosters: list[_Booster], problem: Problem) -> tf.Tensor:
    """The mean of the models' scores."""
    features, rules = problem.features, _RuleSet()
    total = np.zeros(problem.outputs)
    for booster in boosters:
        raised, start = _output_classes(booster, problem.outputs)
        start[raised] += booster.model._baseline_prediction.ravel()
        positions = features.kept[booster.features]
        for trees in booster.model._predictors:
            for output, tree in zip(raised.tolist(), trees, strict=True):
                total[output] += rules.add(tree.nodes, positions, output)
        total += start
    layer, outputs = rules.layer(features.tensors.raw.shape[1])
    kernel = np.eye(problem.outputs, dtype=np.float32)[outputs] / np.float32(len(boosters))
    bias = (total / len(boosters)).astype(np.float32)
    # The trees are scikit-learn's private fields, so the copy is tried on a few rows.
    rows = features.raw[:16]
    inputs = np.zeros((len(rows), features.tensors.raw.shape[1]), np.float32)
    inputs[:, features.kept] = rows
    expected = np.mean([_scores(booster, rows, problem.outputs) for booster in boosters], axis=0)
    if not np.allclose(layer(inputs).numpy() @ kernel + bias, expected, rtol=1e-3, atol=1e-2):
        raise RuntimeError(
            f"scikit-learn {sklearn.__version__} stores its boosted trees in an unknown way. "
            "Install scikit-learn 1.9."
        )
    return frozen_dense(layer(features.tensors.raw), kernel, bias)


class _RuleSet:
    """Gathers trees as the rules of a `Rules` layer. Those that trees share are kept once."""

    def __init__(self) -> None:
        # The position of each (feature, threshold), and by level of each (parent, split, is_left).
        # The first ones have no value, and stay in case no tree splits.
        self._splits = {(0, 0.0): 0}
        self._levels = [{(0, 0, False): 0}]
        self._values: list[tuple[int, int, int, float]] = []  # Level, position, output and value.

    def add(self, tree: NDArray[np.void], positions: Indices, output: int) -> float:
        """Adds a tree, and returns its value for a row that meets none of its rules."""
        # Rounded down, a float32 threshold splits float32 values exactly as the float64 one does.
        threshold = tree["num_threshold"].astype(np.float32)
        too_high = threshold > tree["num_threshold"]
        threshold[too_high] = np.nextafter(threshold[too_high], np.float32(-np.inf))
        tests = list(zip(positions[tree["feature_idx"]].tolist(), threshold.tolist(), strict=True))
        is_leaf, values, left, right = (
            tree[name].tolist() for name in ("is_leaf", "value", "left", "right")
        )

        def visit(node: int, level: int, parent: int) -> float:
            if is_leaf[node]:
                return float(values[node])
            split = self._splits.setdefault(tests[node], len(self._splits))
            if level == len(self._levels):
                self._levels.append({})
            rules = self._levels[level]

            def rule(child: int) -> int:
                return rules.setdefault((parent, split, child == left[node]), len(rules))

            # One side's value is the node's own, so a leaf on that side needs no rule.
            other, usual = sorted((left[node], right[node]), key=is_leaf.__getitem__)
            value = visit(usual, level + 1, 0 if is_leaf[usual] else rule(usual))
            more = visit(other, level + 1, rule(other)) - value
            self._values.append((level, rule(other), output, more))
            return value

        return visit(0, 0, 0)

    def layer(self, width: int) -> tuple[TfKerasRules, Indices]:
        """The layer for rows of this width, and the output that each of its units raises."""
        sizes, splits = list(map(len, self._levels)), len(self._splits)
        level, position, output, value = map(
            np.array, zip(*self._values or [(0,) * 4], strict=True)
        )
        outputs, unit = np.unique(output, return_inverse=True)
        values = np.zeros((sum(sizes), len(outputs)))
        np.add.at(values, (np.cumsum([0, *sizes])[level] + position, unit), value)
        feature, threshold = np.array(list(self._splits)).T
        parent, split, is_left = np.array([rule for rules in self._levels for rule in rules]).T
        layer = TfKerasRules(units=len(outputs), splits=splits, levels=sizes, trainable=False)
        layer(tf.zeros([1, width]))
        layer.set_weights([feature, threshold[:, None], parent, split + splits * is_left, values])
        return layer, outputs
