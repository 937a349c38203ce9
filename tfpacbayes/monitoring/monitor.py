"""Watches an export on each new batch: its bounds where there are labels, and its inputs."""

from __future__ import annotations

import dataclasses
import datetime
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfpacbayes import storage
from tfpacbayes.bounds import statement
from tfpacbayes.bounds.outcomes import Mask
from tfpacbayes.data.given import GivenGroups, GivenLabels
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.data.schema import MISSING
from tfpacbayes.errors import DataError
from tfpacbayes.monitoring.answers import Answers, copies_among
from tfpacbayes.monitoring.evidence import Evidence
from tfpacbayes.monitoring.state import REPORT, Batch, State, open_state
from tfpacbayes.readers.labels import OTHER_CLASS
from tfpacbayes.report.page import fill_template
from tfpacbayes.serving import reference
from tfpacbayes.serving.export_data import GivenRows
from tfpacbayes.serving.predicting import losses
from tfpacbayes.serving.reference import PREDICTIONS, Spread

# The chance of ever raising a false alarm: about any bound, and about any input or prediction.
LEVEL_FOR_BOUNDS, LEVEL_FOR_INPUTS = 0.05, 0.01
_FEWEST_FOR_A_REFERENCE = 50
_MOST_ALARMS_SHOWN = 8


@dataclasses.dataclass(frozen=True)
class Status:
    """What `monitor` knows after a batch. `print` gives the summary.

    Attributes:
        broken_bounds: Each bound that has stopped holding, in words.
        changes: Each column that has changed, and the predictions if their shares have.
        count: The rows that have counted so far; if the certificate counts groups, the groups.
        labelled: How many have counted with their labels.
        notes: What was left out of this batch, and what is doubtful about it.
        report: report.html.
    """

    broken_bounds: tuple[str, ...]
    changes: tuple[str, ...]
    count: int
    labelled: int
    notes: tuple[str, ...]
    report: Path

    @property
    def alarm(self) -> bool:
        """Whether one was raised, by this batch or an earlier one."""
        return bool(self.broken_bounds or self.changes)

    @property
    def verdict(self) -> str:
        """In a sentence or two."""
        if self.broken_bounds:
            return "Alarm: a certified bound has stopped holding."
        if self.changes:
            return (
                "Alarm: the data has changed, so the certificate may no longer apply. Only labels "
                "can show what that does to the error."
            )
        return "No alarm." + ("" if self.labelled else " Without new labels, the error is unknown.")

    def __str__(self) -> str:
        alarms = [*self.broken_bounds, *self.changes]
        if len(alarms) > _MOST_ALARMS_SHOWN:
            alarms[_MOST_ALARMS_SHOWN:] = ["The report lists the others."]
        lines = [statement.wrap(self.verdict), *(statement.wrap(text, "  - ") for text in alarms)]
        return "\n".join([*lines, *map(statement.wrap, self.notes), f"Report: {self.report}"])


def monitor(
    export: str | os.PathLike[str],
    rows: GivenRows,
    y: GivenLabels = None,
    *,
    out: str | os.PathLike[str],
    label: str | None = None,
    groups: GivenGroups = None,
    ignore: Sequence[str] = (),
    sheet: str | None = None,
    seed: int | None = None,
) -> Status:
    """Adds a batch to what is known of a served model, and says whether to worry.

    With labels, it watches each certified bound. With or without, it watches each column and the
    shares of the predictions. However often it is called, the chance of ever raising a false alarm
    is at most 5% for the bounds, and 1% for the rest. Rows that were fed before do not count again.

    Example:
        status = monitor("runs/churn/model", "monday.csv", out="watch/churn")
        if status.alarm:
            print(status)

    Args:
        export: The export's folder.
        rows: The batch, as for `predict`, with all, some or none of its labels. Which rows and
            labels it holds must not depend on whether the model is right; their order may.
        y: Their labels, if they are known and `rows` does not hold them.
        out: The folder that keeps the evidence between calls, and report.html. Each export needs
            its own.
        label: As for `predict`.
        groups: As for `predict`, if the certificate counts groups.
        ignore: As for `predict`.
        sheet: As for `predict`.
        seed: Repeats the draws of a randomised predictor. Vary it, or they are not fresh.

    Raises:
        CertificationError: The export is damaged.
        DataError: The batch cannot be read for this model.
        ValueError: `out` is damaged, or belongs to something else.
    """
    flags = {"label": label, "groups": groups, "ignore": ignore, "sheet": sheet}
    answers = Answers(export, rows, y, seed=seed, **flags)
    certificate, folder = answers.certificate, Path(out).expanduser()
    if answers.groups is not None and not certificate.grouped:
        raise DataError("The certificate counts rows, and says nothing of groups. Leave them out.")
    if answers.class_names and set(answers.examples.y[answers.labelled]) == {OTHER_CLASS}:
        raise DataError("No label is a class of the model. Check their spelling, and --label.")
    doubts = answers.predictions.warnings  # Predicting may take long, and needs no lock.
    with open_state(folder, answers) as state:
        notes = [*_add_batch(state, answers), *doubts]
        state.save(folder)
        if _alarms(state.bounds) or _alarms(state.columns):
            notes.append("An alarm stays raised. Once its cause is mended, use a new folder.")
        status = Status(
            _alarms(state.bounds),
            _alarms(state.columns),
            sum(batch.count for batch in state.batches),
            sum(batch.labelled for batch in state.batches),
            tuple(notes),
            folder / REPORT,
        )
        levels = (LEVEL_FOR_BOUNDS, LEVEL_FOR_INPUTS)
        page = fill_template(
            "monitor.html", name=str(export), status=status, state=state, levels=levels
        )
        storage.write_file(status.report, page.encode(errors="backslashreplace"))
    return status


def _alarms(watched: dict[str, Evidence]) -> tuple[str, ...]:
    strongest_first = sorted(watched.values(), key=lambda one: -one.strength)
    return tuple(one.alarm for one in strongest_first if one.alarm)


def _add_batch(state: State, answers: Answers) -> list[str]:
    """Updates the state, and returns the notes. Inputs count once, and so do their labels."""
    certificate, groups = answers.certificate, answers.groups
    # A group's later rows are not independent of its first, so the group is what counts once.
    prints = answers.input_prints if groups is None else groups
    may_coincide = groups is None and (certificate.natural_duplicates or certificate.forfeits > 0)
    new, labelled = state.inputs.add(prints, may_coincide=may_coincide), answers.labelled.copy()
    labelled[answers.labelled] = state.labels.add(prints[labelled], may_coincide=may_coincide)
    if groups is None and not may_coincide:  # As inputs they count: a broken source makes copies.
        labelled &= ~copies_among(prints, labelled)
    repeated, original = ~new & ~labelled, answers.known_rows().original
    # The original data is no news, and would outweigh a change in the rows beside it.
    labelled &= ~original
    if answers.record.reference:  # Or else it makes a good one.
        new &= ~original
    count, with_labels = (
        int(rows.sum()) if groups is None else len(np.unique(groups[rows]))
        for rows in (new, labelled)
    )
    unit = "rows" if groups is None else "groups"
    notes = [f"This batch added the inputs of {count:,} {unit}, and the labels of {with_labels:,}."]
    if original.any():
        notes.append(
            f"{original.sum():,} rows are the data that the model was made from or certified on, "
            "and say nothing of new data."
        )
    if again := (repeated & ~original).sum():
        what = "were fed before" if groups is None else "are of groups that were fed before"
        notes.append(f"{again:,} rows {what}, and do not count again.")
    if not (count or with_labels):
        return notes
    now = f"{datetime.datetime.now(datetime.timezone.utc):%Y-%m-%d %H:%M} UTC"
    batch = Batch(now, answers.source.name, count, with_labels)
    state.batches.append(batch)
    if count:
        notes += _watch_columns(state, answers, new)
    if with_labels:
        notes += _watch_bounds(state, answers, labelled)
    watched = {**state.bounds, **state.columns}
    batch.strengths = {
        name: round(one.strength, 3) for name, one in watched.items() if one.strength
    }
    return notes


def _watch_bounds(state: State, answers: Answers, rows: Mask) -> Iterator[str]:
    outcomes, bounds = answers.outcomes(rows), losses.bounds_of(answers.certificate)
    untested = []
    for guarantee, share in zip(bounds, losses.shares_of_level(len(bounds)), strict=True):
        evidence = state.bounds.setdefault(str(guarantee), Evidence(LEVEL_FOR_BOUNDS * share))
        parts = losses.losses_of(guarantee, outcomes)
        if not parts:
            untested.append(guarantee.title)
        means = [part.mean for part in parts if part.weights.any()]
        if not means:
            continue
        evidence.add_losses(parts, losses.as_loss(guarantee, guarantee.bound))
        observed = guarantee.shown(losses.as_measure(guarantee, max(means)))
        if guarantee.is_the_error:
            state.batches[-1].error = observed
            yield f"Its {guarantee.title} is {observed}. The certificate says: {guarantee}"
        if evidence.strength >= 1 and not evidence.alarm:
            evidence.alarm = (
                f"The {guarantee.title} was {observed} in batch {len(state.batches):,}. This no "
                f"longer holds: {guarantee}"
            )
    if untested:
        yield f"This batch cannot test the {', the '.join(untested)}."


def _watch_columns(state: State, answers: Answers, rows: Mask) -> Iterator[str]:
    schema, outcomes = answers.claim.network.schema, answers.outcomes(rows)
    watched = reference.watched_inputs(answers.examples.x, rows, schema, answers.record)
    watched[PREDICTIONS] = reference.watched_predictions(outcomes, answers.certificate.classes)
    units = unit_numbers(None if answers.groups is None else answers.groups[rows], int(rows.sum()))
    size, known = int(units.max()) + 1, {**state.reference, **answers.record.reference}
    for name, column in watched.items():
        if name not in known:
            if size >= _FEWEST_FOR_A_REFERENCE:
                state.reference[name] = Spread.of(column, units, units)._asdict()
            if size >= _FEWEST_FOR_A_REFERENCE and not np.ptp(column.values):
                yield f"Every row has the same for {name}. If that is a fault, use a new folder."
            continue
        # Half of the level is for the bets, and half for the chance that the reference misleads.
        evidence = state.columns.setdefault(name, Evidence(LEVEL_FOR_INPUTS / 2 / len(watched)))
        spread = Spread(**known[name])
        counts = spread.tally(column.values, units)
        evidence.add_counts(spread, counts, size)
        if evidence.strength >= 1 and not evidence.alarm:
            event = evidence.strongest % len(counts)
            were = _event(spread, event, column, answers.class_names if name == PREDICTIONS else ())
            evidence.alarm = (
                f"A change in {name}: {counts[event] / size:.1%} {were} in batch "
                f"{len(state.batches):,}, against about {spread.counts[event] / spread.units:.1%} "
                "before."
            )
    if unknown := watched.keys() - known.keys():
        what = PREDICTIONS if unknown == {PREDICTIONS} else "the inputs"
        yield f"The export does not record how {what} were spread. " + (
            "Later batches are compared with this one."
            if size >= _FEWEST_FOR_A_REFERENCE
            else f"They are watched once a batch of {_FEWEST_FOR_A_REFERENCE} has shown that."
        )


def _event(spread: Spread, event: int, column: reference.Watched, classes: Sequence[str]) -> str:
    """What one of a spread's counts is of."""
    if event < len(spread.edges):
        return f"were at most {spread.edges[event]:.6g}"
    point = spread.points[event - len(spread.edges)]
    if point == MISSING:
        return "were withheld" if classes else "were missing"
    if classes:
        return f"were {classes[int(point)]!r}"
    return "were in one of its categories" if column.categorical and point else "were 0"
