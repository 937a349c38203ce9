"""What tells one run from another, in this release and in the folders of earlier ones."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpacbayes import storage
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Fingerprints, fingerprints
from tfpacbayes.data.schema import as_columns
from tfpacbayes.data.source import Source
from tfpacbayes.diagnostics.identifiers import without_identifiers
from tfpacbayes.digests import json_digest
from tfpacbayes.pipeline.artifacts import Examples
from tfpacbayes.pipeline.attempts.sketch import Sketch

_ROWS_AT_ONCE = 1024
_NO_CHOICES = ("natural_duplicates", "runs", "methods", "aim", "recipe", "model", "encoder")
_METHODS = {"holdout learned": "best", "holdout learned data-free spike-and-slab": "all"}


class Run(NamedTuple):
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


def choices_digest(choices: Mapping[str, Any]) -> str:
    """Leaves out what was not given, so that a new flag changes no earlier command."""
    given = json.dumps({name: value for name, value in choices.items() if value})
    # A flag gives 2.0 where a program may give 2.
    return json_digest(
        json.loads(given, parse_float=lambda text: text.removesuffix(".0"), parse_int=str)
    )


def without_recipe_code(choices: Mapping[str, Any]) -> dict[str, Any]:
    """Earlier releases digested a recipe together with their own code, so it cannot be compared."""
    recipe = choices.get("recipe")
    return {**choices, "recipe": recipe and [recipe["class"], recipe["attributes"]]}


def source_of(examples: Examples) -> Source:
    """The arrays and their columns, which every release has stored."""
    record = examples.record
    columns = as_columns(record["columns"] or ())
    return Source("data", examples.arrays(), None, record["classes"], None, None, columns=columns)


def prints_of(source: Source) -> Fingerprints:
    """The fingerprint of each example."""
    x, y = source.train.x, source.train.y
    parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(y), _ROWS_AT_ONCE))
    return np.concatenate([fingerprints(x[part], y[part]) for part in parts])


def rows_digest(source: Source, choices: Mapping[str, Any]) -> str:
    """Covers all of the data that could change a certificate, and no name."""
    arrays, prints = source.train, prints_of(source)
    slices = [np.unique(cells, return_inverse=True)[1] for cells in arrays.slices.values()]
    groups = [] if arrays.groups is None else [group_ids(arrays.groups)]
    table = np.stack([part.astype("<u8") for part in (*groups, prints, *slices)])
    if "seed" not in choices:  # Nothing is split or trained, so the order does not matter.
        table = table[:, np.lexsort(table)]
    elif groups:  # They are split by name. A learner meets the rows of each in their order.
        table = table[:, np.argsort(table[0], kind="stable")]
    kinds = [kind for _, kind in source.columns or ()]
    content = hashlib.sha256(table.tobytes()).hexdigest()
    return json_digest([content, arrays.x.shape, kinds if any(kinds) else None])


def sketch_of(source: Source) -> Sketch:
    """What recognises these rows after edits."""
    return Sketch.of(source.train.x, source.columns)


def earlier_runs(folder: Path) -> Iterator[tuple[str, Run, Source | None]]:
    """The runs of releases that numbered no attempts: when, what, and any cached examples."""
    seen = set()
    for path in sorted((folder / "lineage").glob("*.json")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            lineage = storage.read_record(path, newest=1)
            for certifier in _stages(lineage, "Certifier"):
                if "attempt" in certifier["settings"]:
                    return
                counted, choices = certifier["inputs"][0], _choices(lineage, certifier["settings"])
                reader = next(s for s in _stages(lineage, "ExampleGen") if s["output"] == counted)
                file, asked = reader["settings"]["content"], choices_digest(choices)
                if (file, asked) in seen:
                    continue
                seen.add((file, asked))
                examples = Examples(folder / counted["folder"], counted["digest"])
                cached = source_of(examples) if (examples.folder / "x.npy").is_file() else None
                if cached and not (choices["model"] or choices["recipe"]):
                    cached = without_identifiers(cached, ())  # As the same command does today.
                rows = rows_digest(cached, choices) if cached else counted["digest"]
                yield path.stem, Run(rows, asked, file=file, code=lineage["code"]), cached


def in_earlier_sketch(prints: Fingerprints, stored: list[int]) -> bool:
    """Version 1 kept the 256 smallest fingerprints, less 12 bits. Whether most of them recur."""
    own = [int(value) >> 12 for value in np.unique(prints)[:256]]
    reach = min(own[-1], stored[-1])
    sets = [{value for value in sketched if value <= reach} for sketched in (own, stored)]
    return 2 * len(sets[0] & sets[1]) > min(map(len, sets))


def _stages(lineage: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    return [stage for stage in lineage["stages"] if stage["stage"] == name]


def _choices(lineage: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """What today's `run` or `certify` would say of an earlier release's command."""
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
