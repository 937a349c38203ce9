"""Observer: what the exported predictor does on the counted examples. It is no guarantee."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfpacbayes.bounds.outcomes import Decision, Outcomes
from tfpacbayes.data.sample import fingerprints
from tfpacbayes.data.schema import slices
from tfpacbayes.data.source import with_texts
from tfpacbayes.errors import CertificationError
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.certifier import CertifiedExport
from tfpacbayes.pipeline.stages.example_gen import Splits, StoredSplit
from tfpacbayes.report.observations import reliance, summarise
from tfpacbayes.report.records import Observed, Reliance

if TYPE_CHECKING:
    from tfpacbayes.certification.counted_examples import CountedExamples
    from tfpacbayes.serving.claim import Claim

# The columns are shuffled in so many predictions in all, and in a number of rows within this range.
_PREDICTIONS, _FEWEST_ROWS, _MOST_ROWS = 20_000, 50, 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Observations(Artifact):
    """What was `observed`; None if a recipe's own `certify` has counted other examples."""

    observed: Observed | None


def observe(runner: Runner, exported: CertifiedExport, splits: Splits) -> Observations:
    """A posterior gets one seeded draw for each example."""
    examples, seen = splits.counted, splits.seen
    return runner.stage(
        "Observer",
        Observations,
        lambda _: _observe(exported, examples, seen),
        [exported, examples, *seen],
    )


def _observe(
    exported: CertifiedExport, examples: StoredSplit, seen: Sequence[StoredSplit]
) -> Observations:
    quiet.import_tensorflow()
    from tfpacbayes.certification import counted_examples
    from tfpacbayes.certification.network import Network
    from tfpacbayes.certification.sampler import with_features
    from tfpacbayes.serving.load import read_export
    from tfpacbayes.serving.verify import certified_examples

    claim, source = read_export(exported.path), examples.source()
    certificate, arrays = claim.certificate, source.train
    x = with_texts(arrays.x, source)
    y, names = examples.labels_for(certificate.classes)
    try:
        counted = certified_examples(claim, x, y, arrays.groups, arrays.slices)
    except CertificationError:
        return Observations(observed=None)
    if isinstance(claim.network, Network):
        claim = dataclasses.replace(claim, network=with_features(claim.network, counted))

    def predict(decision: Decision) -> Outcomes:
        asked = dataclasses.replace(certificate, decision=decision)
        deciding = dataclasses.replace(claim, certificate=asked)
        with deciding.predictor().open(passes=1, seed=0) as predict_batch:
            held_out = certificate.evidence.is_held_out
            return counted_examples.observe(counted, predict_batch, decision, held_out=held_out)

    groups = None if arrays.groups is None else arrays.groups[counted.kept]
    observed = summarise(certificate, predict, names, groups)
    found = _reliance(claim, counted, examples, seen)
    return Observations(observed=dataclasses.replace(observed, reliance=found))


def _reliance(
    claim: Claim, counted: CountedExamples, examples: StoredSplit, seen: Sequence[StoredSplit]
) -> Reliance | None:
    """It takes no counted row, so that a column can be dropped for it without choosing on those."""
    source, network = examples.source(), claim.network
    columns = {
        c.name: at for c, at in zip(source.columns or (), slices(source.columns or ()), strict=True)
    }
    ends = itertools.accumulate(math.prod(shape) for _, shape in source.inputs or ())
    for (name, shape), end in zip(source.inputs or (), ends, strict=True):
        columns[name] = slice(end - math.prod(shape), end)
    # An encoder would have to read each text again for each column.
    if not 1 < len(columns) <= _PREDICTIONS / _FEWEST_ROWS or getattr(
        network, "reads_cache", False
    ):
        return None
    sample = counted.sample
    if seen:  # A model that was trained elsewhere has no training side among the examples.
        other = seen[0].source()
        x = with_texts(other.train.x, other)
        sample = network.sample(x, seen[0].labels_for(network.classes)[0])
    wanted, random = min(_MOST_ROWS, _PREDICTIONS // len(columns)), np.random.default_rng(0)
    rows, keys = np.zeros((0, *sample.input_shape), np.float32), np.zeros(0)
    measured = np.sort(counted.measured)  # `np.isin` would sort them again for each batch.
    for batch in sample.batches():  # The rows with the least random keys are a random sample.
        prints = fingerprints(*batch)
        new = batch.x[measured.take(np.searchsorted(measured, prints), mode="clip") != prints]
        keys = np.append(keys, random.random(len(new)))
        least = np.argsort(keys)[:wanted]
        rows, keys = np.concatenate([rows, new])[least], keys[least]
    if len(rows) < _FEWEST_ROWS:
        return None
    with claim.predictor().open(passes=1, seed=0) as predict_batch:
        return reliance(
            lambda x: next(iter(predict_batch(x.reshape(rows.shape))))["label"][:, 0],
            rows.reshape(len(rows), -1),
            columns,
            regression=not network.classes,
        )
