"""The hashes of stored models cover each layer's settings, so those cannot simply grow."""

from collections.abc import Mapping
from typing import Any

# Settings that a kind of layer gained after a release.
_LATER_SETTINGS = {"Columns": {"spellings"}, "Wavelets": {"second_order_cells", "whitening"}}


def later_settings(kind: str) -> set[str]:
    """The settings that a stored layer of this kind may lack."""
    return _LATER_SETTINGS.get(kind, set())


def without_unused_settings(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the later settings that are empty, so that older models keep their hashes."""
    return {k: value for k, value in settings.items() if value or k not in later_settings(kind)}
