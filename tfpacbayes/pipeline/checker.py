"""The Checker, which runs the checks before any training."""

from __future__ import annotations

from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.example_gen import Data
from tfpacbayes.pipeline.recipes.own_model import OwnModel
from tfpacbayes.pipeline.runner import Runner


def checked(
    runner: Runner, data: Data, split: str = "train", own: OwnModel | None = None
) -> artifacts.Doubts:
    """Checks the split that will be certified on, and announces each doubt as it arises.

    It reads the source, since no artifact holds the ignored columns: no model may depend on them.
    A doubt about the declared weights of the user's `own` network comes first.
    """

    def make(_: object) -> dict[str, object]:
        from tfpacbayes.diagnostics.independence import doubts  # Imports scikit-learn.

        source, warnings = data.read(), own.warnings() if own else []
        for text in warnings:
            runner.announce(f"Warning: {text}")
        for doubt in doubts(source, getattr(source, split)):
            runner.announce(f"Warning: {doubt.warning}")
            warnings.append(doubt.warning)
        return {"warnings": warnings}

    settings = {
        "split": split,
        "content": data.digests[split],
        "model": own and [own.digest, own.public_weights],
    }
    return runner.stage("Checker", artifacts.Doubts, make, (), settings)
