"""The monitor's false alarms and delays, on seeded streams."""

from __future__ import annotations

import argparse

import numpy as np
from scipy import stats

from tfpacbayes.monitoring.evidence import Evidence
from tfpacbayes.monitoring.monitor import LEVEL_FOR_BOUNDS, LEVEL_FOR_INPUTS
from tfpacbayes.serving.predicting.losses import Losses
from tfpacbayes.serving.reference import Spread, Watched

BOUND = 0.07


def rows_until_alarm(mistakes: np.ndarray, batch: int) -> float:
    """Of a stream that is fed in batches, against `BOUND`. Infinite if there is no alarm."""
    evidence = Evidence(LEVEL_FOR_BOUNDS)
    for end in range(batch, len(mistakes) + 1, batch):
        evidence.add_losses([Losses(mistakes[end - batch : end], np.ones(batch))], BOUND)
        if evidence.strength >= 1:
            return end
    return np.inf


def false_alarms(streams: int, rows: int) -> tuple[float, float]:
    """At an error of exactly `BOUND`: ours, and those of a binomial test after each 100 rows."""
    mistakes = np.random.default_rng(0).random((streams, rows)) < BOUND
    looks = np.arange(100, rows + 1, 100)
    tails = stats.binom.sf(mistakes.cumsum(axis=1)[:, looks - 1] - 1, looks, BOUND)
    ours = np.mean([rows_until_alarm(stream, 100) < np.inf for stream in mistakes])
    return float(ours), float((tails <= LEVEL_FOR_BOUNDS).any(axis=1).mean())


def delay(streams: int, good: int, batch: int) -> float:
    """The median number of rows until the alarm, once an error of 5% has become 15%."""
    rates = np.repeat([0.05, 0.15], [good, 2000])
    mistakes = np.random.default_rng(1).random((streams, len(rates))) < rates
    return float(np.median([rows_until_alarm(stream, batch) - good for stream in mistakes]))


def column_alarm(reference: np.ndarray, batches: list[np.ndarray], columns: int) -> float:
    """The number of the batch that raises the alarm for one of so many columns, or infinity."""
    units = np.arange(len(reference))
    spread = Spread.of(Watched(reference), units, units)
    evidence = Evidence(LEVEL_FOR_INPUTS / 2 / columns)
    for number, values in enumerate(batches, 1):
        evidence.add_counts(spread, spread.tally(values, np.arange(len(values))), len(values))
        if evidence.strength >= 1:
            return number
    return np.inf


def main() -> None:
    """Prints the figures of docs/monitoring.md."""
    argparse.ArgumentParser("python -m benchmarks.monitoring", description=__doc__).parse_args()
    print("False alarms: {:.1%}, and by binomial tests {:.1%}".format(*false_alarms(1000, 20_000)))
    for batch in (10, 100):
        print(f"Delays in batches of {batch}:", [delay(200, good, batch) for good in (0, 5000)])
    rng = np.random.default_rng(2)
    for size in (200, 5000):
        streams = ((rng.normal(size=size), list(rng.normal(size=(20, 1000)))) for _ in range(500))
        alarms = sum(column_alarm(*stream, columns=1) < np.inf for stream in streams)
        print(f"Unchanged columns with an alarm, after {size} certified rows: {alarms} of 500")
    for zeros in (0, 0.5, 0.9):
        found = []
        for _ in range(20):
            values = rng.lognormal(size=7000) * (rng.random(7000) >= zeros)
            batches = [*values[2000:].reshape(10, 500), *np.zeros((200, 10))]
            found.append(10 * (column_alarm(values[:2000], batches, columns=30) - 10))
        print(f"Rows to find a zeroed column, of which {zeros:.0%} was zero: at most {max(found)}")


if __name__ == "__main__":
    main()
