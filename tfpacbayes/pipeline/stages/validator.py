"""Validator: refuses, before any training, what could not be certified or exported."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfpacbayes.bounds.measures.assessment import Assessment
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Sample
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.options import RunOptions
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.example_gen import StoredSplit

if TYPE_CHECKING:
    from tfpacbayes.certification.counted_examples import CountedExamples

_FEW_EXAMPLES = 500
_FEW_GROUPS = 100
_MANY_COPIES = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True)
class Statistics(Artifact):
    """How many rows are `copies` of others, and `warnings` about the examples."""

    copies: int
    warnings: list[str]


def validate(runner: Runner, options: RunOptions, examples: StoredSplit) -> Statistics:
    """Counts the examples as a certificate would, and tries the measures on them."""
    settings = {"natural_duplicates": options.natural_duplicates, **options.goal_settings()}
    return runner.stage(
        "Validator", Statistics, lambda to: _validate(options, examples, to), [examples], settings
    )


def _validate(options: RunOptions, examples: StoredSplit, folder: Path) -> Statistics:
    quiet.import_tensorflow()
    from tfpacbayes.certification.counted_examples import count_examples, outline
    from tfpacbayes.serving import manifest

    manifest.check_path(folder.resolve())
    source = examples.source()
    x, y, groups = source.train.x, source.train.y, source.train.groups
    if len(np.unique(y)) < 2:
        kind = "class" if source.classes else "value as their label"
        raise DataError(f"The training examples have only one {kind}. Check the labels.")
    ids = None if groups is None else group_ids(groups)
    sample = Sample(x, y, input_shape=x.shape[1:], classes=source.classes, groups=ids)
    sample.slices = source.train.slices
    counted = count_examples(sample, None, natural_duplicates=options.natural_duplicates)
    names = source.class_names if source.labels_are_names else None
    Assessment(options.measures_for(source), outline(sample, names))
    warnings = _about_copies(counted)
    empty = counted.class_counts.count(0)
    if empty:
        warnings.append(f"{empty:,} of the {source.classes:,} classes have no training example.")
    if counted.size < (_FEW_EXAMPLES if ids is None else _FEW_GROUPS):
        units = "examples" if ids is None else "groups"
        warnings.append(f"With only {counted.size:,} {units}, any bound will be loose.")
    return Statistics(copies=counted.copies, warnings=warnings)


def _about_copies(counted: CountedExamples) -> list[str]:
    found = f"{counted.copies:,} of the {counted.rows:,} rows are duplicates of others."
    if counted.copies and not counted.natural_duplicates:
        price = "They are not counted, and each that training has seen counts as a mistake."
        if counted.sample.groups is not None:
            price = "Each row that occurs in several groups counts as a mistake."
        return [f"{found} {price} With --natural_duplicates, all would count."]
    if counted.copies > _MANY_COPIES * counted.rows:
        return [f"{found} As declared, all count; if they are copies, the certificate is wrong."]
    return []
