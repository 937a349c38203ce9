"""Evidence as the flat fields that certificate.json and a certificate's attributes show."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfpacbayes.bounds.theorems.alquier import Alquier
from tfpacbayes.bounds.theorems.binomial import Betting, Binomial
from tfpacbayes.bounds.theorems.evidence import Evidence
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.bounds.theorems.rivasplata import Rivasplata

THEOREMS = {kind.theorem: kind for kind in (Alquier, Betting, Binomial, Maurer, Rivasplata)}
# Programs may read these of any certificate, so they have a value where a theorem has no such term.
_ABSENT_TERMS = {
    "kl": 0.0,
    "kl_by_layer": (),
    "votes": 1,
    "tries": 1,
    "draw_seed": None,
    "empirical_error": None,
}
NAMES = {"theorem", "predictor"} | {
    field.name for kind in THEOREMS.values() for field in dataclasses.fields(kind)
}


@dataclasses.dataclass(frozen=True, init=False)
class FlatFields:
    """What every certificate shows of its evidence. The theorems' records describe each field."""

    theorem: str
    predictor: str
    sample_size: int
    selection_nats: float
    empirical_error: float
    draws: int
    forfeits: int
    kl: float
    kl_by_layer: tuple[tuple[str, float], ...]
    votes: int
    tries: int
    draw_seed: int | None


def flat_fields(evidence: Evidence) -> dict[str, Any]:
    """The evidence's own fields, and those that every certificate shows."""
    shown = {"theorem": evidence.theorem, "predictor": evidence.predictor, "forfeits": 0}
    return {**shown, "draws": evidence.sample_size, **_ABSENT_TERMS, **vars(evidence)}


def evidence_from(fields: Mapping[str, Any], start: Evidence | None = None) -> Evidence:
    """Undoes `flat_fields`. What `fields` leaves out is taken from `start`.

    Raises:
        TypeError: A field is missing or unknown.
        ValueError: The fields contradict each other.
    """
    before = flat_fields(start) if start else {}
    values = {**before, **fields}
    if values["theorem"] not in THEOREMS:
        raise ValueError(f"Unknown theorem {values['theorem']!r}; there are {list(THEOREMS)}.")
    kind = THEOREMS[values["theorem"]]
    own = [field.name for field in dataclasses.fields(kind)]
    evidence = kind(**{name: values[name] for name in own if name in values})
    derived = flat_fields(evidence)
    for name, value in fields.items():
        if name not in derived:
            raise TypeError(f"A certificate by theorem {kind.theorem!r} has no field {name!r}.")
        if value != derived[name] and (name not in before or value != before[name]):
            raise ValueError(f"This evidence gives {name}={derived[name]!r}, not {value!r}.")
    return evidence
