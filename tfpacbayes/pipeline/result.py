"""What a run has made, and its summary."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.pipeline.report import comparison


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """What a run has made. `print` gives the summary.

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
        lines += [comparison.as_text(result.certificates, result.method), ""]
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
