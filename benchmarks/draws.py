"""Many passes of draws beside few, behind fixed first layers."""

from __future__ import annotations

import tfpacbayes as pb
from benchmarks import networks
from benchmarks.certifying import first_certificate
from benchmarks.timing import race, report

_EXAMPLES = 20_000


def run(rounds: int) -> None:
    """Prints the ratio of whole calls of `certify`."""
    print(f"Certifying the MNIST record: {_EXAMPLES:,} examples")
    model, data = pb.convert(networks.record(), seed=0), networks.examples(_EXAMPLES)
    sides = {f"{n} passes": first_certificate(model, *data, draws=n * _EXAMPLES) for n in (3, 30)}
    report(race(sides, rounds), "30 passes", "3 passes", "at most 1.5")
