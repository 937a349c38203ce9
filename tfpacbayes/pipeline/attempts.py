"""Counts how often the same rows have been certified, and gives each attempt a share of delta."""

from __future__ import annotations

import dataclasses

from tfpacbayes import storage
from tfpacbayes.digests import json_digest
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.runner import Runner

FORMAT_VERSION = 1
_FILE = "attempts.json"


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One of the different runs on a set of rows. The first has the number 1."""

    number: int

    @property
    def share(self) -> float:
        """Its share of delta. Those of all attempts sum to 1."""
        return 0.8 if self.number == 1 else 0.2 / (self.number * (self.number - 1))

    @property
    def remarks(self) -> list[str]:
        """What the summary says of it."""
        if self.number == 1:
            return []
        return [f"This is attempt {self.number} on these rows, so its bound has less of delta."]


def record(runner: Runner, examples: artifacts.Examples, choices: object) -> Attempt:
    """Call it before this run's certificate can be seen. `choices` are the user's, in JSON."""
    path = runner.out / _FILE
    stored = storage.read_record(path, newest=FORMAT_VERSION) if path.exists() else {}
    by_rows, this = stored.get("attempts", {}), json_digest([examples.digest, choices])
    made = by_rows.setdefault(str(examples.record["count"]), [])
    made += [] if this in made else [this]
    storage.write_record(path, {"attempts": by_rows}, version=FORMAT_VERSION)
    return Attempt(made.index(this) + 1)
