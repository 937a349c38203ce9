"""The parts that a stored certificate has in common with other stored records."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfpacbayes.checks import check_count
from tfpacbayes.errors import CertificationError


@dataclasses.dataclass(frozen=True)
class Hashes:
    """SHA-256 digests of what was certified. They catch accidents, not forgery."""

    architecture: str
    prior: str
    posterior: str
    data: str


def check_format_version(record: Mapping[str, Any], what: str, newest: int) -> None:
    """Refuses a stored record that a later release wrote."""
    version = record["format_version"]
    check_count("format_version", version, minimum=1)
    if version > newest:
        raise CertificationError(
            f"The {what} has format version {version}, newer than the {newest} that this release "
            "reads. Upgrade tfpacbayes."
        )
