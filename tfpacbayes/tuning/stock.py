"""`Tuner` under keras-tuner's own names and arguments, so that a script changes one import."""

from __future__ import annotations

import copy
import math
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import tf_keras
from keras_tuner import HyperModel as HyperModel
from keras_tuner import HyperParameters as HyperParameters
from keras_tuner import Objective as Objective
from keras_tuner import errors as errors
from keras_tuner.engine.trial import Trial

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.training import checkpoints
from tfpacbayes.training.convert import convert
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning.accounting import SpaceRules
from tfpacbayes.tuning.experiment import FitCall, loss_for, own_optimizer
from tfpacbayes.tuning.oracles import OBJECTIVE
from tfpacbayes.tuning.ranking import Aim, measures_for
from tfpacbayes.tuning.tuner import Tuner

GivenHyperModel: TypeAlias = "HyperModel | Callable[[HyperParameters], KerasModel] | None"
_MODELS = (keras.Model, tf_keras.Model)
_HOOKS = ("on_epoch_begin", "on_epoch_end", "on_batch_begin", "on_batch_end")
_OF_TUNER = {
    *("executions_per_trial", "distribution_strategy", "overwrite"),
    *("delta", "candidates", "natural_duplicates", "independent", "use"),
}


class _StockTuner(Tuner):
    """What the four share. Each passes on the options of its own oracle."""

    def __init__(
        self,
        oracle: str,
        oracle_options: dict[str, Any],
        hypermodel: GivenHyperModel,
        objective: Aim,
        seed: int | None,
        hyperparameters: HyperParameters | None,
        tune_new_entries: bool,
        allow_new_entries: bool,
        max_retries_per_trial: int,
        max_consecutive_failed_trials: int,
        *,
        directory: str | os.PathLike[str] | None = None,
        project_name: str | None = None,
        max_model_size: int | None = None,
        optimizer: object = None,
        loss: object = None,
        metrics: object = None,
        tuner_id: str | None = None,
        logger: object = None,  # keras-tuner ignores it too.
        **options: Any,
    ) -> None:
        self._given = given = _as_hypermodel(hypermodel)
        _refuse_unknown(self, options)
        given_arguments = {"optimizer": optimizer, "loss": loss, "metrics": metrics}
        self._overrides = {name: value for name, value in given_arguments.items() if value}
        self._max_model_size = max_model_size
        # What converting and compiling need to know of the data. `search` finds it.
        self._input_shape: Sequence[int] | None = None
        self._regression = False
        self._default_loss: checkpoints.Options = {}
        self._given_verbose: dict[str, object] = {}
        declared = hyperparameters.copy() if hyperparameters else HyperParameters()
        given.declare_hyperparameters(declared)
        self._rules = SpaceRules(tuple(declared.space), tune_new_entries, rounds_continuous=True)
        budget = {name: oracle_options.pop(name, None) for name in ("max_trials", "max_epochs")}
        self._oracle_options = {
            **oracle_options,
            "hyperparameters": declared.copy() if declared.space else None,
            "tune_new_entries": tune_new_entries,
            "allow_new_entries": allow_new_entries,
            "max_retries_per_trial": max_retries_per_trial,
            "max_consecutive_failed_trials": max_consecutive_failed_trials,
        }
        super().__init__(
            self._build_bayesian,
            directory=Path(directory or ".") / (project_name or "untitled_project"),
            objective=objective,
            oracle=oracle,
            seed=seed or 0,
            **budget,
            **options,
        )
        self._oracle_settings += [oracle_options, tune_new_entries, max_model_size]
        self.tuner_id: str = tuner_id or self.tuner_id
        self.hypermodel = copy.copy(given)
        self.hypermodel.build, self.hypermodel.fit = self.build, given.fit
        kind = type(given)
        plain = {k: v for k, v in vars(given).items() if isinstance(v, str | numbers.Real | tuple)}
        own_build = hypermodel if kind is HyperModel else kind.build
        self._code = [own_build, kind.fit if self._has_own_fit else None, plain, self._overrides]

    def search(  # type: ignore[override]
        self, *args: object, measures: Measure | Iterable[Measure] = (), **kwargs: Any
    ) -> Certificate | None:
        """As in keras-tuner, and returns the winner's certificate on the training examples.

        Args:
            *args: As for `fit`, or the hypermodel's own. The training examples come first.
            measures: What else to certify.
            **kwargs: Likewise. `groups` and `verbose` are as for `Tuner.search`.
        """
        self._given_verbose = {"verbose": kwargs.pop("verbose")} if "verbose" in kwargs else {}
        verbose = self._given_verbose.get("verbose")
        call = FitCall.of(args, kwargs)
        if not self._has_own_fit:
            checkpoints.check_training_options({k: 0 for k in call.options if k != "groups"})
        measures = measures_for(self._aim, measures)
        self._regression = any(measure.for_regression for measure in measures)
        self._default_loss = loss_for(measures)
        if is_dataset(call.x):
            self._input_shape = getattr(call.x.element_spec[0], "shape", [None])[1:]
        elif hasattr(call.x, "shape"):
            self._input_shape = np.shape(call.x)[1:]
        return self._search(args, kwargs, measures, verbose if isinstance(verbose, int) else 1)

    def build(self, hp: HyperParameters) -> BayesianModel:
        """An untrained, compiled model for these values. It remembers the search's price."""
        best = self.oracle.get_best_trials(1) if self._input_shape is None else []
        if best and best[0].score is not None:
            stored = self._stored_model(best[0].trial_id)  # The search was only reopened.
            self._input_shape, self._regression = stored.input_shape[1:], stored.regression
        return super().build(hp)

    def load_model(self, trial: Trial) -> BayesianModel:
        """The trial's trained model, compiled as it was built. It remembers the search's price."""
        model, built = super().load_model(trial), self.build(trial.hyperparameters)
        model.compile(**checkpoints.compile_arguments(built))
        model.evaluates_error = built.evaluates_error
        return model

    @property
    def _users_build(self) -> Callable[[HyperParameters], KerasModel]:
        build: Callable[[HyperParameters], KerasModel] = self._given.build
        return build

    @property
    def _has_own_fit(self) -> bool:
        return type(self._given).fit is not HyperModel.fit

    def _build_bayesian(self, hp: HyperParameters) -> BayesianModel:
        """The user's model, converted if it is not yet, and compiled as it was."""
        model = net = self._given.build(hp)
        if not isinstance(net, _MODELS):
            raise TypeError(f"Expected `build` to return a model, received {type(net).__name__}.")
        options = {**self._default_loss, **checkpoints.compile_arguments(net), **self._overrides}
        if "optimizer" in self._overrides:
            options["optimizer"] = own_optimizer(options["optimizer"])
        if not isinstance(net, BayesianModel):
            if not net.built and self._input_shape:
                net.build((None, *self._input_shape))
            model = convert(net, regression=self._regression)
            model.evaluates_error = False  # The script expects its own metrics alone.
        if self._overrides or model.optimizer is None:
            checkpoints.compile_with(model, options)
        return model

    def _fit(
        self, model: BayesianModel, hp: HyperParameters, call: FitCall, folder: Path, design: str
    ) -> object:
        means = (v for v in model.trainable_weights if "log_stddev" not in v.name)
        size = sum(math.prod(variable.shape) for variable in means)
        if self._max_model_size and size > self._max_model_size:
            raise errors.FailedTrialError(f"Oversized model: {size} parameters. Skip model.")
        if not self._has_own_fit:
            return super()._fit(model, hp, call, folder, design)
        # It may call `fit` several times or never, so an interrupted trial starts again.
        given = {"x": call.x, "y": call.y, **call.options, **self._given_verbose}
        if call.y is None and "y" not in call.by_position:
            del given["y"]
        if "tuner/epochs" in hp.values:
            given["initial_epoch"] = hp.values["tuner/initial_epoch"]
        if "tuner/trial_id" in hp.values:
            model.set_weights(self._stored_model(hp.values["tuner/trial_id"]).get_weights())
        curves = tf_keras.callbacks.TensorBoard(str(folder / "logs"), write_graph=False)
        given["callbacks"] = [*given["callbacks"], curves]
        for callback in given["callbacks"][-2:]:  # Ours, which a custom loop may not prepare.
            callback.set_model(model)
        returned = self._given.fit(hp, model, *map(given.pop, call.by_position), **given)
        # keras-tuner minimises a number only where no other objective is named.
        is_certified = self._aim is not None and self.oracle.objective.name == OBJECTIVE
        return None if is_certified and isinstance(returned, numbers.Real) else returned


def _as_hypermodel(given: GivenHyperModel) -> HyperModel:
    if isinstance(given, HyperModel):
        return given
    if not callable(given) or isinstance(given, _MODELS):
        raise TypeError(
            f"Expected hypermodel to be a function build(hp) or a HyperModel, received "
            f"{type(given).__name__}. A search pays for what that asks for, so it needs one."
        )
    hypermodel = HyperModel()
    hypermodel.build = given
    return hypermodel


def _refuse_unknown(tuner: Tuner, options: Iterable[str]) -> None:
    unknown = sorted(set(options) - _OF_TUNER)
    if unknown:
        raise TypeError(
            f"Unknown arguments {unknown}. Beside keras-tuner's, there are: delta, candidates, "
            "natural_duplicates, independent and use."
        )
    hooks = [name for name in _HOOKS if hasattr(tuner, name)]
    if hooks:
        raise TypeError(f"This tuner never calls {', '.join(hooks)}. Pass a callback to search.")


class RandomSearch(_StockTuner):
    """keras-tuner's random search, which ends in a certificate that pays for the search.

    Example:
        tuner = pb.tuning.RandomSearch(build, max_trials=4, directory="search", project_name="mine")
        certificate = tuner.search(x, y, epochs=10)
        pb.export(tuner.get_best_models()[0], certificate, "saved_models/mine")

    Args:
        hypermodel: A function `build(hp)`, or a `HyperModel`, which may have its own `fit`. A model
            that is not yet Bayesian goes through `convert`, and keeps its optimiser, loss and
            metrics. The winner pays for all that `build` asks for, and for nothing that only `fit`
            does. A continuous range in `build` is rounded to 1,012 values, which costs 6.9 nats.
        objective: As for `Tuner`: the bound, a certified measure, or a log of `fit`.
        max_trials: Raise it to go on with a search.
        seed: Fixes the search, the priors and the draws. None is 0, so that a search can resume.
        hyperparameters: Ranges that overrule those of `build`. All of them are paid for.
        tune_new_entries: Whether to search the others too. If not, they cost nothing.
        allow_new_entries: Whether there may be others.
        max_retries_per_trial: How often a failed trial is tried again.
        max_consecutive_failed_trials: So many failures in a row end the search.
        **kwargs: keras-tuner's `directory`, `project_name`, `overwrite`, `executions_per_trial`,
            `max_model_size`, `optimizer`, `loss`, `metrics`, `distribution_strategy` and
            `tuner_id`; and `Tuner`'s `delta`, `candidates`, `natural_duplicates`, `independent`
            and `use`.
    """

    def __init__(
        self,
        hypermodel: GivenHyperModel = None,
        objective: Aim = None,
        max_trials: int = 10,
        seed: int | None = None,
        hyperparameters: HyperParameters | None = None,
        tune_new_entries: bool = True,
        allow_new_entries: bool = True,
        max_retries_per_trial: int = 0,
        max_consecutive_failed_trials: int = 3,
        **kwargs: Any,
    ) -> None:
        space = (hyperparameters, tune_new_entries, allow_new_entries)
        limits = (max_retries_per_trial, max_consecutive_failed_trials)
        own = {"max_trials": max_trials}
        super().__init__("random", own, hypermodel, objective, seed, *space, *limits, **kwargs)


class GridSearch(_StockTuner):
    """keras-tuner's grid search, which ends in a certificate. It starts at the defaults.

    Example:
        certificate = pb.tuning.GridSearch(build, directory="search").search(x, y, epochs=10)

    Args:
        max_trials: By default, the whole grid. The other arguments are those of `RandomSearch`.
    """

    def __init__(
        self,
        hypermodel: GivenHyperModel = None,
        objective: Aim = None,
        max_trials: int | None = None,
        seed: int | None = None,
        hyperparameters: HyperParameters | None = None,
        tune_new_entries: bool = True,
        allow_new_entries: bool = True,
        max_retries_per_trial: int = 0,
        max_consecutive_failed_trials: int = 3,
        **kwargs: Any,
    ) -> None:
        space = (hyperparameters, tune_new_entries, allow_new_entries)
        limits = (max_retries_per_trial, max_consecutive_failed_trials)
        own = {"max_trials": max_trials}
        super().__init__("grid", own, hypermodel, objective, seed, *space, *limits, **kwargs)


class BayesianOptimization(_StockTuner):
    """keras-tuner's search by a Gaussian process, which ends in a certificate.

    Example:
        tuner = pb.tuning.BayesianOptimization(build, max_trials=20, directory="search")
        certificate = tuner.search(x, y, epochs=10)

    Args:
        num_initial_points: The trials before the process guides the search: the defaults, then
            random ones. By default, three for each hyperparameter.
        alpha: The noise that it expects in the scores.
        beta: How much it explores. The other arguments are those of `RandomSearch`.
    """

    def __init__(
        self,
        hypermodel: GivenHyperModel = None,
        objective: Aim = None,
        max_trials: int = 10,
        num_initial_points: int | None = None,
        alpha: float = 1e-4,
        beta: float = 2.6,
        seed: int | None = None,
        hyperparameters: HyperParameters | None = None,
        tune_new_entries: bool = True,
        allow_new_entries: bool = True,
        max_retries_per_trial: int = 0,
        max_consecutive_failed_trials: int = 3,
        **kwargs: Any,
    ) -> None:
        space = (hyperparameters, tune_new_entries, allow_new_entries)
        limits = (max_retries_per_trial, max_consecutive_failed_trials)
        own = {
            "max_trials": max_trials,
            "num_initial_points": num_initial_points,
            "alpha": alpha,
            "beta": beta,
        }
        super().__init__("bayesian", own, hypermodel, objective, seed, *space, *limits, **kwargs)


class Hyperband(_StockTuner):
    """keras-tuner's Hyperband, which trains only its best trials on, and ends in a certificate.

    Example:
        certificate = pb.tuning.Hyperband(build, max_epochs=9, directory="search").search(x, y)

    Args:
        max_epochs: The most epochs of one model.
        factor: By how much each round has fewer models, and more epochs.
        hyperband_iterations: How often it all runs. The other arguments are `RandomSearch`'s.
    """

    def __init__(
        self,
        hypermodel: GivenHyperModel = None,
        objective: Aim = None,
        max_epochs: int = 100,
        factor: int = 3,
        hyperband_iterations: int = 1,
        seed: int | None = None,
        hyperparameters: HyperParameters | None = None,
        tune_new_entries: bool = True,
        allow_new_entries: bool = True,
        max_retries_per_trial: int = 0,
        max_consecutive_failed_trials: int = 3,
        **kwargs: Any,
    ) -> None:
        space = (hyperparameters, tune_new_entries, allow_new_entries)
        limits = (max_retries_per_trial, max_consecutive_failed_trials)
        own = {
            "max_epochs": max_epochs,
            "factor": factor,
            "hyperband_iterations": hyperband_iterations,
        }
        super().__init__("hyperband", own, hypermodel, objective, seed, *space, *limits, **kwargs)
