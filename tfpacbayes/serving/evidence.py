"""Checks that a certificate's evidence is that of a given network."""

from __future__ import annotations

import math

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.draw import draw
from tfpacbayes.certification.network import KL_MARGIN, Network

# A KL near zero has no relative accuracy across processors.
_KL_TOLERANCE_NATS = 1e-3


def mismatches(network: Network, certificate: Certificate) -> list[str]:
    """Lists what differs, recomputing everything that does not need the data."""
    hashes = network.hashes(certificate.hashes.data)
    changed = [
        f"its {part} differs from the certified one"
        for part in ("architecture", "prior", "posterior")
        if getattr(hashes, part) != getattr(certificate.hashes, part)
    ]
    if changed:
        return changed
    found = []
    seed = certificate.draw_seed
    kl = math.fsum(
        (network.kl_by_layer() if seed is None else draw(network, seed).log_ratios).values()
    )
    if not math.isclose(kl, certificate.kl, rel_tol=KL_MARGIN, abs_tol=_KL_TOLERANCE_NATS):
        found.append(f"its KL is {kl:.9g}, not the stated {certificate.kl:.9g}")
    selection = network.selection_nats(certificate.candidates, certificate.prior_fixed)
    selection += math.log(certificate.tries) + network.forfeit_nats(certificate.forfeits)
    if not math.isclose(selection, certificate.selection_nats, rel_tol=1e-12):
        found.append(f"its selection cost is {selection:.6g}, not {certificate.selection_nats:.6g}")
    if network.classes != certificate.classes:
        found.append(f"it has {network.classes} classes, not the stated {certificate.classes}")
    split = network.split
    if split and (split.rest_digest != hashes.data or split.rest_size < certificate.sample_size):
        found.append("the examples counted are not those that its prior left unseen")
    return found
