"""`--method=holdout`: the exact binomial bound on the network that `learned` starts from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.pipeline.methods.learned import LearnedRecipe
from tfpacbayes.pipeline.methods.recipe import Job

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.data.given import GivenInputs, GivenLabels
    from tfpacbayes.graph.keras_types import KerasModel
    from tfpacbayes.training.model import BayesianModel


class HoldoutRecipe(LearnedRecipe):
    """It certifies the prior's centre, so it can share a training with `LearnedRecipe`."""

    def training(self, hp: HyperParameters, job: Job) -> dict[str, object]:
        return {"epochs": 0}

    def certify(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, **options: Any
    ) -> tuple[KerasModel, Certificate]:
        from tfpacbayes.certification.holdout.certify_holdout import certify_centre
        from tfpacbayes.layers.bayesian_layer import BayesianLayer

        # So that the export holds nothing that has seen the counted examples.
        for layer in model.layers:
            if isinstance(layer, BayesianLayer):
                layer.return_to_prior()
        del options["seed"]  # Nothing is drawn.
        return model, certify_centre(model, x, y, **options)
