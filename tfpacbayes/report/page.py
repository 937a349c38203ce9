"""Works out the tables of report.html. Its words and its markup are in templates/."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.planning import breakdown
from tfpacbayes.learners.task import TrialRow
from tfpacbayes.report import plots, summary
from tfpacbayes.report.records import ABSTAINED, ClassTally, Observed, Page

_IN_THE_TABLE_OF_CLASSES = ("recall", "precision")
_MOST_CLASSES_AT_THE_TOP = 2
_CLASSES_IN_VIEW = 20
_MOST_UNCERTIFIED_CLASSES = 200
_COMMONEST_MISTAKES = _COLUMNS_IN_VIEW = 12
# A cell's shade is the number of these that its share of the true class reaches.
_SHADES = (0.0, 0.05, 0.2, 0.5, 0.8)


class _Bar(NamedTuple):
    """A row of a table with bars: its name, its printed figure, and where its bar lies."""

    name: str
    figure: str
    end: float
    start: float = 0.0
    is_guaranteed: bool = False


class _Figure(NamedTuple):
    """A measure in a table. Either may be absent."""

    bound: str | None
    observed: str | None


class _Tile(NamedTuple):
    """A bound in large print, above what it is compared with."""

    title: str
    bound: str | None
    comparisons: list[str]


class _ClassRow(NamedTuple):
    seen: ClassTally
    recall: _Figure
    precision: _Figure


class _ClassTable(NamedTuple):
    """The rows that show at once and on a click, and the flags that would certify more of them."""

    in_view: list[_ClassRow]
    folded: list[_ClassRow]
    left_out: int
    has_bounds: bool
    flags: tuple[str, str] | None


def fill_template(template: str, /, **values: object) -> str:
    """One of templates/ as a page, in which users' text is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tfpacbayes.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "thousands": "{:,}".format,
        "percent": "{:.2%}".format,
        "figure": _figure,
        "best_first": _best_first,
        "settings": _settings,
    }
    templates.globals |= {"plots": plots, "statement": statement, "summary": summary}
    return templates.get_template(template).render(values)


def render(page: Page) -> str:
    """Returns report.html, one page that needs no other file."""
    certificate, observed = page.certificate, page.observed
    leading = _leading(certificate) if observed else summary.main_guarantees(certificate)
    return fill_template(
        "report.html",
        **vars(page),
        abstains=certificate.decision.rule == "abstain",
        leading=leading,
        tiles=_tiles(page, leading),
        classes=_class_table(certificate, observed.classes)
        if observed and observed.classes
        else None,
        confusion_cells=_confusion_cells,
        mistakes=_commonest_mistakes(observed) if observed else [],
        reliance=_reliance(observed) if observed else [],
        terms=_terms(certificate),
        comparison=_comparison(page),
        group_bars=[
            _Bar(f"{name} ({rows:,})", f"{error:.1%}", error)
            for name, rows, error in (observed.groups.worst if observed and observed.groups else ())
        ],
        learning_curve=_learning_curve(page),
        divergences=[_Bar(name, f"{kl:,.2f} nats", kl) for name, kl in certificate.kl_by_layer],
    )


def _figure(guarantee: Guarantee) -> _Figure:
    bound, observed = guarantee.shown(guarantee.bound, rounded_against=True), guarantee.observed
    return _Figure(
        f"{'≥' if guarantee.at_least else '≤'} {bound}",
        None if observed is None else guarantee.shown(observed),
    )


def _leading(certificate: Certificate) -> list[Guarantee]:
    """Those that the page starts with. Slices and many classes have their own tables."""
    classes = {g.setting for g in certificate.guarantees if g.measure in _IN_THE_TABLE_OF_CLASSES}
    return [
        g
        for g in summary.main_guarantees(certificate)
        if len(classes) <= _MOST_CLASSES_AT_THE_TOP
        or g.measure not in _IN_THE_TABLE_OF_CLASSES
        or g.target is not None
        or g.setting == certificate.decision.favoured
    ]


def _tiles(page: Page, leading: Sequence[Guarantee]) -> list[_Tile]:
    """The leading guarantees and the error, with what the model aims at first."""
    certificate, found = page.certificate, []
    for guarantee in leading:
        title, (bound, observed) = guarantee.title, _figure(guarantee)
        comparisons = [f"Observed: {observed or 'none counted'}"]
        comparisons += [f"Target: {guarantee.target * 100:g}%"] if guarantee.target else []
        found.append(_Tile(title[0].upper() + title[1:], bound, comparisons))
    title, rival = "Error", "Always the commonest class"
    if certificate.tolerance is not None:
        title, rival = f"Misses by more than {certificate.tolerance:.15g}", "The best constant"
    elif certificate.decision.rule == "abstain":
        title = "Error if it never abstained"
    error = _Tile(
        title,
        f"≤ {statement.percent_up(certificate.error_bound)}",
        [
            f"Observed: {certificate.empirical_error:.2%}",
            f"{rival}: {page.verdict.constant_error:.2%}",
        ],
    )
    is_the_aim = certificate.decision.rule in ("largest", "tolerance")
    return [error, *found] if is_the_aim else [*found, error]


def _class_table(certificate: Certificate, seen: Sequence[ClassTally]) -> _ClassTable:
    """Each class with its bounds. Of many, those with the lowest recall come first."""
    certified = {
        (g.measure, g.setting): _figure(g)
        for g in certificate.guarantees
        if g.measure in _IN_THE_TABLE_OF_CLASSES
    }

    def figure(measure: str, number: int, observed: float | None) -> _Figure:
        only_observed = _Figure(None, None if observed is None else f"{observed:.2%}")
        return certified.get((measure, number), only_observed)

    rows = [
        _ClassRow(one, figure("recall", i, one.recall), figure("precision", i, one.precision))
        for i, one in enumerate(seen)
    ]
    if len(rows) > _CLASSES_IN_VIEW:
        rows.sort(key=lambda row: math.inf if row.seen.recall is None else row.seen.recall)
    kept = [
        row
        for place, row in enumerate(rows)
        if place < _MOST_UNCERTIFIED_CLASSES or row.recall.bound or row.precision.bound
    ]
    lacking = [
        measure
        for measure in _IN_THE_TABLE_OF_CLASSES
        if any((measure, number) not in certified for number in range(len(seen)))
    ]
    flags = None
    if lacking:
        rarest = min(seen, key=lambda one: one.count or math.inf).name
        flags = f"--measures={','.join(lacking)}", shlex.quote(f"--measures={lacking[0]}:{rarest}")
    in_view, folded = kept[:_CLASSES_IN_VIEW], kept[_CLASSES_IN_VIEW:]
    return _ClassTable(in_view, folded, len(rows) - len(kept), bool(certified), flags)


def _confusion_cells(observed: Observed, true: int, abstains: bool) -> list[tuple[int, str]]:
    """A row of the confusion matrix: each cell's count, and its classes in report.css."""
    counts = {answer: rows for of, answer, rows in observed.confusion if of == true}
    cells = []
    for answer in [*range(len(observed.classes)), *[ABSTAINED] * abstains]:
        rows = counts.get(answer, 0)
        shade = rows and sum(rows >= least * observed.classes[true].count for least in _SHADES)
        kind = {true: "right", ABSTAINED: "abstained"}.get(answer, "wrong")
        cells.append((rows, f"{kind} shade-{shade}"))
    return cells


def _commonest_mistakes(observed: Observed) -> list[tuple[ClassTally, ClassTally, int]]:
    """Each with the true class, the answer and its count."""
    wrong = [cell for cell in observed.confusion if cell[1] not in (cell[0], ABSTAINED)]
    return [
        (observed.classes[true], observed.classes[answer], rows)
        for true, answer, rows in wrong[:_COMMONEST_MISTAKES]
    ]


def _reliance(observed: Observed) -> list[_Bar]:
    """The columns that the model relies on most."""
    changes = observed.reliance.changes if observed.reliance else {}
    first = sorted(changes.items(), key=lambda item: -item[1])[:_COLUMNS_IN_VIEW]
    return [_Bar(name, format(by, ".3g" if observed.misses else ".1%"), by) for name, by in first]


def _terms(certificate: Certificate) -> list[_Bar]:
    """What makes up the error bound; nothing if the bound was given, and the tolerance found."""
    if certificate.tolerance is not None and certificate.decision.candidates > 1:
        return []
    bars, total = [], 0.0
    for name, part in breakdown(certificate).items():
        if part:
            bars.append(_Bar(name, f"{part:+.2%}", start=total, end=total + part))
        total += part
    return [*bars, _error_bound(certificate)]


def _comparison(page: Page) -> list[_Bar]:
    """The bound beside other figures, if there are any that the page does not start with."""
    certificate, holdout = page.certificate, page.certificate.holdout_bound
    others = [_Bar("Test error", f"{page.test[0]:.2%}", page.test[0])] if page.test else []
    if holdout is not None and certificate.kl_by_layer:
        others.append(_Bar("Hold-out bound", statement.percent_up(holdout), holdout))
    seen = _Bar("Observed error", f"{certificate.empirical_error:.2%}", certificate.empirical_error)
    return [_error_bound(certificate), seen, *others] if others else []


def _error_bound(certificate: Certificate) -> _Bar:
    bound = certificate.error_bound
    return _Bar("Error bound", statement.percent_up(bound), bound, is_guaranteed=True)


def _learning_curve(page: Page) -> list[_Bar]:
    history = page.training.learner.history if page.training and page.training.learner else {}
    unit = "groups" if page.certificate.grouped else "examples"
    curve = zip(history.get("rows", ()), history.get("validation_error", ()), strict=True)
    return [_Bar(f"{size:,.0f} {unit}", f"{error:.2%}", error) for size, error in curve]


def _best_first(trials: Sequence[TrialRow]) -> list[TrialRow]:
    def rank(trial: TrialRow) -> tuple[bool, float, float]:
        # Each trial of a regression finds its own tolerance, for the same bound.
        return trial.failure is not None, trial.tolerance or 0, trial.bound or trial.error or 0

    return sorted(trials, key=rank)


def _settings(trial: TrialRow) -> str:
    """A trial's values in words."""
    found = []
    for name, value in trial.values.items():
        name = name.removeprefix("training/").removeprefix("prior_scales/")
        found.append(f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}")
    return ", ".join(found)
