"""A certificate together with the network that it is about."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.counted_examples import CountedExamples, PredictBatch, observe
from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.network import KL_MARGIN, Network
from tfpacbayes.certification.predictors import DEFAULT_DRAWS, Predictor
from tfpacbayes.data.sample import Inputs
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.serving.claims.remeasuring import check_rates

AnyNetwork = TypeVar("AnyNetwork", Network, TracedNetwork)
# From a number of passes to the predictions of the stored graph.
Served = Callable[[int], PredictBatch]

# A KL near zero has no relative accuracy across processors.
_KL_TOLERANCE_NATS = 1e-3
_TERM_NAMES = {"kl": "KL", "selection_nats": "selection cost"}


@dataclasses.dataclass(frozen=True)
class Claim(abc.ABC, Generic[AnyNetwork]):
    """What `export`, `load` and `verify` need to know of a theorem."""

    network: AnyNetwork
    certificate: Certificate

    def __post_init__(self) -> None:
        deciding = dataclasses.replace(self.network, decision=self.certificate.decision)
        object.__setattr__(self, "network", deciding)

    @classmethod
    @abc.abstractmethod
    def about(cls, model: KerasModel, certificate: Certificate) -> Claim[AnyNetwork]:
        """The claim about a model that is to be exported."""

    @abc.abstractmethod
    def predictor(self) -> Predictor:
        """What was certified, and is served."""

    @abc.abstractmethod
    def terms(self) -> dict[str, float]:
        """The fields of the evidence that follow from the network, computed again."""

    @abc.abstractmethod
    def as_model(self) -> KerasModel:
        """What `load` returns."""

    @abc.abstractmethod
    def probes(self, rng: np.random.Generator) -> Inputs:
        """Made-up rows on which to compare two graphs of the network."""

    def mismatches(self) -> list[str]:
        """Lists what differs between the two, as far as that shows without the data."""
        network, certificate = self.network, self.certificate
        hashes = network.hashes(certificate.hashes.data)
        found = [
            f"its {part} differs from the certified one"
            for part in ("architecture", "prior", "posterior")
            if getattr(hashes, part) != getattr(certificate.hashes, part)
        ]
        if found:
            return found
        for name, value in {**self.terms(), "classes": network.classes}.items():
            stated = getattr(certificate, name)
            relative, absolute = (KL_MARGIN, _KL_TOLERANCE_NATS) if name == "kl" else (1e-12, 0)
            if not math.isclose(value, stated, rel_tol=relative, abs_tol=absolute):
                term = _TERM_NAMES.get(name, repr(name))
                found.append(f"its {term} is {value:.9g}, not the stated {stated:.9g}")
        split = network.split
        if split and (
            split.rest_digest != hashes.data
            or split.rest_units < certificate.sample_size
            or bool(split.rest_groups) != certificate.grouped
        ):
            found.append("the examples counted are not those that its prior left unseen")
        return found

    def check_observation(
        self, counted: CountedExamples, served: Served, progress: bool | None
    ) -> None:
        """Measures again, and raises CertificationError if the result contradicts the evidence."""
        certificate, passes = self.certificate, self._passes(counted)
        outcomes = observe(
            counted,
            served(passes),
            certificate.decision,
            held_out=certificate.evidence.is_held_out,
            passes=passes,
            progress=progress,
        )
        check_rates(certificate, outcomes)

    def _passes(self, counted: CountedExamples) -> int:
        # The served graph computes its first layers for each draw, so none is free here.
        draws = min(self.certificate.draws, DEFAULT_DRAWS)
        return 1 if self.certificate.deterministic else counted.passes_for(draws)
