"""Users' names and cells, as they are compared and shown in messages."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable


def tidy(name: str) -> str:
    """Drops the spaces around a name, and joins the accents that macOS stores apart."""
    return unicodedata.normalize("NFC", name.strip())


def quote(text: str) -> str:
    """Shows a name or a cell of any length in a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(names: Iterable[str], most: int = 40) -> str:
    """Shows any number of names in a message."""
    names = list(names)
    if len(names) <= most:
        return ", ".join(map(quote, names)) or "none"
    # The last one too, as that is where labels tend to be.
    return f"{listed(names[: most - 1])}, ... {quote(names[-1])} ({len(names):,} in all)"
