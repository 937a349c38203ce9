"""How the certified inputs and predictions were spread, for `monitor` to compare new rows with.

It obeys `data.anonymity`: edges are pooled values, categories are common, and counts are rounded.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.outcomes import Outcomes
from tfpacbayes.certification.counted_examples import observe
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import with_features
from tfpacbayes.data.anonymity import owners_of, pool_values
from tfpacbayes.data.conventions import DATE
from tfpacbayes.data.groups import FEWEST_ROWS, Owners, commonest, group_ids, unit_numbers
from tfpacbayes.data.schema import MISSING, TEXT, TEXT_CODE_WIDTH, TEXT_WIDTH, Schema
from tfpacbayes.data.source import Source, with_texts
from tfpacbayes.data.spool import row_batches
from tfpacbayes.errors import CertificationError, DataError
from tfpacbayes.readers.labels import renumber_classes
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.verify import certified_examples

PREDICTIONS = "the predictions"
_QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
_RAREST_CATEGORY = 0.01
_MOST_VALUES = 512  # Of a longer input, as of an image, only the mean and the spread are watched.
_MOST_UNITS = 50_000


class Watched(NamedTuple):
    """One value for each row. Given `classes`, only gaps and the numbers below it are counted."""

    values: np.ndarray
    categorical: bool = False
    classes: int = 0


class Spread(NamedTuple):
    """How one column's values were spread. Each group weighs as much as a row does without groups.

    Attributes:
        edges: The number of values up to each of these is counted.
        points: And then the number that equal each of these.
        counts: Those numbers, rounded down to a multiple of `FEWEST_ROWS`.
        units: How many rows or groups there were.
    """

    edges: list[float]
    points: list[float]
    counts: list[int]
    units: int

    @classmethod
    def of(cls, column: Watched, units: Owners, owners: Owners) -> Spread:
        """`units` numbers the independent rows or groups from 0, and `owners` the people."""
        values, edges, points = column.values, [], [MISSING, 0.0, *range(1, column.classes)]
        if not column.categorical:
            # One row of each owner, since all weigh alike in the counts.
            pooled = pool_values(values[np.unique(owners, return_index=True)[1]])
            if np.isfinite(pooled).any():
                edges = np.unique(np.nanquantile(pooled, _QUANTILES, method="lower")).tolist()
        elif not column.classes:
            common = commonest(values, owners)[: round(1 / _RAREST_CATEGORY)].tolist()
            points += [code for code in common if np.mean(values == code) >= _RAREST_CATEGORY]
        spread = cls(edges, list(dict.fromkeys(points)), [], int(units.max()) + 1)
        counts = spread.tally(values, units) // FEWEST_ROWS * FEWEST_ROWS
        return spread._replace(counts=counts.astype(int).tolist())

    def tally(self, values: np.ndarray, units: Owners) -> NDArray[np.float64]:
        """The exact `counts` of any values."""
        weights = 1 / np.bincount(units)[units]
        events = [(values <= edge) & (values != MISSING) for edge in self.edges]
        events += [values == point for point in self.points]
        return np.array([weights[event].sum() for event in events])


def watched_inputs(
    x: np.ndarray, rows: NDArray[np.bool_], schema: Schema, record: InputRecord
) -> dict[str, Watched]:
    """What is watched of some rows, by its name in words."""
    batches = (x[part][rows[part]] for part in row_batches(x))
    dates = [name for name, one in record.conventions.notations.items() if one.unit == DATE]
    found = [dict(_columns(record.as_read(b, schema), schema, dates)) for b in batches if len(b)]
    return {
        name: first._replace(values=np.concatenate([batch[name].values for batch in found]))
        for name, first in found[0].items()
    }


def _columns(x: np.ndarray, schema: Schema, dates: list[str]) -> Iterator[tuple[str, Watched]]:
    start = 0
    for name, kind in schema.table_columns or ():
        title, values = f"the column {name!r}", x[:, start].copy()
        if kind == TEXT:
            length = 3.0 * np.count_nonzero(x[:, start : start + TEXT_WIDTH], axis=1)  # In bytes.
            yield f"the length of {title}", Watched(length)
        elif name in dates:  # Later data has later dates, so only gaps and zeros are news.
            yield title, Watched(values, categorical=True, classes=1)
        else:
            yield title, Watched(values, bool(kind))
        is_string = kind and not schema.columns
        start += TEXT_WIDTH if kind == TEXT else TEXT_CODE_WIDTH if is_string else 1
    if schema.table_columns:
        return
    for name, shape in schema.inputs or [("", schema.input_shape or ())]:
        values = x[:, start : start + math.prod(shape)].astype(np.float64)
        start, title = start + math.prod(shape), f"the input {name!r}" if name else "the input"
        if len(shape) > 1 or values.shape[1] > _MOST_VALUES:
            yield f"the mean of {title}", Watched(values.mean(axis=1))
            yield f"the spread of {title}", Watched(values.std(axis=1))
        else:
            yield from ((f"value {i} of {title}", Watched(one)) for i, one in enumerate(values.T))


def watched_predictions(outcomes: Outcomes, classes: int) -> Watched:
    """The answers. Where the model abstains, one is missing."""
    answers, decision = outcomes.predictions[:, 0], outcomes.decision
    abstains = decision.rule == "abstain" and answers["score"] <= np.float32(decision.threshold)
    return Watched(np.where(abstains, MISSING, answers["label"]), bool(classes), classes)


def reference_of(claim: Claim, record: InputRecord, source: Source) -> dict[str, Any]:
    """Each `Spread` of the certified data, in plain JSON."""
    examples, schema = source.train, claim.network.schema
    if claim.certificate.grouped != (examples.groups is not None):
        return {}
    groups = None if examples.groups is None else group_ids(examples.groups, already_certified=True)
    units = unit_numbers(groups, len(examples.x))
    rows = np.random.default_rng(0).permutation(units.max() + 1)[units] < _MOST_UNITS
    owners = owners_of(examples.x, groups)[rows]
    units = np.unique(units[rows], return_inverse=True)[1]
    watched = watched_inputs(examples.x, rows, schema, record)
    found = {name: Spread.of(column, units, owners) for name, column in watched.items()}
    if claim.certificate.votes == 1:  # A vote is measured by its single draws.
        with contextlib.suppress(CertificationError, DataError):  # Other data was certified.
            found[PREDICTIONS] = _counted_predictions(claim, source)
    return {name: spread._asdict() for name, spread in found.items()}


def _counted_predictions(claim: Claim, source: Source) -> Spread:
    """On its training side, a model's answers are closer to the labels than on new data."""
    certificate = claim.certificate
    given = renumber_classes(source, Schema(class_names=claim.class_names or None)).train
    x = with_texts(given.x, source)
    no_slices = dict.fromkeys(certificate.slice_names, np.zeros(len(given.y)))  # None is measured.
    counted = certified_examples(claim, x, given.y, given.groups, no_slices)
    if isinstance(claim.network, Network):
        claim = dataclasses.replace(claim, network=with_features(claim.network, counted))
    with claim.predictor().open(passes=1, seed=0) as predict_batch:
        outcomes = observe(counted, predict_batch, certificate.decision, held_out=True)
    units = np.arange(counted.rows) if outcomes.groups is None else outcomes.groups
    return Spread.of(watched_predictions(outcomes, certificate.classes), units, units)
