"""The certificates of the first release."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def unnamed_theorem(record: Mapping[str, Any]) -> str:
    """The theorem of a certificate.json that names none. Other missing fields have defaults."""
    return "alquier" if "loss_bound" in record else "maurer"
