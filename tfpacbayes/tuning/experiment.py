"""How the user's two functions make a trial's model and options."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import keras_tuner as kt
import tensorflow as tf
import tf_keras

from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.measures.regression import Within
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.errors import CertificationError
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.training.checkpoints import Options, check_training_options
from tfpacbayes.training.fit.arguments import Callback, as_list
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning import accounting

_POSITIONAL: tuple[str, ...] = ("x", "y", "batch_size", "epochs")


class FitCall(NamedTuple):
    """The arguments of `fit` by name, and the names of those that were given by position."""

    x: GivenInputs
    y: GivenLabels
    options: Options
    by_position: tuple[str, ...]

    @classmethod
    def of(cls, args: Sequence[object], kwargs: Options) -> FitCall:
        """From the arguments as they were written."""
        by_position = _POSITIONAL[: len(args)]
        if len(args) > len(_POSITIONAL) or not set(kwargs).isdisjoint(by_position):
            raise TypeError(f"Expected {', '.join(_POSITIONAL)}, once each, and the rest by name.")
        options = {**dict(zip(by_position, args, strict=True)), **kwargs}
        if "x" not in options:
            raise TypeError(
                "A certificate needs the training examples. Call search(x, y, ...), or pass a "
                "finite tf.data.Dataset."
            )
        return cls(options.pop("x"), options.pop("y", None), options, by_position)


class BuiltModel(NamedTuple):
    """An untrained model, what `build` asked for, and its options for `compile` and `fit`."""

    model: BayesianModel
    asked: accounting.BuildView
    options: Options


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The user's two functions, and what they are called under. `Tuner` describes them."""

    build: Callable[[kt.HyperParameters], BayesianModel]
    training: Callable[[kt.HyperParameters], Options] | None
    seed: int
    strategy: tf.distribute.Strategy = dataclasses.field(default_factory=tf.distribute.get_strategy)
    rules: accounting.SpaceRules = dataclasses.field(default_factory=accounting.SpaceRules)

    def build_model(
        self, hp: kt.HyperParameters, shared_options: Options, measures: Sequence[Measure] = ()
    ) -> BuiltModel:
        """Calls the two functions. A regression's default loss follows `measures`."""
        # With the same seeds each time, the prior depends on the hyperparameters alone.
        keras.utils.set_random_seed(self.seed)
        tf_keras.utils.set_random_seed(self.seed)
        with self.strategy.scope():
            model, asked = accounting.ask_build(self.build, hp, self.rules)
            chosen = accounting.ask_training(self.training, hp) if self.training else {}
            options = _merge_options(shared_options, chosen, hp)
        if not isinstance(model, BayesianModel):
            raise CertificationError(
                "Expected `build` to return a model from tfpacbayes.convert or learn_prior, "
                f"received {type(model).__name__}."
            )
        if model.regression and not getattr(model, "loss", None):
            options = {**loss_for(measures), **options}
        return BuiltModel(model, asked, options)


def loss_for(measures: Sequence[Measure]) -> Options:
    """The argument of `compile` that suits a regression's tolerance, if there is one."""
    for within in measures:
        if isinstance(within, Within):
            return {"loss": PacBayesLoss(tolerance=within.tolerance, miss_share=within.max_error)}
    return {}


def vary_training(model: BayesianModel, seed: int) -> None:
    """Gives a built model other batches and other noise. Its prior stays as it is."""
    keras.utils.set_random_seed(seed)
    tf_keras.utils.set_random_seed(seed)
    for layer in model.layers:
        if isinstance(layer, BayesianLayer):
            layer.noise_counter.assign(seed // 2)


def _merge_options(shared: Options, chosen: Options, hp: kt.HyperParameters) -> Options:
    """The trial's own options take precedence, and Hyperband's epochs over both."""
    check_training_options(chosen)
    callbacks = [
        *map(_own_copy, as_list(shared.get("callbacks"))),
        *as_list(chosen.get("callbacks")),
    ]
    merged = {**shared, **chosen, "callbacks": callbacks}
    if "tuner/epochs" in hp.values:
        merged["epochs"] = hp.values["tuner/epochs"]
    if "optimizer" in shared and "optimizer" not in chosen:
        merged["optimizer"] = own_optimizer(shared["optimizer"])
    return merged


def own_optimizer(optimizer: Any) -> Any:
    """An optimiser has a state, so each trial needs its own. A name is left as it is."""
    return (
        optimizer if isinstance(optimizer, str) else optimizer.from_config(optimizer.get_config())
    )


def _own_copy(callback: Callback) -> Callback:
    """A callback has a state, such as the best loss so far, which no other trial may inherit."""
    earlier_model = getattr(callback, "model", None)
    try:
        return copy.deepcopy(callback, memo={id(earlier_model): None})
    except TypeError:  # It holds something that cannot be copied, such as an open file.
        return copy.copy(callback)
