"""What would meet a missed target: more examples, or a better model.

More examples bring a bound down to what is observed, and no further. So they help exactly if some
threshold meets all targets as observed. These are forecasts, and nothing is certified by them.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee, growth_needed
from tfpacbayes.bounds.measures.slices import SliceGuarantee
from tfpacbayes.bounds.statement import rounded_up
from tfpacbayes.pipeline.observing.records import Curve, Series

_BETTER_MODEL = (
    "More examples alone would not meet it, unless they also improve what is observed: that takes "
    "a better model."
)
_NAMES = {
    "recall": "recall of {of!r}",
    "precision": "precision of {of!r}",
    "error_when_answering": "error on the answers",
    "answered": "share answered",
    "within": "share of predictions within the tolerance",
    "error": "error",
}
# At the far end of any curve, a handful of predictions are all right by luck.
_FEWEST_PREDICTIONS = 10
_THRESHOLDS_TO_FORECAST = 5
_WORTH_ANSWERING = 0.25


class _Aim(NamedTuple):
    """A target, and what was observed for it along the curve."""

    name: str
    target: float
    at_least: bool
    series: Series

    def margin(self, index: int) -> float:
        """How many standard errors the observation is on the right side of the target."""
        value, count = self.series["values"][index], self.series["counts"][index]
        is_selected = self.series["measure"] in ("precision", "error_when_answering")
        if value is None or (is_selected and count < _FEWEST_PREDICTIONS):
            return -math.inf
        ahead = value - self.target if self.at_least else self.target - value
        return ahead * math.sqrt(count / max(self.target * (1 - self.target), 1e-12))

    def observed(self, index: int) -> str:
        return f"the {self.name} is {self.series['values'][index] or 0:.1%}"


def name_of_target(guarantee: Guarantee) -> str:
    """Such as "recall of 'fraud'"."""
    return _NAMES[guarantee.measure].format(of=guarantee.of)


def advice(
    certificate: Certificate,
    targeted: Sequence[Guarantee],
    max_error: float | None,
    rows: int,
    curve: Curve | None,
) -> str:
    """For a certificate from so many rows that misses one of its targets, or `max_error`."""
    if targeted and curve and certificate.decision.rule in ("threshold", "abstain"):
        return _along_the_curve(certificate, targeted, max_error, rows, curve)
    growth = _growth(certificate, targeted)
    if max_error is None:
        return _more(growth, certificate, rows) if growth else _BETTER_MODEL
    from tfpacbayes.bounds.planning import counted_examples_for  # SciPy is slow to import.

    counted = counted_examples_for(certificate, max_error)
    found = _BETTER_MODEL
    if counted and growth:
        found = _more(max(growth, counted / certificate.sample_size), certificate, rows)
    return found + _other_question(certificate, max_error, curve)


def _along_the_curve(
    certificate: Certificate,
    targeted: Sequence[Guarantee],
    max_error: float | None,
    rows: int,
    curve: Curve,
) -> str:
    series = {(one["measure"], one["setting"]): one for one in curve["series"]}
    aims = [
        _Aim(name_of_target(g), g.target or 0, g.at_least, series[g.measure, g.setting])
        for g in targeted
    ]
    if max_error is not None:
        aims.append(_Aim(_NAMES["error"], max_error, False, series["error", None]))
    indices = range(len(curve["thresholds"]))
    margins = {index: min(aim.margin(index) for aim in aims) for index in indices}
    promising = sorted((i for i in indices if margins[i] > 0), key=lambda i: -margins[i])
    forecasts = {}
    for index in promising[:_THRESHOLDS_TO_FORECAST]:
        moved = [_at(g, aim.series, index) for g, aim in zip(targeted, aims, strict=False)]
        growth = _growth(certificate, moved)
        if growth and max_error is not None:
            error = _growth_for_the_error(certificate, aims[-1], index)
            growth = error and max(growth, error)
        if growth:
            forecasts[index] = growth
    if not forecasts:
        return _out_of_reach(aims, indices)
    best = min(forecasts, key=lambda index: forecasts[index])
    figures = [aim.observed(best) for aim in aims]
    if curve["of"] is None:
        figures.append(_Aim(_NAMES["answered"], 0, True, series["answered", None]).observed(best))
    seen = f"at a threshold of {curve['thresholds'][best]:g}, {' and '.join(figures)}"
    found = f"As observed, the model is good enough: {seen}."
    if max_error is not None and certificate.error_bound > max_error:
        found += " The threshold is not chosen for the error, so set the targets to lead there."
        if forecasts[best] == 1:
            return found
    return (
        f"{found} It takes more data to certify that. {_more(forecasts[best], certificate, rows)}"
    )


def _out_of_reach(aims: Sequence[_Aim], indices: range) -> str:
    """Names the best that another target reaches while the first is met."""
    first, *others = aims
    found = "No threshold would do, even as observed"
    allowed = [index for index in indices if first.margin(index) >= 0]
    if allowed and others:
        best = max(allowed, key=lambda index: min(_ahead(aim, index) for aim in others))
        reached = " and ".join(aim.observed(best) for aim in others)
        found += f": where the {first.name} meets its target, at best {reached}"
    else:
        measured = [index for index in indices if first.margin(index) > -math.inf]
        if not measured:
            return "Too few predictions were counted to tell what would do. It takes more data."
        found += f": at best {first.observed(max(measured, key=lambda i: _ahead(first, i)))}"
    return f"{found}. So it takes a better model, or a lower aim: more examples to count won't do."


def _ahead(aim: _Aim, index: int) -> float:
    value = aim.series["values"][index]
    if value is None:
        return -math.inf
    return value - aim.target if aim.at_least else aim.target - value


def _at(guarantee: Guarantee, series: Series, index: int) -> Guarantee:
    """The guarantee with what was observed at another threshold."""
    value, count = series["values"][index] or 0, series["counts"][index]
    (rate,) = guarantee.rates
    moved = dataclasses.replace(
        rate,
        count=count,
        mean=1 - value if guarantee.at_least else value,
        trials=max(rate.trials, math.ceil(count)),
        training_copies=0,  # The value includes them.
        histogram=(),
    )
    return dataclasses.replace(guarantee, rates=(moved,))


def _growth(certificate: Certificate, targeted: Sequence[Guarantee]) -> float | None:
    """How many times the examples would meet all these targets, if any number would."""
    most = 1.0
    for guarantee in targeted:
        # With enough examples, a sequence of tests would reach this threshold.
        reached = None if guarantee.sequence is None else max(guarantee.sequence, 0.5)
        hopeful = dataclasses.replace(guarantee, sequence=reached)
        growth = growth_needed(hopeful, guarantee.target or 0, certificate.derived)
        if growth is None:
            return None
        most = max(most, growth)
    return most


def _growth_for_the_error(certificate: Certificate, aim: _Aim, index: int) -> float | None:
    # The overall error is bounded as that of a slice which holds every example.
    share = 1 - math.fsum(guarantee.share for guarantee in certificate.guarantees)
    rate = dataclasses.replace(certificate.guarantees[0].rates[0], selected=False)
    whole = SliceGuarantee(share=share, target=aim.target, rates=(rate,))
    return _growth(certificate, [_at(whole, aim.series, index)])


def _more(growth: float, certificate: Certificate, rows: int) -> str:
    more = f"{rounded_up(rows * max(growth - 1, 0.05)):,} more examples"
    if certificate.grouped:
        more += ", all from new groups,"
    return f"About {more} would probably meet it, if what is observed stays as it is."


def _other_question(certificate: Certificate, max_error: float, curve: Curve | None) -> str:
    """What this model could certify at that limit."""
    if certificate.tolerance is not None:
        return " Without --tolerance, the smallest one that meets the limit is found."
    if not curve or curve["of"] is not None:
        return ""
    shares, errors = (series["values"] for series in curve["series"][:2])
    pairs = zip(shares, errors, strict=True)
    answered = max((s or 0 for s, e in pairs if e is not None and e < max_error), default=0)
    if not _WORTH_ANSWERING <= answered < 1:
        return ""
    return f" With --abstain, it might meet the limit while answering up to {answered:.0%}."
