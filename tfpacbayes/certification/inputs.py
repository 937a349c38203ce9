"""The steps that the `certify` functions share: the checks, the measuring and the record."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfpacbayes.bounds.certificate import Certificate, certificate_class
from tfpacbayes.bounds.measures.assessment import Assessment, Findings, checked_measures
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.outcomes import Decision, Outcomes
from tfpacbayes.bounds.theorems.binomial import held_out_theorem
from tfpacbayes.bounds.theorems.evidence import Evidence, Setup, Terms
from tfpacbayes.certification.assumptions import about_the_network, about_the_sample
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.counted_examples import (
    CountedExamples,
    count_examples,
    observe,
    outline,
    sample_with,
)
from tfpacbayes.certification.predictors import Fixed, Predictor, Randomised
from tfpacbayes.certification.sampler import with_features
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.split import PriorSplit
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


@dataclasses.dataclass
class Certifier:
    """Counted examples, and all that was asked and declared of them. It serves any predictor."""

    counted: CountedExamples
    assessment: Assessment
    diagnosis: Diagnosis
    declared: Declarations
    delta: float
    candidates: int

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

    def measure(
        self,
        theorem: type[Evidence],
        predictor: Predictor,
        setup: Setup,
        passes: int = 1,
        seed: int = 0,
        progress: bool | None = False,
    ) -> Findings:
        """The theorem's evidence and every guarantee, from so many predictions of each example."""

        def predict(decision: Decision, only_to_choose: bool) -> Outcomes:
            own_seed = derive_seed(seed, "threshold") if only_to_choose else seed
            with predictor.with_decision(decision).open(passes, own_seed) as predict_batch:
                return observe(
                    self.counted,
                    predict_batch,
                    decision,
                    held_out=theorem.is_held_out,
                    passes=passes,
                    progress=progress,
                )

        return self.assessment.run(predict, theorem.measure_model(predictor, setup), self.delta)

    def certificate(
        self, findings: Findings, predictor: Predictor, assumed: Sequence[str]
    ) -> Certificate:
        """Puts what was measured on record. What is `assumed` of the model follows the rest."""
        certificate = certificate_class(findings.evidence)(
            **findings._asdict(),
            delta=self.delta,
            classes=predictor.network.classes,
            assumptions=(),
            hashes=predictor.network.hashes(self.counted.digest),
            candidates=self.candidates,
            prior_fixed=self.declared.prior_fixed,
            natural_duplicates=self.counted.natural_duplicates,
            independent=self.diagnosis.independent,
        )
        self.counted.check_counts(certificate)
        assumptions = (*about_the_sample(certificate, self.diagnosis), *assumed)
        return dataclasses.replace(certificate, assumptions=assumptions)

    def warn_if_useless(self, certificate: Certificate) -> None:
        """Warns the caller of a `certify` function if a constant guess does as well."""
        for text in certificate.baseline_warnings(self.counted.class_counts):
            warnings.warn(text, UselessBoundWarning, stacklevel=3)


class CertificationInputs(Certifier):
    """The same for a Bayesian model, with its audited `network`.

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
        network = audit(model)
        candidates = int(candidates) * network.candidates
        # A false declaration is refused before the data is read.
        network.price_of_the_prior(candidates, declared.prior_fixed)
        self.measures = checked_measures(measures)

        def as_sample(x: GivenInputs) -> Sample:
            return network.sample(model.encode(x) if isinstance(model, Converted) else x, y)

        sample = sample_with(as_sample, network.schema, x, groups, self.measures)
        counted = count_examples(
            sample, network.split, natural_duplicates=declared.natural_duplicates
        )
        if counted.found_mask and isinstance(model, Converted):  # For its next export.
            network = network.with_split(mask=counted.found_mask)
            model.provenance = network.provenance
        assessment = Assessment(self.measures, outline(sample, network.class_names))
        for layer in network.blueprint.fixed_layer_classes():
            # A multiple of the designs holds them already. A large search alone does not.
            if candidates % layer.DESIGNS and layer.was_designed_on(next(sample.batches()).x):
                candidates *= layer.DESIGNS
        about_a_subset = _about_a_subset(model, network.split, counted, declared)
        count = counted.rows + len(counted.left_out)
        found = diagnosis or diagnose_sample(sample, network.schema, count, declared)
        found = dataclasses.replace(found, statements=found.statements + about_a_subset)
        super().__init__(counted, assessment, found, declared, float(delta), candidates)
        self.network = with_features(network, counted, progress)

    def certify_by(
        self,
        theorem: type[Evidence],
        *,
        draws: int = 1,
        seed: int = 0,
        progress: bool | None = False,
        votes: int = 1,
    ) -> Certificate:
        """Measures single draws, in whole passes that make at least so many `draws`."""
        predictor, setup = Randomised(self.network), self.setup(votes=votes)
        passes = self.counted.passes_for(draws)
        findings = self.measure(theorem, predictor, setup, passes, seed, progress)
        assumed = about_the_network(self.network, theorem, setup)
        return self.certificate(findings, predictor, assumed)

    @property
    def has_learned_centre(self) -> bool:
        """Whether the prior's centre was trained on a split. One may fit only the scaling."""
        return bool(self.network.split and self.network.has_given_centre)

    def certify_the_centre(self) -> Certificate:
        """The hold-out bound on the network that a learned prior is centred on."""
        predictor, setup = Fixed.at_centre(self.network), self.setup()
        theorem = held_out_theorem(grouped=setup.grouped)
        assumed = about_the_network(self.network, theorem, setup)
        return self.certificate(self.measure(theorem, predictor, setup), predictor, assumed)

    def with_holdout_bound(self, certificate: Certificate) -> Certificate:
        """Adds a learned prior's hold-out bound, for comparison."""
        if self.measures or not self.has_learned_centre:
            return certificate
        # A comparison is no guarantee, so it keeps no delta for copies that did not occur.
        occurred: Terms = {"may_have_copies": self.counted.training_copies > 0}
        centre = dataclasses.replace(self.certify_the_centre().evidence, **occurred)
        return dataclasses.replace(certificate, holdout_bound=centre.bound(self.delta))


def _about_a_subset(
    model: KerasModel, split: PriorSplit | None, counted: CountedExamples, declared: Declarations
) -> tuple[str, ...]:
    """Refuses a part of what `fit` saw, or else puts the declaration about it in words."""
    if not isinstance(model, Converted):
        return ()
    prints = counted.measured
    # The prior's examples are accounted for, whether or not they were passed again.
    if split:
        prints = np.append(prints, max(split.fingerprints, counted.left_out, key=len))
    fitted = model.fitted_superset(prints, rows_recur=counted.natural_duplicates)
    if fitted is None:
        return ()
    if not declared.random_subset:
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
