"""A certificate together with the network that it is about, as `export` and `verify` need them."""

from __future__ import annotations

import dataclasses

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.remeasuring import term_mismatches
from tfpacbayes.bounds.theorems.evidence import ModelTerms
from tfpacbayes.certification.holdout.traced_network import TracedNetwork, TracedPredictor
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors import Fixed, Predictor, Randomised, predictor_for
from tfpacbayes.certification.terms import PosteriorTerms


@dataclasses.dataclass(frozen=True)
class Claim:
    """The network answers by the certificate's decision. `mismatches` says if the two agree."""

    network: Network | TracedNetwork
    certificate: Certificate

    def __post_init__(self) -> None:
        deciding = dataclasses.replace(self.network, decision=self.certificate.decision)
        object.__setattr__(self, "network", deciding)

    def predictor(self) -> Predictor:
        """What was certified, and is served."""
        if isinstance(self.network, TracedNetwork):
            return TracedPredictor(self.network)
        return predictor_for(self.network, type(self.certificate.evidence), self.certificate.setup)

    def model_terms(self) -> ModelTerms:
        """What the theorem may ask of the predictor."""
        predictor = self.predictor()
        if isinstance(predictor, Randomised | Fixed):
            return PosteriorTerms(predictor)
        return ModelTerms()

    def mismatches(self) -> list[str]:
        """Lists what differs between the two, as far as that shows without the data."""
        network, certificate, split = self.network, self.certificate, self.network.split
        if certificate.evidence.is_held_out and isinstance(network, Network) and split is None:
            return ["nothing records which examples it has seen"]
        hashes = network.hashes(certificate.hashes.data)
        found = [
            f"its {part} differs from the certified one"
            for part in ("architecture", "prior", "posterior")
            if getattr(hashes, part) != getattr(certificate.hashes, part)
        ]
        if found:
            return found
        found += term_mismatches(certificate, self.model_terms())
        if network.classes != certificate.classes:
            found.append(
                f"its 'classes' is {network.classes}, not the stated {certificate.classes}"
            )
        if split and (
            split.rest_digest != hashes.data
            or split.rest_units < certificate.sample_size
            or bool(split.rest_groups) != certificate.grouped
        ):
            found.append("the examples counted are not those that its prior left unseen")
        return found
