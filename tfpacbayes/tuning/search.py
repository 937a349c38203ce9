"""Runs the trials of a search, scores each by its bound, and counts what the winner must pay."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import keras_tuner as kt
import tensorflow as tf
import tf_keras
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import TrialStatus

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.case import Case
from tfpacbayes.certification.certify import measure_draws
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.errors import CertificationError, DivergedError
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training import from_options as fitting
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning import accounting, directories, oracles, trials

_DRAWS_FOR_A_SCORE = 30_000
_DEFAULT_MAX_TRIALS = 10


class _AbortError(kt.errors.FatalError):
    """Carries its cause past keras-tuner, which would otherwise record it as a failed trial."""


class Search(BaseTuner):
    """`Tuner` without the final certificate. The arguments are described there."""

    def __init__(
        self,
        build: Callable[[Any], BayesianModel],
        *,
        directory: str | os.PathLike[str],
        training: Callable[[Any], Mapping[str, Any]] | None = None,
        oracle: str = "bayesian",
        max_trials: int | None = None,
        max_epochs: int | None = None,
        delta: float = 0.05,
        candidates: int = 1,
        natural_duplicates: bool = False,
        distribution_strategy: tf.distribute.Strategy | None = None,
        seed: int = 0,
        overwrite: bool = False,
    ) -> None:
        _check_arguments(build, oracle, max_trials, max_epochs)
        check_delta(delta)
        check_count("candidates", candidates, minimum=1)
        check_count("seed", seed, minimum=0)
        if max_trials is None and oracle in ("random", "bayesian"):
            max_trials = _DEFAULT_MAX_TRIALS
        self._build, self._training = build, training or _no_options
        self._strategy = distribution_strategy or tf.distribute.get_strategy()
        self._declared, self._seed, self._delta = int(candidates), int(seed), float(delta)
        self._natural_duplicates = bool(natural_duplicates)
        self._oracle_settings = [oracle, max_epochs]
        self._folder = Path(directory).expanduser().resolve()
        self._verbose = 1
        directories.prepare(self._folder, overwrite=overwrite)
        super().__init__(
            oracles.create(
                oracle,
                self._folder,
                max_trials=max_trials,
                max_epochs=max_epochs or 1,
                seed=self._seed,
            ),
            directory=str(self._folder.parent),
            project_name=self._folder.name,
        )
        self.reload()

    @property
    def candidates(self) -> int:
        """The number of priors that the winner was chosen from, beside the choice of scales."""
        declared = max(self._declared, directories.declared_candidates(self._folder))
        return declared * accounting.candidates(trials.read_choices(self._folder))

    def search(
        self, x: Any, y: Any = None, *, verbose: int = 1, **options: Any
    ) -> Certificate | None:
        """Runs the trials that are still missing.

        Args:
            x: The training inputs, or a finite, batched `tf.data.Dataset` of (inputs, labels).
            y: Their labels, unless `x` is a dataset.
            verbose: 1 prints a line for each trial; 2 and 3 add the output of `fit`.
            **options: Arguments of `compile` and `fit` for all trials, such as `epochs`.

        Returns:
            From a `Tuner`, the certificate of `get_best_models()[0]`; but None in a worker.

        Raises:
            CertificationError: All trials failed, the space cannot be counted, a model cannot be
                certified, or the directory holds another search.
        """
        fitting.check_options(options)
        self._verbose = verbose
        with contextlib.nullcontext() if self._is_worker() else directories.owned(self._folder):
            space = self._claim(x, y, options)
            self.reload()
            if not self._is_worker():
                self.oracle.update_space(space)
            try:
                super().search(x, y, options)
            except _AbortError as abort:
                raise abort.__cause__ or abort from None
            if not self._is_worker():
                for trial in self._failed():
                    trial.message = trials.read_failure(Path(self.get_trial_dir(trial.trial_id)))
                self.save()
                return self._conclude(self._completed(1)[0], x, y)
        return None

    def run_trial(self, trial: Any, x: Any, y: Any, options: Mapping[str, Any]) -> dict[str, float]:
        """Builds, trains and scores one model."""
        try:
            scored = self._train_and_score(trial, x, y, options)
        except DivergedError:
            raise
        except (CertificationError, OSError) as error:
            # No later trial would be sound, or could be stored. A new attempt repeats this one.
            raise _AbortError from error
        return {
            oracles.OBJECTIVE: scored.error_bound,
            "error": scored.empirical_error,
            "kl_over_n": scored.kl / scored.sample_size,
        }

    def pre_create_trial(self) -> None:
        if self._is_worker():
            time.sleep(0.1)  # keras-tuner's idle workers would ask the chief without a pause.

    def on_trial_end(self, trial: Any) -> None:
        if trial.message:
            trials.write_failure(Path(self.get_trial_dir(trial.trial_id)), trial.message)
        scored = trial if trial.message else self.oracle.get_trial(trial.trial_id)
        super().on_trial_end(trial)
        if self._verbose:
            print(trials.line(scored), flush=True)

    def load_model(self, trial: Any) -> BayesianModel:
        """The trial's trained model. It remembers what its certificate must pay."""
        model = trials.load_model(Path(self.get_trial_dir(trial.trial_id)), delta=self._delta)
        model.candidates *= self.candidates
        return model

    def build(self, hp: Any) -> BayesianModel:
        """An untrained model for a trial's hyperparameters. It remembers the search's price."""
        model, _, _ = self._built(hp.copy(), {})
        model.candidates *= self.candidates
        return model

    def get_best_models(self, num_models: int = 1) -> list[BayesianModel]:
        """The trained models with the smallest bounds, best first."""
        return [self.load_model(trial) for trial in self._completed(num_models)]

    def get_best_hyperparameters(self, num_trials: int = 1) -> list[Any]:
        """The hyperparameters with the smallest bounds, best first.

        Pass them to this tuner's `build`. A model from your own function would not know that it
        was searched for, and its certificate would be wrong without `candidates=tuner.candidates`.
        """
        return [trial.hyperparameters for trial in self._completed(num_trials)]

    def results_summary(self, num_trials: int = 10) -> None:
        """Prints the best trials, and every one that failed."""
        print(f"Results in {self._folder}. The scores rank the trials; they are no certificates.")
        for trial in [*self._completed(num_trials), *self._failed()]:
            print(trials.line(trial))

    def results(self) -> list[dict[str, Any]]:
        """Each trial's `id`, `values` and `failure`, and its `bound`, `error` and `kl_over_n`."""
        return [trials.result(trial) for trial in self.oracle.trials.values()]

    def save(self) -> None:
        if not self._is_worker():
            self.oracle.save()

    def reload(self) -> None:
        if not self._is_worker() and self.oracle.state_path.exists():
            self.oracle.reload()

    def _conclude(self, winner: Any, x: Any, y: Any) -> Certificate | None:
        return None

    def _train_and_score(
        self, trial: Any, x: Any, y: Any, options: Mapping[str, Any]
    ) -> Certificate:
        hp, folder = trial.hyperparameters, Path(self.get_trial_dir(trial.trial_id))
        model, choices, merged = self._built(hp, options)
        trials.write_choices(folder, choices)  # Its ranges count even if the audit fails.
        design = audit(model).design()
        trials.write_choices(folder, choices, design)
        candidates = self.candidates
        if "tuner/trial_id" in hp.values:
            trials.inherit(Path(self.get_trial_dir(hp.values["tuner/trial_id"])), folder)
        merged = {"verbose": max(0, self._verbose - 1), **merged}
        fitting.train(model, x, y, merged, folder / trials.CHECKPOINTS, design)
        case = self._case(model, x, y, candidates)
        if case.network.design() != design:
            raise CertificationError(
                "Training changed the prior's design, so the priors cannot be counted. Make the "
                "whole prior in `build`."
            )
        evidence = measure_draws(
            case, _DRAWS_FOR_A_SCORE, derive_seed(self._seed, "score", trial.trial_id)
        )
        trials.save_model(model, folder)
        return case.certificate(evidence)

    def _built(
        self, hp: Any, options: Mapping[str, Any]
    ) -> tuple[BayesianModel, accounting.Choices, dict[str, Any]]:
        # With the same seeds each time, the prior depends on the hyperparameters alone.
        keras.utils.set_random_seed(self._seed)
        tf_keras.utils.set_random_seed(self._seed)
        with self._strategy.scope():
            model, choices = accounting.ask_build(self._build, hp)
            merged = _merged(options, accounting.ask_training(self._training, hp), hp)
        if not isinstance(model, BayesianModel):
            raise CertificationError(
                "Expected `build` to return a model from tfpacbayes.convert or learn_prior, "
                f"received {type(model).__name__}."
            )
        return model, choices, merged

    def _claim(self, x: Any, y: Any, options: Mapping[str, Any]) -> Any:
        """Builds the default model, so that mistakes show before any trial. Returns its space."""
        hp = kt.HyperParameters()
        model, choices, merged = self._built(hp, options)
        case = self._case(model, x, y, candidates=1)
        split = case.network.split
        directories.claim(
            self._folder,
            {
                "data": [case.census.digest, split and split.to_config()],
                "network and prior": case.network.design(),
                "search space": hp.get_config()["space"],
                "code": [self._build, self._training],
                "training": [model.optimizer, getattr(model, "loss", None), merged],
                "oracle": self._oracle_settings,
                "seed": self._seed,
                "declarations": [self._delta, self._declared, self._natural_duplicates],
            },
            candidates=self._declared,
        )
        # The oracle draws from the ranges that this build asked for.
        trials.write_choices(Path(self.get_trial_dir("defaults")), choices)
        return hp

    def _case(self, model: BayesianModel, x: Any, y: Any, candidates: int) -> Case:
        model.learn_class_names(x, y)
        return Case(
            model,
            x,
            y,
            delta=self._delta,
            candidates=candidates,
            prior_fixed=False,
            natural_duplicates=self._natural_duplicates,
        )

    def _completed(self, count: int) -> list[Any]:
        best = [t for t in self.oracle.get_best_trials(count) if t.status == TrialStatus.COMPLETED]
        if best:
            return best
        if failed := self._failed():
            raise CertificationError(
                f"All {len(failed)} trials failed. Correct the cause and start again; a Tuner "
                f"needs overwrite=True for that. The last one ended with:\n{failed[-1].message}"
            )
        raise CertificationError(f"No trial in {self._folder} has finished. Call search first.")

    def _failed(self) -> list[Any]:
        return [t for t in self.oracle.trials.values() if t.status == TrialStatus.FAILED]


def _no_options(hp: Any) -> dict[str, Any]:
    return {}


def _check_arguments(
    build: Any, oracle: str, max_trials: int | None, max_epochs: int | None
) -> None:
    if not callable(build) or isinstance(build, keras.Model | tf_keras.Model):
        raise TypeError(f"Expected a function build(hp), received {type(build).__name__}.")
    if oracle not in oracles.NAMES:
        raise ValueError(f"Expected an oracle in {list(oracles.NAMES)}, received {oracle!r}.")
    if (oracle == "hyperband") != (max_epochs is not None):
        raise ValueError("Give max_epochs with oracle='hyperband', and otherwise epochs to search.")
    for name, value in (("max_trials", max_trials), ("max_epochs", max_epochs)):
        if value is not None:
            check_count(name, value, minimum=1)


def _merged(options: Mapping[str, Any], chosen: Any, hp: Any) -> dict[str, Any]:
    """The trial's own options take precedence, and Hyperband's epochs over both."""
    fitting.check_options(chosen)
    callbacks = [*(options.get("callbacks") or ()), *(chosen.get("callbacks") or ())]
    merged = {**options, **chosen, "callbacks": callbacks}
    if "tuner/epochs" in hp.values:
        merged["epochs"] = hp.values["tuner/epochs"]
    shared: Any = options.get("optimizer")
    if "optimizer" not in chosen and hasattr(shared, "get_config"):
        merged["optimizer"] = type(shared).from_config(shared.get_config())  # One for each trial.
    return merged
