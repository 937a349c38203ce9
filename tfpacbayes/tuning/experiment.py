"""How the user's two functions make a trial's model and options, and how its bound is ranked."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict

import keras
import keras_tuner as kt
import tensorflow as tf
import tf_keras
from keras_tuner.engine.trial import Trial

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.measures.regression import Within
from tfpacbayes.errors import CertificationError
from tfpacbayes.training.checkpoints import Options, check_training_options
from tfpacbayes.training.fit.arguments import Callback, as_list
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning import accounting
from tfpacbayes.tuning.oracles import OBJECTIVE, Value

_DECADES = 40  # Every tolerance lies within so many of 1.


class _Scores(TypedDict, total=False):
    error: float
    bound: float
    kl_over_n: float
    tolerance: float


class TrialResult(_Scores):
    """One trial in plain JSON, with whichever scores it has."""

    id: str
    values: dict[str, Value]
    failure: str | None


class BuiltModel(NamedTuple):
    """An untrained model, what `build` asked for, and its options for `compile` and `fit`."""

    model: BayesianModel
    asked: kt.HyperParameters
    options: Options


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The user's two functions, and what they are called under. `Tuner` describes them."""

    build: Callable[[kt.HyperParameters], BayesianModel]
    training: Callable[[kt.HyperParameters], Options] | None
    seed: int
    strategy: tf.distribute.Strategy = dataclasses.field(default_factory=tf.distribute.get_strategy)

    def build_model(
        self, hp: kt.HyperParameters, shared_options: Options, measures: Sequence[Measure] = ()
    ) -> BuiltModel:
        """Calls the two functions. A regression's default loss follows `measures`."""
        # With the same seeds each time, the prior depends on the hyperparameters alone.
        keras.utils.set_random_seed(self.seed)
        tf_keras.utils.set_random_seed(self.seed)
        with self.strategy.scope():
            model, asked = accounting.ask_build(self.build, hp)
            chosen = accounting.ask_training(self.training, hp) if self.training else {}
            options = _merge_options(shared_options, chosen, hp)
        if not isinstance(model, BayesianModel):
            raise CertificationError(
                "Expected `build` to return a model from tfpacbayes.convert or learn_prior, "
                f"received {type(model).__name__}."
            )
        for within in measures:
            if isinstance(within, Within) and not getattr(model, "loss", None):
                loss = PacBayesLoss(tolerance=within.tolerance, miss_share=within.max_error)
                options = {"loss": loss, **options}
        return BuiltModel(model, asked, options)


def scores_of(certificate: Certificate) -> dict[str, float]:
    """What a trial reports to the oracle, which minimises `OBJECTIVE`."""
    scores = {
        OBJECTIVE: certificate.error_bound,
        "error": certificate.empirical_error,
        "kl_over_n": certificate.kl / certificate.sample_size,
    }
    if certificate.tolerance is None:
        return scores
    scores |= {"error_bound": certificate.error_bound, "tolerance": certificate.tolerance}
    target = next(one.target for one in certificate.guarantees if one.is_the_error)
    if target is not None and certificate.error_bound <= 1 - target:
        # Trials that reach the share rank by their tolerance, ahead of all that do not.
        scores[OBJECTIVE] = (1 - target) * (1 + math.log10(certificate.tolerance) / _DECADES) / 2
    return scores


def result_of(trial: Trial) -> TrialResult:
    """A trial of keras-tuner's as plain data."""
    names = filter(trial.metrics.exists, [*_Scores.__annotations__, "error_bound"])
    scores: Any = {name: float(trial.metrics.get_last_value(name)) for name in names}
    if "error_bound" in scores:  # A regression's objective may only be a rank.
        scores["bound"] = scores.pop("error_bound")
    failure = trial.message.strip().splitlines()[-1] if trial.message else None
    values = dict(trial.hyperparameters.values)
    return {"id": trial.trial_id, "values": values, "failure": failure, **scores}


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
    optimizer = shared.get("optimizer", "")
    if "optimizer" not in chosen and hasattr(optimizer, "get_config"):
        # An optimiser has a state, so each trial needs its own.
        merged["optimizer"] = type(optimizer).from_config(optimizer.get_config())
    return merged


def _own_copy(callback: Callback) -> Callback:
    """A callback has a state, such as the best loss so far, which no other trial may inherit."""
    earlier_model = getattr(callback, "model", None)
    try:
        return copy.deepcopy(callback, memo={id(earlier_model): None})
    except TypeError:  # It holds something that cannot be copied, such as an open file.
        return copy.copy(callback)
