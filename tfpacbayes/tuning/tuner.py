"""A search for the smallest bound, which ends in a certificate that pays for it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import keras
import keras_tuner as kt
import tensorflow as tf
import tf_keras
from keras_tuner.engine.trial import Trial, TrialStatus

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.assessment import checked_measures
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.certify import certify
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.traced.cache_files import kept_in
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training import checkpoints
from tfpacbayes.training.checkpoints import Options
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning import accounting
from tfpacbayes.tuning.accounting import Choices, design_of
from tfpacbayes.tuning.experiment import Experiment, TrialResult, result_of, scores_of
from tfpacbayes.tuning.folder import SearchFolder
from tfpacbayes.tuning.loop import TrialLoop
from tfpacbayes.tuning.oracles import ORACLES, DurableOracle, create_oracle

_DEFAULT_MAX_TRIALS = 10
_DRAWS_FOR_A_SCORE = 30_000


@dataclasses.dataclass(frozen=True)
class _SearchData:
    """What one call of `search` was given, and what the checks of the data found."""

    x: GivenInputs
    y: GivenLabels
    groups: GivenGroups
    measures: tuple[Measure, ...]
    options: Options
    diagnosis: Diagnosis | None


class Tuner(TrialLoop):
    """Searches for the model with the smallest bound, and certifies it with the search paid for.

    It is a keras-tuner tuner whose objective is the bound itself, so there is no validation set.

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
        oracle: "bayesian", "random", "grid" or "hyperband".
        max_trials: By default 10, or as many as a grid or Hyperband has. Raise it to go on.
        max_epochs: For "hyperband", the most epochs of one model.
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

    def __init__(
        self,
        build: Callable[[kt.HyperParameters], BayesianModel],
        *,
        directory: str | os.PathLike[str],
        training: Callable[[kt.HyperParameters], Options] | None = None,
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
        self._seed, self._delta, self._outside_candidates = int(seed), float(delta), int(candidates)
        strategy = distribution_strategy or tf.distribute.get_strategy()
        self._experiment = Experiment(build, training, self._seed, strategy)
        self._declared = Declarations(
            natural_duplicates=natural_duplicates, independent=independent, use=use
        )
        self._diagnosis, self._oracle_settings, self._verbose = diagnosis, [oracle, max_epochs], 1
        self._folder = SearchFolder(directory)
        if overwrite:
            self._folder.discard()
        path, epochs = self._folder.path, {"max_epochs": max_epochs} if max_epochs else {}
        proposer = create_oracle(oracle, path, max_trials=max_trials, seed=self._seed, **epochs)
        super().__init__(proposer, directory=str(path.parent), project_name=path.name)
        self.reload()

    @property
    def candidates(self) -> int:
        """The number of priors that the winner was chosen from, beside the choice of scales."""
        outside = max(self._outside_candidates, self._folder.declared_candidates())
        return outside * accounting.count_priors(self._folder.read_choices())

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
            measures: For a regression: `[Within(tolerance)]` seeks the smallest bound for it, and
                `[Within(max_error=0.1)]` the smallest tolerance. The default loss follows it.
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
        self._verbose = verbose
        data = _SearchData(x, y, groups, _regression_measures(measures), options, self._diagnosis)
        lock = self._folder.lock() if self._owns_oracle else contextlib.nullcontext()
        with lock, kept_in(self._folder.features):
            data, space = self._claim_folder(data)
            if self._owns_oracle:
                self.reload()
                self.oracle.update_space(space)
            self.run_missing_trials(lambda trial: self._train_and_score(trial, data))
            if not self._owns_oracle:
                return None
            for trial in self._failed_trials():
                trial.message = self._folder.failure(trial.trial_id).read_text("utf-8")
            self.save()
            return self._certify_winner(self._best_trials(1)[0], data)

    def build(self, hp: kt.HyperParameters) -> BayesianModel:
        """An untrained model for a trial's hyperparameters. It remembers the search's price."""
        hp = hp.copy()
        return self._charge(self._experiment.build_model(hp, {}).model, hp)

    def load_model(self, trial: Trial) -> BayesianModel:
        """The trial's trained model. It remembers the search's price."""
        folder = self._folder.trial(trial.trial_id)
        model = checkpoints.load_model(folder, delta=self._delta, encoders=self._folder.encoders)
        return self._charge(model, trial.hyperparameters)

    def get_best_models(self, num_models: int = 1) -> list[BayesianModel]:
        """The trained models with the smallest bounds, best first."""
        return [self.load_model(trial) for trial in self._best_trials(num_models)]

    def get_best_hyperparameters(self, num_trials: int = 1) -> list[kt.HyperParameters]:
        """The hyperparameters with the smallest bounds, best first.

        Read them, or pass them to this tuner's `build`. If the search has a price, your own
        function is refused them, because its model would not pay it.
        """
        kind = _SearchedValues if self.candidates > 1 else kt.HyperParameters
        best = self._best_trials(num_trials)
        return [kind.from_config(trial.hyperparameters.get_config()) for trial in best]

    def results(self) -> list[TrialResult]:
        """Each trial's `id`, `values`, `failure`, `bound`, `error`, `kl_over_n` and `tolerance`."""
        return [result_of(trial) for trial in self.oracle.trials.values()]

    def results_summary(self, num_trials: int = 10) -> None:
        """Prints the best trials, and every one that failed."""
        path = self._folder.path
        print(f"Results in {path}. The scores rank the trials; they are no certificates.")
        for trial in [*self._best_trials(num_trials), *self._failed_trials()]:
            print(_in_words(trial))

    # keras-tuner's loop calls these four.

    def pre_create_trial(self) -> None:
        if not self._owns_oracle:
            time.sleep(0.1)  # Its idle workers would ask the chief without a pause.

    def on_trial_end(self, trial: Trial) -> None:
        if trial.message:
            storage.write_file(self._folder.failure(trial.trial_id), trial.message.encode())
        scored = trial if trial.message else self.oracle.get_trial(trial.trial_id)
        super().on_trial_end(trial)
        if self._verbose:
            print(_in_words(scored), flush=True)

    def save(self) -> None:
        if self._owns_oracle:
            self.oracle.save()

    def reload(self) -> None:
        if self._owns_oracle:
            self.oracle.reload()

    @property
    def _owns_oracle(self) -> bool:
        """A worker has only a client of the chief's."""
        return isinstance(self.oracle, DurableOracle)

    def _claim_folder(self, data: _SearchData) -> tuple[_SearchData, kt.HyperParameters]:
        """Builds the default model, so that mistakes and doubts show before any trial.

        Returns the data with its diagnosis, and the space that this build asked for.
        """
        hp = kt.HyperParameters()
        model, asked, options = self._experiment.build_model(hp, data.options, data.measures)
        choices = Choices.of(asked)
        inputs = self._audit(model, data, candidates=1)
        split = inputs.network.split
        # The digest of the data covers its groups. What overrides a check changes no score.
        declarations = [self._delta, self._outside_candidates, self._declared.natural_duplicates]
        settings = {
            "data": [inputs.counted.digest, split and split.to_config()],
            "network and prior": design_of(inputs.network),
            "search space": hp.get_config()["space"],
            "code": [self._experiment.build, self._experiment.training],
            "training": [model.optimizer, getattr(model, "loss", None), options],
            "oracle": self._oracle_settings,
            "seed": self._seed,
            "declarations": [*declarations, *data.measures],
        }
        self._folder.claim(settings, candidates=self._outside_candidates)
        self._folder.write_choices("defaults", choices)  # The oracle draws from these ranges.
        return dataclasses.replace(data, diagnosis=inputs.diagnosis), hp

    def _train_and_score(self, trial: Trial, data: _SearchData) -> dict[str, float]:
        """Builds and trains one model, and scores it by its bound, from few draws."""
        hp, name = trial.hyperparameters, trial.trial_id
        model, asked, options = self._experiment.build_model(hp, data.options, data.measures)
        choices = Choices.of(asked)
        self._folder.write_choices(name, choices)  # Its ranges count even if the audit fails.
        design = design_of(audit(model))
        self._folder.write_choices(name, choices, design)
        candidates = self.candidates
        # Hyperband goes on from an earlier trial.
        folder = self._folder.checkpoints(name, parent_id=hp.values.get("tuner/trial_id"))
        options = {"verbose": max(0, self._verbose - 1), **options}
        checkpoints.train_posterior(model, data.x, data.y, options, folder, design, data.groups)
        inputs = self._audit(model, data, candidates)
        if design_of(inputs.network) != design:
            raise CertificationError(
                "Training changed the prior's design, so the priors cannot be counted. Make the "
                "whole prior in `build`."
            )
        seed = derive_seed(self._seed, "score", name)
        scored = inputs.certify_by(Maurer, draws=_DRAWS_FOR_A_SCORE, seed=seed)
        checkpoints.save_model(model, self._folder.trial(name), encoders=self._folder.encoders)
        return scores_of(scored)

    def _audit(
        self, model: BayesianModel, data: _SearchData, candidates: int
    ) -> CertificationInputs:
        """Checks a model and its data, as `certify` would."""
        model.learn_class_names(data.x, data.y)
        return CertificationInputs(
            model,
            data.x,
            data.y,
            self._declared,
            delta=self._delta,
            candidates=candidates,
            diagnosis=data.diagnosis,
            groups=data.groups,
            measures=data.measures,
        )

    def _certify_winner(self, winner: Trial, data: _SearchData) -> Certificate | None:
        """Measures the winner with noise that took no part in choosing it, and only once."""
        model = self.load_model(winner)
        stored = self._folder.trial(winner.trial_id) / "certificate.json"
        assert data.diagnosis is not None
        if stored.exists():
            certificate = Certificate.from_json(stored.read_bytes())
            # More trials may widen the space. A new declaration is stated with the same draws.
            if (
                certificate.candidates == model.candidates
                and certificate.independent == data.diagnosis.independent
                and set(data.diagnosis.statements) <= set(certificate.assumptions)
            ):
                return certificate
        certificate = certify(
            model,
            data.x,
            data.y,
            groups=data.groups,
            measures=data.measures,
            delta=self._delta,
            natural_duplicates=self._declared.natural_duplicates,
            diagnosis=data.diagnosis,
            seed=derive_seed(self._seed, "winner", winner.trial_id),
            progress=None if self._verbose else False,
        )
        storage.write_file(stored, certificate.to_json().encode())
        return certificate

    def _charge(self, model: BayesianModel, hp: kt.HyperParameters) -> BayesianModel:
        model.candidates *= self.candidates
        model.scales_moved |= any(map(accounting.is_scale, hp.values))
        return model

    def _best_trials(self, count: int) -> list[Trial]:
        best = [t for t in self.oracle.get_best_trials(count) if t.status == TrialStatus.COMPLETED]
        if best:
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

    def _certify_winner(self, winner: Trial, data: _SearchData) -> None:
        return None


class _SearchedValues(kt.HyperParameters):
    """Values that the data chose. They can be read, but answer no `hp.Choice` or the like."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise CertificationError(
            "A search chose these hyperparameters, and a model from your own function would not "
            "pay for it. Call tuner.build(hp). Or pass hp.copy(), and certify that model with "
            "candidates=tuner.candidates."
        )

    Boolean = Choice = Fixed = Float = Int = _refuse


def _in_words(trial: Trial) -> str:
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
    return f"Trial {result['id']}{score} ({values})"


def _regression_measures(measures: Measure | Iterable[Measure]) -> tuple[Measure, ...]:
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
    if oracle not in ORACLES:
        raise ValueError(f"Expected an oracle in {list(ORACLES)}, received {oracle!r}.")
    if (oracle == "hyperband") != (max_epochs is not None):
        raise ValueError("Give max_epochs with oracle='hyperband', and otherwise epochs to search.")
    for name, value in (("max_trials", max_trials), ("max_epochs", max_epochs)):
        if value is not None:
            check_count(name, value, minimum=1)
