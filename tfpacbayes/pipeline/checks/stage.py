"""The Checker, which runs the checks before any training."""

from __future__ import annotations

from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.example_gen import Data
from tfpacbayes.pipeline.runner import Runner


def checked(runner: Runner, data: Data, split: str = "train") -> artifacts.Doubts:
    """Checks the split that will be certified on, and announces each doubt as it arises.

    It reads the source, since no artifact holds the ignored columns: no model may depend on them.
    """

    def make(_: object) -> dict[str, object]:
        from tfpacbayes.pipeline.checks.independence import doubts  # Imports scikit-learn.

        source, warnings = data.read(), []
        for doubt in doubts(source, getattr(source, split)):
            runner.announce(f"Warning: {doubt.warning}")
            warnings.append(doubt.warning)
        return {"warnings": warnings}

    settings = {"split": split, "content": data.digests[split]}
    return runner.stage("Checker", artifacts.Doubts, make, (), settings)
