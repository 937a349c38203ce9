"""What every way of certifying a Bayesian model starts from, and how it ends."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.bounds.measures.assessment import Assessment, Findings, checked_measures
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.outcomes import Decision, Outcomes
from tfpacbayes.certification import selection
from tfpacbayes.certification.assumptions import assumptions
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.cached_features import with_features
from tfpacbayes.certification.counted_examples import count_examples, observe, outline, sample_with
from tfpacbayes.certification.held_out import held_out_evidence
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors import Fixed
from tfpacbayes.checks import check_count, check_delta, checked_declaration
from tfpacbayes.data.design_data import wavelet_designs
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.data.sample import Sample
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis, diagnose_sample
from tfpacbayes.errors import CertificationError, UselessBoundWarning
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.provenance import Converted


@contextlib.contextmanager
def refusing_bad_options() -> Iterator[None]:
    """Makes a bad option a refusal like any other."""
    try:
        yield
    except ValueError as error:
        raise CertificationError(str(error)) from None


class CertificationInputs:
    """An audited model, the examples that may be counted for it, and the user's declarations."""

    def __init__(
        self,
        model: KerasModel,
        x: GivenInputs,
        y: GivenLabels,
        *,
        delta: float,
        candidates: int,
        prior_fixed: bool,
        natural_duplicates: bool,
        independent: bool = False,
        use: Sequence[str] = (),
        random_subset: bool = False,
        diagnosis: Diagnosis | None = None,
        groups: GivenGroups = None,
        measures: Measure | Iterable[Measure] = (),
        progress: bool | None = None,
    ) -> None:
        with refusing_bad_options():
            check_delta(delta)
            check_count("candidates", candidates, minimum=1)
            random_subset = checked_declaration("random_subset", random_subset)
            declared = Declarations(independent=independent, use=use)
        self.delta, self.prior_fixed = float(delta), bool(prior_fixed)
        self.candidates = int(candidates) * getattr(model, "candidates", 1)
        self.network = audit(model)
        self.selection_nats()  # A false declaration is refused before the data is read.
        self.measures = checked_measures(measures)

        def as_sample(x: GivenInputs) -> Sample:
            return self.network.sample(model.encode(x) if isinstance(model, Converted) else x, y)

        sample = sample_with(as_sample, self.network.schema, x, groups, self.measures)
        self.counted = count_examples(
            sample, self.network.split, natural_duplicates=natural_duplicates
        )
        self.assessment = Assessment(self.measures, outline(sample, self.network.class_names))
        has_wavelets = any(spec.kind == "Wavelets" for spec in self.network.blueprint.layers)
        if has_wavelets and self.candidates < WAVELET_DESIGNS:  # Or else they are paid for.
            self.candidates *= wavelet_designs(next(sample.batches()).x)
        about_a_subset = self._about_a_subset(model, random_subset)
        count = self.counted.rows + len(self.counted.left_out)
        found = diagnosis or diagnose_sample(sample, self.network.schema, count, declared)
        self.diagnosis = dataclasses.replace(found, statements=found.statements + about_a_subset)
        self.network = with_features(self.network, self.counted, progress)

    def _about_a_subset(self, model: KerasModel, is_random: bool) -> tuple[str, ...]:
        """Refuses a part of what `fit` saw, or else puts the declaration about it in words."""
        if not isinstance(model, Converted):
            return ()
        prints, split = self.counted.measured, self.network.split
        # The prior's examples are accounted for, whether or not they were passed again.
        if split:
            prints = np.append(prints, max(split.fingerprints, self.counted.left_out, key=len))
        fitted = model.fitted_superset(prints, rows_recur=self.counted.natural_duplicates)
        if fitted is None:
            return ()
        if not is_random:
            raise CertificationError(
                f"The model was fitted on {fitted:,} examples, and only {len(prints):,} are given "
                "here. If the others were dropped for their labels or predictions, as in cleaning, "
                "the certificate would be false: certify on all of them. If these are a random "
                "part, or new, or the others were only augmented copies, declare that with "
                "random_subset=True."
            )
        statement = (
            f"As declared, these {len(prints):,} examples, fewer than the {fitted:,} that the "
            "model was fitted on, were not chosen for their labels or predictions."
        )
        return (statement,)

    def selection_nats(self, *, tries: int = 1, forfeits: int = 0) -> float:
        """The price of this model's choices, under a PAC-Bayes theorem."""
        return selection.selection_nats(
            self.network,
            candidates=self.candidates,
            prior_fixed=self.prior_fixed,
            tries=tries,
            forfeits=forfeits,
        )

    def deciding(self, decision: Decision) -> Network:
        """The network, answering by this rule."""
        return dataclasses.replace(self.network, decision=decision)

    def certificate(self, findings: Findings) -> Certificate:
        """Puts what was measured on record, with what it assumes."""
        certificate = Certificate(
            **findings._asdict(),
            delta=self.delta,
            classes=self.network.classes,
            assumptions=(),
            hashes=self.network.hashes(self.counted.digest),
            candidates=self.candidates,
            prior_fixed=self.prior_fixed,
            natural_duplicates=self.counted.natural_duplicates,
            independent=self.diagnosis.independent,
        )
        assumed = assumptions(self.network, certificate, self.diagnosis)
        return dataclasses.replace(certificate, assumptions=assumed)

    def measure_the_centre(self, *, may_forfeit: bool) -> Findings:
        """Measures the network that a learned prior is centred on."""

        def predict(decision: Decision, _: bool) -> Outcomes:
            with Fixed.at_centre(self.deciding(decision)).open(passes=1, seed=0) as predict_batch:
                return observe(self.counted, predict_batch, decision, held_out=True)

        evidence_of = functools.partial(
            held_out_evidence, candidates=self.candidates, may_forfeit=may_forfeit
        )
        return self.assessment.run(predict, evidence_of, self.delta)

    def with_comparisons(self, certificate: Certificate) -> Certificate:
        """Warns if a constant guess does as well, and adds a learned prior's hold-out bound."""
        for text in certificate.baseline_warnings(self.counted.class_counts):
            warnings.warn(text, UselessBoundWarning, stacklevel=3)
        # A split that fitted only the scaling has left no trained centre to compare with.
        if self.measures or not (self.network.split and self.network.has_given_centre):
            return certificate
        # A comparison is no guarantee, so it keeps no delta for forfeits that did not occur.
        evidence = self.measure_the_centre(may_forfeit=self.counted.forfeits > 0).evidence
        return dataclasses.replace(certificate, holdout_bound=evidence.bound(self.delta))
