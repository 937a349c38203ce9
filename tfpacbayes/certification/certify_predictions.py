"""The hold-out, for a model of which only the predictions are known. It needs no TensorFlow."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfpacbayes.bounds.certificate import Certificate, Hashes
from tfpacbayes.bounds.measures.assessment import Assessment, checked_measures
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.measures.slices import Slices
from tfpacbayes.bounds.outcomes import Decision, Outcomes
from tfpacbayes.bounds.remeasuring import check_rates
from tfpacbayes.bounds.theorems.binomial import held_out_theorem
from tfpacbayes.bounds.theorems.evidence import ModelTerms, Setup
from tfpacbayes.certification.assumptions import ONLY_MODEL, SEVERAL_MODELS, about_the_sample
from tfpacbayes.certification.counted_examples import count_examples, outline, sample_with
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.given import GivenGroups, is_frame
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.schema import Schema
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis, diagnose_predictions
from tfpacbayes.errors import CertificationError, UselessBoundWarning
from tfpacbayes.readers.predictions import GivenPredictions, from_arrays, from_table, options_for

FILE = "certificate.json"
_NEVER_SEEN = (
    "As declared, the model never saw these {units}: not in training, early stopping or tuning. "
    "That rests on the user's word alone, since only its predictions were given."
)


def certify_predictions(
    labels: ArrayLike,
    predictions: ArrayLike | None = None,
    *,
    scores: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    measures: Measure | Iterable[Measure] = (),
    delta: float = 0.05,
    class_names: Sequence[object] | None = None,
    candidates: int = 1,
    independent: bool = False,
) -> Certificate:
    """Bounds the error of any model, from its predictions for examples that it never saw.

    Nothing can check that it never saw them, so the certificate states that as your declaration.

    Example:
        certificate = certify_predictions(y_test, forest.predict(x_test), measures=[Recall()])

    Args:
        labels: The true class of each example, or with `Within` its true value.
        predictions: What the model answered. By default, the class with the highest score.
        scores: For each example, the probability of each class, or of the second of two. Targets,
            abstention and `Cost(minimise=True)` need them. The classes are in sorted order,
            unless columns are named after them, as "fraud" and "p_fraud" are.
        groups: Each example's group. No group may have had a part in making the model.
        measures: As for `certify`. Give slices by their values: `Slices(region=regions)`.
        delta: The probability that the bound fails.
        class_names: All the classes, in the order of the scores.
        candidates: How many models these examples have been used to compare.
        independent: As for `certify`.

    Raises:
        DataError: A label or a prediction is missing, or they are not of one kind.
        CertificationError: Something cannot be accounted for.
    """
    check_delta(delta)
    check_count("candidates", candidates, minimum=1)
    declared = Declarations(independent=independent)
    measures = checked_measures(measures)
    options = options_for(class_names, regression=any(one.for_regression for one in measures))
    counted = CountedPredictions(
        from_arrays(labels, predictions, scores, options), groups, measures
    )
    diagnosis = counted.check(declared)
    certificate = counted.certify(diagnosis, float(delta), int(candidates))
    for text in counted.given.source.warnings:
        warnings.warn(text, stacklevel=2)
    for text in certificate.baseline_warnings(counted.examples.class_counts):
        warnings.warn(text, UselessBoundWarning, stacklevel=2)
    return certificate


class CountedPredictions:
    """Given predictions, their counted `examples`, and what is asked of them."""

    def __init__(
        self, given: GivenPredictions, groups: GivenGroups, measures: Sequence[Measure]
    ) -> None:
        self.given, self._measures, source = given, measures, given.source
        x = np.column_stack([given.predicted, *([] if given.scores is None else [given.scores])])
        sample = Sample(x, source.train.y, input_shape=x.shape[1:], classes=source.classes)
        self._sample = sample_with(lambda _: sample, Schema(), x, groups, measures)
        # Equal predictions are no copies. Only a table's other columns can show those.
        self.examples = count_examples(self._sample, None, natural_duplicates=True)

    def check(self, declared: Declarations) -> Diagnosis:
        """Refuses measures that do not apply, and signs that the rows are not independent."""
        if self._assessment().decision.rule not in ("largest", "tolerance") and (
            self.given.scores is None
        ):
            raise CertificationError(
                "A target, a threshold, abstention or the least cost changes the predictions, so "
                "it needs the model's probabilities, from 0 to 1. Pass them as scores= (in the "
                "shell, --scores), or ask for the measure alone, as in Recall('fraud') or "
                "--measures=recall:fraud."
            )
        source = self.given.source
        examples = dataclasses.replace(source.train, groups=self._sample.groups)
        return diagnose_predictions(source, examples, declared, shell=bool(self.given.names))

    def _assessment(self) -> Assessment:
        return Assessment(self._measures, outline(self._sample, self.given.source.class_names))

    def outcomes(self, decision: Decision) -> Outcomes:
        """The answers under a rule, as `Readout` gives a network's, but with all their digits."""
        label, scores = self.given.predicted, self.given.scores
        score: np.ndarray = np.zeros(len(label))
        if scores is not None and decision.rule == "abstain":
            score = scores[np.arange(len(label)), label]
        elif scores is not None and decision.rule in ("least_cost", "threshold"):
            label = decision.labels(scores)
            score = score if decision.favoured is None else scores[:, decision.favoured]
        answers = np.empty((len(label), 1), [("label", np.float64), ("score", score.dtype)])
        answers["label"][:, 0], answers["score"][:, 0] = label, score
        groups = None if self._sample.groups is None else unit_numbers(self._sample.groups, 0)
        y = self.given.source.train.y
        return Outcomes(answers, y, decision, True, groups, self._sample.slices)

    def certify(self, diagnosis: Diagnosis, delta: float, candidates: int = 1) -> Certificate:
        """The certificate, once `check` has given the `diagnosis`."""
        source, grouped = self.given.source, self._sample.groups is not None
        theorem = held_out_theorem(grouped=grouped)
        evidence_of = theorem.measure_model(ModelTerms(), Setup(candidates=candidates))
        findings = self._assessment().run(lambda rule, _: self.outcomes(rule), evidence_of, delta)
        certificate = Certificate(
            **findings._asdict(),
            delta=delta,
            classes=source.classes,
            assumptions=(),
            hashes=Hashes("", "", "", self.examples.digest),
            candidates=candidates,
            independent=diagnosis.independent,
            interface={"class_names": source.class_names, "table": self.given.names},
        )
        self.examples.check_counts(certificate)
        assumed = [
            *about_the_sample(certificate, diagnosis),
            _NEVER_SEEN.format(units="groups" if grouped else "examples"),
            SEVERAL_MODELS.format(candidates) if candidates > 1 else ONLY_MODEL,
            "Each prediction depends on its own example alone, and later ones are made alike.",
        ]
        if findings.decision.rule not in ("largest", "tolerance"):
            assumed.append(
                "As declared, its user will apply the stated rule to the model's scores."
            )
        return dataclasses.replace(certificate, assumptions=tuple(assumed))


def is_of_predictions(path: str | os.PathLike[str]) -> bool:
    """Whether the path is a certificate's file, or a folder that holds one and no model."""
    path = Path(path).expanduser()
    is_beside_no_model = (path / FILE).is_file() and not (path / "saved_model.pb").exists()
    return is_beside_no_model or (path.suffix == ".json" and path.is_file())


def verify_predictions(
    path: str | os.PathLike[str],
    x: Any = None,
    y: ArrayLike | None = None,
    *,
    scores: ArrayLike | None = None,
    groups: GivenGroups = None,
    slices: Mapping[str, ArrayLike] | None = None,
    **flags: Any,
) -> Certificate:
    """`verify` for a certificate of predictions. The `flags` are about the table `x`."""
    path = Path(path).expanduser()
    certificate = Certificate.from_json((path if path.is_file() else path / FILE).read_bytes())
    if not certificate.is_of_predictions:
        raise CertificationError(f"{path} is about a model. Give the folder of its export.")
    if x is None and scores is None:
        return certificate
    known = certificate.interface or {}
    reading: dict[str, Any] = {
        "class_names": known.get("class_names") or range(certificate.classes)
    }
    reading["regression"] = not certificate.classes
    if y is None and (is_frame(x) or isinstance(x, str | os.PathLike)):
        flags = {"group": groups if isinstance(groups, str) else None, "scores": scores, **flags}
        reading |= {**known.get("table", {}), **{k: v for k, v in flags.items() if v}}
        answers = reading.pop("prediction", None), reading.pop("scores", ())
        if not any(answers):
            raise CertificationError("Name the model's answers, with --prediction or --scores.")
        given = from_table(x, *answers, options_for(**reading, slices=certificate.slice_names))
        examples = given.source.train
        groups, slices = groups if examples.groups is None else examples.groups, examples.slices
    else:
        given = from_arrays(y, x, scores, options_for(**reading))
    values: dict[str, Any] = {name: (slices or {}).get(name) for name in certificate.slice_names}
    counted = CountedPredictions(given, groups, [Slices(**values)] if values else [])
    if counted.examples.digest != certificate.hashes.data:
        raise CertificationError(
            "These are not the predictions that were certified. Pass the same predictions, labels, "
            "scores and groups, in any order of rows, or verify without data."
        )
    counted.examples.check_counts(certificate)
    check_rates(certificate, counted.outcomes(certificate.decision))
    return certificate
