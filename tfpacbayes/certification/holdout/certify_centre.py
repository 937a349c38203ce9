"""Issues a binomial certificate for the network that a learned prior is centred on."""

from __future__ import annotations

import dataclasses

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification import assumptions
from tfpacbayes.certification.case import Case
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel


def certify_centre(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    delta: float,
    candidates: int = 1,
    natural_duplicates: bool = False,
) -> Certificate:
    """Like `certify`, for the deterministic network at the centre. The posterior plays no part."""
    case = Case(
        model,
        x,
        y,
        delta=delta,
        candidates=candidates,
        prior_fixed=False,
        natural_duplicates=natural_duplicates,
    )
    if not (case.network.split and case.network.has_given_centre):
        raise CertificationError("Expected a model whose prior was learned on a split.")
    certificate = case.certificate(case.evidence_about_the_centre())
    assumed = (
        *assumptions.ABOUT_THE_DATA,
        assumptions.chosen("The learner and its settings", case.candidates),
        assumptions.NOT_PICKED,
        *assumptions.particular(case.network, "The network", False, certificate.natural_duplicates),
    )
    return dataclasses.replace(
        certificate, assumptions=assumed, holdout_bound=certificate.error_bound
    )
