"""The examples of a search, and how its models are certified on them."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.certification.certify import certify
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.digests import json_digest
from tfpacbayes.training.model import BayesianModel


@dataclasses.dataclass(frozen=True)
class SearchData:
    """What one call of `search` is to certify, and what the checks of the data found."""

    x: GivenInputs
    y: GivenLabels
    groups: GivenGroups
    measures: tuple[Measure, ...]
    delta: float
    declared: Declarations
    diagnosis: Diagnosis | None

    def audit(self, model: BayesianModel) -> CertificationInputs:
        """Checks a model and the examples, as `certify` would."""
        model.learn_class_names(self.x, self.y)
        return CertificationInputs(
            model,
            self.x,
            self.y,
            self.declared,
            delta=self.delta,
            diagnosis=self.diagnosis,
            groups=self.groups,
            measures=self.measures,
        )

    def certify_once(
        self, model: BayesianModel, stored: Path, seed: int, progress: bool | None
    ) -> Certificate:
        """Certifies a model, unless the file `stored` holds its certificate already."""
        assert self.diagnosis is not None
        if stored.exists():
            certificate = Certificate.from_json(stored.read_bytes())
            # More trials may widen the space. A new declaration is stated with the same draws.
            if (
                certificate.candidates == model.candidates
                and certificate.independent == self.diagnosis.independent
                and set(self.diagnosis.statements) <= set(certificate.assumptions)
            ):
                return certificate
        certificate = certify(
            model,
            self.x,
            self.y,
            groups=self.groups,
            measures=self.measures,
            delta=self.delta,
            natural_duplicates=self.declared.natural_duplicates,
            diagnosis=self.diagnosis,
            seed=seed,
            progress=progress,
        )
        storage.write_file(stored, certificate.to_json().encode())
        return certificate


def described(measure: Measure) -> object:
    """A measure by its content, even if it holds arrays, such as costs or slices."""
    if dataclasses.is_dataclass(measure):
        return measure
    fields = tf.nest.flatten([list(measure.slices()), vars(measure)])
    return [measure, json_digest([np.asarray(field).astype(str).tolist() for field in fields])]
