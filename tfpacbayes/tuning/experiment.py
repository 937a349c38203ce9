"""What every trial of a search does: build a model, train it, and score it by its bound."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import keras
import keras_tuner as kt
import tensorflow as tf
import tf_keras

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.measures.regression import Within
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training import from_options
from tfpacbayes.training.fit.arguments import Callback, as_list
from tfpacbayes.training.from_options import Options
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning import accounting
from tfpacbayes.tuning.oracles import OBJECTIVE

BuildFunction: TypeAlias = Callable[[kt.HyperParameters], BayesianModel]
TrainingFunction: TypeAlias = Callable[[kt.HyperParameters], Options]
_DRAWS_FOR_A_SCORE = 30_000
_DECADES = 40  # Every tolerance lies within so many of 1.


class Built(NamedTuple):
    """An untrained model, what `build` chose for it, and its options for `compile` and `fit`."""

    model: BayesianModel
    choices: accounting.Choices
    options: Options


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """The user's two functions, and the settings that all trials share. `Tuner` describes them."""

    build: BuildFunction
    training: TrainingFunction | None
    strategy: tf.distribute.Strategy
    seed: int
    delta: float
    natural_duplicates: bool
    declared: Declarations = dataclasses.field(default_factory=Declarations)
    diagnosis: Diagnosis | None = None
    groups: GivenGroups = None
    measures: tuple[Measure, ...] = ()

    def built(self, hp: kt.HyperParameters, shared_options: Options) -> Built:
        """Calls the user's functions with one trial's hyperparameters."""
        # With the same seeds each time, the prior depends on the hyperparameters alone.
        keras.utils.set_random_seed(self.seed)
        tf_keras.utils.set_random_seed(self.seed)
        with self.strategy.scope():
            model, choices = accounting.ask_build(self.build, hp)
            chosen = accounting.ask_training(self.training, hp) if self.training else {}
            options = _merged(shared_options, chosen, hp)
        if not isinstance(model, BayesianModel):
            raise CertificationError(
                "Expected `build` to return a model from tfpacbayes.convert or learn_prior, "
                f"received {type(model).__name__}."
            )
        for within in self.measures:
            if isinstance(within, Within) and not getattr(model, "loss", None):
                loss = PacBayesLoss(tolerance=within.tolerance, miss_share=within.max_error)
                options = {"loss": loss, **options}
        return Built(model, choices, options)

    def case(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, candidates: int
    ) -> CertificationInputs:
        """Audits a model and its data, as `certify` would."""
        model.learn_class_names(x, y)
        return CertificationInputs(
            model,
            x,
            y,
            dataclasses.replace(self.declared, natural_duplicates=self.natural_duplicates),
            delta=self.delta,
            candidates=candidates,
            diagnosis=self.diagnosis,
            groups=self.groups,
            measures=self.measures,
        )

    def score(self, case: CertificationInputs, design: str, trial_id: str) -> Certificate:
        """A trained model's bound, from few draws. `design` is what it had before training."""
        if case.network.design() != design:
            raise CertificationError(
                "Training changed the prior's design, so the priors cannot be counted. Make the "
                "whole prior in `build`."
            )
        seed = derive_seed(self.seed, "score", trial_id)
        return case.certify_by(Maurer, draws=_DRAWS_FOR_A_SCORE, seed=seed)


def metrics_of(scored: Certificate) -> dict[str, float]:
    """What a trial reports to the oracle, which minimises `OBJECTIVE`."""
    metrics = {
        OBJECTIVE: scored.error_bound,
        "error": scored.empirical_error,
        "kl_over_n": scored.kl / scored.sample_size,
    }
    if scored.tolerance is None:
        return metrics
    metrics |= {"error_bound": scored.error_bound, "tolerance": scored.tolerance}
    target = next(one.target for one in scored.guarantees if one.measure == "within")
    if target is not None and scored.error_bound <= 1 - target:
        # Trials that reach the share rank by their tolerance, ahead of all that do not.
        metrics[OBJECTIVE] = (1 - target) * (1 + math.log10(scored.tolerance) / _DECADES) / 2
    return metrics


def _merged(shared: Options, chosen: Options, hp: kt.HyperParameters) -> Options:
    """The trial's own options take precedence, and Hyperband's epochs over both."""
    from_options.check_options(chosen)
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
