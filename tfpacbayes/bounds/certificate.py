"""A certificate: evidence about one model and one sample, and the bound that follows from it."""

from __future__ import annotations

import dataclasses
import functools
import math

from tfpacbayes.bounds import records, theorems
from tfpacbayes.bounds.records import Hashes
from tfpacbayes.bounds.statement import statement
from tfpacbayes.bounds.vote import check_votes, vote_factor
from tfpacbayes.checks import check_count, check_delta

FORMAT_VERSION = 1
# The share of delta spent on the Monte Carlo term. It is fixed so that nobody can tune it.
_SAMPLING_SHARE = 0.1
_THEOREMS = {"randomised": "maurer", "majority_vote": "maurer", "deterministic": "rivasplata"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certificate:
    """With probability at least 1 - `delta`, the error on new data is at most `error_bound`.

    `certify` makes one, and `print` states it in words. The bound is always derived from the
    evidence below, never stored beside it.

    Attributes:
        delta: The probability that the bound fails, over the sample and the weight draws.
        empirical_error: The share of draws that misclassified their example.
        kl: KL(posterior || prior) in nats, or an upper bound on it. For a deterministic network,
            the log of posterior over prior density at its weights.
        sample_size: The number of distinct examples that the prior never saw.
        draws: The number of independent weight draws behind `empirical_error`. For a
            deterministic network, whose error is exact, it is `sample_size`.
        selection_nats: The price of choosing the prior with the data.
        classes: The number of classes.
        candidates: The declared number of designs that this one was chosen from.
        prior_fixed: Whether the prior's scales were declared to be fixed in advance.
        natural_duplicates: Whether equal examples were declared to be independent.
        kl_by_layer: Each Bayesian layer's name and its part of `kl`.
        assumptions: What the bound relies on and no program can check.
        hashes: What was certified.
        theorem: The PAC-Bayes theorem used.
        predictor: What the bound is about: "randomised", "majority_vote" or "deterministic".
        votes: The number of draws in a majority vote.
        tries: The number of draws that a deterministic network is the best of.
        draw_seed: The seed that gives a deterministic network from the posterior.
        holdout_bound: With a learned prior, and for comparison only: the binomial bound on the
            network at the prior's centre, from the same examples.
        forfeits: How many examples equal one that the prior has seen. `empirical_error` counts
            them as mistakes, and `sample_size` leaves them out.
    """

    delta: float
    empirical_error: float
    kl: float
    sample_size: int
    draws: int
    selection_nats: float
    classes: int
    candidates: int
    prior_fixed: bool
    natural_duplicates: bool
    kl_by_layer: tuple[tuple[str, float], ...]
    assumptions: tuple[str, ...]
    hashes: Hashes
    theorem: str = "maurer"
    predictor: str = "randomised"
    votes: int = 1
    tries: int = 1
    draw_seed: int | None = None
    holdout_bound: float | None = None
    forfeits: int = 0

    def __post_init__(self) -> None:
        self._check_predictor()
        check_delta(self.delta)
        check_count("sample_size", self.sample_size, minimum=theorems.MIN_SAMPLE_SIZE)
        check_count("draws", self.draws, minimum=self.sample_size)
        check_count("classes", self.classes, minimum=2)
        check_count("candidates", self.candidates, minimum=1)
        check_count("forfeits", self.forfeits, minimum=0)
        if not 0 <= self.empirical_error <= 1:
            raise ValueError(f"Expected empirical_error in [0, 1], got {self.empirical_error}.")
        if not 0 <= self.selection_nats < math.inf:
            raise ValueError(f"Expected finite selection_nats >= 0, got {self.selection_nats}.")
        if not (math.isfinite(self.kl) and (self.kl >= 0 or self.deterministic)):
            raise ValueError(f"Expected a finite kl >= 0, got {self.kl}.")

    def _check_predictor(self) -> None:
        if _THEOREMS.get(self.predictor) != self.theorem:
            raise ValueError(
                f"Unknown predictor {self.predictor!r} under theorem {self.theorem!r}; "
                f"this version knows {_THEOREMS}."
            )
        check_votes(self.votes)
        check_count("tries", self.tries, minimum=1)
        if (self.votes > 1) != (self.predictor == "majority_vote"):
            raise ValueError(f"A {self.predictor} predictor cannot have {self.votes} vote(s).")
        if (self.draw_seed is not None) != self.deterministic:
            raise ValueError(
                "Expected a draw_seed for a deterministic predictor, and for no other."
            )

    @property
    def deterministic(self) -> bool:
        """Whether the bound is about one plain network."""
        return self.predictor == "deterministic"

    @property
    def sampling_delta(self) -> float:
        """The part of `delta` spent on the Monte Carlo term."""
        return 0.0 if self.deterministic else self.delta * _SAMPLING_SHARE

    @property
    def empirical_error_bound(self) -> float:
        """The most that the error on the sample can be, given that only `draws` were made."""
        if self.deterministic:
            return self.empirical_error
        return theorems.chernoff(self.empirical_error, self.draws, self.sampling_delta)

    @functools.cached_property
    def error_bound(self) -> float:
        """The most that the error on new data can be, with probability 1 - `delta`."""
        theorem = theorems.rivasplata if self.deterministic else theorems.maurer
        single_draw = theorem(
            self.empirical_error_bound,
            self.kl + self.selection_nats,
            self.sample_size,
            math.nextafter(self.delta - self.sampling_delta, 0),
        )
        return min(1.0, single_draw * vote_factor(self.votes))

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than guessing a class at random."""
        return self.error_bound >= 1 - 1 / self.classes

    def __str__(self) -> str:
        return statement(self)

    def to_json(self) -> str:
        """Returns the evidence and the bound in the current format."""
        return records.write(self, bound="error_bound", version=FORMAT_VERSION)

    @classmethod
    def from_json(cls, text: str | bytes) -> Certificate:
        """Reads a certificate, and checks that its bound follows from its evidence.

        Raises:
            CertificationError: It is damaged, inconsistent or from a newer format.
        """
        return records.read(cls, text, bound="error_bound", newest=FORMAT_VERSION)
