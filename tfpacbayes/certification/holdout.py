"""What a learned prior's split would give without PAC-Bayes, for comparison."""

from __future__ import annotations

import math

from scipy import special

from tfpacbayes.certification.census import Census
from tfpacbayes.certification.monte_carlo import count_mistakes_of_means
from tfpacbayes.certification.network import Network


def holdout_bound(network: Network, census: Census, delta: float, candidates: int) -> float:
    """The exact binomial bound on the network at the prior's centre, paying for `candidates`."""
    weights = [
        {
            role: values.get(role.replace("_mean", "_centre"), value)
            for role, value in values.items()
        }
        for values in network.weights
    ]
    (mistakes,) = count_mistakes_of_means(network, census, [weights], progress=False)
    mistakes = census.with_forfeits(mistakes, passes=1)
    if mistakes >= census.size:
        return 1.0
    share = math.exp(math.log(delta) - math.log(candidates))
    return float(special.betainccinv(mistakes + 1, census.size - mistakes, share))
