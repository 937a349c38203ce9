"""Certificates as JSON: the evidence, and a stated bound that must follow from it."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any, TypeVar

from tfpacbayes.checks import check_count
from tfpacbayes.errors import CertificationError

Record = TypeVar("Record")
_OPTIONAL = {"forfeits": 0}  # Left out when they have these values.


@dataclasses.dataclass(frozen=True)
class Hashes:
    """SHA-256 digests of what was certified. They catch accidents, not forgery."""

    architecture: str
    prior: str
    posterior: str
    data: str


def write(certificate: Any, *, bound: str, version: int) -> str:
    """Returns a certificate's fields, after its format's version and its property `bound`."""
    fields = dataclasses.asdict(certificate)
    if "kl_by_layer" in fields:
        fields["kl_by_layer"] = dict(fields["kl_by_layer"])
    fields = {
        name: v for name, v in fields.items() if name not in _OPTIONAL or v != _OPTIONAL[name]
    }
    record = {"format_version": version, bound: getattr(certificate, bound), **fields}
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def read(cls: type[Record], text: str | bytes, *, bound: str, newest: int) -> Record:
    """Undoes `write`, and derives the bound again."""
    try:
        record = json.loads(text)
        check_format_version(record, "certificate", newest)
        stated = float(record[bound])
        values = {name: {**_OPTIONAL, **record}[name] for name in cls.__annotations__}
        if "kl_by_layer" in values:
            values["kl_by_layer"] = tuple(values["kl_by_layer"].items())
        values["assumptions"] = tuple(values["assumptions"])
        values["hashes"] = Hashes(**values["hashes"])
        certificate = cls(**values)
        derived = getattr(certificate, bound)
    except CertificationError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise CertificationError(
            f"The certificate is damaged ({cause}). Restore it, or certify the model again."
        ) from error
    # Another maths library may differ in the last digits.
    if not math.isclose(stated, derived, rel_tol=1e-11):
        raise CertificationError(
            f"The certificate states a bound of {stated:.6g}, but its evidence gives "
            f"{derived:.6g}. It was edited: restore it, or certify again."
        )
    return certificate


def check_format_version(record: Any, what: str, newest: int) -> None:
    """Refuses a stored record that a later release wrote."""
    version = record["format_version"]
    check_count("format_version", version, minimum=1)
    if version > newest:
        raise CertificationError(
            f"The {what} has format version {version}, newer than the {newest} that this release "
            "reads. Upgrade tfpacbayes."
        )
