"""What a certificate relies on that no program can check."""

from __future__ import annotations

from tfpacbayes.certification.network import Network


def assumptions(
    network: Network, *, candidates: int, prior_fixed: bool, natural_duplicates: bool
) -> tuple[str, ...]:
    """The assumptions of every certificate, followed by the user's declarations."""
    design = "The architecture, the kind of prior and its seed"
    if network.split:
        design = "The architecture, the kind of prior, its seed and how it was trained"
    chosen = "chosen without these examples"
    if candidates > 1:
        chosen = f"chosen among {candidates:,} candidates, listed without these examples"
    found = [
        "The examples are independent, and new data comes from the same distribution.",
        "The classes and any preprocessing were fixed without these examples.",
        f"{design} were {chosen}.",
        "This is not the best of several measurements of the error.",
        "Pseudo-random float32 draws behave like independent Gaussian ones.",
    ]
    if network.split:
        found.append(
            f"The prior learned from nothing but {len(network.split.fingerprints):,} other "
            "examples, which are not counted and of which these are no altered copies."
        )
    if network.provenance and network.provenance.public_weights:
        found.append("As declared, the original network's weights owe nothing to these examples.")
    if prior_fixed:
        found.append("As declared, the prior's scales were fixed without these examples.")
    if natural_duplicates:
        found.append("As declared, equal examples are independent and not copies.")
    return tuple(found)
