"""What the stages that make a model share."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path
from typing import NamedTuple

from tfpacbayes.bounds.measures.measure import OVERALL_ERROR
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.artifacts import Encoder, Examples
from tfpacbayes.pipeline.goals.goals import Goals
from tfpacbayes.pipeline.methods.methods import Method
from tfpacbayes.pipeline.methods.recipe import Job


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the stages that make a model share."""

    examples: Examples
    delta: float
    natural_duplicates: bool
    seed: int
    goals: Goals
    encoder: Encoder | None = None

    def settings(self) -> dict[str, object]:
        """What training depends on, besides the examples, in plain JSON."""
        found = {name: getattr(self, name) for name in ("delta", "natural_duplicates", "seed")}
        if self.encoder:
            found["encoder"] = self.encoder.record["graph"]
        aim = self.goals.aim(self.examples.source())
        return found if aim == OVERALL_ERROR else {**found, "aim": dataclasses.asdict(aim)}

    def job(self, folder: Path, *, is_trial: bool) -> Job:
        """What the recipe gets to see."""
        source = self.examples.source()
        return Job(
            source=source,
            folder=folder,
            is_trial=is_trial,
            natural_duplicates=self.natural_duplicates,
            seed=self.seed,
            verbose=int(sys.stderr.isatty() and not is_trial),
            aim=self.goals.aim(source),
            encoder=self.encoder.graph() if self.encoder else None,
        )


class Contender(NamedTuple):
    """A method with its trained model."""

    method: Method
    chosen: artifacts.Hyperparameters
    trained: artifacts.Model
