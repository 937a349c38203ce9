"""Reads the attempts in the pipeline folders of the first two releases, which numbered none.

Both left a lineage of each run. The second also kept a count, in version 1 of attempts.json.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpacbayes import storage

_NO_CHOICES = ("natural_duplicates", "runs", "methods", "aim", "recipe", "model", "encoder")
_METHODS = {"holdout learned": "best", "holdout learned data-free spike-and-slab": "all"}


class CachedExamples(NamedTuple):
    """The arrays of a split, its number of classes, and the name and kind of each column."""

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    slices: dict[str, np.ndarray]
    classes: int
    columns: list[Any]


class UnnumberedRun(NamedTuple):
    """A run that came as far as a certificate.

    Attributes:
        time: When it started, as text that sorts.
        choices: What today's `RunOptions.choices` would say of its command.
        file: A digest of what its examples were read from, and how.
        code: A digest of the package that ran it.
        examples_digest: That of their artifact.
        examples: The examples, unless the cache was deleted.
    """

    time: str
    choices: dict[str, Any]
    file: str
    code: str
    examples_digest: str
    examples: CachedExamples | None


def unnumbered_runs(folder: Path) -> Iterator[UnnumberedRun]:
    """Each different run in the folder's lineage, up to the first that has a number."""
    seen = set()
    for path in sorted((folder / "lineage").glob("*.json")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            lineage = storage.read_record(path, newest=1)
            for certifier in _stages(lineage, "Certifier"):
                if "attempt" in certifier["settings"]:
                    return
                counted, choices = certifier["inputs"][0], _choices(lineage, certifier["settings"])
                reader = next(s for s in _stages(lineage, "ExampleGen") if s["output"] == counted)
                file = reader["settings"]["content"]
                if (command := json.dumps([file, choices])) not in seen:
                    seen.add(command)
                    examples = _cached_examples(folder / counted["folder"])
                    yield UnnumberedRun(
                        path.stem, choices, file, lineage["code"], counted["digest"], examples
                    )


def counted_attempts(ledger: Mapping[str, Any], prints: Callable[[], np.ndarray]) -> list[str]:
    """The names of the attempts that version 1 counted on the rows with these fingerprints.

    It knew a data set by its 256 smallest fingerprints, less 12 bits. Most of those must recur.
    """
    names: set[str] = set()
    if not ledger.get("sketches"):
        return []
    own = [int(value) >> 12 for value in np.unique(prints())[:256]]
    for rows, stored in ledger["sketches"].items():
        reach = min(own[-1], stored[-1])
        ours, theirs = ({value for value in one if value <= reach} for one in (own, stored))
        if 2 * len(ours & theirs) > min(len(ours), len(theirs)):
            names.update(ledger["attempts"][rows])
    return sorted(names)


def without_recipe_code(choices: Mapping[str, Any]) -> dict[str, Any]:
    """Those releases digested a recipe together with their own code, so it cannot be compared."""
    recipe = choices.get("recipe")
    return {**choices, "recipe": recipe and [recipe["class"], recipe["attributes"]]}


def _cached_examples(folder: Path) -> CachedExamples | None:
    if not (folder / "x.npy").is_file():
        return None
    record = storage.read_record(folder / "record.json", newest=1)
    arrays = {path.stem: np.load(path, "r") for path in folder.glob("*.npy")}
    slices = {name: arrays[f"slice-{i}"] for i, name in enumerate(record.get("slices", ()))}
    columns = record["columns"] or []
    return CachedExamples(
        arrays["x"], arrays["y"], arrays.get("groups"), slices, record["classes"], columns
    )


def _stages(lineage: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    return [stage for stage in lineage["stages"] if stage["stage"] == name]


def _choices(lineage: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    choices = {name: value for name, value in settings.items() if name not in _NO_CHOICES}
    if "model" in settings:
        model = settings["model"]
        return {
            **choices,
            "delta": None,
            "model": model["digest"],
            "class_names": model["class_names"],
        }
    ways = settings.get("methods", [["recipe", 1, 0, settings.get("recipe")]])
    method, recipe = " ".join(way[0] for way in ways), ways[0][-1]
    is_own = method == "recipe" and recipe["class"] not in ("DefaultRecipe", "OwnModelRecipe")
    attributes = {} if is_own else recipe["attributes"]
    model = attributes["own"][1] if attributes.get("own") else attributes
    searches = [stage["settings"]["trials"] for stage in _stages(lineage, "Tuner")]
    encoders = [stage["settings"]["encoder"] for stage in _stages(lineage, "Encoder")]
    choices |= {
        "method": "best" if method == "recipe" else _METHODS.get(method, method),
        "trials": max([attributes.get("trials", 0), *searches]),
        "model": model.get("digest"),
        "public_weights": model.get("public_weights"),
        "encoder": encoders and encoders[0],
        "recipe": is_own and recipe,
    }
    return without_recipe_code(choices)
