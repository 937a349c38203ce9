"""The Checker, which refuses doubtful data before any training."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.source import Examples
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import diagnose_source
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.example_gen import Data
from tfpacbayes.pipeline.runner import Runner


def check(
    runner: Runner,
    data: Data,
    declared: Declarations,
    *,
    has_own_inputs: bool,
    split: str = "train",
    training: Data | None = None,
) -> artifacts.Checks:
    """Checks the split that will be certified on.

    It reads the source, since no artifact holds the ignored columns: no model may depend on them.

    Args:
        runner: The run.
        data: The data set, with any identifiers still in it.
        declared: What the user says of it.
        has_own_inputs: Whether the user's network fixes the columns, so that none can be left out.
        split: Which part is counted. If it is the test split, the model has seen the other.
        training: Other data that the model has seen.
    """

    def make(_: object) -> dict[str, object]:
        source = data.read()
        seen: list[Examples] = [source.train] if split == "test" else []
        if training:
            other = training.read()
            seen.append(other.train)
            seen += [other.test] if other.test and other.test_is_validation else []
        counted = getattr(source, split)
        if counted.groups is not None:  # Two spellings of one group would pass for near-copies.
            group_ids(np.concatenate([part.groups for part in (counted, *seen)]))
        diagnosis = diagnose_source(
            source, counted, declared, seen, drops_identifiers=not has_own_inputs
        )
        return dataclasses.asdict(diagnosis)

    settings = {
        "split": split,
        "content": [data.digests, training and training.digests],
        "declared": dataclasses.asdict(declared),
        "has_own_inputs": has_own_inputs,
    }
    return runner.stage("Checker", artifacts.Checks, make, (), settings)
