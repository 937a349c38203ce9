"""A certificate: evidence about one model and one sample, and the bound that follows from it."""

from __future__ import annotations

import dataclasses
import decimal
import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds import balance, measures, statement, theorems
from tfpacbayes.bounds.measures.measure import Guarantee, commonest_class
from tfpacbayes.bounds.outcomes import Decision, from_stored_names
from tfpacbayes.bounds.theorems import alquier
from tfpacbayes.bounds.theorems.evidence import Evidence, Setup
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.errors import CertificationError
from tfpacbayes.old_files.certificates import unnamed_theorem

FORMAT_VERSION = 2
_OVER_GROUPS = (
    "That is the mean, over new groups, of each group's own rate; a single group may fare worse."
)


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


class _FlatFields:
    """What every certificate shows of its evidence. The theorems describe each field."""

    theorem: str
    predictor: str
    sample_size: int
    selection_nats: float
    empirical_error: float
    draws: int
    forfeits: int  # The evidence's `training_copies`.
    kl: float
    kl_by_layer: tuple[tuple[str, float], ...]
    votes: int
    tries: int
    draw_seed: int | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certificate(_FlatFields):
    """With probability at least 1 - `delta`, the error on new data is at most `error_bound`.

    `certify` makes one, and `print` states it in words. The bound is always derived from the
    evidence, whose fields (`kl`, `sample_size`, ...) are also attributes.

    Example:
        certificate = certify(model, x, y, measures=[Recall("fraud")])
        print(certificate.error_bound, certificate.guarantees[0].bound)
        assert Certificate.from_json(certificate.to_json()) == certificate

    Attributes:
        evidence: What was measured, in the record of one theorem.
        delta: The probability that the bound fails.
        classes: The number of classes, or 0 for a regression.
        assumptions: What the bound relies on and no program can check.
        hashes: What was certified.
        candidates: The declared number of designs that this one was chosen from.
        prior_fixed: Whether the prior's scales were declared to be fixed in advance.
        natural_duplicates: Whether equal examples were declared to be independent.
        independent: Whether the examples were declared independent, whatever signs they show.
        delta_share: The share of `delta` that this bound spends. The rest is for other methods
            and other attempts.
        holdout_bound: With a learned prior, and for comparison only: the binomial bound on the
            network at the prior's centre, from the same examples.
        interface: For a model from elsewhere: its classes' names, and how it was called or read.
        grouped: Whether `sample_size` counts groups, and each figure is a mean over groups.
        guarantees: The bounds on other measures. All hold together with `error_bound`.
        decision: How the predictor answers: its threshold, if it has one.
    """

    evidence: Evidence
    delta: float
    classes: int
    assumptions: tuple[str, ...]
    hashes: Hashes
    candidates: int = 1
    prior_fixed: bool = False
    natural_duplicates: bool = False
    independent: bool = False
    delta_share: float = 1.0
    holdout_bound: float | None = None
    # The hashes cover all of it but how the examples were written.
    interface: dict[str, Any] | None = dataclasses.field(default=None, compare=False)
    grouped: bool = False
    guarantees: tuple[Guarantee, ...] = ()
    decision: Decision = Decision()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        listed = [*theorems.THEOREMS, *measures.GUARANTEES]  # Nothing else could be read again.
        for part in (self.evidence, *self.guarantees):
            if type(part) not in listed:
                raise ValueError(f"{type(part).__name__} is no listed theorem or guarantee.")
        vars(self).update(self.evidence.flat_fields())
        check_delta(self.delta)
        check_count("classes", self.classes, minimum=2 if self.tolerance is None else 0)
        check_count("candidates", self.candidates, minimum=1)
        if not 0 < self.delta_share <= 1:
            raise ValueError(f"Expected delta_share in (0, 1], got {self.delta_share}.")
        if (
            not 0 < self._share_for_the_error <= 1
            or sum(g.share for g in self.guarantees) > 1 + 1e-9
        ):
            raise ValueError("The guarantees spend more than delta.")
        vars(self)["guarantees"] = tuple(map(self.with_bound, self.guarantees))

    def with_bound(self, guarantee: Guarantee) -> Guarantee:
        """A guarantee, with the bound that follows from its rates and this evidence."""
        delta = self.delta * self.delta_share
        return guarantee.with_bound(self.evidence, delta, self.decision, self.grouped)

    @property
    def setup(self) -> Setup:
        """What was settled before the first prediction."""
        known = from_stored_names(vars(self))
        return Setup(
            **{f.name: known[f.name] for f in dataclasses.fields(Setup) if f.name in known}
        )

    @property
    def tolerance(self) -> float | None:
        """For a regression, the largest miss that is no error."""
        return self.decision.threshold if self.decision.rule == "tolerance" else None

    @property
    def declarations(self) -> tuple[str, ...]:
        """Those of the `assumptions` that are the user's own word."""
        return tuple(text for text in self.assumptions if text.startswith("As declared"))

    @property
    def slice_names(self) -> list[str]:
        """The columns whose values have a guarantee each."""
        return list({g.setting[0]: None for g in self.guarantees if g.is_a_slice})

    @property
    def spent_delta(self) -> float:
        """The probability that this theorem's bound on the error fails."""
        return self.delta * self.delta_share * self._share_for_the_error

    @property
    def _share_for_the_error(self) -> float:
        if self.tolerance is not None:
            return self._within.share / self.decision.candidates
        left = 1 - math.fsum(guarantee.share for guarantee in self.guarantees)
        # The error is that of the best guess, which abstaining does not change.
        return left if self.decision.rule == "abstain" else left / self.decision.candidates

    @property
    def _within(self) -> Guarantee:
        (within,) = (guarantee for guarantee in self.guarantees if guarantee.is_the_error)
        return within

    @functools.cached_property
    def error_bound(self) -> float:
        """The most that the error on new data can be, with probability 1 - `delta`."""
        if self.tolerance is not None:  # In decimals, so that 1 - 0.9 is 0.1.
            return float(1 - decimal.Decimal(repr(self._within.bound)))
        return self.evidence.error_bound(self.spent_delta)

    @property
    def deterministic(self) -> bool:
        """Whether the bound is about one plain network."""
        return self.evidence.predictor == "deterministic"

    @property
    def is_of_predictions(self) -> bool:
        """Whether it was made from a model's predictions alone, so that no model has a hash."""
        return not self.hashes.architecture

    def at_balance(self, shares: Mapping[Any, float]) -> balance.AtBalance:
        """The `error_bound` and the `guarantees` if only the shares of the classes change.

        It needs a bound on each class, as from `Recall()`, and holds at all balances at once.

        Example:
            print(certificate.at_balance({"fraud": 0.01, "fine": 0.99}))

        Args:
            shares: Each class's share of new data. One that is left out does not occur.
        """
        names = (self.interface or {}).get("class_names") or ()
        found = balance.bounds_at(shares, self.guarantees, names, self.classes)
        return balance.AtBalance(dict(shares), *found, self.delta, self.grouped, self.decision)

    @property
    def sampling_delta(self) -> float:
        """The part of `delta` spent on the Monte Carlo term."""
        return self.spent_delta * self.evidence.sampling_share

    @property
    def empirical_error_bound(self) -> float:
        """The most that the error on the sample can be, given that only `draws` were made."""
        return self.evidence.bound_on_sample(self.spent_delta)

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than guessing a class at random."""
        if self.decision.rule in ("threshold", "least_cost"):  # These accept errors on purpose.
            return False
        return self._stated_bounds()[0] >= self.evidence.guessing(self.classes)

    def shortfall(self) -> tuple[float, ...]:
        """Sorts certificates for one question, the best first: by targets met, then by bounds."""
        missed = [
            abs(g.bound - g.target) for g in self.guarantees if g.target and not g.meets(g.target)
        ]
        if self.tolerance is not None:
            return (sum(missed), self.tolerance, self.error_bound)
        # A target is met however well it is met, so it is the other bounds that tell.
        asked = [g for g in self.guarantees if not g.is_a_slice]
        free = [g for g in asked if g.target is None] or asked
        losses = (1 - g.bound if g.at_least else g.bound / (g.scale or 1) for g in free)
        return (sum(missed), sum(losses), self.error_bound)

    def claim(self) -> str:
        """The guarantee in words, with the bound rounded up."""
        claimed = self.evidence.claim(self.spent_delta)
        if self.tolerance is not None:
            claimed = (
                f"this model misses by more than {self.tolerance:.15g} on at most "
                f"{statement.percent_up(self.error_bound)} of new examples"
            )
        given = self.is_of_predictions and "for the model that made these predictions"
        sentences = [
            f"With probability at least {statement.confidence(self.delta)}, {claimed}.",
            _OVER_GROUPS if self.grouped else "",
            f"That holds {given or self.evidence.scope()}.",
            str(self.decision),
        ]
        return " ".join(filter(None, sentences))

    def about_grouped_guarantees(self) -> str:
        """With groups, what the shares in the `guarantees` are shares of."""
        text = (
            "Each is a mean over the new groups that have any example of its kind. All groups "
            "weigh the same, so the figure for their pooled examples may be worse."
        )
        rates = (rate for guarantee in self.guarantees for rate in guarantee.rates)
        if not self.evidence.is_held_out and any(rate.selected for rate in rates):
            text += (
                " A precision, or an error on the answers, is for a random row of a random group."
            )
        return text

    def remark(self, guarantee: Guarantee) -> str:
        """What was observed for one of the `guarantees`, and any advice."""
        return guarantee.remark("groups" if self.grouped else "examples", self.with_bound)

    def figures(self) -> dict[str, str]:
        """What the bound follows from, in words."""
        rows = {"Groups counted" if self.grouped else "Examples counted": f"{self.sample_size:,}"}
        if self.forfeits:
            rows["Copies"] = (
                f"{self.forfeits:,} of the training side's examples, counted as mistakes"
            )
        if self.delta_share < 1:
            rows["Share of delta"] = (
                f"{self.delta_share:.3g}; the rest is for other methods or attempts"
            )
        if self.decision.candidates > 1:
            rows["Threshold"] = f"Chosen among {self.decision.candidates:,}, and paid for"
        return rows | self.evidence.figures(self.spent_delta)

    def vacuous_warning(self) -> str:
        """Says that the bound is useless, and which term made it so."""
        if self.tolerance is not None:
            return "The bound is vacuous. Allow a larger tolerance, or use more examples."
        return (
            f"The bound is vacuous: guessing among {self.classes} classes errs "
            f"{1 - 1 / self.classes:.1%} of the time. Likely cause: "
            f"{self.evidence.why_vacuous(self.spent_delta, self.classes)}"
        )

    def baseline_warnings(self, class_counts: Sequence[int]) -> list[str]:
        """Says if the bound is useless in a way that its statement does not already point out."""
        if not class_counts or self.decision.rule != "largest":  # It aims at another measure.
            return []
        rival = commonest_class(np.divide(class_counts, sum(class_counts)), "these examples")
        if self.error_bound < rival.score or self.vacuous:
            return []
        warning = (
            f"The bound of {statement.percent_up(self.error_bound)} is no better than "
            f"{rival.words}. It takes more examples, or more telling features, to show that the "
            "model is of use."
        )
        return [warning]

    def __str__(self) -> str:
        paragraphs = [statement.wrap(self.claim())]
        listed = [
            statement.wrap(f"{guarantee} {self.remark(guarantee)}", "  - ")
            for guarantee in self.guarantees
            if not guarantee.is_the_error
        ]
        if listed:
            paragraphs.append("\n".join(["With that probability, all of these hold too:", *listed]))
            if self.grouped:
                paragraphs.append(statement.wrap(self.about_grouped_guarantees()))
        if self.vacuous:
            paragraphs.append(statement.wrap(self.vacuous_warning()))
        paragraphs.append("\n".join(f"  {name:<18}{text}" for name, text in self.figures().items()))
        if self.holdout_bound is not None and self.kl_by_layer:
            paragraphs.append(statement.wrap(statement.comparison(self.holdout_bound)))
        assumed = [statement.wrap(text, "  - ") for text in self.assumptions]
        return "\n\n".join([*paragraphs, "\n".join(["This assumes that:", *assumed])])

    def to_json(self) -> str:
        """Returns the evidence and the bound, in the oldest format that can hold them."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        del own["evidence"]
        is_plain = self.delta_share == 1 and not (self.grouped or self.guarantees)
        record = {
            "format_version": self.evidence.format_version if is_plain else 2,
            f"{self.evidence.bounded}_bound": self._stated_bounds()[0],
            **self.evidence.flat_fields(),
            **own,
        }
        record["kl_by_layer"] = dict(self.kl_by_layer)
        record["hashes"], record["decision"] = vars(self.hashes), vars(self.decision)
        record["guarantees"] = [guarantee.to_config() for guarantee in self.guarantees]
        return json.dumps(record, indent=2, allow_nan=False) + "\n"

    def _stated_bounds(self) -> list[float]:
        first = (
            self.evidence.bound(self.spent_delta) if self.tolerance is None else self.error_bound
        )
        return [first, *(guarantee.bound for guarantee in self.guarantees)]

    @classmethod
    def from_json(cls, text: str | bytes) -> Certificate:
        """Reads a certificate, and checks that its bound follows from its evidence.

        Raises:
            CertificationError: It is damaged, inconsistent or from a newer format.
        """
        try:
            certificate, all_stated = _parse(json.loads(text))
            all_derived = certificate._stated_bounds()
        except CertificationError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise CertificationError(
                f"The certificate is damaged ({cause}). Restore it, or certify the model again."
            ) from error
        for stated, derived in zip(all_stated, all_derived, strict=True):
            # Another maths library may differ in the last digits.
            if not math.isclose(stated, derived, rel_tol=1e-11, abs_tol=1e-12):
                raise CertificationError(
                    f"The certificate states a bound of {stated:.6g}, but its evidence gives "
                    f"{derived:.6g}. It was edited: restore it, or certify again."
                )
        return certificate


class LinearNllCertificate(Certificate):
    """With probability 1 - `delta`, the expected NLL on new data is at most `loss_bound`.

    Example:
        certificate = certify_linear_nll(model, x, y, radius=1.0, outside="project")
        print(certificate.loss_bound, model.predict(certificate.project(x_new)))
    """

    evidence: alquier.Alquier
    empirical_loss: float
    prior_stddev: float
    parameters: int
    radius: float
    projected: bool
    use_bias: bool

    @property
    def loss_bound(self) -> float:
        """The most that the expected NLL on new data can be, in nats."""
        return self.evidence.bound(self.spent_delta)

    @property
    def lam(self) -> float:
        """The lambda that gives the smallest bound."""
        return self.evidence.best_lambda(self.spent_delta)[0]

    def project(self, x: NDArray[np.floating]) -> NDArray[np.float64]:
        """Shortens each input that is longer than the radius. Predict on the result."""
        return alquier.project(x, self.radius)


def certificate_class(evidence: Evidence) -> type[Certificate]:
    """The class that holds this evidence."""
    return LinearNllCertificate if isinstance(evidence, alquier.Alquier) else Certificate


def _parse(stored: Mapping[str, Any]) -> tuple[Certificate, list[float]]:
    """A stored certificate, and the bounds that it states."""
    check_format_version(stored, "certificate", FORMAT_VERSION)
    record: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()
    }
    record["kl_by_layer"] = tuple(record.get("kl_by_layer", {}).items())
    evidence = _parse_evidence(record)
    guarantees = tuple(
        measures.guarantee_named(config["measure"]).from_config(config)
        for config in record.get("guarantees", ())
    )
    stated = [record[f"{evidence.bounded}_bound"], *(guarantee.bound for guarantee in guarantees)]
    record |= {
        "evidence": evidence,
        "guarantees": guarantees,
        "assumptions": tuple(record["assumptions"]),
        "decision": Decision(**record.get("decision", {})),
        "hashes": Hashes(**record["hashes"]),
    }
    own = {f.name: record[f.name] for f in dataclasses.fields(Certificate) if f.name in record}
    return certificate_class(evidence)(**own), [float(bound) for bound in stated]


def _parse_evidence(record: Mapping[str, Any]) -> Evidence:
    theorem = theorems.theorem_named(record.get("theorem", unnamed_theorem(record)))
    evidence = theorem.from_flat_fields(record)
    terms = {field.name for other in theorems.THEOREMS for field in dataclasses.fields(other)}
    unused = {name: value for name, value in record.items() if name not in evidence.flat_fields()}
    foreign = terms.intersection(from_stored_names(unused))
    if foreign:
        raise ValueError(f"The theorem {theorem.theorem!r} has no field {min(foreign)!r}.")
    return evidence
