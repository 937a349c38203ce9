"""Certifies the negative log-likelihood (NLL) of a linear model."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence

from tfpacbayes.bounds.certificate import LinearNllCertificate
from tfpacbayes.bounds.measures.assessment import Findings
from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.bounds.theorems.alquier import Alquier
from tfpacbayes.certification.assumptions import NATURAL_DUPLICATES, about_the_sample, chosen
from tfpacbayes.certification.inputs import CertificationInputs, refusing_bad_options
from tfpacbayes.certification.predictors import predictor_for
from tfpacbayes.certification.terms import PosteriorTerms
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.either_keras import KerasModel


def certify_linear_nll(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    radius: float,
    outside: str = "refuse",
    delta: float = 0.05,
    candidates: int = 1,
    natural_duplicates: bool = False,
    independent: bool = False,
    use: Sequence[str] = (),
    random_subset: bool = False,
    diagnosis: Diagnosis | None = None,
) -> LinearNllCertificate:
    """Bounds a linear model's expected NLL on new data, although that loss is unbounded.

    Example:
        model = convert(linear_net, prior=Gaussian(1.5, zero_mean=True))
        ...
        certificate = certify_linear_nll(model, x, y, radius=1.0)
        export(model, certificate, "saved_models/linear")

    Args:
        model: One Dense layer, converted with `prior=Gaussian(stddev, zero_mean=True)`.
        x: The training inputs, or a finite `tf.data.Dataset` of (inputs, labels).
        y: Integer or one-hot labels, unless `x` is a dataset.
        radius: A limit on the Euclidean norm of every input, fixed without looking at the data.
        outside: What to do with a longer input: "refuse" the data, or "project" the input onto
            the ball. After "project", predict on `certificate.project(x)`, as an export does.
        delta: The probability that the bound fails.
        candidates: As for `certify`; count the radii that the data helped to choose among.
        natural_duplicates: As for `certify`.
        independent: As for `certify`.
        use: As for `certify`.
        random_subset: As for `certify`.
        diagnosis: As for `certify`.

    Raises:
        CertificationError: Something cannot be accounted for.
    """
    if not isinstance(radius, numbers.Real) or not 0 < radius < math.inf:
        raise CertificationError(f"Expected a positive, finite radius, received {radius!r}.")
    if outside not in ("refuse", "project"):
        raise CertificationError(f"Expected outside='refuse' or 'project', received {outside!r}.")
    with refusing_bad_options():
        declared = Declarations(
            natural_duplicates=natural_duplicates,
            independent=independent,
            random_subset=random_subset,
            use=use,
        )
    inputs = CertificationInputs(
        model, x, y, declared, delta=delta, candidates=candidates, diagnosis=diagnosis
    )
    setup, size = (
        inputs.setup(radius=float(radius), projected=outside == "project"),
        inputs.counted.size,
    )
    terms = PosteriorTerms(predictor_for(inputs.network, Alquier, setup))
    evidence = Alquier(
        sample_size=size,
        **Alquier.model_terms(terms, setup),
        **Alquier.loss_terms(terms, setup, inputs.counted.batches(), size),
    )
    certificate = inputs.certificate(Findings(evidence, (), Decision(), grouped=False))
    assert isinstance(certificate, LinearNllCertificate)
    return dataclasses.replace(certificate, assumptions=_assumptions(certificate, inputs.diagnosis))


def _assumptions(certificate: LinearNllCertificate, diagnosis: Diagnosis) -> tuple[str, ...]:
    found = [
        *about_the_sample(certificate, diagnosis),
        chosen("The model's shape and the radius", certificate.candidates),
    ]
    if certificate.projected:
        found.append("Each new input is projected onto the ball before it is classified.")
    else:
        found.append("As declared, no input from this distribution is longer than the radius.")
    if certificate.natural_duplicates:
        found.append(NATURAL_DUPLICATES)
    return tuple(found)
