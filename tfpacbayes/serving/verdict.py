"""Says in words what `verify` has recomputed, and what it has had to take on trust."""

from __future__ import annotations

from collections.abc import Sequence

from tfpacbayes.bounds.certificate import Certificate


def verdict(certificate: Certificate, warnings: Sequence[str], *, with_data: bool) -> str:
    """For an export that has passed `verify` with these warnings, with its data or without."""
    units = "groups" if certificate.grouped else "examples"
    observed = "loss" if certificate.theorem == "alquier" else "error"
    others = ", like the other measures" if certificate.guarantees else ""
    done = ["The bound follows from its evidence, which is about the model that is stored."]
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
