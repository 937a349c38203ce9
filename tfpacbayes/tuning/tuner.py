"""A search for the smallest bound, which ends in a certificate that pays for it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import time
import types
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import keras
import keras_tuner as kt
import tensorflow as tf
import tf_keras
from keras_tuner.engine.trial import Trial, TrialStatus

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.certification.audit import audit
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.traced.cache_files import kept_in
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training import checkpoints
from tfpacbayes.training.checkpoints import Options
from tfpacbayes.training.fit.arguments import as_list
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning import accounting, board, ranking
from tfpacbayes.tuning.accounting import Build, Choices, SpaceRules, design_of
from tfpacbayes.tuning.experiment import Experiment, FitCall, vary_training
from tfpacbayes.tuning.folder import SearchFolder
from tfpacbayes.tuning.loop import TrialLoop
from tfpacbayes.tuning.oracles import ORACLES, DurableOracle, create_oracle
from tfpacbayes.tuning.ranking import Scores
from tfpacbayes.tuning.search_data import SearchData, described
from tfpacbayes.tuning.searched_values import SearchedValues

_DEFAULT_MAX_TRIALS = 10
_DRAWS_FOR_A_SCORE = 30_000


class Tuner(TrialLoop):
    """Searches for the model with the smallest bound, and certifies it with the search paid for.

    It is a keras-tuner tuner. By default its objective is the bound, so it needs no validation set.

    Example:
        def build(hp):
            net = make_net(hp.Choice("units", [32, 64]))
            return pb.convert(net, prior=pb.tuning.gaussian(hp))

        tuner = pb.Tuner(build, directory="runs/search", max_trials=10)
        certificate = tuner.search(x, y, epochs=20, batch_size=128)
        pb.export(tuner.get_best_models()[0], certificate, "saved_models/mine")

    Args:
        build: Takes keras-tuner's `hp`, and returns a model from `convert` or `learn_prior`. The
            winner pays for the whole space that `build` asks for, so that must be finite. All of
            Keras's random seeds are reset before each call.
        directory: Where the trials are kept. The same search resumes from it.
        training: Takes `hp`, and returns a dict of arguments for `compile` and `fit`. They
            concern only the posterior, so these hyperparameters are free and may be continuous.
            By default a model that is not compiled gets Adam and `PacBayesLoss()`.
        objective: A measure to certify and aim at, such as `Recall("fraud")`; "bound", for the
            error; or as in keras-tuner a log of `fit`, such as "val_accuracy". By default it is
            the first of a classifier's `measures`, or else the bound.
        oracle: "bayesian", "random", "grid" or "hyperband".
        max_trials: By default 10, or as many as a grid or Hyperband has. Raise it to go on.
        max_epochs: For "hyperband", the most epochs of one model.
        executions_per_trial: How often each prior is trained, with other noise. The scores are
            averaged, and the best model is kept. That costs the bound nothing.
        delta: The probability that the certificate fails.
        candidates: The number of designs that the data helped to choose from outside this search.
        natural_duplicates: As for `certify`.
        independent: As for `certify`. The data is checked once, before the first trial.
        use: As for `certify`.
        diagnosis: As for `certify`.
        distribution_strategy: A `MirroredStrategy` to train each trial under.
        seed: Fixes the search, the priors and the draws.
        overwrite: Whether to discard an earlier search in `directory`.
    """

    # What the classes with keras-tuner's own names add.
    _rules = SpaceRules()
    _oracle_options: Options = types.MappingProxyType({})

    def __init__(
        self,
        build: Callable[[kt.HyperParameters], BayesianModel],
        *,
        directory: str | os.PathLike[str],
        training: Callable[[kt.HyperParameters], Options] | None = None,
        objective: ranking.Aim = None,
        oracle: str = "bayesian",
        max_trials: int | None = None,
        max_epochs: int | None = None,
        executions_per_trial: int = 1,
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
        check_count("executions_per_trial", executions_per_trial, minimum=1)
        self._aim, self._executions = objective, executions_per_trial
        if max_trials is None and oracle in ("random", "bayesian"):
            max_trials = _DEFAULT_MAX_TRIALS
        self._seed, self._delta, self._outside_candidates = int(seed), float(delta), int(candidates)
        strategy = distribution_strategy or tf.distribute.get_strategy()
        self._experiment = Experiment(build, training, self._seed, strategy, self._rules)
        self._declared = Declarations(
            natural_duplicates=natural_duplicates, independent=independent, use=use
        )
        self._diagnosis, self._verbose = diagnosis, 1
        # These two must not change before the search is resumed.
        self._code: list[object] = [build, training]
        self._oracle_settings: list[object] = [oracle, max_epochs]
        self._folder = SearchFolder(directory)
        path, epochs = self._folder.path, {"max_epochs": max_epochs} if max_epochs else {}
        options = {"objective": ranking.objective_for(objective), **epochs, **self._oracle_options}
        proposer = create_oracle(oracle, path, max_trials=max_trials, seed=self._seed, **options)
        if objective is not None or executions_per_trial > 1:  # Stored searches have neither.
            aims = getattr(proposer.objective, "objectives", [proposer.objective])
            self._oracle_settings += [executions_per_trial, objective, *map(vars, aims)]
        if overwrite:  # Only now that all arguments have passed.
            self._folder.discard()
        super().__init__(proposer, directory=str(path.parent), project_name=path.name)
        self.hypermodel = kt.HyperModel()
        self.hypermodel.build = self.build
        self.reload()

    @property
    def candidates(self) -> int:
        """The number of priors that the winner was chosen from, beside the choice of scales."""
        return self._price()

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
        """Runs the trials that are still missing, and certifies the winner.

        Args:
            x: The training inputs, or a finite, batched `tf.data.Dataset` of (inputs, labels).
            y: Their labels, unless `x` is a dataset.
            groups: As for `certify`. Trials train on the groups, and are scored by their bound.
                If `build` calls `learn_prior`, give that the same.
            measures: What else to certify. A regression needs `[Within(tolerance)]`, to seek the
                smallest bound for it, or `[Within(max_error=0.1)]`, to seek the smallest tolerance.
                Its default loss follows that.
            verbose: 1 prints a line for each trial; 2 and 3 add the output of `fit`.
            **options: Arguments of `compile` and `fit` for all trials, such as `epochs`. Each
                trial gets its own copies of the optimiser and the callbacks.

        Returns:
            The certificate of `get_best_models()[0]`; but None in a worker.

        Raises:
            CertificationError: All trials failed, the space cannot be counted, a model cannot be
                certified, the data is doubted, or the directory holds another search.
        """
        checkpoints.check_training_options(options)
        return self._search((x, y), {**options, "groups": groups}, measures, verbose)

    def _search(
        self,
        args: Sequence[object],
        kwargs: Options,
        measures: Measure | Iterable[Measure],
        verbose: int,
    ) -> Certificate | None:
        """`search`, given the arguments of `fit` as they were written."""
        self._verbose, call = verbose, FitCall.of(args, kwargs)
        options = dict(call.options)
        groups, measures = options.pop("groups", None), ranking.measures_for(self._aim, measures)
        data = SearchData(
            call.x, call.y, groups, measures, self._delta, self._declared, self._diagnosis
        )
        lock = self._folder.lock() if self._owns_oracle else contextlib.nullcontext()
        with lock, kept_in(self._folder.features):
            data, space = self._claim_folder(data, options)
            if self._owns_oracle:
                self.reload()
                self.oracle.update_space(space)

            def run(trial: Trial, /, *args: object, **kwargs: object) -> Scores:
                return self._run_trial(trial, data, FitCall.of(args, kwargs))

            try:
                self.run_missing_trials(run, *args, **kwargs)
            finally:
                self._guard(self.oracle.trials.values() if self._owns_oracle else ())
            if not self._owns_oracle:
                return None
            for trial in self._failed_trials():
                trial.message = self._folder.failure(trial.trial_id).read_text("utf-8")
            self.save()
            return self._certify_winner(self._best_trials(1)[0], data)

    def build(self, hp: kt.HyperParameters) -> BayesianModel:
        """An untrained model for a trial's hyperparameters. It remembers the search's price."""
        hp = hp.copy()
        model, asked, _ = self._experiment.build_model(hp, {})
        return self._charge(model, hp, (Choices.of(asked), None))  # Even if no trial is stored.

    def load_model(self, trial: Trial) -> BayesianModel:
        """The trial's trained model. It remembers the search's price."""
        model = self._stored_model(trial.trial_id)
        # Its file has the price as it stood then, and later trials may have widened the space.
        model.candidates = self._folder.candidates_of_build(trial.trial_id) or model.candidates
        return self._charge(model, trial.hyperparameters)

    def get_best_models(self, num_models: int = 1) -> list[BayesianModel]:
        """The trained models, best first."""
        return [self.load_model(trial) for trial in self._best_trials(num_models)]

    def get_best_hyperparameters(self, num_trials: int = 1) -> list[kt.HyperParameters]:
        """The trials' hyperparameters, best first.

        Read them, or pass them to this tuner's `build`. If the search has a price, your own
        function is refused them, because its model would not pay it.
        """
        return [copy.deepcopy(trial.hyperparameters) for trial in self._best_trials(num_trials)]

    def results(self) -> list[ranking.TrialResult]:
        """Each trial's `id`, `values`, `failure`, `bound`, `error`, `kl_over_n` and `metrics`."""
        return [ranking.result_of(trial) for trial in self.oracle.trials.values()]

    def results_summary(self, num_trials: int = 10) -> None:
        """Prints the best trials, and every one that failed."""
        path = self._folder.path
        print(f"Results in {path}. The scores rank the trials; they are no certificates.")
        for trial in [*self._best_trials(num_trials), *self._failed_trials()]:
            print(ranking.in_words(trial, self.oracle.objective))

    def search_space_summary(self, extended: bool = False) -> None:
        """Prints the hyperparameters that are known so far: at first, those of the defaults."""
        if not self._folder.read_choices():
            _, asked = accounting.ask_build(self._users_build, kt.HyperParameters(), self._rules)
            self.oracle.update_space(asked)
        super().search_space_summary(extended)

    # keras-tuner's loop calls these five.

    def pre_create_trial(self) -> None:
        if not self._owns_oracle:
            time.sleep(0.1)  # Its idle workers would ask the chief without a pause.

    def on_trial_begin(self, trial: Trial) -> None:
        trial.message = None  # It may be a failed one's second try.

    def on_trial_end(self, trial: Trial) -> None:
        if trial.message:
            storage.write_file(self._folder.failure(trial.trial_id), trial.message.encode())
        elif not (self._folder.trial(trial.trial_id) / "model.keras").exists():
            raise CertificationError(
                "Your run_trial does not call super().run_trial, so its models cannot be counted "
                "or certified. Call that, or move the training to a HyperModel's fit."
            )
        scored = trial if trial.message else self.oracle.get_trial(trial.trial_id)
        super().on_trial_end(trial)
        if self._verbose:
            print(ranking.in_words(scored, self.oracle.objective), flush=True)

    def save(self) -> None:
        if self._owns_oracle:
            self.oracle.save()

    def reload(self) -> None:
        if self._owns_oracle:
            self.oracle.reload()
            self._guard(self.oracle.trials.values())

    def _guard(self, trials: Iterable[Trial]) -> None:
        """Keeps finished trials' values from the user's own `build`, if they have a price."""
        builds = [choices for choices, _ in self._folder.read_choices()]
        sizes = [size for choices in builds for _, size in choices.domains.values()]
        if max(self._outside_candidates, self._folder.declared_candidates(), *sizes) > 1:
            paid = {name for choices in builds for name in choices.values}
            for trial in trials:
                if trial.status == TrialStatus.COMPLETED:
                    hp = trial.hyperparameters
                    trial.hyperparameters = SearchedValues.of(hp, paid, self._users_build)

    @property
    def _users_build(self) -> Callable[[kt.HyperParameters], object]:
        return self._experiment.build

    @property
    def _owns_oracle(self) -> bool:
        """A worker has only a client of the chief's."""
        return isinstance(self.oracle, DurableOracle)

    def _claim_folder(
        self, data: SearchData, options: Options
    ) -> tuple[SearchData, kt.HyperParameters]:
        """Builds the default model, so that mistakes and doubts show before any trial.

        Returns the data with its diagnosis, and the space that this build asked for.
        """
        hp = kt.HyperParameters()
        model, asked, options = self._experiment.build_model(hp, options, data.measures)
        choices = Choices.of(asked)
        inputs = data.audit(model)
        split = inputs.network.split
        # The digest of the data covers its groups. What overrides a check changes no score.
        declarations = [self._delta, self._outside_candidates, self._declared.natural_duplicates]
        settings = {
            "data": [inputs.counted.digest, split and split.to_config()],
            "network and prior": design_of(inputs.network),
            "search space": hp.get_config()["space"],
            "code": self._code,
            "training": [model.optimizer, getattr(model, "loss", None), options],
            "oracle": self._oracle_settings,
            "seed": self._seed,
            "declarations": [*declarations, *map(described, data.measures)],
        }
        self._folder.claim(settings, candidates=self._outside_candidates)
        self._folder.write_choices("defaults", choices)  # The oracle draws from these ranges.
        return dataclasses.replace(data, diagnosis=inputs.diagnosis), hp

    def _run_trial(self, trial: Trial, data: SearchData, call: FitCall) -> Scores:
        """Trains a trial's prior one or more times. Keeps the best model, and the mean scores."""
        objective, folder = self.oracle.objective, self._folder.trial(trial.trial_id)
        runs: list[Scores] = []
        for execution in range(self._executions):
            model, scores = self._train_and_score(trial, data, call, execution)
            value = scores[objective.name]
            if all(objective.better_than(value, run[objective.name]) for run in runs):
                model.compile("adam", PacBayesLoss())  # Its file then holds no user's code.
                checkpoints.save_model(model, folder, encoders=self._folder.encoders)
            runs.append(scores)
        means = ranking.mean_scores(runs, objective)
        users_folders = board.folders_of(as_list(call.options.get("callbacks")), trial.trial_id)
        for shown_in in (folder, *users_folders):
            board.write_trial(shown_in, trial, means)
        return means

    def _train_and_score(
        self, trial: Trial, data: SearchData, call: FitCall, execution: int
    ) -> tuple[BayesianModel, Scores]:
        """Builds and trains one model, and scores it by its bounds, from few draws."""
        hp, name, objective = trial.hyperparameters, trial.trial_id, self.oracle.objective
        model, asked, options = self._experiment.build_model(hp, call.options, data.measures)
        choices, design = Choices.of(asked), design_of(audit(model))
        if execution:
            vary_training(model, derive_seed(self._seed, "execution", execution))
        else:
            self._folder.write_choices(name, choices, design, model.candidates)
        # Now, so that every file of it pays. This also compares its prior with the first run's.
        self._charge(model, hp, (choices, design))
        # Hyperband goes on from an earlier trial.
        folder = self._folder.checkpoints(name, hp.values.get("tuner/trial_id"), execution)
        best_epoch = ranking.BestEpoch(objective, folder)
        callbacks = [board.for_execution(one, name, execution) for one in options["callbacks"]]
        call = call._replace(options={**options, "callbacks": [*callbacks, best_epoch]})
        returned = self._fit(model, hp, call, folder, design)
        logs = best_epoch.restore(model)
        inputs = data.audit(model)
        if design_of(inputs.network) != design:
            raise CertificationError(
                "Training changed the prior's design, so the priors cannot be counted. Make the "
                "whole prior in `build`."
            )
        seed = derive_seed(self._seed, "score", name)
        scored = inputs.certify_by(Maurer, draws=_DRAWS_FOR_A_SCORE, seed=seed)
        scores = ranking.scores_of(scored, ranking.guarantees_aimed_at(self._aim, inputs))
        return model, ranking.with_objective(scores, objective, logs, returned)

    def _fit(
        self, model: BayesianModel, hp: kt.HyperParameters, call: FitCall, folder: Path, design: str
    ) -> object:
        """Trains one model, from any checkpoint. Returns what a `HyperModel.fit` might."""
        options = {"verbose": max(0, self._verbose - 1), **call.options}
        groups = options.pop("groups", None)
        logs = checkpoints.train_posterior(model, call.x, call.y, options, folder, design, groups)
        history = tf_keras.callbacks.History()
        history.history = logs
        return history

    def _certify_winner(self, winner: Trial, data: SearchData) -> Certificate | None:
        """Measures the winner with noise that took no part in choosing it, and only once."""
        model = Tuner.load_model(self, winner)  # A subclass may build it again, to compile it.
        stored = self._folder.trial(winner.trial_id) / "certificate.json"
        seed = derive_seed(self._seed, "winner", winner.trial_id)
        return data.certify_once(model, stored, seed, progress=None if self._verbose else False)

    def _stored_model(self, trial_id: str) -> BayesianModel:
        folder = self._folder.trial(trial_id)
        return checkpoints.load_model(folder, delta=self._delta, encoders=self._folder.encoders)

    def _price(self, *unstored: Build) -> int:
        outside = max(self._outside_candidates, self._folder.declared_candidates())
        return outside * accounting.count_priors([*self._folder.read_choices(), *unstored])

    def _charge(
        self, model: BayesianModel, hp: kt.HyperParameters, *unstored: Build
    ) -> BayesianModel:
        model.candidates *= self._price(*unstored)
        model.scales_moved |= any(map(accounting.is_scale, hp.values))
        return model

    def _best_trials(self, count: int) -> list[Trial]:
        best = [t for t in self.oracle.get_best_trials(count) if t.status == TrialStatus.COMPLETED]
        if best:
            self._guard(best)  # A worker has them from the chief.
            return best
        failed = self._failed_trials()
        if failed:
            raise CertificationError(
                f"All {len(failed)} trials failed. Correct the cause and start again; a Tuner "
                f"needs overwrite=True for that. The last one ended with:\n{failed[-1].message}"
            )
        raise CertificationError(
            f"No trial in {self._folder.path} has finished. Call search first."
        )

    def _failed_trials(self) -> list[Trial]:
        return [t for t in self.oracle.trials.values() if t.status == TrialStatus.FAILED]


class SettingsTuner(Tuner):
    """For a pipeline, which trains the winning settings in full before it certifies anything."""

    def _certify_winner(self, winner: Trial, data: SearchData) -> None:
        return None


def _check_arguments(
    build: object, oracle: str, max_trials: int | None, max_epochs: int | None
) -> None:
    if not callable(build) or isinstance(build, keras.Model | tf_keras.Model):
        raise TypeError(f"Expected a function build(hp), received {type(build).__name__}.")
    if oracle not in ORACLES:
        raise ValueError(f"Expected an oracle in {list(ORACLES)}, received {oracle!r}.")
    if (oracle == "hyperband") != (max_epochs is not None):
        raise ValueError("Give max_epochs with oracle='hyperband', and otherwise epochs to search.")
    for name, value in (("max_trials", max_trials), ("max_epochs", max_epochs)):
        if value is not None:
            check_count(name, value, minimum=1)
