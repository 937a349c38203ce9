"""Runs the checks on the counted examples, and weighs what they find against the user's word."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from tfpacbayes.data.names import quote
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics import copies, drift, groups, leaks, near_copies, reading
from tfpacbayes.diagnostics.identifiers import find_identifiers
from tfpacbayes.diagnostics.rows import ColumnKinds, Rows, kinds_of, named_among
from tfpacbayes.diagnostics.signs import Sign, refusal
from tfpacbayes.errors import CertificationError

_FEWEST_ROWS = 60
_FEWEST_BESIDE_TRAINING, _FEWEST_TRAINED = 10, 30


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What a certificate must say of data that was let through.

    Attributes:
        independent: Whether that was declared.
        drifts: Whether the data changes from its first rows to its last.
        statements: What the certificate assumes on that account. They quote no cell.
    """

    independent: bool = False
    drifts: bool = False
    statements: tuple[str, ...] = ()


def diagnose_source(
    source: Source,
    examples: Examples,
    declared: Declarations,
    trained_on: Sequence[Examples] = (),
    *,
    drops_identifiers: bool = False,
) -> Diagnosis:
    """Checks one split of a source, also against the examples that the model was `trained_on`.

    An identifier is refused, unless the caller `drops_identifiers` with `without_identifiers`.

    Raises:
        CertificationError: With each sign that no declaration covers, and its remedy in the shell.
    """
    rows, both = reading.of_source(source, examples, trained_on)
    found = find_identifiers(source if source.columns else rows)
    if source.columns and drops_identifiers:
        found = sorted(named_among(found, declared.use))
    # Whoever names the values of a matrix has made the source in Python.
    return _diagnose(rows, both, found, declared, shell=not source.value_names)


def diagnose_sample(
    sample: Sample,
    schema: Schema,
    count: int,
    declared: Declarations,
    trained_on: Sample | None = None,
) -> Diagnosis:
    """The same for the `count` examples that a Python function was given, in Python's words."""
    rows, both = reading.of_sample(sample, schema, count, trained_on)
    # A random part of the row numbers shows less than all of them do.
    found = [*find_identifiers(rows), *(find_identifiers(both) if both else ())]
    return _diagnose(rows, both, list(dict.fromkeys(found)), declared, shell=False)


def diagnose_predictions(
    source: Source, examples: Examples, declared: Declarations, *, shell: bool
) -> Diagnosis:
    """The same for a table whose last column is a model's prediction.

    The other columns need not be its inputs, so only what ties its mistakes together counts.
    """
    rows, _ = reading.of_source(source, examples)
    if len(rows) < _FEWEST_ROWS:
        return _weigh([], None, rows, declared, shell=shell)
    values = rows.values.copy()
    misses = np.abs(values[-1] - rows.y) if rows.regression else (values[-1] != rows.y).astype(int)
    values[-1] = 0  # Or each predicted class would pass for a group.
    mistakes = dataclasses.replace(rows, values=values, y=misses)
    kinds, recurring = kinds_of(mistakes), _named(rows, declared, shell)[1]
    signs = [] if declared.natural_duplicates else copies.find_repeated(rows)
    signs = signs or _signs_among_originals(mistakes, kinds, recurring)[0]
    return _weigh(signs, drift.find(rows, kinds_of(rows)), rows, declared, shell=shell)


def _diagnose(
    rows: Rows,
    both: Rows | None,
    identifiers: Sequence[str],
    declared: Declarations,
    *,
    shell: bool,
) -> Diagnosis:
    signs, changes = _find_dependence(rows, both, _named(rows, declared, shell)[1])
    signs += leaks.find(rows)
    signs += [
        Sign("identifier", f"the column {quote(feature.name)} looks like an identifier", (feature,))
        for feature in rows.features
        if feature.name in identifiers and len(rows.features) > 1
    ]
    return _weigh(signs, changes, rows, declared, shell=shell)


def _named(rows: Rows, declared: Declarations, shell: bool) -> tuple[set[str], set[str]]:
    """The columns that are declared to be of use, and those whose values recur."""
    names = [feature.name for feature in rows.features if feature.is_named]
    used = named_among(names, declared.use, "--use" if shell else "use=")
    return used, named_among([*names, *rows.ignored], declared.recurring)


def _weigh(
    signs: Sequence[Sign], changes: str | None, rows: Rows, declared: Declarations, *, shell: bool
) -> Diagnosis:
    used, recurring = _named(rows, declared, shell)
    refusals, statements, overridden = [], [], []
    for sign in signs:
        name = sign.columns[0].name if sign.columns else ""
        if sign.kind == "leak" and name in used:
            statements.append(
                f"As declared, {quote(name)} is known before the outcome, although {sign.cause}."
            )
        elif sign.kind == "identifier" and name in used:
            statements.append(
                f"As declared, {quote(name)} is a feature, although it looks like an identifier."
            )
        elif sign.kind == "group" and name in recurring:
            statements.append(
                f"As declared, new data has the same values of {quote(name)} as this data. The "
                "bound may be far too low for a new value, as that column behaves as a group."
            )
        elif sign.kind not in ("leak", "identifier") and declared.independent:
            overridden.append(sign.cause)
        else:
            refusals.append(refusal(sign, shell=shell, grouped=rows.groups is not None))
    if refusals:
        raise CertificationError(*refusals)
    if declared.independent:
        although = f", although {'; and '.join(overridden)}" if overridden else ""
        units = "rows" if rows.groups is None else "groups"
        statements.insert(0, f"As declared, the {units} are independent{although}.")
    if changes:
        statements.append(
            f"New data is like the mixture of all these rows. They drift: {changes} change from "
            "the first to the last. The bound is on that mixture, and may be too low for later "
            "data."
        )
    return Diagnosis(declared.independent, bool(changes), tuple(dict.fromkeys(statements)))


def _find_dependence(
    rows: Rows, both: Rows | None, recurring: Collection[str]
) -> tuple[list[Sign], str | None]:
    """Each sign that the rows, or their groups, are not independent, once, and what drifts."""
    signs, units = _signs_in(rows, recurring) if len(rows) >= _FEWEST_ROWS else ([], None)
    if both is not None and len(rows) >= _FEWEST_BESIDE_TRAINING:
        across = [sign._replace(across=True) for sign in _signs_in(both, recurring)[0]]
        told = {sign.columns[0].name for sign in across if sign.kind == "group"}
        signs = across + [s for s in signs if s.kind != "group" or s.columns[0].name not in told]
    return signs, units and drift.find(*units)


def _signs_in(
    rows: Rows, recurring: Collection[str]
) -> tuple[list[Sign], tuple[Rows, ColumnKinds] | None]:
    """The signs, and the rows in which drift can then be looked for."""
    kinds = kinds_of(rows)
    find_copies = copies.find if rows.in_training is None else copies.find_across
    originals, copied = find_copies(rows, kinds)
    signs = [copied] if copied else []
    # Among copies, every column would behave as a group.
    rows = rows if len(originals) == len(rows) else rows.only(originals)
    in_training = 0 if rows.in_training is None else rows.in_training.sum()
    if len(rows) < _FEWEST_ROWS or (rows.in_training is not None and in_training < _FEWEST_TRAINED):
        return signs, None
    more, units = _signs_among_originals(rows, kinds, recurring)
    return signs + more, units


def _signs_among_originals(
    rows: Rows, kinds: ColumnKinds, recurring: Collection[str]
) -> tuple[list[Sign], tuple[Rows, ColumnKinds] | None]:
    columns = groups.find(rows, kinds, recurring)
    declared = [found.sign for found in columns if found.sign.columns[0].name in recurring]
    undeclared = [found.sign for found in columns if found.sign not in declared]
    clumped = near_copies.find(rows, kinds, columns[-1] if columns else None, not undeclared)
    signs = [*filter(None, [clumped]), *declared, *undeclared[-1:]]
    # Copies are often added at the end of a file, which would pass for drift.
    return signs, None if clumped else (columns[-1].rows if columns else rows, kinds)
