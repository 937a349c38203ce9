"""The one loop of trials, which is keras-tuner's, and the oracles that propose their values."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import keras_tuner as kt
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial, TrialStatus
from sklearn.exceptions import ConvergenceWarning

from tfpacbayes import storage
from tfpacbayes.errors import CertificationError, DivergedError

Value = str | float | bool  # Of a hyperparameter.
Values = Mapping[str, Value]
RunTrial = Callable[[Trial], dict[str, float]]  # It returns the scores, the objective among them.

FORMAT_VERSION = 1
OBJECTIVE = "bound"
_NO_LIMIT = 2**31


class _Scores(TypedDict, total=False):
    error: float
    bound: float
    kl_over_n: float
    tolerance: float


class TrialResult(_Scores):
    """One trial in plain JSON, with whichever scores it has."""

    id: str
    values: Values
    failure: str | None


class _AbortError(kt.errors.FatalError):
    """Carries its cause past keras-tuner, which would otherwise record it as a failed trial."""


class TrialLoop(BaseTuner):
    """keras-tuner's loop around any function. The stock tuners reject `tf_keras` models."""

    def __init__(self, oracle: kt.Oracle, folder: Path) -> None:
        oracle.verbose = 0
        super().__init__(oracle, directory=str(folder.parent), project_name=folder.name)

    def run_missing_trials(self, run: RunTrial) -> None:
        """Runs trials until the oracle stops.

        A refusal or an OSError ends the search, since no later trial would be sound, or could be
        stored. A new attempt repeats that trial. Any other error fails only its own.
        """
        try:
            BaseTuner.search(self, run)
        except _AbortError as abort:
            raise abort.__cause__ or abort from None

    def run_trial(self, trial: Trial, run: RunTrial) -> dict[str, float]:
        try:
            return run(trial)
        except DivergedError:
            raise
        except (CertificationError, OSError) as error:
            raise _AbortError from error

    def results(self) -> list[TrialResult]:
        """Each one's `id`, `values`, `failure`, `bound`, `error`, `kl_over_n`, any `tolerance`."""
        return [result_of(trial) for trial in self.oracle.trials.values()]


def try_in_order(
    candidates: Sequence[Values], validate: Callable[[int], float]
) -> list[TrialResult]:
    """A search on the training side, where it is free, so nothing of it need be kept.

    Args:
        candidates: The settings of each trial.
        validate: Trains the candidate of this number, and returns its error on held-out rows.
    """
    if not candidates:
        return []

    def run(trial: Trial) -> dict[str, float]:
        try:
            return {"error": validate(int(trial.trial_id))}
        except DivergedError as error:  # keras-tuner would print a traceback.
            trial.message = str(error)
            return {"error": 1.0}

    with tempfile.TemporaryDirectory() as folder:
        loop = TrialLoop(_ListOracle(candidates), Path(folder))
        loop.run_missing_trials(run)
        return loop.results()


def result_of(trial: Trial) -> TrialResult:
    """A trial of keras-tuner's as plain data."""
    names = (*_Scores.__annotations__, "error_bound")
    scores: Any = {
        n: float(trial.metrics.get_last_value(n)) for n in names if trial.metrics.exists(n)
    }
    if "error_bound" in scores:  # A regression's objective may only be a rank.
        scores["bound"] = scores.pop("error_bound")
    failure = trial.message.strip().splitlines()[-1] if trial.message else None
    values = dict(trial.hyperparameters.values)
    return {"id": trial.trial_id, "values": values, "failure": failure, **scores}


class _ListOracle(kt.Oracle):
    def __init__(self, candidates: Sequence[Values]) -> None:
        objective = kt.Objective("error", "min")
        super().__init__(objective, len(candidates), max_consecutive_failed_trials=_NO_LIMIT)
        self._candidates = candidates

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        return {"status": TrialStatus.RUNNING, "values": dict(self._candidates[int(trial_id)])}


class DurableOracle(kt.Oracle):
    """Keeps all trials in one file that is replaced whole; keras-tuner writes many in place."""

    state_path: Path

    def save(self) -> None:
        trials = [trial.get_state() for trial in self.trials.values()]
        record = {"oracle": self.get_state(), "trials": trials}
        storage.write_record(self.state_path, record, version=FORMAT_VERSION)

    def reload(self) -> None:
        if not self.state_path.exists():
            return
        record = storage.read_record(self.state_path, newest=FORMAT_VERSION)
        self.trials = {state["trial_id"]: Trial.from_state(state) for state in record["trials"]}
        state = record["oracle"]
        unfinished = [name for name in state["start_order"] if name not in state["end_order"]]
        for name in unfinished:
            self.trials[name].metrics = Trial(None).metrics
        self.set_state({**state, "ongoing_trials": {}, "retry_queue": unfinished[::-1]})


class _RandomOracle(DurableOracle, kt.oracles.RandomSearchOracle):
    pass


class _HyperbandOracle(DurableOracle, kt.oracles.HyperbandOracle):
    pass


class _BayesianOracle(DurableOracle, kt.oracles.BayesianOptimizationOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Starts at the defaults, and goes at random where the stock oracle would repeat itself."""
        if not self.trials:
            return {"status": TrialStatus.RUNNING, "values": next(_grid(self.get_space(), 0, {}))}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Usual with so few points.
            response: dict[str, Any] = super().populate_space(trial_id)
        if response["values"] and _was_tried(self, response["values"]):
            return dict(kt.oracles.RandomSearchOracle.populate_space(self, trial_id))
        return response


class _GridOracle(DurableOracle, kt.oracles.GridSearchOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Finds its place from the trials, because the stock oracle loses it on resuming."""
        for values in _grid(self.get_space(), 0, {}):
            if not _was_tried(self, values):
                return {"status": TrialStatus.RUNNING, "values": values}
        # A running trial may still widen the space.
        status = TrialStatus.IDLE if self.ongoing_trials else TrialStatus.STOPPED
        return {"status": status, "values": None}


ORACLES: dict[str, type[DurableOracle]] = {
    "random": _RandomOracle,
    "bayesian": _BayesianOracle,
    "hyperband": _HyperbandOracle,
    "grid": _GridOracle,
}


def create_oracle(
    name: str, folder: Path, *, max_trials: int | None, seed: int, **options: object
) -> DurableOracle:
    """The oracle of this name, which keeps its state in `folder`. `options` are keras-tuner's."""
    if name == "bayesian":
        # The stock oracle draws three random points for each dimension, often the whole budget.
        options.setdefault("num_initial_points", max(3, (max_trials or 0) // 3))
    oracle = ORACLES[name](
        objective=kt.Objective(OBJECTIVE, "min"),
        seed=seed + 1,  # keras-tuner takes 0 for no seed.
        max_consecutive_failed_trials=_NO_LIMIT,
        **options,
    )
    oracle.max_trials = max_trials
    oracle.state_path = folder / "oracle.json"
    return oracle


def _was_tried(oracle: kt.Oracle, values: dict[str, Value]) -> bool:
    """A trial ran with the default of any hyperparameter that was found only later."""
    defaults = {entry.name: entry.default for entry in oracle.hyperparameters.space}
    return any(
        values.items() <= {**defaults, **trial.hyperparameters.values}.items()
        for trial in oracle.trials.values()
    )


def _grid(
    hp: kt.HyperParameters, index: int, values: dict[str, Value]
) -> Iterator[dict[str, Value]]:
    """Every way to complete `values` from hyperparameter number `index` on, defaults first."""
    if index == len(hp.space):
        yield values
        return
    entry, hp.values = hp.space[index], values
    if not hp.is_active(entry):
        yield from _grid(hp, index + 1, values)
        return
    for value in dict.fromkeys([entry.default, *entry.values]):
        yield from _grid(hp, index + 1, {**values, entry.name: value})
