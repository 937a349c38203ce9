"""What every way of certifying a Bayesian model starts from, and how it ends."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfpacbayes.bounds.certificate import Certificate, certificate_class
from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.bounds.measures.assessment import Assessment, Findings, checked_measures
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.outcomes import Decision, Outcomes
from tfpacbayes.bounds.theorems.binomial import held_out_theorem
from tfpacbayes.bounds.theorems.evidence import Evidence, Setup, Terms
from tfpacbayes.certification.assumptions import assumptions
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.cached_features import with_features
from tfpacbayes.certification.counted_examples import count_examples, observe, outline, sample_with
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors import Randomised, predictor_for
from tfpacbayes.certification.terms import PosteriorTerms, price_of_the_prior
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.design_data import wavelet_designs
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.data.sample import Sample
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis, diagnose_sample
from tfpacbayes.errors import CertificationError, UselessBoundWarning
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.provenance import Converted
from tfpacbayes.seeds import derive_seed


@contextlib.contextmanager
def refusing_bad_options() -> Iterator[None]:
    """Makes a bad option a refusal like any other."""
    try:
        yield
    except ValueError as error:
        raise CertificationError(str(error)) from None


class CertificationInputs:
    """An audited model, the examples that may be counted for it, and the user's declarations.

    Making one runs every check. `certify_by` then applies a theorem. The arguments are `certify`'s.
    """

    def __init__(
        self,
        model: KerasModel,
        x: GivenInputs,
        y: GivenLabels,
        declared: Declarations,
        *,
        delta: float,
        candidates: int = 1,
        diagnosis: Diagnosis | None = None,
        groups: GivenGroups = None,
        measures: Measure | Iterable[Measure] = (),
        progress: bool | None = None,
    ) -> None:
        with refusing_bad_options():
            check_delta(delta)
            check_count("candidates", candidates, minimum=1)
        self.delta, self.declared = float(delta), declared
        self.candidates = int(candidates) * getattr(model, "candidates", 1)
        self.network = audit(model)
        # A false declaration is refused before the data is read.
        price_of_the_prior(self.network, self.candidates, declared.prior_fixed)
        self.measures = checked_measures(measures)

        def as_sample(x: GivenInputs) -> Sample:
            return self.network.sample(model.encode(x) if isinstance(model, Converted) else x, y)

        sample = sample_with(as_sample, self.network.schema, x, groups, self.measures)
        self.counted = count_examples(
            sample, self.network.split, natural_duplicates=declared.natural_duplicates
        )
        if self.counted.found_mask and isinstance(model, Converted):  # For its next export.
            self.network = self.network.with_mask(self.counted.found_mask)
            model.provenance = self.network.provenance
        self.assessment = Assessment(self.measures, outline(sample, self.network.class_names))
        # The constants of `Wavelets` were chosen on public data sets. On one of those, that costs.
        has_wavelets = any(spec.kind == "Wavelets" for spec in self.network.blueprint.layers)
        if has_wavelets and self.candidates < WAVELET_DESIGNS:  # Or else they are paid for.
            self.candidates *= wavelet_designs(next(sample.batches()).x)
        about_a_subset = self._about_a_subset(model)
        count = self.counted.rows + len(self.counted.left_out)
        found = diagnosis or diagnose_sample(sample, self.network.schema, count, declared)
        self.diagnosis = dataclasses.replace(found, statements=found.statements + about_a_subset)
        self.network = with_features(self.network, self.counted, progress)

    def _about_a_subset(self, model: KerasModel) -> tuple[str, ...]:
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
        if not self.declared.random_subset:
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

    def setup(self, **settings: Any) -> Setup:
        """What is settled so far, with the `settings` of one `certify` function."""
        return Setup(
            candidates=self.candidates,
            prior_fixed=self.declared.prior_fixed,
            natural_duplicates=self.counted.natural_duplicates,
            grouped=self.counted.sample.groups is not None,
            training_copies=self.counted.training_copies,
            **settings,
        )

    def network_with(self, decision: Decision) -> Network:
        """The network, answering by this rule."""
        return dataclasses.replace(self.network, decision=decision)

    def certify_by(
        self,
        theorem: type[Evidence],
        *,
        draws: int = 1,
        seed: int = 0,
        progress: bool | None = False,
        **settings: Any,
    ) -> Certificate:
        """Measures the theorem's predictor, in whole passes that make at least so many `draws`."""
        setup = self.setup(**settings)
        predictor = predictor_for(self.network, theorem, setup)
        passes = self.counted.passes_for(draws) if isinstance(predictor, Randomised) else 1

        def predict(decision: Decision, only_to_choose: bool) -> Outcomes:
            deciding = dataclasses.replace(predictor, network=self.network_with(decision))
            own_seed = derive_seed(seed, "threshold") if only_to_choose else seed
            with deciding.open(passes, own_seed) as predict_batch:
                return observe(
                    self.counted,
                    predict_batch,
                    decision,
                    held_out=theorem.is_held_out,
                    passes=passes,
                    progress=progress,
                )

        evidence_of = theorem.measure_model(PosteriorTerms(predictor), setup)
        return self.certificate(self.assessment.run(predict, evidence_of, self.delta))

    def certificate(self, findings: Findings) -> Certificate:
        """Puts what was measured on record, with what it assumes."""
        certificate = certificate_class(findings.evidence)(
            **findings._asdict(),
            delta=self.delta,
            classes=self.network.classes,
            assumptions=(),
            hashes=self.network.hashes(self.counted.digest),
            candidates=self.candidates,
            prior_fixed=self.declared.prior_fixed,
            natural_duplicates=self.counted.natural_duplicates,
            independent=self.diagnosis.independent,
        )
        self.counted.check_counts(certificate)
        assumed = assumptions(self.network, certificate, self.diagnosis)
        return dataclasses.replace(certificate, assumptions=assumed)

    @property
    def has_learned_centre(self) -> bool:
        """Whether the prior's centre was trained on a split. One may fit only the scaling."""
        return bool(self.network.split and self.network.has_given_centre)

    def certify_the_centre(self) -> Certificate:
        """The hold-out bound on the network that a learned prior is centred on."""
        return self.certify_by(held_out_theorem(grouped=self.setup().grouped))

    def with_comparisons(self, certificate: Certificate) -> Certificate:
        """Warns if a constant guess does as well, and adds a learned prior's hold-out bound."""
        for text in certificate.baseline_warnings(self.counted.class_counts):
            warnings.warn(text, UselessBoundWarning, stacklevel=3)
        if self.measures or not self.has_learned_centre:
            return certificate
        # A comparison is no guarantee, so it keeps no delta for copies that did not occur.
        occurred: Terms = {"may_have_copies": self.counted.training_copies > 0}
        centre = dataclasses.replace(self.certify_the_centre().evidence, **occurred)
        return dataclasses.replace(certificate, holdout_bound=centre.bound(self.delta))
