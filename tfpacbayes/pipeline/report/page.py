"""report.html: a certificate, and what lies behind it, on one self-contained page."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.breakdown import breakdown
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.pipeline.artifacts import Findings
from tfpacbayes.pipeline.report import plots
from tfpacbayes.pipeline.report.markup import Markup, bars, note, page, table, tag

_MAX_CLASSES = 100
Parts = Iterator[Markup]


def render(findings: Findings, name: str, warnings: Sequence[str]) -> str:
    """The page, for the data set called `name`."""
    certificate, analysis = findings.exported.certificate, findings.analysis.record
    title = f"Certificate for {name}"
    sections = {
        "Evidence": _evidence(certificate),
        "Assumptions": [tag("ul", *(tag("li", text) for text in certificate.assumptions))],
        "What makes up the bound": _breakdown(certificate),
        "The bound against the test error": _comparison(
            certificate, findings.tested.record if findings.tested else None
        ),
        "Training": _training(findings.trained.record["history"]),
        "KL per layer": _divergences(certificate),
        "Weights": _weights(analysis["histograms"]),
        "Trials": _trials(findings.chosen.record["trials"]),
        "Gradient norms": _scan(analysis["scan"]),
        "Training examples": _classes(
            findings.statistics.record["class_counts"], findings.examples.record["class_names"]
        ),
    }
    body = [tag("h1", title), *_verdict(certificate, findings.blessing.record, warnings)]
    for heading, parts in sections.items():
        body += [tag("h2", heading), *parts]
    return page(title, body)


def _verdict(certificate: Certificate, gate: Mapping[str, Any], warnings: Sequence[str]) -> Parts:
    yield tag("p", statement.claim(certificate), class_="claim")
    outcome, style = ("Passed. ", "passed") if gate["passed"] else ("Not pushed. ", "refused")
    yield tag("p", tag("strong", outcome), gate["reason"], class_=style)
    if certificate.vacuous:
        warnings = [statement.vacuous_warning(certificate), *warnings]
    yield from (tag("p", text, class_="warning") for text in warnings)


def _evidence(certificate: Certificate) -> Parts:
    rows = statement.evidence(certificate).items()
    yield tag("table", *(tag("tr", tag("td", name), tag("td", value)) for name, value in rows))


def _breakdown(certificate: Certificate) -> Parts:
    parts = breakdown(certificate)
    spans = itertools.pairwise(itertools.accumulate(parts.values(), initial=0.0))
    rows = [
        (name, f"{part:+.2%}", *span)
        for (name, part), span in zip(parts.items(), spans, strict=True)
    ]
    bound = certificate.error_bound
    yield bars([*rows, ("Error bound", statement.percent_up(bound), 0, bound)])
    yield note(
        "Each row is the rise when its term is added to those above. The bound is not linear, so "
        "another order would share it out differently. Finite sample is the theorem's own term, "
        "log(2√n/δ)."
    )


def _comparison(certificate: Certificate, tested: Mapping[str, Any] | None) -> Parts:
    rows = [
        ("Error bound", statement.percent_up(certificate.error_bound), 0.0, certificate.error_bound)
    ]
    if tested:
        rows.append(("Test error", f"{tested['error']:.2%}", 0, tested["error"]))
    rows.append(
        ("Observed error", f"{certificate.empirical_error:.2%}", 0, certificate.empirical_error)
    )
    if (holdout := certificate.holdout_bound) is not None:
        rows.append(("Hold-out bound", statement.percent_up(holdout), 0, holdout))
    yield bars(rows)
    if tested:
        yield note(
            f"The {tested['count']:,} test examples took no part in training, search or gate."
        )
    else:
        yield note("This data set has no test set. The certificate needs none.")
    if holdout is not None:
        yield note(statement.comparison(holdout))


def _training(history: Mapping[str, list[float]]) -> Parts:
    if not history:
        yield note("The posterior was not trained.")
        return
    yield plots.curves(history)
    yield note(
        "The posterior's training. The estimate guarantees nothing: it leaves out selection and "
        "sampling noise, and its error includes any examples that the prior has seen. This KL is a "
        "float32 sum that can be off by a few nats; the certificate's is in float64."
    )


def _divergences(certificate: Certificate) -> Parts:
    yield bars([(name, f"{kl:,.2f} nats", 0, kl) for name, kl in certificate.kl_by_layer])
    if certificate.deterministic:
        yield note("For one drawn network, these are log Q(w)/P(w).")


def _weights(histograms: Mapping[str, Any]) -> Parts:
    for name, layer in histograms.items():
        yield tag("figure", tag("figcaption", name), plots.histograms(layer))


def _trials(trials: Sequence[Mapping[str, Any]]) -> Parts:
    if not trials:
        yield note("There was no search. Pass --trials for one.")
        return
    names = list(dict.fromkeys(name for trial in trials for name in trial["values"]))
    ranked = sorted(trials, key=lambda trial: trial.get("bound", math.inf))

    def row(trial: Mapping[str, Any]) -> list[str]:
        scores = ["failed", "", ""]
        if not trial["failure"]:
            scores = [f"{trial['bound']:.2%}", f"{trial['error']:.2%}", f"{trial['kl_over_n']:.3g}"]
        values = (trial["values"].get(name, "") for name in names)
        return [
            trial["id"],
            *scores,
            *(f"{v:.3g}" if isinstance(v, float) else str(v) for v in values),
        ]

    labels = (name.removeprefix("training/").removeprefix("prior_scales/") for name in names)
    yield table(["Trial", "Score", "Error", "KL/n", *labels], map(row, ranked))
    yield note(
        "Best first. A score is the trial's bound from a few draws, and only ranks it. The winner "
        "was trained in full and measured afresh, and pays for the whole search space."
    )
    for trial in trials:
        if trial["failure"]:
            yield tag("p", f"Trial {trial['id']} failed: {trial['failure']}", class_="warning")


def _scan(scan: Mapping[str, Any]) -> Parts:
    if "unavailable" in scan:
        yield note(f"This network cannot be scanned: {scan['unavailable']}")
        return
    yield plots.scan(scan)
    yield note(
        "An estimate, and no part of the certificate: this architecture under zero-mean Gaussian "
        f"priors, from {scan['draws']} draws on {scan['examples']} examples. The sensitivity is "
        "the mean squared input-gradient norm times a feature's mean variance."
    )


def _classes(counts: Sequence[int], names: Sequence[str] | None) -> Parts:
    names = names or [f"Class {index}" for index in range(len(counts))]
    rows = [
        (name, f"{count:,}", 0.0, float(count)) for name, count in zip(names, counts, strict=True)
    ]
    yield bars(rows[:_MAX_CLASSES])
    if len(rows) > _MAX_CLASSES:
        yield note(f"These are the first {_MAX_CLASSES} of {len(rows):,} classes.")
