"""Observer: what the exported predictor does on the counted examples. It is no guarantee."""

from __future__ import annotations

import dataclasses

from tfpacbayes.bounds.outcomes import Decision, Outcomes
from tfpacbayes.data.packing import with_texts
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import CertificationError
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.certifier import CertifiedExport
from tfpacbayes.pipeline.stages.example_gen import StoredSplit
from tfpacbayes.report.observations import summarise
from tfpacbayes.report.records import Observed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Observations(Artifact):
    """What was `observed`; None if a recipe's own `certify` has counted other examples."""

    observed: Observed | None


def observe(runner: Runner, exported: CertifiedExport, examples: StoredSplit) -> Observations:
    """A posterior gets one seeded draw for each example."""
    return runner.stage(
        "Observer", Observations, lambda _: _observe(exported, examples), [exported, examples]
    )


def _observe(exported: CertifiedExport, examples: StoredSplit) -> Observations:
    quiet.import_tensorflow()
    from tfpacbayes.certification import counted_examples
    from tfpacbayes.certification.network import Network
    from tfpacbayes.certification.sampler import with_features
    from tfpacbayes.serving.load import read_export
    from tfpacbayes.serving.verify import certified_examples

    claim, source = read_export(exported.path), examples.source()
    certificate, arrays = claim.certificate, source.train
    x = with_texts(arrays.x, Schema(inputs=source.inputs, text=source.text))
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
    return Observations(observed=summarise(certificate, predict, names, groups))
