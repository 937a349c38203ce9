"""Checker: decides which examples are counted, and refuses doubtful ones before any training."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.source import Source
from tfpacbayes.diagnostics.diagnosis import Diagnosis, diagnose_source
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline.options import RunOptions
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.example_gen import LocatedData, SplitRoles


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checks(Artifact):
    """The splits' `roles`, and the `diagnosis` that every certificate on this data must state."""

    roles: SplitRoles
    diagnosis: Diagnosis


def check(
    runner: Runner, options: RunOptions, data: LocatedData, train_data: LocatedData | None
) -> Checks:
    """It reads the source, as no artifact may hold the ignored columns: a model could use them."""
    is_trained = options.trained_model is not None

    def make(_: object) -> Checks:
        source, other = data.read(), train_data.read() if train_data else None
        roles = _roles_for_a_trained_model(source, other) if is_trained else SplitRoles()
        counted = getattr(source, roles.counted)
        seen = [source.train] if roles.counted == "test" else []
        seen += [getattr(other, split) for split in roles.seen]
        if counted.groups is not None:  # Two spellings of one group would pass for near-copies.
            group_ids(np.concatenate([part.groups for part in (counted, *seen)]))
        diagnosis = diagnose_source(
            source, counted, options.declared, seen, drops_identifiers=not options.has_own_inputs
        )
        return Checks(roles=roles, diagnosis=diagnosis)

    settings = {
        "content": [data.digests, train_data and train_data.digests],
        "declared": dataclasses.asdict(options.declared),
        "has_own_inputs": options.has_own_inputs,
        "is_trained": is_trained,
    }
    return runner.stage("Checker", Checks, make, (), settings)


def _roles_for_a_trained_model(source: Source, train_data: Source | None) -> SplitRoles:
    """Such a model has probably seen every training split and every validation split."""
    if source.test_is_validation:
        raise DataError(
            "The data has a validation split and no test split. A model that was stopped early "
            "or tuned on those examples has seen them. Give examples that had no part in "
            "making it; if that is true of this split, give it alone as --data."
        )
    counted = "test" if source.test and len(source.test.y) else "train"
    if train_data is None:
        return SplitRoles(counted)
    was_validated = train_data.test and train_data.test_is_validation
    return SplitRoles(counted, ("train", "test") if was_validated else ("train",))
