"""How much more often a vote of independent draws can err than a single draw."""

from __future__ import annotations

import numpy as np

from tfpacbayes.checks import check_count

MAX_VOTES = 1001
_GRID = 4096


def check_votes(votes: int) -> None:
    """Raises ValueError unless a vote of this size always has a majority for right or wrong."""
    check_count("votes", votes, minimum=1)
    if votes % 2 == 0 or votes > MAX_VOTES:
        raise ValueError(f"Expected an odd number of votes up to {MAX_VOTES}, received {votes}.")


def vote_factor(votes: int) -> float:
    """Bounds the vote's error divided by a single draw's, on any distribution. It is below 2.

    If one draw errs on an input with probability p, the vote errs only if most of its draws do,
    which has a binomial probability B(p). So the factor is the largest B(p) / p.
    """
    check_votes(votes)
    if votes == 1:
        return 1.0
    # B(p) <= p up to a half. Beyond it B grows, so a cell's right end over its left covers it.
    p = np.linspace(0.5, 1, _GRID + 1)
    inner, wrong = p[1:-1, None], np.arange(votes // 2 + 1, votes + 1)
    log_factorials = np.concatenate([[0], np.cumsum(np.log(np.arange(1, votes + 1)))])
    log_ways = log_factorials[votes] - log_factorials[wrong] - log_factorials[votes - wrong]
    most_err = np.exp(log_ways + wrong * np.log(inner) + (votes - wrong) * np.log1p(-inner)).sum(1)
    # Four decimals, rounded up, absorb rounding and make the factor the same on every machine.
    return float(np.ceil((np.append(most_err, 1) / p[:-1]).max() * 1e4 + 1e-3) / 1e4)
