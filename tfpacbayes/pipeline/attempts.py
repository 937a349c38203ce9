"""Numbers the runs on the same rows, and gives each attempt a share of delta.

Trying again until the gate opens is a search, and the binomial bound has no slack for one. The
count covers the folders under one parent. Each folder's ledger lies outside its cache, and lists
every attempt that was known when it last ran.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from tfpacbayes import storage
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Fingerprints, fingerprints
from tfpacbayes.data.schema import as_columns
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import row_batches
from tfpacbayes.diagnostics.identifiers import without_identifiers
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DamagedError
from tfpacbayes.old_files import runs as old_files
from tfpacbayes.pipeline.runner import Runner
from tfpacbayes.pipeline.sketch import RowSketch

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

    def share_for(self, method_share: float) -> float:
        """The share of delta that one of its methods may spend."""
        return self.share * method_share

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


class _Run(NamedTuple):
    """A certificate that may have been seen. All but the number are digests.

    Attributes:
        rows: Of the examples, and of their order where that matters.
        choices: Of what the user asked for.
        weights: For a user's own recipe, of what it trained.
        file: Of what the examples were read from, and how.
        code: Of the package, so that an upgrade can be told from an attempt.
        number: Which attempt it was, from 1.
    """

    rows: str
    choices: str
    weights: str = ""
    file: str = ""
    code: str = ""
    number: int = 0


def count_attempt(
    runner: Runner,
    read: Callable[[], Source],
    files: Sequence[str],
    choices: Mapping[str, Any],
    weights: str = "",
) -> Attempt:
    """Numbers a run. Call it after any training, and before its certificate can be seen.

    Args:
        runner: The run.
        read: Gives the examples that are counted, as `train`.
        files: Digests of what they were read from. The first is stored.
        choices: The user's own, in plain JSON. A "seed" says that the rows are split.
        weights: A digest of what was trained, where the choices may not determine that.
    """
    out = runner.out.resolve()
    ledger = _read_ledger(out)
    this = _Run("", _choices_digest(choices), weights, files[0], runner.code)
    for data_set in ledger["data_sets"].values():  # A mere repeat need not read the examples.
        for run in _runs_of(data_set):
            if run._replace(rows="", number=0) == this:
                return Attempt(run.number)
    source = read()
    this = this._replace(rows=_rows_digest(source, choices))
    history = _History(source, this.rows, files)
    root = out.parents[1] if out.name == _IN_TFX and len(out.parents) > 1 else out.parent
    with _lock(root):
        history.add(out, ledger)
        unreadable = []
        for folder in _folders_beside(out, root):
            try:
                history.add(folder, _read_ledger(folder))
            except Exception:  # Someone else's folder may hold anything.
                unreadable += [folder.name] if os.path.isdir(folder / "lineage") else []
        known = history.runs()
        this = this._replace(number=_number_of(this, choices, files, known))
        listed = [run._asdict() for run in dict.fromkeys([*known, this])]
        ledger["data_sets"][this.rows] = {"sketch": history.sketch.to_config(), "runs": listed}
        storage.write_record(out / _FILE, ledger, version=FORMAT_VERSION)
    return Attempt(this.number, tuple(unreadable))


def _number_of(
    this: _Run, choices: Mapping[str, Any], files: Sequence[str], known: list[_Run]
) -> int:
    """A run keeps the number of its command, also through an upgrade."""
    repeats = [run.number for run in known if run[:3] == this[:3]]  # Rows, choices and weights.
    if repeats:
        return max(repeats)
    commands = (this.choices, _choices_digest(old_files.without_recipe_code(choices)))
    same_command = {
        run.number
        for run in known
        if run.choices in commands and (run.rows == this.rows or run.file in files)
    }
    # An upgrade may read the file or train a recipe in another way, but only in one.
    used_by_this_release = {run.number for run in known if run.code == this.code}
    return max(same_command - used_by_this_release, default=_next_number(known))


class _History:
    """Gathers the earlier runs on the rows of a source, whose digests are `rows` and `files`."""

    def __init__(self, source: Source, rows: str, files: Sequence[str]) -> None:
        self._source, self._files = source, files
        self.sketch = _sketch(source)
        self._is_alike = {rows: True}  # Many folders list the same data sets.
        self._numbered: list[_Run] = []
        self._unnumbered: list[tuple[str, _Run]] = []  # Of earlier releases, each with its time.

    def add(self, folder: Path, ledger: Mapping[str, Any]) -> None:
        """Takes in what one folder knows."""
        for rows, data_set in ledger["data_sets"].items():
            if rows not in self._is_alike:
                theirs = RowSketch.from_config(data_set["sketch"])
                self._is_alike[rows] = self.sketch.shares_rows_with(theirs)
            runs = _runs_of(data_set)
            if self._is_alike[rows] or any(run.file in self._files for run in runs):
                self._numbered += runs
        found: dict[_Run, str] = {}
        for old in old_files.unnumbered_runs(folder):
            cached = _cached_source(old)
            rows = _rows_digest(cached, old.choices) if cached else old.examples_digest
            run = _Run(rows, _choices_digest(old.choices), file=old.file, code=old.code)
            is_about_these = (
                run.file in self._files
                or _is_among(run, self._numbered)
                or self._is_alike.get(rows)
                or (cached and self.sketch.shares_rows_with(_sketch(cached)))
            )
            if is_about_these and not _is_among(run, found):
                found[run] = old.time
        self._unnumbered += [(time, run) for run, time in found.items()]
        # Their count may be all that is left.
        names = old_files.counted_attempts(ledger, lambda: _prints(self._source))
        self._unnumbered += [("unknown", _Run(n, n, file=n)) for n in names[len(found) :]]

    def runs(self) -> list[_Run]:
        """All of them. Those of earlier releases get their numbers now."""
        known = list(dict.fromkeys(self._numbered))
        for _, run in sorted(self._unnumbered):
            if not _is_among(run, known):
                known.append(run._replace(number=_next_number(known)))
        return known


def _cached_source(old: old_files.UnnumberedRun) -> Source | None:
    """An earlier release's examples, as the same command would store them today."""
    if old.examples is None:
        return None
    x, y, groups, slices, classes, columns = old.examples
    arrays = Examples(x, y, groups, slices)
    source = Source("data", arrays, None, classes, None, None, columns=as_columns(columns))
    has_own_inputs = old.choices["model"] or old.choices["recipe"]
    return source if has_own_inputs else without_identifiers(source, ())


def _is_among(run: _Run, others: Iterable[_Run]) -> bool:
    return any(
        run.choices == other.choices and (run.rows == other.rows or run.file == other.file)
        for other in others
    )


def _next_number(known: list[_Run]) -> int:
    return 1 + max((run.number for run in known), default=0)


def _choices_digest(choices: Mapping[str, Any]) -> str:
    """Leaves out what was not given, so that a new flag changes no earlier command."""
    given = json.dumps({name: value for name, value in choices.items() if value})
    # A flag gives 2.0 where a program may give 2.
    return json_digest(
        json.loads(given, parse_float=lambda text: text.removesuffix(".0"), parse_int=str)
    )


def _rows_digest(source: Source, choices: Mapping[str, Any]) -> str:
    """Covers all of the data that could change a certificate, and no name."""
    arrays = source.train
    slices = [np.unique(cells, return_inverse=True)[1] for cells in arrays.slices.values()]
    groups = [] if arrays.groups is None else [group_ids(arrays.groups)]
    table = np.stack([part.astype("<u8") for part in (*groups, _prints(source), *slices)])
    if "seed" not in choices:  # Nothing is split or trained, so the order does not matter.
        table = table[:, np.lexsort(table)]
    elif groups:  # They are split by name. A learner meets the rows of each in their order.
        table = table[:, np.argsort(table[0], kind="stable")]
    kinds = [kind for _, kind in source.columns or ()]
    content = hashlib.sha256(table.tobytes()).hexdigest()
    return json_digest([content, arrays.x.shape, kinds if any(kinds) else None])


def _sketch(source: Source) -> RowSketch:
    return RowSketch.of(source.train.x, source.columns)


def _prints(source: Source) -> Fingerprints:
    x, y = source.train.x, source.train.y
    return np.concatenate([fingerprints(x[rows], y[rows]) for rows in row_batches(x)])


def _runs_of(data_set: Mapping[str, Any]) -> list[_Run]:
    found = [_Run(**run) for run in data_set["runs"]]
    return [_Run._make([*map(str, run[:-1]), max(1, int(run.number))]) for run in found]


def _read_ledger(folder: Path) -> dict[str, Any]:
    """What version 1 stored stays beside the `data_sets`."""
    path = folder / _FILE
    stored = storage.read_record(path, newest=FORMAT_VERSION) if path.is_file() else {}
    try:
        for data_set in stored.setdefault("data_sets", {}).values():
            _runs_of(data_set)
            RowSketch.from_config(data_set["sketch"])
    except Exception as error:
        raise DamagedError(f"{path} is damaged. Restore it, or use a new folder.") from error
    return stored


def _folders_beside(out: Path, root: Path) -> Iterator[Path]:
    """Those with a ledger or a lineage. Under TFX, also those of the other executions."""
    places = [(out.parent, "")] if root == out.parent else [(root, _IN_TFX), (out.parent, "")]
    for parent, inner in places:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(parent)):
                folder = os.path.join(parent, name, inner)
                marks = (os.path.exists(os.path.join(folder, mark)) for mark in (_FILE, "lineage"))
                if any(marks) and Path(folder) != out:
                    yield Path(folder)


@contextlib.contextmanager
def _lock(parent: Path) -> Iterator[None]:
    """Two runs at once must not take one number."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Only the run's own folder has to be writable.
            stack.enter_context(filelock.FileLock(parent / _LOCK, mode=0o666))
        yield
