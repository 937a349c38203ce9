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
        doubts: Those of the `warnings` that say that an assumption, such as independence, may fail
            and the certificate be false. The summary starts with them.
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

    def __str__(self) -> str:
        lines = [f"Warning: {text}\n" for text in self.doubts]
        lines += [str(self.certificate), ""]
        if len(self.certificates) > 1:
            lines += [comparison.as_text(self.certificates, self.method), ""]
        lines += [f"Warning: {text}" for text in self.warnings if text not in self.doubts]
        if self.test_error is not None:
            lines.append(f"For comparison, the error on the test set is {self.test_error:.2%}.")
        if self.pushed:
            lines.append(f"Pushed to {self.report.with_name('model')} and {self.pushed}")
        else:
            lines.append(f"Not pushed; the export is in {self.export}")
        return "\n".join([*lines, f"Report: {self.report}"])
