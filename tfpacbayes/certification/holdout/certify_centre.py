"""Issues a binomial certificate for the network that a learned prior is centred on."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel


def certify_centre(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    delta: float,
    groups: GivenGroups = None,
    measures: Iterable[Measure] = (),
    candidates: int = 1,
    natural_duplicates: bool = False,
    diagnosis: Diagnosis | None = None,
) -> Certificate:
    """Like `certify`, for the deterministic network at the centre. The posterior plays no part."""
    case = CertificationInputs(
        model,
        x,
        y,
        delta=delta,
        candidates=candidates,
        prior_fixed=False,
        natural_duplicates=natural_duplicates,
        diagnosis=diagnosis,
        groups=groups,
        measures=measures,
    )
    if not (case.network.split and case.network.has_given_centre):
        raise CertificationError("Expected a model whose prior was learned on a split.")
    findings = case.measure_the_centre(may_forfeit=not case.counted.natural_duplicates)
    certificate = case.certificate(findings)
    return dataclasses.replace(certificate, holdout_bound=certificate.error_bound)
