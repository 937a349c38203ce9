"""keras-tuner's oracles, which propose each trial's values, made to survive an interruption."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_tuner as kt
from keras_tuner.engine.trial import Trial, TrialStatus
from sklearn.exceptions import ConvergenceWarning

from tfpacbayes import storage

Value = str | float | bool  # Of a hyperparameter.

FORMAT_VERSION = 1
OBJECTIVE = "bound"
_NO_LIMIT = 2**31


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

    def _record_values(self, trial: Trial) -> None:
        """keras-tuner drops or redraws a name that has a range in each of two scopes."""
        hp = trial.hyperparameters
        active = {entry.name for entry in hp.space if hp.is_active(entry)}
        values = {name: value for name, value in hp.values.items() if name in active}
        super()._record_values(trial)
        hp.values.update(values)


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
    options.setdefault("objective", kt.Objective(OBJECTIVE, "min"))
    options.setdefault("max_consecutive_failed_trials", _NO_LIMIT)
    oracle = ORACLES[name](seed=seed + 1, **options)  # keras-tuner takes 0 for no seed.
    oracle.max_trials, oracle.verbose = max_trials, 0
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
