"""What a run has made, and the summary that the terminal shows of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee

METHOD_HEADINGS = ("Method", "Error bound", "Observed", "Counted", "KL, nats", "Share of delta")
_MOST_IN_A_HEADLINE = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """What a run has made. `print` gives the summary.

    Example:
        result = pipeline.run("cancer.csv", label="diagnosis", max_error=0.1)
        if result.pushed:
            print(result.certificate.error_bound, result.pushed)

    Attributes:
        certificate: The certificate of `export`.
        test_error: The served classifier's error on the test set, if there is one.
        export: The SavedModel in the cache, whether or not it passed the gate.
        training: The Trainer's folder, which was the recipe's `job.folder`. Without a Trainer, it
            is the Certifier's.
        pushed: The numbered version that holds it, or None if it did not pass.
        reason: Why it passed or not.
        report: report.html.
        warnings: What the user should know about the data and the folder.
        method: The method whose model was exported.
        certificates: That of each method that was tried. They hold together, at one delta.
        doubts: Those of the certificate's assumptions that the checks of the data have added: a
            drift, and each sign that a declaration has overridden.
        verdict: A few words, as in the report. They are "Passed." only if a limit was set and met,
            and there are no `concerns`.
        concerns: Those of the `warnings` that say that the model may be of no use.
    """

    certificate: Certificate
    test_error: float | None
    export: Path
    training: Path
    pushed: Path | None
    reason: str
    report: Path
    warnings: tuple[str, ...]
    method: str = "recipe"
    certificates: Mapping[str, Certificate] = dataclasses.field(default_factory=dict, hash=False)
    doubts: tuple[str, ...] = ()
    verdict: str = ""
    concerns: tuple[str, ...] = ()

    def __str__(self) -> str:
        return summary(self, self.reason)


def summary(result: Result, reason: str) -> str:
    """What `print` gives. The command leaves out a reason that it reports as an error."""
    lines = [str(result.certificate), ""]
    if len(result.certificates) > 1:
        lines += [_methods_as_text(result.certificates, result.method), ""]
    remarks = [f"Warning: {text}" for text in result.warnings if text not in result.concerns]
    if result.test_error is not None:
        remarks.append(f"For comparison, the error on the test set is {result.test_error:.2%}.")
    lines += [*remarks, ""] if remarks else []
    above = "It rests on what you declared, above." if result.certificate.declarations else ""
    lines.append(" ".join(filter(None, [result.verdict, reason, above if result.pushed else ""])))
    lines += [f"Warning: {text}" for text in result.concerns]
    if result.pushed:
        lines.append(f"Pushed to {result.report.with_name('model')} and {result.pushed}")
    else:
        lines.append(f"The export is in {result.export}")
    return "\n".join([*lines, f"Report: {result.report}"])


def main_guarantees(certificate: Certificate) -> list[Guarantee]:
    """Those besides the error and its slices."""
    return [g for g in certificate.guarantees if not (g.is_a_slice or g.is_the_error)]


def headline(certificate: Certificate) -> str:
    """What a certificate says, in a few words."""
    found = [f"error at most {statement.percent_up(certificate.error_bound)}"]
    if certificate.tolerance is not None:
        found[0] += f" with a tolerance of {certificate.tolerance:.15g}"
    for guarantee in main_guarantees(certificate)[:_MOST_IN_A_HEADLINE]:
        bound = guarantee.shown(guarantee.bound, rounded_against=True)
        found.append(f"{guarantee.title} {'at least' if guarantee.at_least else 'at most'} {bound}")
    return ", ".join(found)


def method_rows(certificates: Mapping[str, Certificate]) -> list[tuple[str, ...]]:
    """A row for each method, under `METHOD_HEADINGS`."""
    return [
        (
            name,
            statement.percent_up(certificate.error_bound),
            f"{certificate.empirical_error:.2%}",
            f"{certificate.sample_size:,}",
            f"{certificate.kl:,.1f}" if certificate.kl_by_layer else "-",
            f"{certificate.delta_share:.3g}",
        )
        for name, certificate in certificates.items()
    ]


def methods_caption(certificates: Mapping[str, Certificate], exported: str) -> str:
    """Why the tightest may be kept."""
    confidence = statement.confidence(certificates[exported].delta)
    return (
        f"These bounds hold together with probability {confidence}, so the tightest was "
        f"exported: {exported}."
    )


def _methods_as_text(certificates: Mapping[str, Certificate], exported: str) -> str:
    """The caption and the table, aligned for a terminal."""
    table = [METHOD_HEADINGS, *method_rows(certificates)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [statement.wrap(methods_caption(certificates, exported))]
    for name, *figures in table:
        cells = [cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=True)]
        lines.append("  ".join(["", name.ljust(widths[0]), *cells]))
    if certificates[exported].guarantees:
        for name, certificate in certificates.items():
            lines.append(statement.wrap(f"{name}: {headline(certificate)}", "  - "))
    return "\n".join(lines)
