"""Reads data for an export, as its training data was read."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.source import Source, with_texts
from tfpacbayes.readers import given_rows, sources
from tfpacbayes.readers.roles import ReadOptions, as_names
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.input_record import InputRecord

GivenRows: TypeAlias = "GivenInputs | str | os.PathLike[str] | Sequence[os.PathLike[str]] | Source"


def read_for_export(
    claim: Claim,
    record: InputRecord,
    rows: GivenRows,
    y: GivenLabels = None,
    *,
    groups: GivenGroups = None,
    **flags: Any,
) -> Source:
    """Every row, in order, with whatever labels, groups and slices it has.

    A row without a label has `labels.NO_LABEL`, or NaN in a regression.

    Args:
        claim: From `read_export`. Only its network knows the strings behind the rows.
        record: From `read_input_record`.
        rows: As for `predict`.
        y: Their labels, if they are given apart.
        groups: Each row's group, or the name of that column.
        **flags: `ids`, or fields of `ReadOptions` such as `label` and `ignore`. They override
            the roles that the export remembers.
    """
    group = groups if isinstance(groups, str) else None
    options = _options(claim, record, group=group, to_predict=True, **flags)
    shape = record.image_shape or options.schema.input_shape
    options = dataclasses.replace(
        options, schema=dataclasses.replace(options.schema, input_shape=shape)
    )
    network = claim.network
    encode_strings = network.with_codes if isinstance(network, TracedNetwork) else None
    return given_rows.read_rows(rows, y, groups, options, encode_strings)


def read_certified(
    claim: Claim, record: InputRecord, data: Any, *, skip_unlabelled: bool = False, **flags: Any
) -> dict[str, Any]:
    """The `x`, `y`, `groups` and `slices` for `verify`, from the data set that was certified."""
    skips = skip_unlabelled or record.conventions.skip_unlabelled
    options = _options(claim, record, skip_unlabelled=skips, **flags)
    source = sources.read_labelled(data, options)
    # As in `certify`, a model that was trained elsewhere has seen the training split.
    examples = source.test if source.test and claim.certificate.interface else source.train
    x = with_texts(examples.x, options.schema)
    return {"x": x, "y": examples.y, "groups": examples.groups, "slices": examples.slices}


def _options(
    claim: Claim,
    record: InputRecord,
    *,
    label: str | None = None,
    ignore: Sequence[str] = (),
    ids: Sequence[str] = (),
    **flags: Any,
) -> ReadOptions:
    network, conventions = claim.network, record.conventions
    if not claim.certificate.grouped:
        conventions = dataclasses.replace(conventions, group=None)
    return ReadOptions(
        label=None if label is None else str(label),
        ignore=as_names(ignore),
        id=as_names(ids),
        schema=dataclasses.replace(
            network.schema, class_names=claim.class_names or None, conventions=conventions
        ),
        slices=tuple(claim.certificate.slice_names),
        regression=network.classes == NO_CLASSES,
        **flags,
    )
