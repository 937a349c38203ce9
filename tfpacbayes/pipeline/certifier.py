"""The Certifier of `run`: a certificate for each method, at its share of delta."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.assumptions import NOT_PICKED
from tfpacbayes.certification.audit import audit
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.pipeline.exporting import write_export
from tfpacbayes.pipeline.recipes.methods import Contender, Method
from tfpacbayes.pipeline.recipes.recipe import Plan
from tfpacbayes.pipeline.report.comparison import headline
from tfpacbayes.pipeline.report.records import LayerSparsity
from tfpacbayes.pipeline.report.sparsity import sparsity_of
from tfpacbayes.seeds import derive_seed
from tfpacbayes.tuning import trials


def certify(
    plan: Plan, contenders: Sequence[Contender], runs: int, has_copies: bool, folder: Path
) -> dict[str, Any]:
    """Certifies each method with fresh draws, and exports the one with the best bounds."""
    certified, models, stored_examples = {}, {}, {}
    sparsity: dict[str, LayerSparsity] = {}
    for method, chosen, trained in contenders:
        model = trials.load_model(trained.folder, delta=plan.delta)
        # On the model, it holds even if a recipe forgets to pass the options on.
        model.candidates *= chosen.record["candidates"] * runs
        models[method.name] = method, model
        certified[method.name] = _certified(plan, method, model, len(contenders))
        network = audit(model)
        sparsity |= sparsity_of(network)
        kernels = [spec for spec in network.blueprint.layers if spec.kind == "RadialBasis"]
        stored_examples[method.name] = sum(spec.settings["units"] for spec in kernels)
    record = write_export(certified, plan.examples, folder)
    remarks = []
    if has_copies and not plan.natural_duplicates:
        declared = dataclasses.replace(plan, natural_duplicates=True)
        found = [_certified(declared, *pair, len(contenders))[1] for pair in models.values()]
        remarks.append(
            "If the duplicates arose independently, --natural_duplicates would give: "
            f"{headline(min(found, key=Certificate.shortfall))}."
        )
    stored = stored_examples[record["method"]]
    return {**record, "sparsity": sparsity, "stored_examples": stored, "warnings": remarks}


def _certified(
    plan: Plan, method: Method, model: KerasModel, methods: int
) -> tuple[KerasModel, Certificate]:
    source = plan.examples.source()
    asked = plan.goals.certify_options(source)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The bound of")  # The summary will say so.
        served, certificate = method.recipe.certify(
            model,
            source.train.x,
            source.train.y,
            # A threshold must be chosen for the share that its bound will have.
            delta=plan.delta * (method.share if "measures" in asked else 1),
            natural_duplicates=plan.natural_duplicates,
            seed=derive_seed(plan.seed, "certifier"),
            **asked,
        )
    if ("groups" in asked) > certificate.grouped or ("measures" in asked) > bool(
        certificate.guarantees
    ):
        raise CertificationError(
            "The recipe's `certify` left out the groups or the measures. Pass its options on."
        )
    if methods == 1:
        return served, certificate
    certificate = dataclasses.replace(certificate, delta=plan.delta)
    return served, with_share(certificate, method.share, methods)


def with_share(certificate: Certificate, share: float, methods: int) -> Certificate:
    """The same evidence, when it may spend only a share of delta."""
    among = f"This certificate was picked among {methods} methods that share delta, and no others."
    assumed = tuple(among if text == NOT_PICKED else text for text in certificate.assumptions)
    return dataclasses.replace(certificate, delta_share=share, assumptions=assumed)
