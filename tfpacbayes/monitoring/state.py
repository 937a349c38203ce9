"""What a monitor's folder keeps between calls: one file, which is replaced whole under a lock."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tfpacbayes import storage
from tfpacbayes.bounds.outcomes import Mask
from tfpacbayes.certification.holdout.overlap import may_be_chance
from tfpacbayes.data.sample import Fingerprints
from tfpacbayes.data.split import Remover
from tfpacbayes.digests import file_digest, json_digest
from tfpacbayes.errors import DamagedError
from tfpacbayes.monitoring.answers import Answers
from tfpacbayes.monitoring.evidence import Evidence
from tfpacbayes.serving.manifest import CERTIFICATE

FORMAT_VERSION = 1
REPORT = "report.html"
_FILE = "monitor.json"
_FEWEST_TO_RECOGNISE = 20  # Fewer rows of a coarse table may well equal an earlier batch by chance.


@dataclasses.dataclass
class Seen:
    """What has counted.

    Attributes:
        fingerprints: Of the rows or groups, in base64.
        batches: Where rows may coincide, the sum of each batch's fingerprints.
    """

    fingerprints: str = ""
    batches: list[int] = dataclasses.field(default_factory=list)

    def add(self, prints: Fingerprints, *, may_coincide: bool) -> Mask:
        """Remembers a batch, and returns which of its rows were in no earlier one.

        Where independent rows may be equal, dropping each that recurs would drop the commonest
        kinds. So there, rows are repeats only as a whole batch, or if more recur than chance can.
        """
        seen = np.frombuffer(base64.b64decode(self.fingerprints), "<u8")
        if may_coincide:
            new = self._outside_batches(prints)
            if new.any():
                self.batches.append(int(prints.sum()))
                if len(seen) and not may_be_chance(prints[new], seen):
                    new &= Remover(seen).keep(prints)
            added = prints[new]
        else:
            new = ~np.isin(prints, seen)
            added = np.unique(prints[new])
        self.fingerprints = base64.b64encode(np.append(seen, added).astype("<u8").data).decode()
        return new

    def _outside_batches(self, prints: Fingerprints) -> Mask:
        """Leaves out earlier batches at either end, as a file that grows has them."""
        rest, known = np.arange(len(prints)), np.array(self.batches, np.uint64)
        for _ in ("start", "end"):
            while len(rest):
                sizes = 1 + np.flatnonzero(np.isin(np.cumsum(prints[rest]), known))
                if sizes.max(initial=0) < min(_FEWEST_TO_RECOGNISE, len(prints)):
                    break
                rest = rest[sizes.max() :]
            rest = rest[::-1]
        return np.isin(np.arange(len(prints)), rest)


@dataclasses.dataclass
class Batch:
    """One call that added something.

    Attributes:
        time: When it was fed.
        name: That of its data.
        count: The rows or groups whose inputs counted.
        labelled: Those whose labels did.
        error: On those, as it is shown.
        strengths: Each `Evidence.strength` after it, unless that was 0.
    """

    time: str
    name: str
    count: int
    labelled: int
    error: str = ""
    strengths: dict[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class State:
    """All that is known of one export.

    Attributes:
        export: A digest of its certificate and its reference.
        bounds: The evidence against each bound, by its sentence.
        columns: The evidence of a change in each column, and in the predictions.
        reference: Each `Spread` that the export lacks, from the first batch that was large enough.
        inputs: The rows whose inputs have counted.
        labels: Those whose labels have.
        batches: In the order in which they were fed.
    """

    export: str
    bounds: dict[str, Evidence] = dataclasses.field(default_factory=dict)
    columns: dict[str, Evidence] = dataclasses.field(default_factory=dict)
    reference: dict[str, Any] = dataclasses.field(default_factory=dict)
    inputs: Seen = dataclasses.field(default_factory=Seen)
    labels: Seen = dataclasses.field(default_factory=Seen)
    batches: list[Batch] = dataclasses.field(default_factory=list)

    def save(self, folder: Path) -> None:
        """A kill leaves this state or the last."""
        record = dataclasses.asdict(self)
        record["digest"] = json_digest(record)
        storage.write_record(folder / _FILE, record, version=FORMAT_VERSION)


@contextlib.contextmanager
def open_state(folder: Path, answers: Answers) -> Iterator[State]:
    """Waits until no other call is using the folder."""
    export = json_digest([file_digest(answers.folder / CERTIFICATE), answers.record.reference])
    path = folder / _FILE
    # The state is written first, so a report that is seen before the state is absent is another's.
    if ((folder / REPORT).exists() and not path.exists()) or (folder / CERTIFICATE).exists():
        raise FileExistsError(
            f"{folder} holds an export or another {REPORT}. Give the monitor a folder of its own."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        state = State(export)
        if path.exists():
            record = storage.read_record(path, newest=FORMAT_VERSION)
            if record.pop("digest", None) != json_digest(record):
                raise DamagedError(f"{path} is damaged. Restore it, or use a new folder.")
            state = storage.from_json(State, record)
        if state.export != export:
            raise ValueError(
                f"{folder} watches another export than {answers.folder} is now. Its evidence says "
                "nothing of this one, so choose a new folder with --out."
            )
        yield state
