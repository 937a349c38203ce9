"""The evidence about a network that was fixed before it met the examples."""

from __future__ import annotations

import math

from tfpacbayes.bounds.outcomes import Rate
from tfpacbayes.bounds.theorems.binomial import Betting, Binomial


def held_out_evidence(error: Rate, *, candidates: int, may_forfeit: bool) -> Binomial:
    """The betting bound's for groups, and the binomial one's for rows."""
    size, nats = int(error.count), math.log(candidates)
    if error.histogram:
        return Betting(
            sample_size=size,
            selection_nats=nats,
            empirical_error=error.mean,
            histogram=error.histogram,
        )
    return Binomial(
        sample_size=size,
        selection_nats=nats,
        empirical_error=error.pessimistic_mean,
        may_forfeit=may_forfeit,
        forfeits=error.forfeits,
    )
