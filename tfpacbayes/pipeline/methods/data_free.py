"""`--method=data-free`: a Gaussian prior that is never trained."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.pipeline.methods.label_free import (
    Budget,
    LabelFreeRecipe,
    aimed,
    usual_hidden_units,
)
from tfpacbayes.pipeline.methods.recipe import Job

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.training.model import BayesianModel

_HIDDEN_UNITS = (0, 8, 24, 64)


class DataFree(LabelFreeRecipe):
    """Trains a small network on the bound itself. Each layer learns its prior's scale.

    A search tries the width of the hidden layer, which it pays for, and the learning rate.

    ```python
    result = pipeline.run("table.csv", DataFree(), trials=8)
    ```

    Args:
        own: The user's network, in place of the small one.
    """

    def build(self, hp: HyperParameters, job: Job) -> BayesianModel:
        if self.own:
            return self.converted(job, Gaussian(), hidden_units=0, rotate=False, covariance="full")
        usual = usual_hidden_units(job.source)
        units = hp.Choice("hidden_units", sorted({usual, *_HIDDEN_UNITS}), default=usual)
        # A random centre tells hidden units apart; a linear model would only pay to undo it.
        prior = Gaussian(zero_mean=units == 0)
        return self.converted(job, prior, hidden_units=units, rotate=True, covariance="full")

    def training(self, hp: HyperParameters, job: Job) -> dict[str, object]:
        return {**Budget.of(job).options(self.learning_rate(hp)), **aimed(job)}
