"""The evidence against a bound on a stream of losses. It is valid however often one looks.

Each batch stakes a fresh part of 1 on bets against the bound, and lets the earlier bets run, so a
long good history cannot hide a change. While the bound holds, the wealth ever reaches 1 / level
with a probability of at most `level` (Ville's inequality).
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfpacbayes.data.groups import FEWEST_ROWS
from tfpacbayes.serving.predicting.losses import STAKES, Losses, log_gains
from tfpacbayes.serving.reference import Spread

_NOTHING = -1e9  # The log of the wealth before the first stake. JSON has no infinity.


@dataclasses.dataclass
class Evidence:
    """Bets on one or more streams, against the claim that all keep their bounds.

    Attributes:
        level: Its share of the chance of a false alarm.
        log_wealth: For each stream, that of each stake.
        units: For each stream, how many rows or groups it has had.
        alarm: What was found, once it is raised. It stays.
    """

    level: float
    log_wealth: list[list[float]] = dataclasses.field(default_factory=list)
    units: list[int] = dataclasses.field(default_factory=list)
    alarm: str = ""

    @property
    def strength(self) -> float:
        """The log of the mean wealth, as a share of that which raises the alarm; at least 0."""
        if not self.units:
            return 0.0
        log_mean = special.logsumexp(self.log_wealth) - math.log(np.size(self.log_wealth))
        return max(0.0, float(log_mean / -math.log(self.level)))

    @property
    def strongest(self) -> int:
        """The stream with the most wealth. Of equals it is the last: "0" before "at most 0"."""
        return int(np.max(self.log_wealth, axis=1).argsort(kind="stable")[-1])

    def add_losses(self, parts: Sequence[Losses], bound: float) -> None:
        """Takes a batch of each stream, whose mean loss is claimed to be at most `bound`."""
        self._add([log_gains(part, bound) for part in parts], [len(p.values) for p in parts])

    def add_counts(self, reference: Spread, counts: NDArray[np.float64], units: int) -> None:
        """Takes a batch of a column. The streams are each event, and then each one's opposite.

        The reference is a sample too. So the bets are against upper limits on the true shares,
        which all hold except with a further probability of `level`.
        """
        size, rounded = reference.units, np.array(reference.counts)
        most = np.minimum(np.append(rounded + FEWEST_ROWS, size - rounded), size)
        # Clopper and Pearson's limit. With the factor e, it holds for groups too (Bentkus 2004).
        limits = special.betainccinv(most + 1, size - most, self.level / len(most) / math.e)
        limits = np.where(most < size, limits, 1)[:, None]
        hits = np.append(counts, units - counts)[:, None]
        # For a group's share in place of 0 or 1, this is less than the gain, as log is concave.
        gains = hits * np.log1p(STAKES * (1 / limits - 1)) + (units - hits) * np.log1p(-STAKES)
        self._add(list(gains), [units] * len(gains))

    def _add(self, gains: Sequence[NDArray[np.float64]], units: Sequence[int]) -> None:
        before = np.array(self.units or [0] * len(units))
        with np.errstate(divide="ignore"):
            staked = np.log(_unspent(before) - _unspent(before + units))
        wealth = np.logaddexp(self.log_wealth or _NOTHING, staked[:, None]) + gains
        self.log_wealth, self.units = wealth.tolist(), (before + units).tolist()


def _unspent(units: NDArray[np.int64]) -> NDArray[np.float64]:
    """What is left to stake after so many rows or groups."""
    return 1 / np.sqrt(1 + units / 100)
