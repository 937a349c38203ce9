"""The theorems behind a certificate. Each is one file, and one line in `THEOREMS`."""

from __future__ import annotations

from tfpacbayes.bounds.theorems.alquier import Alquier
from tfpacbayes.bounds.theorems.binomial import Betting, Binomial
from tfpacbayes.bounds.theorems.evidence import Evidence
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.bounds.theorems.rivasplata import Rivasplata

THEOREMS: list[type[Evidence]] = [
    Alquier,
    Betting,
    Binomial,
    Maurer,
    Rivasplata,
]


def theorem_named(name: str) -> type[Evidence]:
    """The theorem that is stored under this name."""
    known = {kind.theorem: kind for kind in THEOREMS}
    if name not in known:
        raise ValueError(f"Unknown theorem {name!r}; there are {list(known)}.")
    return known[name]
