"""The methods of one run side by side, for the summary and the report."""

from __future__ import annotations

from collections.abc import Mapping

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate

HEADINGS = ("Method", "Error bound", "Observed", "Counted", "KL, nats", "Share of delta")


def rows(certificates: Mapping[str, Certificate]) -> list[tuple[str, ...]]:
    """A row for each method, under `HEADINGS`."""
    return [
        (
            name,
            statement.percent_up(certificate.error_bound),
            f"{certificate.empirical_error:.2%}",
            f"{certificate.sample_size:,}",
            f"{certificate.kl:,.1f}" if certificate.kl_by_layer else "-",
            f"{certificate.delta_share:g}",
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
    return "\n".join(lines)
