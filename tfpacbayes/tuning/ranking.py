"""What a search aims at, and how its trials are scored. No certificate depends on any of this."""

from __future__ import annotations

import io
import json
import math
import numbers
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import keras_tuner as kt
import numpy as np
import tf_keras
from keras_tuner.engine.trial import Trial

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.assessment import checked_measures
from tfpacbayes.bounds.measures.measure import Guarantee, Measure
from tfpacbayes.certification.counted_examples import outline
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.errors import CertificationError, DivergedError
from tfpacbayes.tuning.oracles import OBJECTIVE, Value

Aim: TypeAlias = "Measure | str | kt.Objective | list[str | kt.Objective] | None"
Scores: TypeAlias = dict[str, float]
_DECADES = 40  # Every tolerance lies within so many of 1.
_OUR_LOGS = ("error", "val_error", "error_bound", "bound_estimate", "kl_over_n", OBJECTIVE)
_BEST_EPOCH, _BEST_EPOCH_VERSION = "best_epoch.npz", 1


class _Scores(TypedDict, total=False):
    error: float
    bound: float
    kl_over_n: float
    tolerance: float


class TrialResult(_Scores):
    """One trial in plain JSON. `metrics` has the other measures' bounds, and the logs of `fit`."""

    id: str
    values: dict[str, Value]
    failure: str | None
    metrics: Scores


def objective_for(aim: Aim) -> kt.Objective | str | list[kt.Objective | str]:
    """As keras-tuner takes it, which cannot tell the direction of our names."""
    if isinstance(aim, list):
        if any(isinstance(one, Measure) for one in aim):
            raise TypeError("Expected one measure as the objective. Pass the rest as measures=.")
        return list(map(objective_for, aim))
    if aim is None or isinstance(aim, Measure):
        return kt.Objective(OBJECTIVE, "min")
    return kt.Objective(aim, "min") if isinstance(aim, str) and aim in _OUR_LOGS else aim


def measures_for(aim: Aim, measures: Measure | Iterable[Measure]) -> tuple[Measure, ...]:
    """All that is to be certified. One that is the objective comes first."""
    found = checked_measures(measures)
    if isinstance(aim, Measure):
        found = [aim, *(measure for measure in found if measure != aim)]
    return tuple(found)


def guarantees_aimed_at(aim: Aim, inputs: CertificationInputs) -> int:
    """How many of a certificate's first guarantees rank a trial. With none, its error does."""
    by_default = aim is None and not inputs.network.blueprint.regression
    if not (inputs.measures and (by_default or isinstance(aim, Measure))):
        return 0
    sample = outline(inputs.counted.sample, inputs.network.class_names)
    return len(inputs.measures[0].guarantees(sample))


def scores_of(certificate: Certificate, aimed_at: int = 0) -> Scores:
    """A trial's certified figures. `OBJECTIVE` ranks it by the first `aimed_at` guarantees."""
    scores = {
        OBJECTIVE: certificate.error_bound,
        "error_bound": certificate.error_bound,
        "error": certificate.empirical_error,
        "kl_over_n": certificate.kl / certificate.sample_size,
    }
    guarantees = certificate.guarantees
    others = [one for one in guarantees if not one.is_the_error]
    for one in sorted(others, key=lambda one: _loss(one, one.bound)):  # The worst class stays.
        scores[f"{one.measure}_bound"] = one.bound
    if certificate.tolerance is not None:
        scores["tolerance"] = certificate.tolerance
        target = next(one.target for one in guarantees if one.is_the_error)
        if target is not None and certificate.error_bound <= 1 - target:
            # Trials that reach the share rank by their tolerance, ahead of all that do not.
            decades = math.log10(certificate.tolerance) / _DECADES
            scores[OBJECTIVE] = (1 - target) * (1 + decades) / 2
    if aimed_at and not guarantees[0].is_the_error:
        scores[OBJECTIVE] = _rank(guarantees, aimed_at, certificate.error_bound)
    return scores


def _rank(guarantees: Sequence[Guarantee], aimed_at: int, error_bound: float) -> float:
    """Above 1 if a target is missed. Otherwise the worst loss of the first measure without one."""
    shortfalls = [
        _loss(one, one.bound) - _loss(one, one.target)
        for one in guarantees
        if one.target is not None and not one.meets(one.target)
    ]
    if shortfalls:
        return 1 + sum(shortfalls)
    for among in (guarantees[:aimed_at], guarantees):
        # The rare values of a slice count no example, and their bound is 1 in every trial.
        open_ended = [
            one for one in among if one.target is None and (one.count or not one.is_a_slice)
        ]
        if open_ended:
            kind = open_ended[0].measure
            return max(_loss(one, one.bound) for one in open_ended if one.measure == kind)
    return error_bound


def _loss(guarantee: Guarantee, value: float) -> float:
    """A value of its measure, from 0 for the best to 1 for the worst."""
    return 1 - value if guarantee.at_least else value / (guarantee.scale or 1)


def with_objective(
    scores: Scores, objective: kt.Objective, logs: Mapping[str, object], returned: object = None
) -> Scores:
    """Adds the `logs` of `fit`, and what a user's own `fit` `returned`, to the certified scores."""
    if isinstance(returned, tf_keras.callbacks.History):
        last = {name: values[-1] for name, values in returned.history.items()}
        logs = logs or last
    elif isinstance(returned, Mapping):
        logs = {**logs, **returned}
    found = {**_numbers(logs), **scores}
    if isinstance(returned, numbers.Real):
        found[objective.name] = float(returned)
    elif objective.has_value(found):
        found[objective.name] = objective.get_value(found)
    else:
        raise CertificationError(
            f"The objective is not among the scores of a trial, which are: {', '.join(found)}. "
            f"Choose one of them, or compile with its metric and pass validation_data. {objective}"
        )
    if math.isnan(found[objective.name]):
        raise DivergedError(f"The objective {objective.name!r} is NaN.")
    return found


def mean_scores(runs: Sequence[Scores], objective: kt.Objective) -> Scores:
    """Over a trial's executions. Logs of single layers are left out, as Keras renames layers."""
    shared = (name for name in runs[0] if all(name in run for run in runs))
    names = [name for name in shared if not name.startswith("kl/") or name == objective.name]
    return {name: statistics.fmean(run[name] for run in runs) for name in names}


def _numbers(logs: Mapping[str, Any]) -> Scores:
    return {name: float(value) for name, value in logs.items() if np.ndim(value) == 0}


class BestEpoch(tf_keras.callbacks.Callback):
    """As keras-tuner does, keeps the epoch at which the objective was best, if `fit` logs it."""

    def __init__(self, objective: kt.Objective, folder: Path) -> None:
        super().__init__()
        self._objective, self._path = objective, folder / _BEST_EPOCH
        self._best: Scores = {}
        if self._path.exists():  # The trial was interrupted, or goes on from another.
            with np.load(self._path) as stored:
                self._best = json.loads(stored["logs"].item())

    def on_epoch_end(self, epoch: int, logs: Mapping[str, object] | None = None) -> None:
        """Stores the weights, if they are the best so far."""
        found, objective = _numbers(logs or {}), self._objective
        if not objective.has_value(found) or math.isnan(value := objective.get_value(found)):
            return
        if not self._best or objective.better_than(value, objective.get_value(self._best)):
            self._best, file = found, io.BytesIO()
            record = {"format_version": _BEST_EPOCH_VERSION, "logs": json.dumps(found)}
            np.savez(file, *self.model.get_weights(), **record)  # type: ignore[arg-type]
            storage.write_file(self._path, file.getvalue())

    def restore(self, model: tf_keras.Model) -> Scores:
        """Gives the model the weights of any such epoch, and returns its logs."""
        if self._best:
            with np.load(self._path) as stored:
                model.set_weights([stored[f"arr_{i}"] for i in range(len(model.weights))])
        return self._best


def result_of(trial: Trial) -> TrialResult:
    """A trial of keras-tuner's as plain data."""
    metrics = {name: float(trial.metrics.get_last_value(name)) for name in trial.metrics.metrics}
    if "error_bound" in metrics:  # The objective may only be a rank.
        metrics["bound"] = metrics.pop("error_bound")
    scores: Any = {name: metrics.pop(name) for name in _Scores.__annotations__ if name in metrics}
    failure = trial.message.strip().splitlines()[-1] if trial.message else None
    values = dict(trial.hyperparameters.values)
    return {
        "id": trial.trial_id,
        "values": values,
        "failure": failure,
        "metrics": metrics,
        **scores,
    }


def in_words(trial: Trial, objective: kt.Objective) -> str:
    """One line about a trial."""
    result = result_of(trial)
    values = ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in result["values"].items()
    )
    if result["failure"]:
        return f"Trial {result['id']} failed ({values}): {result['failure']}"
    score = f" scores {result['bound']:.4f}" if "bound" in result else ""
    if "tolerance" in result:
        score += f" at a tolerance of {result['tolerance']:.4g}"
    for name, value in result["metrics"].items():
        if name == objective.name or name.endswith("_bound"):
            score += f", {name} {value:.4f}"
    return f"Trial {result['id']}{score} ({values})"
