"""Gathers the values that templates/report.html shows. The words and the markup are there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import jinja2

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.breakdown import breakdown
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.pipeline.artifacts import Blessing, Findings
from tfpacbayes.pipeline.report import comparison, plots
from tfpacbayes.pipeline.report.records import Inspection, TestError, Trial

_MAX_CLASSES = 100
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfpacbayes.pipeline.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


class Bar(NamedTuple):
    """A row of a bar chart: its name, its printed figure, and where its bar ends and starts."""

    name: str
    figure: str
    end: float
    start: float = 0.0


def render(findings: Findings, blessing: Blessing, name: str, warnings: Sequence[str]) -> str:
    """Returns report.html, one page that needs no other file.

    Args:
        findings: What the pipeline's stages have made.
        blessing: The gate's verdict.
        name: The data set's name.
        warnings: Shown under the verdict.
    """
    exported = findings.exported
    certificate, certificates = exported.certificate, exported.certificates
    tested = cast(TestError, findings.tested.record) if findings.tested else None
    holdout = certificate.holdout_bound if certificate.kl_by_layer else None
    if certificate.vacuous:
        warnings = [certificate.vacuous_warning(), *warnings]
    doubts = findings.doubts.record["warnings"] if findings.doubts else []
    return _TEMPLATES.get_template("report.html").render(
        name=name,
        claim=certificate.claim(),
        gate=blessing.record,
        doubts=doubts,
        warnings=[text for text in warnings if text not in doubts],
        evidence=certificate.figures(),
        assumptions=certificate.assumptions,
        method_headings=comparison.HEADINGS,
        methods=comparison.rows(certificates),
        about_methods=comparison.caption(certificates, exported.record["method"]),
        breakdown=_breakdown(certificate),
        comparison=_comparison(certificate, tested),
        tested=tested,
        about_holdout=None if holdout is None else statement.comparison(holdout),
        learner=_learner(findings),
        posterior=_posterior(findings),
        sparsity=exported.record.get("sparsity"),
        search=_search(findings.chosen.record["trials"] if findings.chosen else [], "bound"),
        classes=_classes(
            findings.statistics.record["class_counts"], findings.examples.record["class_names"]
        ),
        max_classes=_MAX_CLASSES,
    )


def _learner(findings: Findings) -> dict[str, object] | None:
    """How a default learner found the network, on the training side."""
    found = findings.trained.learner if findings.trained else None
    if found is None:
        return None
    history = found["history"]
    curve = zip(history.get("rows", ()), history.get("validation_error", ()), strict=True)
    return {
        "size": found["size"],
        "total": findings.examples.record["count"],
        "curve": [_error(f"{rows:,.0f} examples", error) for rows, error in curve],
        "search": _search(found["trials"], "error"),
    }


def _posterior(findings: Findings) -> dict[str, object] | None:
    """The sections about a posterior, if the certificate is about one."""
    if findings.analysis is None or findings.trained is None:
        return None
    certificate, inspection = (
        findings.exported.certificate,
        cast(Inspection, findings.analysis.record),
    )
    history, scan = findings.trained.record["history"], inspection["scan"]
    return {
        "curves": plots.curves(history) if history else None,
        "divergences": [Bar(name, f"{kl:,.2f} nats", kl) for name, kl in certificate.kl_by_layer],
        "is_one_draw": certificate.deterministic,
        "histograms": {
            layer: plots.histograms(found) for layer, found in inspection["histograms"].items()
        },
        "scan": scan,
        "scan_plot": None if "unavailable" in scan else plots.scan(scan),
    }


def _search(trials: Sequence[Trial], score: Literal["bound", "error"]) -> dict[str, object]:
    ranked = sorted(trials, key=lambda trial: trial.get(score, math.inf))
    return {"trials": ranked, "hyperparameters": _hyperparameter_labels(trials)}


def _bound(name: str, bound: float) -> Bar:
    return Bar(name, statement.percent_up(bound), bound)


def _error(name: str, error: float) -> Bar:
    return Bar(name, f"{error:.2%}", error)


def _breakdown(certificate: Certificate) -> list[Bar]:
    bars = []
    total = 0.0
    for name, part in breakdown(certificate).items():
        bars.append(Bar(name, f"{part:+.2%}", start=total, end=total + part))
        total += part
    return [*bars, _bound("Error bound", certificate.error_bound)]


def _comparison(certificate: Certificate, tested: TestError | None) -> list[Bar]:
    bars = [_bound("Error bound", certificate.error_bound)]
    if tested:
        bars.append(_error("Test error", tested["error"]))
    bars.append(_error("Observed error", certificate.empirical_error))
    if certificate.holdout_bound is not None and certificate.kl_by_layer:
        bars.append(_bound("Hold-out bound", certificate.holdout_bound))
    return bars


def _hyperparameter_labels(trials: Sequence[Trial]) -> dict[str, str]:
    """The heading of each hyperparameter that any trial has set."""
    labels = {}
    for trial in trials:
        for name in trial["values"]:
            labels[name] = name.removeprefix("training/").removeprefix("prior_scales/")
    return labels


def _classes(counts: Sequence[int], names: Sequence[str] | None) -> list[Bar]:
    names = names or [f"Class {index}" for index in range(len(counts))]
    return [Bar(name, f"{count:,}", count) for name, count in zip(names, counts, strict=True)]
