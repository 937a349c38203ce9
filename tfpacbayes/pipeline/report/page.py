"""Gathers the values that templates/report.html shows. The words and the markup are there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import jinja2

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.pipeline.artifacts import Findings
from tfpacbayes.pipeline.goals.verdict import Assessed, verdict
from tfpacbayes.pipeline.observing.records import Observed
from tfpacbayes.pipeline.report import comparison
from tfpacbayes.pipeline.report.plots import Bar
from tfpacbayes.pipeline.report.records import TestError
from tfpacbayes.pipeline.report.sections import guarantees, observations, training

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfpacbayes.pipeline.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["thousands"] = "{:,}".format


def render(
    findings: Findings, observed: Observed, assessed: Assessed, name: str, warnings: Sequence[str]
) -> str:
    """Returns report.html, one page that needs no other file.

    Args:
        findings: What the stages up to the export have made.
        observed: The Observer's record.
        assessed: The Evaluator's record.
        name: The data set's name.
        warnings: Those that the verdict does not state are shown after the guarantees.
    """
    exported = findings.exported
    certificate, certificates = exported.certificate, exported.certificates
    said = verdict(assessed)
    if said.level == "passed" and findings.checks.diagnosis.statements:
        said = said._replace(level="doubtful")  # Green would hide what the checks have found.
    leading = {*findings.checks.diagnosis.statements, *certificate.declarations}
    tested = cast(TestError, findings.tested.record) if findings.tested else None
    holdout = certificate.holdout_bound if certificate.kl_by_layer else None
    if certificate.vacuous:
        warnings = [certificate.vacuous_warning(), *warnings]
    classes = observed.get("classes")
    return _TEMPLATES.get_template("report.html").render(
        name=name,
        verdict=said,
        provisos=[text for text in certificate.assumptions if text in leading],
        certificate=certificate,
        confidence=statement.confidence(certificate.delta),
        tiles=guarantees.tiles(certificate, assessed["constant_error"]),
        # Without observations there is no table of classes to hold the others.
        leading=guarantees.leading(certificate) if observed else certificate.guarantees,
        baseline=assessed["baseline"] if assessed["beats_a_constant"] else None,
        warnings=[text for text in warnings if text not in said.concerns],
        classes=guarantees.classes(certificate, classes) if classes else None,
        slices=guarantees.slices(certificate),
        is_table=bool(findings.examples.record["columns"]),
        observed=_observed(certificate, observed) if observed else None,
        method_headings=comparison.HEADINGS,
        methods=comparison.rows(certificates),
        headlines={way: comparison.headline(found) for way, found in certificates.items()},
        about_methods=comparison.caption(certificates, exported.record["method"]),
        terms=guarantees.terms(certificate),
        comparison=_comparison(certificate, tested, holdout),
        tested=tested,
        about_holdout=None if holdout is None else statement.comparison(holdout),
        learner=training.learner(findings, certificate),
        pruning=training.pruning(findings, certificate),
        posterior=training.posterior(findings, certificate),
        sparsity=exported.record.get("sparsity"),
        search=findings.chosen and training.trials(findings.chosen.record["trials"], "bound"),
    )


def _observed(certificate: Certificate, observed: Observed) -> dict[str, object]:
    classes, curve = observed.get("classes", []), observed.get("curve")
    values, groups = observed.get("values"), observed.get("groups")
    abstains = certificate.decision.rule == "abstain"
    return {
        "rows": observed["rows"],
        "confusion": classes and observations.confusion(observed["confusion"], classes, abstains),
        "curve": curve and observations.trade_off(certificate, curve, classes),
        "curve_of": None if not curve or curve["of"] is None else classes[curve["of"]]["name"],
        "misses": values,
        "predictions": values and observations.predictions(values, certificate.tolerance or 0),
        "groups": groups and observations.groups(groups, certificate.error_bound),
    }


def _comparison(
    certificate: Certificate, tested: TestError | None, holdout: float | None
) -> list[Bar]:
    """The bound beside other figures, if there are any that the page does not start with."""
    others = [Bar("Test error", f"{tested['error']:.2%}", tested["error"])] if tested else []
    if holdout is not None:
        others.append(Bar("Hold-out bound", statement.percent_up(holdout), holdout))
    seen = Bar("Observed error", f"{certificate.empirical_error:.2%}", certificate.empirical_error)
    return [guarantees.error_bound(certificate), seen, *others] if others else []
