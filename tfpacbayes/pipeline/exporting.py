"""The end of a Certifier: the export of the tightest certificate, checked as a stranger would."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.assumptions import NOT_PICKED, ONLY_MODEL
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.attempts import Attempt
from tfpacbayes.serving.export import export
from tfpacbayes.serving.verify import verify


def with_share(
    certificate: Certificate, delta: float, attempt: Attempt, share: float = 1.0
) -> Certificate:
    """The same evidence, when it may spend only an attempt's and a method's `share` of `delta`."""
    among = (
        f"This run is attempt {attempt.number} on these examples, and none went uncounted. All "
        "attempts, and the methods of each, share delta."
    )
    assumed = (
        among if text in (NOT_PICKED, ONLY_MODEL) else text for text in certificate.assumptions
    )
    return dataclasses.replace(
        certificate, delta=delta, delta_share=attempt.share * share, assumptions=tuple(assumed)
    )


def write_export(
    certified: Mapping[str, tuple[KerasModel, Certificate]],
    examples: artifacts.Examples,
    folder: Path,
) -> dict[str, Any]:
    """Fills the folder of an `Export` from each method's model and certificate."""
    skipped = examples.record["skipped_unlabelled"]
    certificates = {name: _about_skipped(found, skipped) for name, (_, found) in certified.items()}
    for name, certificate in certificates.items():
        storage.write_file(folder / "certificates" / f"{name}.json", certificate.to_json().encode())
    tightest = min(certificates, key=lambda name: certificates[name].shortfall())
    export(
        certified[tightest][0], certificates[tightest], folder / "model", source=examples.source()
    )
    verify(folder / "model")
    return {
        "method": tightest,
        "methods": list(certificates),
        "error_bound": certificates[tightest].error_bound,
        "data": examples.digest,
    }


def _about_skipped(certificate: Certificate, skipped: int) -> Certificate:
    if not skipped:
        return certificate
    assumed = f"New data is like the rows with a label; {skipped:,} without one were skipped."
    return dataclasses.replace(certificate, assumptions=(*certificate.assumptions, assumed))
