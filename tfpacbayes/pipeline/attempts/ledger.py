"""Numbers the runs on the same rows, across the folders under one parent.

Trying again until the gate opens is a search, and the binomial bound has no slack for one. Each
folder's ledger lies outside its cache, and lists every attempt that was known when it last ran.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from tfpacbayes import storage
from tfpacbayes.data.source import Source
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DamagedError
from tfpacbayes.pipeline.artifacts import Examples
from tfpacbayes.pipeline.attempts import runs
from tfpacbayes.pipeline.attempts.runs import Run
from tfpacbayes.pipeline.attempts.sketch import Sketch
from tfpacbayes.pipeline.runner import Runner

FORMAT_VERSION = 2
_FILE = "attempts.json"
_LOCK = ".attempts.lock"
_IN_TFX = "tfpacbayes"  # TFX makes a new parent for this folder in each execution.


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One of the different runs on a set of rows.

    Attributes:
        number: The first has 1.
        unreadable: The folders beside it whose attempts could not be counted.
    """

    number: int
    unreadable: tuple[str, ...] = ()

    @property
    def share(self) -> float:
        """Its share of delta. Those of all attempts sum to 1."""
        return 0.8 if self.number == 1 else 0.2 / (self.number * (self.number - 1))

    @property
    def remarks(self) -> list[str]:
        """What the summary says of it."""
        counted = (
            f"This is attempt {self.number} on these rows, in this folder and those beside it. "
            f"All attempts share delta, so its bound has {100 * self.share:.2g}% of it."
        )
        lost = [
            f"The attempts in {name!r} are unreadable, and not counted." for name in self.unreadable
        ]
        return [counted, *lost] if self.number > 1 else lost


def record(runner: Runner, examples: Examples, choices: Mapping[str, Any]) -> Attempt:
    """Numbers a run. Call it after any training, and before its certificate can be seen.

    Args:
        runner: The run.
        examples: Those that are counted.
        choices: The user's own, in plain JSON. A "seed" says that the rows are split.
    """
    out = runner.out.resolve()
    ledger = _ledger(out)
    own = ledger["data_sets"]
    reads = (s for s in runner.stages if s.get("output", {}).get("digest") == examples.digest)
    this = Run(
        rows="",
        choices=runs.choices_digest(choices),
        weights=_weights(runner) if choices.get("recipe") else "",
        file=next((stage["settings"]["content"] for stage in reads), examples.digest),
        code=runner.code,
    )
    for data_set in own.values():  # A mere repeat need not read the examples.
        for run in _runs_of(data_set):
            if run._replace(rows="", number=0) == this:
                return Attempt(run.number)
    source = runs.source_of(examples)
    this = this._replace(rows=runs.rows_digest(source, choices))
    census = _Census(this, source, json.dumps(runner.stages))
    root = out.parents[1] if out.name == _IN_TFX and len(out.parents) > 1 else out.parent
    with _locked(root):
        census.add(out, ledger)
        unreadable = []
        for folder in _beside(out, root):
            try:
                census.add(folder, _ledger(folder))
            except Exception:  # Someone else's folder may hold anything.
                unreadable += [folder.name] if os.path.isdir(folder / "lineage") else []
        known = census.numbered()
        this = this._replace(number=census.number_of(choices, known))
        listed = [run._asdict() for run in dict.fromkeys([*known, this])]
        own[this.rows] = {"sketch": census.sketch.to_config(), "runs": listed}
        storage.write_record(out / _FILE, ledger, version=FORMAT_VERSION)
    return Attempt(this.number, tuple(unreadable))


class _Census:
    """Gathers the other runs on the rows of this one."""

    def __init__(self, this: Run, source: Source, lineage: str) -> None:
        self._this, self._lineage = this, lineage
        self._prints = functools.cache(lambda: runs.prints_of(source))
        self.sketch = runs.sketch_of(source)
        self._alike = {this.rows: True}
        self._known: list[Run] = []
        self._earlier: list[tuple[str, Run]] = []  # With the time of each.

    def add(self, folder: Path, ledger: Mapping[str, Any]) -> None:
        """Takes in what one folder knows."""
        for rows, data_set in ledger["data_sets"].items():
            if self._is_alike(rows, functools.partial(Sketch.from_config, data_set["sketch"])):
                self._known += _runs_of(data_set)
        found: dict[Run, str] = {}
        for time, run, cached in runs.earlier_runs(folder):
            if (
                self._reads_the_file_of(run)
                or _is_among(run, self._known)
                or (cached and self._is_alike(run.rows, functools.partial(runs.sketch_of, cached)))
            ) and not _is_among(run, found):
                found[run] = time
        self._earlier += [(time, run) for run, time in found.items()]
        # Version 1 kept a count, which may be all that is left.
        counted = {
            name
            for rows, stored in ledger.get("sketches", {}).items()
            if runs.in_earlier_sketch(self._prints(), stored)
            for name in ledger["attempts"][rows]
        }
        self._earlier += [("unknown", Run(n, n, file=n)) for n in sorted(counted)[len(found) :]]

    def numbered(self) -> list[Run]:
        """All other runs. Those of earlier releases get their numbers now."""
        known = list(dict.fromkeys(self._known))
        for _, run in sorted(self._earlier):
            if not _is_among(run, known):
                known.append(run._replace(number=_next_number(known)))
        return known

    def number_of(self, choices: Mapping[str, Any], known: list[Run]) -> int:
        """This run keeps the number of its command, also through an upgrade."""
        this = self._this
        repeats = [run.number for run in known if run[:3] == this[:3]]
        commands = (this.choices, runs.choices_digest(runs.without_recipe_code(choices)))
        # An upgrade may read the file or train a recipe in another way, but only in one.
        upgraded = {
            run.number
            for run in known
            if run.choices in commands and (run.rows == this.rows or self._reads_the_file_of(run))
        } - {run.number for run in known if run.code == this.code}
        return max(repeats or upgraded or [_next_number(known)])

    def _reads_the_file_of(self, run: Run) -> bool:
        return f'"{run.file}"' in self._lineage

    def _is_alike(self, rows: str, sketch: Callable[[], Sketch]) -> bool:
        if rows not in self._alike:
            self._alike[rows] = self.sketch.shares_rows_with(sketch())
        return self._alike[rows]


def _is_among(run: Run, others: Iterable[Run]) -> bool:
    return any(
        run.choices == other.choices and (run.rows == other.rows or run.file == other.file)
        for other in others
    )


def _next_number(known: list[Run]) -> int:
    return 1 + max((run.number for run in known), default=0)


def _runs_of(data_set: Mapping[str, Any]) -> list[Run]:
    found = [Run(**run) for run in data_set["runs"]]
    return [Run._make([*map(str, run[:-1]), max(1, int(run.number))]) for run in found]


def _ledger(folder: Path) -> dict[str, Any]:
    """What version 1 stored stays beside the `data_sets`."""
    path = folder / _FILE
    stored = storage.read_record(path, newest=FORMAT_VERSION) if path.is_file() else {}
    try:
        for data_set in stored.setdefault("data_sets", {}).values():
            _runs_of(data_set)
            Sketch.from_config(data_set["sketch"])
    except Exception as error:
        raise DamagedError(f"{path} is damaged. Restore it, or use a new folder.") from error
    return stored


def _beside(out: Path, root: Path) -> Iterator[Path]:
    """The other run folders."""
    for parent, inner in {root: _IN_TFX, out.parent: ""}.items():
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(parent)):
                folder = os.path.join(parent, name, inner)
                marks = (os.path.exists(os.path.join(folder, mark)) for mark in (_FILE, "lineage"))
                if any(marks) and Path(folder) != out:
                    yield Path(folder)


@contextlib.contextmanager
def _locked(parent: Path) -> Iterator[None]:
    """Two runs at once must not take one number."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Only the run's own folder has to be writable.
            stack.enter_context(filelock.FileLock(parent / _LOCK, mode=0o666))
        yield


def _weights(runner: Runner) -> str:
    """A recipe may depend on files that nothing else notices, or on chance."""
    checksums = []
    for stage in runner.stages:
        if stage["stage"] == "Trainer":
            with zipfile.ZipFile(runner.out / stage["output"]["folder"] / "model.keras") as saved:
                checksums.append(saved.getinfo("model.weights.h5").CRC)
    return json_digest(checksums)
