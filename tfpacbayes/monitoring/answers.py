"""An export together with new data: what it answers, and which of the rows it has learned from."""

from __future__ import annotations

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpacbayes.bounds.outcomes import Mask, Outcomes
from tfpacbayes.data.given import GivenLabels
from tfpacbayes.data.groups import GroupIds, group_ids
from tfpacbayes.data.sample import Fingerprints, digest, fingerprints, in_groups
from tfpacbayes.data.spool import row_batches
from tfpacbayes.errors import DataError
from tfpacbayes.seeds import resolve_seed
from tfpacbayes.serving.export_data import GivenRows, read_for_export
from tfpacbayes.serving.input_record import mark_gaps
from tfpacbayes.serving.load import open_export
from tfpacbayes.serving.predicting.losses import has_label, outcomes_of
from tfpacbayes.serving.predicting.predict import Predictions, predict_source


class KnownRows(NamedTuple):
    """What an export recognises among some rows.

    Attributes:
        trained: The model has learned from them.
        checked: It is known whether it has.
        original: They are the data that the export was made from, on either side of its split.
    """

    trained: Mask
    checked: Mask
    original: Mask


class Answers:
    """Reads the data as `predict` does. Of data with two splits, it keeps the test split."""

    def __init__(
        self,
        export: str | os.PathLike[str],
        rows: GivenRows,
        y: GivenLabels = None,
        *,
        seed: int | None = None,
        **flags: Any,
    ) -> None:
        self.folder, self._seed = Path(export).expanduser(), resolve_seed(seed)
        self._export = open_export(self.folder)
        self.claim, self.record = self._export.claim, self._export.record
        self.certificate, self.class_names = self.claim.certificate, self.claim.class_names
        source = read_for_export(self.claim, self.record, rows, y, **flags)
        self.examples = source.test or source.train
        self.source = dataclasses.replace(source, train=self.examples, test=None)
        self.labelled = has_label(self.certificate, self.examples.y)
        groups = self.examples.groups
        self.groups: GroupIds | None = None if groups is None else group_ids(groups)
        if self.certificate.grouped and groups is None:
            raise DataError(
                f"The certificate of {self.folder} counts groups, whose rows are not independent. "
                "Name each row's group with --group, or groups= in Python."
            )

    @functools.cached_property
    def predictions(self) -> Predictions:
        """For all rows."""
        return predict_source(self._export, self.source, self._seed)

    def outcomes(self, rows: Mask) -> Outcomes:
        """The answers and the labels of some rows."""
        return outcomes_of(self.certificate, self.predictions.outputs, self.examples, rows)

    @functools.cached_property
    def input_prints(self) -> Fingerprints:
        """Identifies each row by what the model reads of it, however it was saved."""
        x, schema = self.examples.x, self.claim.network.schema
        batches = (self.record.as_read(x[part], schema) for part in row_batches(x))
        return np.concatenate([fingerprints(batch, np.zeros(len(batch))) for batch in batches])

    def known_rows(self) -> KnownRows:
        """An export knows only its whole sample, which may be the data, or its start or its end."""
        certificate, split = self.certificate, self.claim.network.split
        x, y = self.examples.x, self.examples.y
        prints = np.concatenate([fingerprints(mark_gaps(x[at]), y[at]) for at in row_batches(x)])
        named = in_groups(prints, self.groups if certificate.grouped else None)
        learns_all = not certificate.evidence.is_held_out  # A posterior learns from counted rows.
        old_prints = split.fingerprints if split else prints[:0]  # Only earlier releases hold them.
        trained = np.isin(prints, old_prints)
        checked = np.full(len(y), len(old_prints) > 0 and not learns_all)
        rows, size = np.flatnonzero(self.labelled & ~trained), certificate.sample_size
        if split:
            size = split.rest_size + (0 if len(old_prints) else split.size)
        original = np.zeros(len(y), bool)
        for part in (rows, rows[:size], rows[-size:]):
            found = digest(named[part])
            if split and split.mask and found == split.mask.sample_digest:
                trained[part], checked[:] = split.mask.for_prior(named[part]) | learns_all, True
            elif found == certificate.hashes.data:
                trained[part], checked[part] = learns_all, True
                checked |= len(old_prints) > 0 or (learns_all and not split)
            else:
                continue
            original[part] = True
            original |= trained
        if self.groups is not None:
            trained = np.isin(self.groups, self.groups[trained])
        if not certificate.natural_duplicates:
            trained = np.isin(self.input_prints, self.input_prints[trained])
        return KnownRows(trained, checked, original)


def copies_among(prints: Fingerprints, rows: Mask) -> Mask:
    """Which of these rows repeat an earlier one of them."""
    copies = rows.copy()
    copies[np.flatnonzero(rows)[np.unique(prints[rows], return_index=True)[1]]] = False
    return copies
