"""Our thresholds beside MAPIE's risk control, on the same scores. It needs `pip install mapie`.

Boosted trees learn from half of a CSV file whose last column holds two classes. On the other half,
each side is asked for a recall of the rarer class together with a precision, and the highest such
precision that it grants is reported, in steps of 0.005. Trying them all only measures the two.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from warnings import catch_warnings, simplefilter

import keras
import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from numpy.typing import NDArray
from sklearn import ensemble, model_selection

import tfpacbayes as pb

_PRECISIONS = np.arange(1, 200) / 200
_DELTA = 0.05


def held_out_scores(
    table: pd.DataFrame, seed: int
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The trees' logits of the rarer class, and whether each row is of it."""
    y = (table.iloc[:, -1] == table.iloc[:, -1].value_counts().idxmin()).to_numpy(np.int64)
    x = pd.get_dummies(table.iloc[:, :-1])
    train, held = model_selection.train_test_split(
        np.arange(len(y)), test_size=0.5, random_state=seed
    )
    trees = ensemble.HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    logits = trees.fit(x.iloc[train], y[train]).decision_function(x.iloc[held])
    return logits.astype(np.float32)[:, None], y[held]


def mapie_grants(logits: NDArray[np.float32], y: NDArray[np.int64], targets: list[float]) -> bool:
    """Whether its controller finds a threshold for both targets."""

    def probabilities(logits: NDArray[np.float32]) -> NDArray[np.float32]:
        return 1 / (1 + np.exp(np.hstack([logits, -logits])))

    # Its default, Holm's method, grants nothing once one threshold leaves a precision undefined.
    controller = BinaryClassificationController(
        probabilities,
        ["recall", "precision"],
        targets,
        confidence_level=1 - _DELTA,
        fwer_method="bonferroni",
    )
    return controller.calibrate(logits, y).best_predict_param is not None


def we_grant(logits: NDArray[np.float32], y: NDArray[np.int64], targets: list[float]) -> bool:
    """Whether `certify_holdout` meets both. It also bounds the overall error, at the same delta."""
    net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    measures = [pb.Recall(1, at_least=targets[0]), pb.Precision(1, at_least=targets[1])]
    found = pb.certify_holdout(
        net, logits, y, measures=measures, delta=_DELTA, natural_duplicates=True
    )
    return all(g.meets(target) for g, target in zip(found.guarantees, targets, strict=True))


def highest(grants: Callable[[float], bool]) -> float:
    """By bisection, the highest precision that is granted, or 0."""
    low, high = -1, len(_PRECISIONS)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if grants(float(_PRECISIONS[middle])) else (low, middle)
    return float(_PRECISIONS[low]) if low >= 0 else 0.0


def main() -> None:
    """Prints each side's precision for each seed, and the medians."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.risk_control", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--recall", type=float, default=0.8)
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    scored = [held_out_scores(pd.read_csv(flags.table), seed) for seed in range(flags.seeds)]
    for name, grants in (("MAPIE", mapie_grants), ("tfpacbayes", we_grant)):
        with catch_warnings():
            simplefilter("ignore")  # MAPIE warns of each target that it cannot meet.
            found = [
                highest(lambda p, s=scores, g=grants: g(*s, [flags.recall, p])) for scores in scored
            ]
        each = " ".join(f"{precision:.3f}" for precision in found)
        print(f"{name:<12}median {statistics.median(found):.3f}   by seed: {each}", flush=True)


if __name__ == "__main__":
    main()
