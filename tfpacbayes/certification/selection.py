"""The price of every choice that the counted examples may have had a part in."""

from __future__ import annotations

import math

from tfpacbayes.bounds import lattice
from tfpacbayes.certification.network import Network
from tfpacbayes.errors import CertificationError


def selection_nats(
    network: Network, *, candidates: int, prior_fixed: bool, tries: int = 1, forfeits: int = 0
) -> float:
    """What a PAC-Bayes bound on the error adds to the KL.

    Args:
        network: Its prior's scales are paid for, unless `prior_fixed`.
        candidates: The declared number of designs.
        prior_fixed: Whether the scales were declared to be fixed in advance.
        tries: The number of draws that the network is the best of.
        forfeits: How many copies of the prior's examples count as mistakes; see `CountedExamples`.
    """
    for_forfeits = math.log(4 * network.split.rest_size) if forfeits and network.split else 0.0
    return _for_the_prior(network, candidates, prior_fixed) + math.log(tries) + for_forfeits


def _for_the_prior(network: Network, candidates: int, prior_fixed: bool) -> float:
    learned, stated = 0, []
    for layer in network.random_layers():
        prior = layer.tensors["kernel"].prior
        learned += len(layer.tensors) * prior.fitted_numbers
        if prior.stated_numbers:
            stated.append(prior)
    if prior_fixed:
        if learned:
            raise CertificationError(
                "prior_fixed=True cannot hold, because Gaussian() learns its scales from the "
                "data, and so does pruning. Leave the declaration out, or use Gaussian(stddev=...)."
            )
        if network.scales_moved:
            raise CertificationError(
                "prior_fixed=True cannot hold, because the mixture learns its scales, a search "
                "chose them, or a schedule left the slab at another width than the prior's. "
                "Leave the declaration out, or end at the prior's own scales."
            )
        return lattice.selection_nats(scales=0, candidates=candidates)
    if len(stated) > 1:
        # One bit says whether the layers share their scales or each has its own.
        candidates *= 2
        stated = stated[:1] if len(set(stated)) == 1 else stated
    scales = sum(prior.stated_numbers for prior in stated)
    return lattice.selection_nats(scales=learned + scales, candidates=candidates)
