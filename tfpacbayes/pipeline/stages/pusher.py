"""Pusher: the folders that a server reads."""

from __future__ import annotations

import shutil
from pathlib import Path

from tfpacbayes import storage
from tfpacbayes.digests import folder_digests
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.runner import Runner
from tfpacbayes.pipeline.stages.certifier import CertifiedExport


def check_destination(out: Path, *, overwrite: bool) -> None:
    """Refuses to replace `out/model`, unless a numbered version holds the same."""
    latest = out / "model"
    if not latest.exists():
        return
    if latest.is_dir():
        files = folder_digests(latest)
        if not files or any(folder_digests(v) == files for v in _versions(out)[::-1]):
            return
    quiet.import_tensorflow()
    from tfpacbayes.serving import export

    export.check_destination(latest.resolve(), overwrite=overwrite, option="--overwrite")


def served_export(out: Path) -> Path | None:
    """What a push would replace, if anything."""
    places = (out / "model", *_versions(out)[::-1])
    return next((path for path in places if path.is_dir() and any(path.iterdir())), None)


def push(runner: Runner, exported: CertifiedExport) -> Path:
    """Makes the export the newest version, and `out/model`. Returns the version's folder."""
    files, versions = folder_digests(exported.path), _versions(runner.out)
    reused = bool(versions) and folder_digests(versions[-1]) == files
    number = int(versions[-1].name) + 1 if versions else 1
    version = versions[-1] if reused else runner.out / "serving" / str(number)
    for destination in (version, runner.out / "model"):
        if folder_digests(destination) != files:
            try:
                with storage.staged_folder(
                    destination, replace=destination != version, scratch=runner.scratch
                ) as copy:
                    shutil.copytree(exported.path, copy, dirs_exist_ok=True)
            except OSError as error:
                failure = runner.stage_error("Pusher", error)
                raise OSError(f"Not pushed to {destination}. {failure}") from error
    runner.log(
        {"stage": "Pusher", "export": exported.digest, "version": version.name, "reused": reused}
    )
    return version


def _versions(out: Path) -> list[Path]:
    numbered = (path for path in (out / "serving").glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name))
