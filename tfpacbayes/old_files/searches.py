"""Reads a `search.json` of version 1, which digested the settings in a slightly different way."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from tfpacbayes.digests import json_digest

# What its two releases digested where no `training` was given.
_NO_TRAINING = [
    [f"def _no_options({signature}:\n    return {{}}", {"(defaults)": [None, None]}]
    for signature in ("hp: Any) -> dict[str, Any]", "hp: kt.HyperParameters) -> Options")
]


def changed_settings(
    folder: Path, stored: Mapping[str, object], settings: Mapping[str, object]
) -> list[str]:
    """Which of the described settings differ. If none does, it warns of any that it cannot tell."""
    changed = [
        name for name, value in settings.items() if stored.get(name) not in _digests(name, value)
    ]
    # It digested the source of any function of ours, which is gone.
    unknown = [name for name in changed if '"tfpacbayes.' in json.dumps(settings[name])]
    if unknown and unknown == changed:
        warnings.warn(
            f"An earlier release stored the search in {folder}, and its {' and '.join(unknown)} "
            "cannot be compared with yours. All else agrees, so it goes on.",
            stacklevel=3,
        )
    return [name for name in changed if name not in unknown]


def _digests(name: str, value: object) -> list[str]:
    """Those that version 1 may have stored for this value."""
    if name == "code" and isinstance(value, list) and value[1] is None:
        return [json_digest([value[0], absent]) for absent in (None, *_NO_TRAINING)]
    return [json_digest(value)]
