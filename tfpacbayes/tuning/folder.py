"""What a search keeps beside keras-tuner's own record, and the guards of its folder."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from tfpacbayes import storage
from tfpacbayes.code_identity import identity
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.old_files import searches
from tfpacbayes.tuning.accounting import Build, Choices

_SETTINGS, _SETTINGS_VERSION = "search.json", 2
_CHOICES, _CHOICES_VERSION = "choices.json", 1


class SearchFolder:
    """A search's directory. The chief and all workers share it.

    Attributes:
        encoders: Where any pretrained encoder is stored, once for all trials.
        features: The cache of its features. It is hidden, as it is written before the folder is
            known for a search.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.path = Path(directory).expanduser().resolve()
        self.encoders, self.features = self.path / "front_ends", self.path / ".features"
        self._settings = self.path / _SETTINGS
        if any(self.path.glob("[!.]*")) and not self._settings.exists():
            raise FileExistsError(
                f"{self.path} holds other files than a search. Choose another directory."
            )

    def discard(self) -> None:
        """Deletes any search in it."""
        if "KERASTUNER_ORACLE_IP" in os.environ:
            raise ValueError(
                "With overwrite=True, each worker would discard the others' trials. Delete the "
                "directory before starting the chief."
            )
        with self.lock():
            # The settings go last, so that a half-deleted folder is still known for a search.
            for path in sorted(self.path.glob("[!.]*"), key=lambda path: path == self._settings):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Only one process may own the oracle; workers reach it through the chief."""
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise BlockingIOError(
                f"Another process is searching in {self.path}. Wait for it, or run both as "
                "workers under keras-tuner's chief."
            ) from None
        with held:
            yield

    def claim(self, settings: Mapping[str, object], *, candidates: int) -> None:
        """Records the settings, or refuses a folder that records others."""
        described = {name: identity(value) for name, value in settings.items()}
        digests = {name: json_digest(value) for name, value in described.items()}
        record = {"digests": digests, "candidates": candidates}
        if not self._settings.exists():
            storage.write_record(self._settings, record, version=_SETTINGS_VERSION)
        stored = storage.read_record(self._settings, newest=_SETTINGS_VERSION)
        is_version_1 = "digests" not in stored
        if is_version_1:
            changed = searches.changed_settings(self.path, stored, described)
        else:
            changed = [name for name in digests if stored["digests"].get(name) != digests[name]]
        if changed:
            raise CertificationError(
                f"{self.path} holds a search that differs in its {' and '.join(changed)}, so its "
                "scores do not apply. Restore that to go on with it, or choose another directory "
                "for a new search."
            )
        if is_version_1:
            storage.write_record(self._settings, record, version=_SETTINGS_VERSION)

    def declared_candidates(self) -> int:
        """What the stored search was told about choices made outside it."""
        if not self._settings.exists():
            return 1
        return int(storage.read_record(self._settings, newest=_SETTINGS_VERSION)["candidates"])

    def trial(self, trial_id: str) -> Path:
        """The folder of one trial, under keras-tuner's name for it."""
        return self.path / f"trial_{trial_id}"

    def write_choices(
        self, trial_id: str, choices: Choices, design: str | None = None, candidates: int = 1
    ) -> None:
        """Records what a build chose, and the design and the `candidates` of its model."""
        record = {**dataclasses.asdict(choices), "design": design, "candidates": candidates}
        storage.write_record(self.trial(trial_id) / _CHOICES, record, version=_CHOICES_VERSION)

    def candidates_of_build(self, trial_id: str) -> int | None:
        """Those of a trial's model before the search's price. None if its file holds just these."""
        path = self.trial(trial_id) / _CHOICES
        return storage.read_record(path, newest=_CHOICES_VERSION).get("candidates")

    def read_choices(self) -> list[Build]:
        """Those records of all builds, by any worker."""
        paths = sorted(self.path.glob(f"trial_*/{_CHOICES}"))
        records = (storage.read_record(path, newest=_CHOICES_VERSION) for path in paths)
        return [(Choices(r["values"], r["domains"]), r["design"]) for r in records]

    def checkpoints(self, trial_id: str, parent_id: str | None = None, execution: int = 0) -> Path:
        """Where a trial trains. Until it has checkpoints of its own, it gets any parent's."""
        folder = self.trial(trial_id) / f"checkpoints{execution or ''}"
        if parent_id is not None and not folder.exists():
            with storage.staged_folder(folder, replace=False) as copy:
                shutil.copytree(self.trial(parent_id) / folder.name, copy, dirs_exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def failure(self, trial_id: str) -> Path:
        """The file for a failed trial's traceback, which keras-tuner does not send to the chief."""
        return self.trial(trial_id) / "failure.txt"
