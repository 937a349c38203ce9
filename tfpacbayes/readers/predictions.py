"""Reads labels beside what some model answered for them, from a table or from arrays."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.data.class_order import as_list, check_class_names, in_order
from tfpacbayes.data.names import as_number, fold, name_of, quote_all
from tfpacbayes.data.schema import MISSING, Column, Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells, labels, sources
from tfpacbayes.readers.cells import NamedColumn
from tfpacbayes.readers.roles import ReadOptions, assign_roles
from tfpacbayes.readers.tables.formats import find_formats
from tfpacbayes.readers.tables.table import LABEL_NAMES

_MOST_COLUMNS = 64  # So many of a table's other columns are checked for signs of groups.
_BEFORE_A_CLASS = re.compile(r"^(p|prob[a-z]*|score)[_ ]")
_NAME_THE_CLASSES = (
    "Name the classes in the order of the scores, with class_names= (in the shell, --class_names). "
    "A single score is the probability of the second."
)
_FOR_VALUES = "If they are amounts, pass measures=[Within()] (in the shell, --regression)."


@dataclasses.dataclass(frozen=True)
class GivenPredictions:
    """A model's answers on labelled examples.

    Attributes:
        source: The examples. Their `x` is any other columns, and then the prediction. No bound
            rests on it: it serves the checks, and the count of attempts.
        predicted: Each example's class number, or its value in float64.
        scores: If they were given, its probability of each class.
        names: What a table calls the columns, by their roles.
    """

    source: Source
    predicted: np.ndarray
    scores: NDArray[np.floating] | None = None
    names: dict[str, Any] = dataclasses.field(default_factory=dict)


def from_arrays(
    y: ArrayLike | None,
    predictions: ArrayLike | None,
    scores: ArrayLike | None,
    options: ReadOptions,
) -> GivenPredictions:
    """They are paired by position."""
    given = {"labels": y, "predictions": predictions, "scores": scores}
    arrays = {name: np.atleast_1d(values) for name, values in given.items() if values is not None}
    if y is None or len(arrays) < 2:
        raise DataError("Expected the labels, and the model's predictions or scores=.")
    if len({len(values) for values in arrays.values()}) > 1 or not len(arrays["labels"]):
        sizes = " and ".join(f"{len(values):,} {name}" for name, values in arrays.items())
        raise DataError(f"Expected one of each for every example, received {sizes}.")
    if arrays.get("predictions", np.zeros(0))[:1].size > 1:
        raise DataError("Each prediction has several values. If they are scores, pass scores=.")

    def column(name: str) -> NamedColumn:
        values, what = arrays[name], f"The array of {name}"
        if options.regression or values.ndim > 1:
            values = labels.labels_in_array(values, what, options)
        return NamedColumn(name, what, [(range(len(values)), values)])

    score_names = [str(name) for name in getattr(scores, "columns", [getattr(scores, "name", "")])]
    answers = None if predictions is None else column("predictions")
    return _read(column("labels"), answers, arrays.get("scores"), score_names, options)


def from_table(
    data: str | os.PathLike[str],
    prediction: str | None,
    scores: Sequence[str],
    options: ReadOptions,
) -> GivenPredictions:
    """`prediction` and `scores` name columns, and so do the `options`."""
    name, table = sources.open_table(data, options)
    finder = table.finder()
    at_scores = finder.find(scores, "--scores")
    at_prediction = finder.find([prediction] if prediction else [], "--prediction")
    answers = {*at_prediction, *at_scores}
    others = [position for position in table.data_positions() if position not in answers]
    roles = assign_roles(
        finder, others, options, label_names=LABEL_NAMES, model_inputs=None, input_count=0
    )
    assert roles.label is not None
    if roles.label in answers:
        raise DataError("The label's column cannot hold the model's answers too. Name another.")
    rows = table.row_count
    if not rows:
        raise DataError(f"{table.title} has a header, but no rows. Check that it is complete.")
    if options.skip_unlabelled:
        table = table.only_rows(labels.labelled_rows(table.column(roles.label), options))
    numeric = [*at_scores, *([roles.label, *at_prediction] if options.regression else [])]
    formats = find_formats(table, dict.fromkeys(numeric, False), Schema()) if numeric else {}

    def column(position: int) -> NamedColumn:
        found, form = table.column(position), formats.get(position)
        batches = [(rows, form.numbers(part) if form else part) for rows, part in found.batches]
        return found._replace(batches=batches)

    matrix = np.column_stack([_joined(column(at)) for at in at_scores]) if scores else None
    given = _read(
        column(roles.label), column(*at_prediction) if prediction else None, matrix, scores, options
    )
    features = [_for_the_checks(column(at)) for at in list(roles.inputs)[:_MOST_COLUMNS]]
    x = np.column_stack([*(values for _, values in features), given.source.train.x])
    skipped, known = rows - table.row_count, roles.conventions(table.header, 0)
    warnings = [warning for form in formats.values() for warning in form.warnings]
    source = dataclasses.replace(
        given.source,
        name=name,
        train=labels.annotate(x, given.source.train.y, roles, table.column),
        columns=(*(described for described, _ in features), *(given.source.columns or ())),
        warnings=(
            *labels.skipped_rows_warnings(skipped),
            *table.warnings,
            *warnings,
            *given.source.warnings,
        ),
        skipped_unlabelled=skipped,
        group_column=known.group,
    )
    names: dict[str, Any] = {"label": known.label, "prediction": prediction, "scores": list(scores)}
    names |= {"group": known.group, "skip_unlabelled": skipped > 0}
    return dataclasses.replace(given, source=source, names=names)


def _read(
    label: NamedColumn,
    answers: NamedColumn | None,
    scores: np.ndarray | None,
    score_names: Sequence[str],
    options: ReadOptions,
) -> GivenPredictions:
    try:
        found = labels.read_labels([label], options, are_typed=True, dtype=np.float64)
    except DataError as error:
        raise DataError(str(error).replace(labels.NOT_CLASSES, _FOR_VALUES)) from None
    if options.regression:
        if answers is None or scores is not None:
            raise DataError("A regression has no scores. Give its values as the predictions.")
        predicted = _joined(answers)
        _refuse_missing(answers, ~(np.abs(predicted) < -MISSING), "a value, however wrong")
    else:
        if scores is not None:
            found, scores = _with_scores(found, scores, score_names)
        if answers is not None:
            found, predicted = _with_classes(found, answers, scores is not None)
        if scores is not None:
            predicted = scores.argmax(axis=1) if answers is None else predicted
            _refuse_another_order(scores, predicted, found.classes)
            scores = scores if scores.min() >= 0 and scores.max() <= 1 else None
    examples = Examples(predicted[:, None].astype(np.float32), found.ys[0])
    source = dataclasses.replace(
        found.as_source("predictions", [examples]),
        columns=(Column(answers.name if answers else "prediction", not options.regression),),
        warnings=tuple(found.warnings),
    )
    return GivenPredictions(source, predicted, scores)


def _with_classes(
    found: labels.SplitLabels, answers: NamedColumn, has_scores: bool
) -> tuple[labels.SplitLabels, NDArray[np.int64]]:
    """The number of each predicted class. One that no label has is added after the others."""
    matching = ReadOptions(schema=Schema(class_names=found.classes), to_predict=True)
    (predicted,) = labels.read_labels([answers], matching).ys
    _refuse_missing(answers, predicted == labels.NO_LABEL, "a wrong class")
    is_other = predicted == labels.OTHER_CLASS
    if not is_other.any():
        return found, predicted
    texts = np.array([text for _, part in answers.batches for text in cells.as_text(part)], object)[
        is_other
    ]
    names = list(map(name_of, as_list(texts)))
    extra = in_order(names)
    start = f"{answers.what} holds {quote_all(extra, 4)}, which no label is."
    if any((as_number(name) or 0) % 1 for name in extra):
        raise DataError(
            f"{start} If they are scores, pass them as scores= (in the shell, --scores). "
            f"{_FOR_VALUES}"
        )
    if has_scores:
        raise DataError(f"{start} {_NAME_THE_CLASSES}")
    if is_other.all():
        raise DataError(f"{start} Write them as the labels are: {quote_all(found.classes, 8)}.")
    numbers = {name: number for number, name in enumerate(extra, len(found.classes))}
    predicted[is_other] = [numbers[name] for name in names]
    warning = f"{start} Those {len(names):,} prediction(s) count as mistakes; check their spelling."
    classes = (*found.classes, *extra)
    return _named(found, classes)._replace(warnings=[*found.warnings, warning]), predicted


def _with_scores(
    found: labels.SplitLabels, scores: np.ndarray, names: Sequence[str]
) -> tuple[labels.SplitLabels, NDArray[np.floating]]:
    """A column for each class, in their order. float32 stays, as the user will compare in it."""
    if scores.ndim > 2 or scores.dtype.kind not in "biuf" or not np.isfinite(scores).all():
        raise DataError("Expected a row of scores for each example, all finite and none missing.")
    scores = scores.reshape(len(scores), -1).astype(scores.dtype if scores.dtype == "f4" else "f8")
    width = max(2, scores.shape[1])
    positions = tuple(map(str, range(width)))
    if set(found.classes) < set(positions):  # Some class has no example.
        y = np.array(found.classes, np.int64)[found.ys[0]]
        found = _named(found, positions)._replace(ys=[y])
    if width != len(found.classes):
        raise DataError(
            f"Each example has {scores.shape[1]} score(s), but the classes are "
            f"{quote_all(found.classes, 20)}. Give a score for each. {_NAME_THE_CLASSES}"
        )
    known = {fold(name): number for number, name in enumerate(found.classes)}
    order = [known.get(_BEFORE_A_CLASS.sub("", fold(name)), -1) for name in names]
    if scores.shape[1] > 1:
        is_named = sorted(order) == list(range(width))
        return found, scores[:, np.argsort(order)] if is_named else scores
    if scores.min() < 0 or scores.max() > 1:
        raise DataError("A single score is a probability, from 0 to 1. Pass it through a sigmoid.")
    return found, np.hstack([scores, 1 - scores] if order == [0] else [1 - scores, scores])


def _named(found: labels.SplitLabels, classes: tuple[str, ...]) -> labels.SplitLabels:
    return found._replace(
        classes=classes, are_names=classes != tuple(map(str, range(len(classes))))
    )


def _refuse_another_order(scores: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> None:
    """Under any sensible rule, a class scores higher where it is predicted than elsewhere."""
    own = scores[np.arange(len(scores)), predicted]
    if own.mean(dtype=float) < scores.mean(axis=0, dtype=float)[predicted].mean() - 1e-6:
        raise DataError(
            f"The scores do not go with the predictions, if they are those of "
            f"{quote_all(names, 20)} in this order. {_NAME_THE_CLASSES}"
        )


def _refuse_missing(answers: NamedColumn, is_missing: NDArray[np.bool_], filler: str) -> None:
    if is_missing.any():
        row = [row for rows, _ in answers.batches for row in rows][is_missing.argmax()]
        raise DataError(
            f"{answers.what} has no usable prediction in row {row}, and {is_missing.sum():,} such "
            f"row(s) in all. Leaving them out would flatter the model: fill in {filler}."
        )


def _joined(column: NamedColumn) -> np.ndarray:
    return np.concatenate([part for _, part in column.batches])


def _for_the_checks(column: NamedColumn) -> tuple[Column, NDArray[np.float32]]:
    """Plain numbers, or else categories."""
    numbers = [cells.plain_numbers(part, ".") for _, part in column.batches]
    if any(part is None for part in numbers):
        codes = [cells.encode_categories(part) for _, part in column.batches]
        return Column(column.name, True), np.concatenate(codes)
    values = np.concatenate(numbers).clip(MISSING, -MISSING)  # type: ignore[arg-type]
    return Column(column.name, False), np.nan_to_num(values, nan=MISSING).astype(np.float32)


def options_for(class_names: Sequence[object] | None, **options: Any) -> ReadOptions:
    """The `ReadOptions` for a model with these classes, if they are known."""
    names = None if class_names is None or not len(class_names) else class_names
    classes = 0 if names is None or options["regression"] else len(names)
    return ReadOptions(schema=Schema(class_names=check_class_names(names, classes)), **options)
