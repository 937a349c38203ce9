"""Which of the package's files each stage's result depends on.

A stage depends on every file that is not listed for it, so a new or renamed file can only make it
run again needlessly. What reaches a stage through its inputs and settings needs no listing: the
Trainer does not depend on the readers, but on the examples that they gave.
"""

from __future__ import annotations

from pathlib import Path

from tfpacbayes.digests import file_digest, json_digest

_PACKAGE = Path(__file__).parents[1]
_SUFFIXES = (".py", ".pyi", ".html", ".css", ".json")

# Each is the start of a path.
_PRESENTING = (
    "cli/", "analysis/", "pipeline/pusher.py", "pipeline/result.py",
    "pipeline/tfx.py", "pipeline/report/page.py", "pipeline/report/plots.py",
    "pipeline/report/templates/", "pipeline/goals/gate.py", "pipeline/goals/baseline.py",
    "pipeline/report/sections/", "pipeline/goals/advice.py", "pipeline/goals/verdict.py",
)  # fmt: skip
_LEARNING = ("learners/", "tuning/")
_AROUND_A_SEARCH = (
    "__init__.py",
    "cli/",
    "analysis/",
    "complexity/",
    "pipeline/",
    "readers/",
    "serving/",
)
_CERTIFYING = (
    "certification/",
    "diagnostics/",
    "bounds/certificate.py",
    "bounds/breakdown.py",
    "bounds/statement.py",
)
_UNUSED = {
    "ExampleGen": (*_PRESENTING, *_LEARNING),
    "Validator": (*_PRESENTING, *_LEARNING),
    "Encoder": (*_PRESENTING, *_LEARNING),
    "Checker": _PRESENTING,
    "Tuner": _AROUND_A_SEARCH,  # It scores its trials as `certify` would.
    "Trainer": (*_AROUND_A_SEARCH, *_CERTIFYING),
    "Certifier": _PRESENTING,
    "Tester": _PRESENTING,
    "Analyzer": _PRESENTING,
    "Observer": _PRESENTING,
}
# Every stage depends on these, although their folders are listed.
_EXCEPTIONS = (
    "certification/audit.py", "certification/counted_examples.py", "certification/copies.py",
    "certification/drawn_model.py", "certification/network.py", "certification/posterior.py",
    "pipeline/artifacts.py", "pipeline/components.py", "pipeline/goals/goals.py",
    "pipeline/methods/", "readers/tables/frames.py", "readers/texts/strings.py",
)  # fmt: skip


def depends_on(stage: str, path: str) -> bool:
    """Whether a file, by its path in the package, can change what a stage makes of its inputs."""
    return path.startswith(_EXCEPTIONS) or not path.startswith(_UNUSED.get(stage, ()))


def source_digests() -> dict[str, str]:
    """The digest of each of the package's files, by its path."""
    paths = (path for path in _PACKAGE.rglob("*") if path.suffix in _SUFFIXES)
    return {path.relative_to(_PACKAGE).as_posix(): file_digest(path) for path in paths}


def code_digests() -> tuple[str, dict[str, str]]:
    """A digest of the whole package, and one for each stage that depends on less."""
    sources = source_digests()
    by_stage = {
        stage: json_digest({path: sources[path] for path in sources if depends_on(stage, path)})
        for stage in _UNUSED
    }
    return json_digest(sources), by_stage
