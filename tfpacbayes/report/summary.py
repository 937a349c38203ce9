"""What a run has made, and the summary that the terminal shows of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee

_MOST_GUARANTEES = _MOST_WARNINGS = 4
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


def summary(result: Result, reason: str, *, evidence: bool = False) -> str:
    """What `print` gives: the verdict, the guarantee, what it rests on, and where the rest is.

    The command leaves out a reason that it reports as an error. With `evidence`, nothing is cut.
    """
    certificate = result.certificate
    lines = [f"{result.verdict} {reason}".strip()]
    lines += [f"Warning: {text}" for text in result.concerns]
    lines += ["", str(certificate) if evidence else _in_brief(certificate, result.doubts)]
    if evidence and len(result.certificates) > 1:
        lines += ["", statement.wrap(methods_caption(result.certificates, result.method))]
        lines += [f"  - {name}: {headline(one)}" for name, one in result.certificates.items()]
    if result.test_error is not None:
        lines.append(f"For comparison, the error on the test set is {result.test_error:.2%}.")
    warnings = [text for text in result.warnings if text not in result.concerns]
    if len(warnings) > _MOST_WARNINGS and not evidence:  # Those on how columns were read are first.
        kept = warnings[1 - _MOST_WARNINGS :]
        warnings = [*kept, f"The report has {len(warnings) - len(kept)} more warnings."]
    lines += ["", *(f"Warning: {text}" for text in warnings)]
    if certificate.is_of_predictions:
        lines.append(f"Certificate: {result.export}")
    elif result.pushed:
        lines.append(f"Pushed to {result.report.with_name('model')} and {result.pushed}")
    else:
        lines.append(f"The export is in {result.export}")
    more = "" if evidence else "The evidence and all assumptions are there; --evidence prints them."
    return "\n".join([*lines, f"Report: {result.report}", more]).rstrip()


def _in_brief(certificate: Certificate, doubts: Sequence[str]) -> str:
    """The claim, the guarantees that matter most, and every doubt and declaration."""
    listed = [guarantee for guarantee in certificate.guarantees if not guarantee.is_the_error]
    if len(listed) > _MOST_GUARANTEES:  # Targets first, and then the weakest.
        listed.sort(
            key=lambda g: (g.target is None, g.is_a_slice, g.bound if g.at_least else -g.bound)
        )
    shown = [str(guarantee) for guarantee in listed[:_MOST_GUARANTEES]]
    if left := len(listed) - len(shown):
        shown.append(f"The report has {left:,} more bounds.")
    units = "groups" if certificate.grouped else "examples"
    unseen = " that the model never saw" if certificate.evidence.is_held_out else ""
    further = caveats(certificate, doubts)
    what = "what you declared" if further == list(certificate.declarations) else "this"
    basis = (
        f"It erred on {certificate.empirical_error:.2%} of {certificate.sample_size:,} counted "
        f"{units}. The bound assumes independent {units}{unseen}, and new data from the same "
        "source."
    )
    return "\n".join(
        [
            statement.wrap(certificate.claim() + (" These hold with it:" if shown else "")),
            *(statement.wrap(text, "  - ") for text in shown),
            *([statement.wrap(certificate.vacuous_warning())] if certificate.vacuous else []),
            statement.wrap(basis),
            *([f"It also rests on {what}:"] if further else []),
            *(statement.wrap(text, "  - ") for text in further),
        ]
    )


def caveats(certificate: Certificate, doubts: Sequence[str]) -> list[str]:
    """The assumptions that no reader may miss. An encoder may well have seen public data."""
    return [
        text
        for text in certificate.assumptions
        if text in (*doubts, *certificate.declarations) or text.startswith("The front end")
    ]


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


def methods_caption(certificates: Mapping[str, Certificate], exported: str) -> str:
    """Why the tightest may be kept."""
    confidence = statement.confidence(certificates[exported].delta)
    return (
        f"These bounds hold together with probability {confidence}, so the tightest was "
        f"exported: {exported}."
    )


def verified(certificate: Certificate, warnings: Sequence[str], *, with_data: bool) -> str:
    """For a certificate that has passed `verify` with these warnings, with its data or without."""
    units = "groups" if certificate.grouped else "examples"
    observed = certificate.evidence.bounded
    others = ", like the other measures" if certificate.guarantees else ""
    done = ["The bound follows from its evidence, which is about the model that is stored."]
    if certificate.is_of_predictions:
        done = ["The bound follows from its evidence. No model is stored."]
    trusted = list(warnings)
    if certificate.kl_by_layer or certificate.kl:
        done.append("The KL and the price of the prior's choices follow from its weights.")
    if with_data:
        done.append(f"The {units} are those certified, and were counted again.")
        done.append(f"The {observed} was measured again{others}.")
    else:
        trusted.append(
            f"The observed {observed} and the count of {units} were not checked: pass --data."
        )
    learner = "model" if certificate.evidence.is_held_out else "prior"
    trusted += [
        f"Every assumption above, such as independent {units} that the {learner} never saw.",
        *certificate.declarations,
    ]
    heading = "Verified:" if with_data else "Verified, without the data:"
    sections = {heading: done, "Taken on trust:": trusted}
    return "\n".join("\n  - ".join([title, *lines]) for title, lines in sections.items())
