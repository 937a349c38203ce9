"""A certificate together with the network that it is about."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems.maurer import chernoff
from tfpacbayes.certification.census import Census
from tfpacbayes.certification.holdout.opaque_network import OpaqueNetwork
from tfpacbayes.certification.measures import Error
from tfpacbayes.certification.measuring import Labeller, tally, with_progress
from tfpacbayes.certification.network import KL_MARGIN, Network
from tfpacbayes.certification.predictors.predictor import Predictor
from tfpacbayes.data.sample import Inputs
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel

AnyNetwork = TypeVar("AnyNetwork", Network, OpaqueNetwork)
# From a number of passes to the predictions of the stored graph.
Served = Callable[[int], Labeller]

# A KL near zero has no relative accuracy across processors.
_KL_TOLERANCE_NATS = 1e-3
# How often sampling noise alone may make each of the two measurements look wrong.
_FALSE_ALARM = 1e-6
# The share of a deterministic network's labels that another processor's rounding may flip.
_NEAR_TIES = 1e-4
_TERM_NAMES = {"kl": "KL", "selection_nats": "selection cost"}


@dataclasses.dataclass(frozen=True)
class Claim(abc.ABC, Generic[AnyNetwork]):
    """What `export`, `load` and `verify` need to know of a theorem."""

    network: AnyNetwork
    certificate: Certificate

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
            split.rest_digest != hashes.data or split.rest_size < certificate.sample_size
        ):
            found.append("the examples counted are not those that its prior left unseen")
        return found

    def check_observation(self, census: Census, served: Served, progress: bool | None) -> None:
        """Measures again, and raises CertificationError if the result contradicts the evidence."""
        certificate = self.certificate
        passes = certificate.draws // certificate.sample_size
        counted = tally(Error(), served(passes), with_progress(census, passes, progress))
        draws = census.rows * passes
        error = min(1.0, (float(counted.losses.sum()) + census.forfeits * passes) / draws)
        if certificate.deterministic:
            too_high = error > certificate.empirical_error + max(_NEAR_TIES, 1.5 / draws)
        else:
            at_least = 1 - chernoff(1 - error, draws, _FALSE_ALARM)
            too_high = at_least > chernoff(
                certificate.empirical_error, certificate.draws, _FALSE_ALARM
            )
        if too_high:
            raise CertificationError(
                f"The stored model errs on {error:.2%} of the certified data, not the stated "
                f"{certificate.empirical_error:.2%}; noise cannot explain that. Do not rely "
                "on this certificate: certify the model again."
            )
