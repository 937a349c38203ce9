"""What a certificate guarantees, overall and for each class and slice."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.planning import breakdown
from tfpacbayes.pipeline.observing.records import OfAClass
from tfpacbayes.pipeline.report.plots import Bar

_OF_A_CLASS = ("recall", "precision")
_MOST_CLASSES_AT_THE_TOP = 2
_CLASSES_IN_VIEW = 20
_MOST_UNCERTIFIED_CLASSES = 200
_TITLES = {
    "recall": "Recall of {of}",
    "precision": "Precision of {of}",
    "worst_class": "Error on the worst class",
    "balanced_error": "Balanced error",
    "cost": "Mean cost",
    "error_when_answering": "Error on its answers",
    "answered": "Share answered",
    "absolute_error": "Mean miss, clipped at {of:.15g}",
}


class Tile(NamedTuple):
    """A bound in large print, above what it is compared with."""

    title: str
    bound: str
    comparisons: list[str]


class Figure(NamedTuple):
    """A measure in a table. Either may be absent."""

    bound: str | None
    observed: str | None


class ClassRow(NamedTuple):
    """A class, and how often it was counted."""

    seen: OfAClass
    recall: Figure
    precision: Figure


def leading(certificate: Certificate) -> list[Guarantee]:
    """Those that the page starts with. Slices and many classes have their own tables."""
    classes = {g.setting for g in certificate.guarantees if g.measure in _OF_A_CLASS}
    favoured = certificate.decision.favoured

    def leads(guarantee: Guarantee) -> bool:
        if guarantee.measure not in _OF_A_CLASS:
            return guarantee.measure in _TITLES
        is_aim = guarantee.target is not None or guarantee.setting == favoured
        return is_aim or len(classes) <= _MOST_CLASSES_AT_THE_TOP

    return list(filter(leads, certificate.guarantees))


def tiles(certificate: Certificate, constant_error: float) -> list[Tile]:
    """The leading guarantees and the error, with what the model aims at first."""
    found = [
        Tile(
            _TITLES[guarantee.measure].format(of=guarantee.of),
            _bound(guarantee),
            [f"Observed: {_observed(guarantee) or 'none counted'}"]
            + ([f"Target: {guarantee.target * 100:g}%"] if guarantee.target else []),
        )
        for guarantee in leading(certificate)
    ]
    title, rival = "Error", "Always the commonest class"
    if certificate.tolerance is not None:
        title, rival = f"Misses by more than {certificate.tolerance:.15g}", "The best constant"
    elif certificate.decision.rule == "abstain":
        title = "Error if it never abstained"
    error = Tile(
        title,
        f"≤ {statement.percent_up(certificate.error_bound)}",
        [f"Observed: {certificate.empirical_error:.2%}", f"{rival}: {constant_error:.2%}"],
    )
    is_the_aim = certificate.decision.rule in ("largest", "tolerance")
    return [error, *found] if is_the_aim else [*found, error]


def classes(certificate: Certificate, seen: Sequence[OfAClass]) -> dict[str, object]:
    """Each class with its bounds. Of many, those with the lowest recall come first."""
    certified = {
        (g.measure, g.setting): g for g in certificate.guarantees if g.measure in _OF_A_CLASS
    }

    def figure(measure: str, number: int, observed: float | None) -> Figure:
        guarantee = certified.get((measure, number))
        if guarantee:
            return Figure(_bound(guarantee), _observed(guarantee))
        return Figure(None, None if observed is None else f"{observed:.2%}")

    rows = [
        ClassRow(one, figure("recall", i, one["recall"]), figure("precision", i, one["precision"]))
        for i, one in enumerate(seen)
    ]
    if len(rows) > _CLASSES_IN_VIEW:
        rows.sort(key=lambda row: 2 if row.seen["recall"] is None else row.seen["recall"])
    kept = [
        row
        for place, row in enumerate(rows)
        if place < _MOST_UNCERTIFIED_CLASSES or row.recall.bound or row.precision.bound
    ]
    counts = {name: sum(measure == name for measure, _ in certified) for name in _OF_A_CLASS}
    lacking = [name for name in _OF_A_CLASS if counts[name] < len(seen)]
    example = min(seen, key=lambda one: one["count"] or float("inf"))["name"]
    return {
        "in_view": kept[:_CLASSES_IN_VIEW],
        "folded": kept[_CLASSES_IN_VIEW:],
        "left_out": len(rows) - len(kept),
        "has_bounds": bool(certified),
        "abstains": certificate.decision.rule == "abstain",
        "flag_for_all": lacking and f"--measures={','.join(lacking)}",
        "flag_for_one": lacking and shlex.quote(f"--measures={lacking[0]}:{example}"),
    }


def slices(certificate: Certificate) -> list[dict[str, object]]:
    """Each slice with its bound, and what it would need if it is too small."""
    found = [g for g in certificate.guarantees if g.measure == "slice_error"]
    longest = max((guarantee.bound for guarantee in found), default=1)
    return [
        {
            "name": guarantee.of,
            "error": Figure(_bound(guarantee), _observed(guarantee)),
            "count": guarantee.count,
            "bound_width": 100 * guarantee.bound / longest,
            "observed_width": 100 * min(1, (guarantee.observed or 0) / longest),
            "advice": certificate.remark(guarantee).partition(". ")[2],
        }
        for guarantee in found
    ]


def terms(certificate: Certificate) -> list[Bar]:
    """What makes up the error bound; nothing if the bound was given, and the tolerance found."""
    if certificate.tolerance is not None and certificate.decision.candidates > 1:
        return []
    bars, total = [], 0.0
    for name, part in breakdown(certificate).items():
        if part:
            bars.append(Bar(name, f"{part:+.2%}", start=total, end=total + part))
        total += part
    return [*bars, error_bound(certificate)]


def error_bound(certificate: Certificate) -> Bar:
    """The bar that others are compared with."""
    bound = certificate.error_bound
    return Bar("Error bound", statement.percent_up(bound), bound, is_guaranteed=True)


def _bound(guarantee: Guarantee) -> str:
    shown = guarantee.shown(guarantee.bound, rounded_against=True)
    return f"{'≥' if guarantee.at_least else '≤'} {shown}"


def _observed(guarantee: Guarantee) -> str | None:
    observed = guarantee.observed
    return None if observed is None else guarantee.shown(observed)
