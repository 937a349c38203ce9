"""Drives keras-tuner through the trials of a search, and counts what the winner must pay."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import keras
import keras_tuner as kt
import tensorflow as tf
import tf_keras
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial, TrialStatus

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.assessment import checked_measures
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.certification.audit import audit
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError, DivergedError
from tfpacbayes.graph.cache_files import kept_in
from tfpacbayes.training import from_options
from tfpacbayes.training.from_options import Options
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning import accounting, directories, oracles, trials
from tfpacbayes.tuning.experiment import BuildFunction, Experiment, TrainingFunction, metrics_of

_DEFAULT_MAX_TRIALS = 10


class _AbortError(kt.errors.FatalError):
    """Carries its cause past keras-tuner, which would otherwise record it as a failed trial."""


class _Searched(kt.HyperParameters):
    """Values that the data chose. They can be read, but answer no `hp.Choice` or the like."""

    def _retrieve(self, hp: object) -> NoReturn:
        raise CertificationError(
            "A search chose these hyperparameters, and a model from your own function would not "
            "pay for it. Call tuner.build(hp). Or pass hp.copy(), and certify that model with "
            "candidates=tuner.candidates."
        )


class Search(BaseTuner):
    """`Tuner` without the final certificate. The arguments are described there."""

    def __init__(
        self,
        build: BuildFunction,
        *,
        directory: str | os.PathLike[str],
        training: TrainingFunction | None = None,
        oracle: str = "bayesian",
        max_trials: int | None = None,
        max_epochs: int | None = None,
        delta: float = 0.05,
        candidates: int = 1,
        natural_duplicates: bool = False,
        independent: bool = False,
        use: Sequence[str] = (),
        diagnosis: Diagnosis | None = None,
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
        self._experiment = Experiment(
            build=build,
            training=training,
            strategy=distribution_strategy or tf.distribute.get_strategy(),
            seed=int(seed),
            delta=float(delta),
            natural_duplicates=bool(natural_duplicates),
            declared=Declarations(independent=independent, use=use),
        )
        self._declared, self._diagnosis = int(candidates), diagnosis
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
                seed=self._experiment.seed,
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
        self,
        x: GivenInputs,
        y: GivenLabels = None,
        *,
        groups: GivenGroups = None,
        measures: Measure | Iterable[Measure] = (),
        verbose: int = 1,
        **options: object,
    ) -> Certificate | None:
        """Runs the trials that are still missing.

        Args:
            x: The training inputs, or a finite, batched `tf.data.Dataset` of (inputs, labels).
            y: Their labels, unless `x` is a dataset.
            groups: As for `certify`. Trials train on the groups, and are scored by their bound.
                If `build` calls `learn_prior`, give that the same.
            measures: For a regression: `[Within(tolerance)]` seeks the smallest bound for it, and
                `[Within(max_error=0.1)]` the smallest tolerance. The default loss follows it.
            verbose: 1 prints a line for each trial; 2 and 3 add the output of `fit`.
            **options: Arguments of `compile` and `fit` for all trials, such as `epochs`. Each
                trial gets its own copies of the optimiser and the callbacks.

        Returns:
            From a `Tuner`, the certificate of `get_best_models()[0]`; but None in a worker.

        Raises:
            CertificationError: All trials failed, the space cannot be counted, a model cannot be
                certified, the data is doubted, or the directory holds another search.
        """
        from_options.check_options(options)
        self._verbose = verbose
        self._experiment = dataclasses.replace(
            self._experiment,
            groups=groups,
            measures=_for_a_regression(measures),
            diagnosis=self._diagnosis,
        )
        with kept_in(self._folder / trials.FEATURES):
            return self._search(x, y, options)

    def _search(self, x: GivenInputs, y: GivenLabels, options: Options) -> Certificate | None:
        if self._is_worker():
            self._claim(x, y, options)
            self._run_missing_trials(x, y, options)
            return None
        with directories.owned(self._folder):
            space = self._claim(x, y, options)
            self.reload()
            self.oracle.update_space(space)
            self._run_missing_trials(x, y, options)
            for trial in self._failed():
                trial.message = trials.read_failure(self._folder_of(trial.trial_id))
            self.save()
            return self._conclude(self._completed(1)[0], x, y)

    def run_trial(
        self, trial: Trial, x: GivenInputs, y: GivenLabels, options: Options
    ) -> dict[str, float]:
        """Builds, trains and scores one model."""
        try:
            scored = self._train_and_score(trial, x, y, options)
        except DivergedError:
            raise
        except (CertificationError, OSError) as error:
            # No later trial would be sound, or could be stored. A new attempt repeats this one.
            raise _AbortError from error
        return metrics_of(scored)

    def pre_create_trial(self) -> None:
        if self._is_worker():
            time.sleep(0.1)  # keras-tuner's idle workers would ask the chief without a pause.

    def on_trial_end(self, trial: Trial) -> None:
        if trial.message:
            trials.write_failure(self._folder_of(trial.trial_id), trial.message)
        scored = trial if trial.message else self.oracle.get_trial(trial.trial_id)
        super().on_trial_end(trial)
        if self._verbose:
            print(trials.line(scored), flush=True)

    def load_model(self, trial: Trial) -> BayesianModel:
        """The trial's trained model. It remembers what its certificate must pay."""
        folder, shared = self._folder_of(trial.trial_id), self._folder / trials.FRONT_ENDS
        model = trials.load_model(folder, delta=self._experiment.delta, shared=shared)
        return self._priced(model, trial.hyperparameters)

    def build(self, hp: kt.HyperParameters) -> BayesianModel:
        """An untrained model for a trial's hyperparameters. It remembers the search's price."""
        hp = hp.copy()
        return self._priced(self._experiment.built(hp, {}).model, hp)

    def get_best_models(self, num_models: int = 1) -> list[BayesianModel]:
        """The trained models with the smallest bounds, best first."""
        return [self.load_model(trial) for trial in self._completed(num_models)]

    def get_best_hyperparameters(self, num_trials: int = 1) -> list[kt.HyperParameters]:
        """The hyperparameters with the smallest bounds, best first.

        Read them, or pass them to this tuner's `build`. If the search has a price, your own
        function is refused them, because its model would not pay it.
        """
        kind = _Searched if self.candidates > 1 else kt.HyperParameters
        best = self._completed(num_trials)
        return [kind.from_config(trial.hyperparameters.get_config()) for trial in best]

    def results_summary(self, num_trials: int = 10) -> None:
        """Prints the best trials, and every one that failed."""
        print(f"Results in {self._folder}. The scores rank the trials; they are no certificates.")
        for trial in [*self._completed(num_trials), *self._failed()]:
            print(trials.line(trial))

    def results(self) -> list[dict[str, Any]]:
        """Each one's `id`, `values`, `failure`, `bound`, `error`, `kl_over_n`, any `tolerance`."""
        return [trials.result(trial) for trial in self.oracle.trials.values()]

    def save(self) -> None:
        if not self._is_worker():
            self.oracle.save()

    def reload(self) -> None:
        if not self._is_worker() and self.oracle.state_path.exists():
            self.oracle.reload()

    def _priced(self, model: BayesianModel, hp: kt.HyperParameters) -> BayesianModel:
        model.candidates *= self.candidates
        model.scales_moved |= any(map(accounting.is_scale, hp.values))
        return model

    def _conclude(self, winner: Trial, x: GivenInputs, y: GivenLabels) -> Certificate | None:
        return None

    def _run_missing_trials(self, x: GivenInputs, y: GivenLabels, options: Options) -> None:
        try:
            super().search(x, y, options)
        except _AbortError as abort:
            raise abort.__cause__ or abort from None

    def _train_and_score(
        self, trial: Trial, x: GivenInputs, y: GivenLabels, shared_options: Options
    ) -> Certificate:
        hp, folder = trial.hyperparameters, self._folder_of(trial.trial_id)
        model, choices, options = self._experiment.built(hp, shared_options)
        trials.write_choices(folder, choices)  # Its ranges count even if the audit fails.
        design = audit(model).design()
        trials.write_choices(folder, choices, design)
        candidates = self.candidates
        if "tuner/trial_id" in hp.values:  # Hyperband goes on from an earlier trial.
            trials.inherit(self._folder_of(hp.values["tuner/trial_id"]), folder)
        options = {"verbose": max(0, self._verbose - 1), **options}
        checkpoints = folder / trials.CHECKPOINTS
        from_options.train(model, x, y, options, checkpoints, design, self._experiment.groups)
        case = self._experiment.case(model, x, y, candidates)
        score = self._experiment.score(case, design, trial.trial_id)
        trials.save_model(model, folder, shared=self._folder / trials.FRONT_ENDS)
        return score

    def _claim(self, x: GivenInputs, y: GivenLabels, options: Options) -> kt.HyperParameters:
        """Builds the default model, so that mistakes and doubts show before any trial.

        Returns its space.
        """
        hp = kt.HyperParameters()
        experiment = self._experiment
        model, choices, merged = experiment.built(hp, options)
        case = experiment.case(model, x, y, candidates=1)
        self._experiment = dataclasses.replace(experiment, diagnosis=case.diagnosis)
        split = case.network.split
        # The digest of the data covers its groups. What overrides a check changes no score.
        declarations = [experiment.delta, self._declared, experiment.natural_duplicates]
        directories.claim(
            self._folder,
            {
                "data": [case.counted.digest, split and split.to_config()],
                "network and prior": case.network.design(),
                "search space": hp.get_config()["space"],
                "code": [experiment.build, experiment.training],
                "training": [model.optimizer, getattr(model, "loss", None), merged],
                "oracle": self._oracle_settings,
                "seed": experiment.seed,
                "declarations": [*declarations, *experiment.measures],
            },
            candidates=self._declared,
        )
        # The oracle draws from the ranges that this build asked for.
        trials.write_choices(self._folder_of("defaults"), choices)
        return hp

    def _folder_of(self, trial_id: str) -> Path:
        return Path(self.get_trial_dir(trial_id))

    def _completed(self, count: int) -> list[Trial]:
        best = [t for t in self.oracle.get_best_trials(count) if t.status == TrialStatus.COMPLETED]
        if best:
            return best
        failed = self._failed()
        if failed:
            raise CertificationError(
                f"All {len(failed)} trials failed. Correct the cause and start again; a Tuner "
                f"needs overwrite=True for that. The last one ended with:\n{failed[-1].message}"
            )
        raise CertificationError(f"No trial in {self._folder} has finished. Call search first.")

    def _failed(self) -> list[Trial]:
        return [t for t in self.oracle.trials.values() if t.status == TrialStatus.FAILED]


def _for_a_regression(measures: Measure | Iterable[Measure]) -> tuple[Measure, ...]:
    found = tuple(checked_measures(measures))
    if not all(measure.for_regression for measure in found):
        raise ValueError(
            "A search ranks classifiers by their error bound. Leave out measures, and pass them to "
            "certify with get_best_models()[0], which remembers the price of the search."
        )
    return found


def _check_arguments(
    build: object, oracle: str, max_trials: int | None, max_epochs: int | None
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
