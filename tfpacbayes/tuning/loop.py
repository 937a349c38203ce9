"""The one loop of trials, which is keras-tuner's. `Tuner` and the default learners run on it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar

import keras_tuner as kt
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial, TrialStatus

from tfpacbayes.errors import CertificationError, DivergedError

Result = TypeVar("Result")
RunTrial = Callable[..., dict[str, float]]  # From a trial and the arguments of `fit` to its scores.


class _AbortError(kt.errors.FatalError):
    """Carries its cause past keras-tuner, which would otherwise record it as a failed trial."""


class TrialLoop(BaseTuner):
    """keras-tuner's loop around any function. The stock tuners reject `tf_keras` models."""

    def run_missing_trials(self, run: RunTrial, /, *args: object, **kwargs: object) -> None:
        """Runs trials until the oracle stops. Each gets the arguments, by way of `run_trial`."""
        self._run = run
        try:
            BaseTuner.search(self, *args, **kwargs)
        except _AbortError as abort:
            raise abort.__cause__ or abort from None

    def run_trial(self, trial: Trial, *args: object, **kwargs: object) -> dict[str, float]:
        """As in keras-tuner, a subclass may change the arguments before it calls this."""
        try:
            return self._run(trial, *args, **kwargs)
        except Exception as error:
            if self._ends_the_search(error):
                raise _AbortError from error
            raise  # It fails only this trial.

    def _ends_the_search(self, error: Exception) -> bool:
        """Whether no later trial would be sound, or could be stored. A new attempt repeats it."""
        is_refusal = isinstance(error, CertificationError) and not isinstance(error, DivergedError)
        return is_refusal or isinstance(error, OSError)


def run_in_order(count: int, run: Callable[[int], Result]) -> list[Result]:
    """Runs trials by their numbers, on the training side. That is free, so nothing is stored."""
    results: list[Result] = []

    def run_next(trial: Trial) -> dict[str, float]:
        results.append(run(len(results)))
        return {"number": len(results)}

    if not count:
        return results
    # With these set, keras-tuner would join a distributed search that this one is no part of.
    hidden = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith("KERASTUNER_")}
    try:
        with tempfile.TemporaryDirectory() as folder:
            loop = _StrictLoop(_CountingOracle(count), directory=folder)
            loop.run_missing_trials(run_next)
    finally:
        os.environ.update(hidden)
    return results


class _StrictLoop(TrialLoop):
    def _ends_the_search(self, error: Exception) -> bool:
        return True


class _CountingOracle(kt.Oracle):
    def __init__(self, count: int) -> None:
        super().__init__(kt.Objective("number", "max"), max_trials=count)
        self.verbose = 0

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        return {"status": TrialStatus.RUNNING, "values": {}}
