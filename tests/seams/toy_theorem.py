"""A toy theorem: McAllester's square-root bound, with Hoeffding's for the draws."""

import dataclasses
import math

from tfpacbayes.bounds.theorems.pac_bayes import PacBayesEvidence


@dataclasses.dataclass(frozen=True, kw_only=True)
class McAllester(PacBayesEvidence):
    theorem = "mcallester"
    format_version = 2
    sampling_share = 0.5
    predictor = "randomised"

    largest_layer_kl: float  # A term of its own, which `verify` knows nothing about.

    @classmethod
    def model_terms(cls, model, setup):
        largest = max(model.kl_by_layer().values())
        return {**super().model_terms(model, setup), "largest_layer_kl": largest}

    def bound_on_sample(self, delta):
        return self.empirical_error + math.sqrt(math.log(2 / delta) / (2 * self.sample_size))

    def bound(self, delta):
        nats = self.kl + self.selection_nats + math.log(4 * math.sqrt(self.sample_size) / delta)
        return min(1.0, self.bound_on_sample(delta) + math.sqrt(nats / (2 * self.sample_size)))

    def scope(self):
        return "when each prediction draws fresh weights"

    def figures(self, delta):
        return {"Largest layer": f"{self.largest_layer_kl:.1f} nats", "Theorem": "McAllester's"}
