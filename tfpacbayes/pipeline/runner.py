"""Runs stages once: each leaves a folder that is named after everything it depends on."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import errno
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import filelock

from tfpacbayes import __version__, storage
from tfpacbayes.digests import folder_digests, json_digest
from tfpacbayes.errors import DamagedError

FORMAT_VERSION = 1
_MANIFEST = "artifact.json"
_RECORD = "record.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Artifact:
    """A stage's output. A subclass adds what the stage found as fields, and reads its files.

    Attributes:
        folder: Where it is stored. The `Runner` sets it.
        digest: Of its content, so that an unchanged output spares the stages after it. Likewise.
    """

    folder: Path = Path()
    digest: str = ""


Output = TypeVar("Output", bound=Artifact)


class Runner:
    """The stages of one run. `open_run` makes one."""

    def __init__(self, out: Path, code: str, announce: Callable[[str], None]) -> None:
        self.out, self.code, self.announce = out, code, announce
        self.scratch = out / "artifacts" / ".scratch"
        started = datetime.datetime.now(datetime.timezone.utc)
        self.lineage = out / "lineage" / f"{started:%Y-%m-%dT%H-%M-%S.%fZ}.json"
        self._stages: list[dict[str, Any]] = []

    def stage(
        self,
        name: str,
        kind: type[Output],
        make: Callable[[Path], Output],
        inputs: Sequence[Artifact] = (),
        settings: Mapping[str, Any] | None = None,
        *,
        resumes: bool = False,
        purpose: str = "",
    ) -> Output:
        """Returns the stage's output, calling `make` only if no intact one is stored.

        Args:
            name: The stage.
            kind: The type of its output.
            make: Fills the folder that it is given, and returns what it found.
            inputs: The artifacts that `make` reads.
            settings: All else that it depends on, in plain JSON.
            resumes: Whether `make` goes on from what an interrupted call left in its folder.
            purpose: Tells it from other stages of this name, as progress is shown.
        """
        started = time.perf_counter()
        key = json_digest([self.code, settings, [item.digest for item in inputs]])[:16]
        folder = self.out / "artifacts" / name / key
        origin = {
            "stage": name,
            "settings": settings,
            "inputs": [self._describe(i) for i in inputs],
        }
        files = _intact_files(folder)
        reused = files is not None
        if files is None:
            if not self._stages or self._stages[-1]["stage"] != name or self._stages[-1]["reused"]:
                self.announce(f"Running {name}{f' for {purpose}' if purpose else ''}")
            try:
                files = _produce(folder, make, {"type": kind.__name__, **origin}, resumes)
            except OSError as error:
                raise self.stage_error(name, error) from error
        record = storage.read_record(folder / _RECORD, newest=FORMAT_VERSION)
        output = storage.from_json(kind, {**record, "folder": folder, "digest": json_digest(files)})
        seconds = round(time.perf_counter() - started, 3)
        self.log({**origin, "output": self._describe(output), "reused": reused, "seconds": seconds})
        return output

    def stage_error(self, name: str, error: OSError) -> OSError:
        """The error for a stage that could not read or write."""
        # A failed copy of a folder lists the source, the destination and the cause for each file.
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
        words = re.sub(r"^\[Errno \d+\] ", "", str(cause))
        return OSError(
            f"{name} stopped: {words}\nCheck the space and the permissions in {self.out}, "
            "then run the same command. It goes on from here."
        )

    def log(self, entry: Mapping[str, Any]) -> None:
        """Adds a stage to the run's lineage."""
        self._stages.append(dict(entry))
        record = {"tfpacbayes": __version__, "code": self.code, "stages": self._stages}
        storage.write_record(self.lineage, record, version=FORMAT_VERSION)

    def _describe(self, artifact: Artifact) -> dict[str, str]:
        folder = artifact.folder.relative_to(self.out).as_posix()
        return {"type": type(artifact).__name__, "folder": folder, "digest": artifact.digest}


@contextlib.contextmanager
def open_run(out: Path, *, code: str, announce: Callable[[str], None]) -> Iterator[Runner]:
    """Starts a run in `out`, once no other is using that folder.

    Args:
        out: The folder.
        code: Identifies the program. Nothing that another one made is reused.
        announce: Shows progress.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot make the folder {out}: {error.strerror}. Choose another.") from error
    lock = filelock.FileLock(out / ".lock")
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        announce(f"Waiting for another run in {out} to finish")
        held = lock.acquire()
    with held:
        runner = Runner(out, code, announce)
        try:
            shutil.rmtree(runner.scratch, ignore_errors=True)
            runner.scratch.mkdir(parents=True)
            yield runner
        except OSError as error:  # The lineage and the ledger are written between the stages.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise runner.stage_error("The run", error) from error


def _produce(
    folder: Path, make: Callable[[Path], Artifact], origin: dict[str, Any], resumes: bool
) -> dict[str, str]:
    partial = folder.with_suffix(".partial")
    if not resumes:
        shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True, exist_ok=True)
    record = dataclasses.asdict(make(partial))
    del record["folder"], record["digest"]
    storage.write_record(partial / _RECORD, record, version=FORMAT_VERSION)
    storage.flush(partial)
    files = _files(partial)
    storage.write_record(partial / _MANIFEST, {**origin, "files": files}, version=FORMAT_VERSION)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
    return files


def _files(folder: Path) -> dict[str, str]:
    found = folder_digests(folder).items()
    # File browsers leave hidden files, and so do interrupted writes.
    return {
        name: digest for name, digest in found if name != _MANIFEST and Path(name).name[0] != "."
    }


def _intact_files(folder: Path) -> dict[str, str] | None:
    try:
        stored = storage.read_record(folder / _MANIFEST, newest=FORMAT_VERSION)["files"]
    except (FileNotFoundError, DamagedError, KeyError):
        return None
    return dict(stored) if stored == _files(folder) else None
