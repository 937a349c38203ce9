"""What every way of certifying a Bayesian model starts from, and how it ends."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterator

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.bounds.theorems.evidence import Evidence
from tfpacbayes.certification import selection
from tfpacbayes.certification.assumptions import assumptions
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.census import take_census
from tfpacbayes.certification.measures import Error
from tfpacbayes.certification.measuring import tally
from tfpacbayes.certification.predictors.fixed import Fixed
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.provenance import Converted


@contextlib.contextmanager
def refusing_bad_options() -> Iterator[None]:
    """Makes a bad option a refusal like any other."""
    try:
        yield
    except ValueError as error:
        raise CertificationError(str(error)) from None


class Case:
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
    ) -> None:
        with refusing_bad_options():
            check_delta(delta)
            check_count("candidates", candidates, minimum=1)
        self.delta, self.prior_fixed = float(delta), bool(prior_fixed)
        self.candidates = int(candidates) * getattr(model, "candidates", 1)
        self.network = audit(model)
        self.selection_nats()  # A false declaration is refused before the data is read.
        sample = self.network.sample(model.encode(x) if isinstance(model, Converted) else x, y)
        self.census = take_census(sample, self.network.split, natural_duplicates=natural_duplicates)
        if isinstance(model, Converted):
            self._warn_of_a_subset(model)

    def _warn_of_a_subset(self, model: Converted) -> None:
        prints, split = self.census.measured, self.network.split
        # The prior's examples are accounted for, whether or not they were passed again.
        prints = np.append(prints, split.fingerprints) if split else prints
        for text in model.subset_warnings(prints, rows_recur=self.census.natural_duplicates):
            warnings.warn(text, stacklevel=4)

    def selection_nats(self, *, tries: int = 1, forfeits: int = 0) -> float:
        """The price of this model's choices, under a PAC-Bayes theorem."""
        return selection.selection_nats(
            self.network,
            candidates=self.candidates,
            prior_fixed=self.prior_fixed,
            tries=tries,
            forfeits=forfeits,
        )

    def certificate(self, evidence: Evidence) -> Certificate:
        """Puts evidence on record, with what it assumes."""
        natural = self.census.natural_duplicates
        assumed = assumptions(
            self.network,
            candidates=self.candidates,
            prior_fixed=self.prior_fixed,
            natural_duplicates=natural,
        )
        return Certificate(
            evidence=evidence,
            delta=self.delta,
            classes=self.network.classes,
            assumptions=assumed,
            hashes=self.network.hashes(self.census.digest),
            candidates=self.candidates,
            prior_fixed=self.prior_fixed,
            natural_duplicates=natural,
        )

    def evidence_about_the_centre(self) -> Binomial:
        """Measures the network that a learned prior is centred on."""
        with Fixed.at_centre(self.network).labeller(passes=1, seed=0) as labeller:
            mistakes = tally(Error(), labeller, self.census.batches()).losses.sum()
        return Binomial(
            sample_size=self.census.size,
            selection_nats=math.log(self.candidates),
            empirical_error=self.census.counted_error(mistakes, passes=1),
            may_forfeit=not self.census.natural_duplicates,
            forfeits=self.census.forfeits,
        )

    def with_comparisons(self, certificate: Certificate) -> Certificate:
        """Warns if a constant guess does as well, and adds a learned prior's hold-out bound."""
        for text in certificate.baseline_warnings(self.census.class_counts):
            warnings.warn(text, stacklevel=3)
        # A split that fitted only the scaling has left no trained centre to compare with.
        if not (self.network.split and self.network.has_given_centre):
            return certificate
        evidence = self.evidence_about_the_centre()
        # A comparison is no guarantee, so it keeps no delta for forfeits that did not occur.
        evidence = dataclasses.replace(evidence, may_forfeit=evidence.forfeits > 0)
        return dataclasses.replace(certificate, holdout_bound=evidence.bound(self.delta))
