"""The Certifier of `run`: a certificate for each method, at its share of delta."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.audit import audit
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError, UselessBoundWarning
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.pipeline.attempts import Attempt
from tfpacbayes.pipeline.exporting import with_share, write_export
from tfpacbayes.pipeline.methods.methods import Method
from tfpacbayes.pipeline.options import Contender, Plan
from tfpacbayes.pipeline.report.comparison import headline
from tfpacbayes.pipeline.report.records import LayerSparsity
from tfpacbayes.pipeline.report.sparsity import sparsity_of
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.public_weights import declare_fitted_elsewhere
from tfpacbayes.tuning import trials


def certify(
    plan: Plan,
    contenders: Sequence[Contender],
    folder: Path,
    *,
    attempt: Attempt,
    diagnosis: Diagnosis,
    fitted_elsewhere: bool,
    has_copies: bool,
) -> dict[str, Any]:
    """Certifies each method with fresh draws, and exports the one with the best bounds."""
    models = {}
    for method, chosen, trained in contenders:
        model = models[method.name] = trials.load_model(trained.folder, delta=plan.delta)
        # On the model, it holds even if a recipe forgets to pass the options on.
        model.candidates *= chosen.record["candidates"]
        if fitted_elsewhere:
            declare_fitted_elsewhere(model)

    def certify_each(plan: Plan) -> dict[str, tuple[KerasModel, Certificate]]:
        return {
            way.name: _certified(plan, way, models[way.name], attempt, diagnosis)
            for way, _, _ in contenders
        }

    record = write_export(certify_each(plan), plan.examples, folder)
    sparsity: dict[str, LayerSparsity] = {}
    for model in models.values():
        sparsity |= sparsity_of(audit(model))
    remarks = []
    if has_copies and not plan.natural_duplicates:
        declared = certify_each(dataclasses.replace(plan, natural_duplicates=True))
        tightest = min((found for _, found in declared.values()), key=Certificate.shortfall)
        remarks.append(
            "If the duplicates arose independently, --natural_duplicates would give: "
            f"{headline(tightest)}."
        )
    return {**record, "sparsity": sparsity, "warnings": remarks}


def _certified(
    plan: Plan,
    method: Method,
    model: KerasModel,
    attempt: Attempt,
    diagnosis: Diagnosis,
) -> tuple[KerasModel, Certificate]:
    source = plan.examples.source()
    asked = plan.goals.certify_options(source)
    # A threshold must be chosen for the share that its bound will have.
    delta = plan.delta * (attempt.share * method.share if "measures" in asked else 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UselessBoundWarning)  # The summary will say so.
        served, certificate = method.recipe.certify(
            model,
            source.train.x,
            source.train.y,
            delta=delta,
            natural_duplicates=plan.natural_duplicates,
            diagnosis=diagnosis,
            seed=derive_seed(plan.seed, "certifier"),
            **asked,
        )
    if (
        ("groups" in asked) > certificate.grouped
        or ("measures" in asked) > bool(certificate.guarantees)
        or (certificate.guarantees and certificate.delta != delta)
        or not set(diagnosis.statements) <= set(certificate.assumptions)
    ):
        raise CertificationError(
            "The recipe's `certify` left out the groups or the measures, their delta, or what the "
            "checks of the data found. Pass its options on."
        )
    whole = plan.delta if certificate.delta == delta else certificate.delta  # A recipe's own.
    return served, with_share(certificate, whole, attempt, method.share)
