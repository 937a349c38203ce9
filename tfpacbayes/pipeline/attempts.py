"""Counts how often a folder has certified the same rows.

Trying again until the gate opens is a search, and the binomial bound has no slack for one. The
count lies outside the cache, so that freeing space does not reset it.
"""

from __future__ import annotations

import numpy as np

from tfpacbayes import storage
from tfpacbayes.data.fingerprints import Fingerprints
from tfpacbayes.digests import json_digest
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.runner import Runner

FORMAT_VERSION = 1
_FILE = "attempts.json"
_ROWS_IN_A_SKETCH = 256


class Attempts:
    """The different runs on one set of rows, this one included.

    Args:
        runner: The run, after any training.
        examples: Its data.
        statistics: The Validator's findings on it.
        settings: All else that its certificate depends on, in plain JSON.
    """

    def __init__(
        self,
        runner: Runner,
        examples: artifacts.Examples,
        statistics: artifacts.Statistics,
        settings: object,
    ) -> None:
        self._path = runner.out / _FILE
        # The size of each class survives reordering the rows and leaving out columns.
        sizes = sorted(statistics.record["class_counts"]) or [examples.record["count"]]
        self._rows, own = json_digest(sizes), statistics.record["sketch"]
        stored = (
            storage.read_record(self._path, newest=FORMAT_VERSION) if self._path.exists() else {}
        )
        self._by_rows: dict[str, list[str]] = stored.get("attempts", {})
        self._sketches: dict[str, list[int]] = {**stored.get("sketches", {}), self._rows: own}
        this = json_digest([_training_code(runner), examples.digest, settings])
        # A sketch survives adding and dropping rows.
        alike = (rows for rows, other in self._sketches.items() if _overlap(own, other))
        earlier = [attempt for rows in alike for attempt in self._by_rows.get(rows, [])]
        self._all = sorted({this, *earlier, *_unlisted(runner, self._rows)})
        self.count = len(self._all)

    def record(self) -> None:
        """Call it before this run's certificate can be seen."""
        attempts = {**self._by_rows, self._rows: self._all}
        storage.write_record(
            self._path, {"attempts": attempts, "sketches": self._sketches}, version=FORMAT_VERSION
        )

    def warnings(self, *, paid: bool) -> list[str]:
        """Says that there were others, and whether the certificate has `paid` for them."""
        if self.count == 1:
            return []
        found = f"This folder has made {self.count - 1} other certificate(s) on the same rows."
        if paid:
            warning = (
                f"{found} The bound pays for all {self.count} as candidates. That covers a number "
                "of tries that was fixed in advance, but not wholly trying until one passes."
            )
            return [warning]
        return [f"{found} Each holds alone, but keeping the best is not covered by delta."]


def _training_code(runner: Runner) -> list[str]:
    """Other code makes another attempt only if it has searched or trained for this run."""
    return [
        runner.code_of(entry["stage"])
        for entry in runner.stages
        if entry["stage"] == "Trainer"
        or (entry["stage"] == "Tuner" and entry["settings"]["trials"])
    ]


def sketch(prints: Fingerprints) -> list[int]:
    """The smallest fingerprints, cut to what JSON holds exactly. They are a random few rows."""
    return [int(value) >> 12 for value in np.unique(prints)[:_ROWS_IN_A_SKETCH]]


def _overlap(one: list[int], other: list[int]) -> bool:
    """Whether most rows of the smaller set are in the larger."""
    reach = min(one[-1], other[-1])
    sets = [{value for value in sketched if value <= reach} for sketched in (one, other)]
    return 2 * len(sets[0] & sets[1]) > min(map(len, sets))


def _unlisted(runner: Runner, rows: str) -> list[str]:
    """The certificates in the cache from a release that kept no count."""
    same_rows = {
        origin["inputs"][0]["digest"]
        for origin, record in runner.finished("Validator")
        if json_digest(sorted(record["class_counts"])) == rows
    }
    return [
        repr(record["error_bound"])
        for _, record in runner.finished("Certifier")
        if "methods" not in record and record["data"] in same_rows
    ]
