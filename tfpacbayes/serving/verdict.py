"""Says in words what `verify` has recomputed, and what it has had to take on trust."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfpacbayes.bounds import statement
from tfpacbayes.serving.claims.claim import Claim


def verdict(claim: Claim[Any], *, with_data: bool) -> str:
    """For an export that has passed `verify`, with the certified data or without."""
    certificate = claim.certificate
    units = "groups" if certificate.grouped else "examples"
    observed = "loss" if certificate.theorem == "alquier" else "error"
    if certificate.guarantees:
        observed += " and the other measures"
    done, trusted = ["The bound follows from its evidence, which is about the stored model."], []
    if certificate.kl_by_layer or certificate.kl:
        done.append("The KL and the price of the prior's choices follow from the stored weights.")
    if with_data or len(claim.probes(np.random.default_rng(0))):
        done.append("The graph that is served computes that model, on a few trial inputs.")
    else:
        trusted.append("The graph that is served takes no made-up input, and so was not tried.")
    if with_data:
        done.append(
            f"The {units} are those certified. They were counted again, and the {observed} "
            "measured again."
        )
    else:
        trusted.append(
            f"The observed {observed}, and the count of {units}, were not checked: pass --data."
        )
    trusted.append(
        f"The assumptions above, such as that the {units} are independent and that "
        f"{'the model' if certificate.evidence.is_held_out else 'the prior'} never saw them."
    )
    lines = [
        "Verified:" if with_data else "Verified, without the data:",
        *(statement.wrap(text, "  - ") for text in done),
        "Taken on trust:",
        *(statement.wrap(text, "  - ") for text in (*trusted, *certificate.declarations)),
    ]
    return "\n".join(lines)
