"""The methods of one run side by side, for the summary and the report."""

from __future__ import annotations

from collections.abc import Mapping

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate

HEADINGS = ("Method", "Error bound", "Observed", "Counted", "KL, nats", "Share of delta")
_MOST_IN_A_HEADLINE = 3


def headline(certificate: Certificate) -> str:
    """What a certificate says, in a few words."""
    found = [f"error at most {statement.percent_up(certificate.error_bound)}"]
    if certificate.tolerance is not None:
        found[0] += f" with a tolerance of {certificate.tolerance:.15g}"
    asked = [g for g in certificate.guarantees if g.measure not in ("slice_error", "within")]
    for guarantee in asked[:_MOST_IN_A_HEADLINE]:
        name = guarantee.measure.replace("_", " ")
        if guarantee.measure in ("recall", "precision"):
            name += f" of {guarantee.of!r}"
        bound = guarantee.shown(guarantee.bound, rounded_against=True)
        found.append(f"{name} {'at least' if guarantee.at_least else 'at most'} {bound}")
    return ", ".join(found)


def rows(certificates: Mapping[str, Certificate]) -> list[tuple[str, ...]]:
    """A row for each method, under `HEADINGS`."""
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


def caption(certificates: Mapping[str, Certificate], exported: str) -> str:
    """Why the tightest may be kept."""
    confidence = statement.confidence(certificates[exported].delta)
    return (
        f"These bounds hold together with probability {confidence}, so the tightest was "
        f"exported: {exported}."
    )


def as_text(certificates: Mapping[str, Certificate], exported: str) -> str:
    """The caption and the table, aligned for a terminal."""
    table = [HEADINGS, *rows(certificates)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [statement.wrap(caption(certificates, exported))]
    for name, *figures in table:
        cells = [cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=True)]
        lines.append("  ".join(["", name.ljust(widths[0]), *cells]))
    if certificates[exported].guarantees:
        for name, certificate in certificates.items():
            lines.append(statement.wrap(f"{name}: {headline(certificate)}", "  - "))
    return "\n".join(lines)
