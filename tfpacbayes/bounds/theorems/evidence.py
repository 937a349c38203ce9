"""What a theorem is: a record of evidence, how its terms are measured, and the bound they give.

A theorem measures its own terms, through `ModelTerms` and a `Rate`, so it needs no TensorFlow.
`certify` calls those methods to make the evidence, and `verify` calls them again to check it.
"""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.outcomes import Labels, Rate, from_stored_names, to_stored_names
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.checks import check_count
from tfpacbayes.errors import CertificationError

MIN_SAMPLE_SIZE = 8  # Maurer's theorem starts here.
ROUND_UP = 1 + 2.0**-48  # Covers the few roundings in one formula.

Terms = dict[str, Any]  # Some fields of a theorem's evidence, by name.
Batches = Iterable[tuple[NDArray[np.float32], Labels]]

# Programs may read these of any certificate, so they have a value where a theorem has no such term.
_ABSENT_TERMS = {
    "kl": 0.0,
    "kl_by_layer": (),
    "votes": 1,
    "tries": 1,
    "draw_seed": None,
    "empirical_error": None,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    """All that is settled before the first prediction. A certificate stores it, by these names.

    Attributes:
        candidates: The declared number of designs that the model was chosen from.
        prior_fixed: Whether the prior's scales were declared to be fixed in advance.
        natural_duplicates: Whether equal examples were declared to be independent.
        grouped: Whether groups are counted, and not rows.
        training_copies: How many of the examples equal one that the prior has seen.
        votes: If above 1, each prediction is the vote of so many draws.
        draw_seed: If given, the predictor is the one network that this seed draws.
        tries: The number of such networks that it is the best of.
        radius: A declared limit on the norm of an input.
        projected: Whether the predictor shortens longer inputs to that radius.
    """

    candidates: int = 1
    prior_fixed: bool = False
    natural_duplicates: bool = False
    grouped: bool = False
    training_copies: int = 0
    votes: int = 1
    draw_seed: int | None = None
    tries: int = 1
    radius: float = math.inf
    projected: bool = False


class LinearModel(NamedTuple):
    """The posterior of one dense layer, its kernel and then any bias, and its zero-mean prior."""

    means: list[NDArray[np.float64]]
    stddevs: list[NDArray[np.float64]]
    prior_stddev: float


class ModelTerms:
    """What a theorem may ask of the certified model.

    Each `Predictor` of `certification` is one, and answers those questions that apply to it.
    """

    @property
    def unseen_rows(self) -> int:
        """If the sample was split to learn the prior: how many rows were left for certifying."""
        return 0

    def kl_by_layer(self) -> dict[str, float]:
        """Each Bayesian layer's KL(posterior || prior), rounded up."""
        raise _does_not_apply("a posterior")

    def log_ratio_by_layer(self) -> dict[str, float]:
        """For the network w from `Setup.draw_seed`: each layer's log Q(w)/P(w), rounded up."""
        raise _does_not_apply("the seed of one draw")

    def price_of_the_prior(self, setup: Setup) -> float:
        """The log of the number of priors that the examples could have chosen among."""
        raise _does_not_apply("a prior")

    def linear_model(self) -> LinearModel:
        """Its one layer. Any other network is refused."""
        raise _does_not_apply("one linear layer")


def _does_not_apply(needed: str) -> CertificationError:
    return CertificationError(f"This theorem needs {needed}, and the certified model has none.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence(abc.ABC):
    """What was measured of one model on one sample. A subclass derives its theorem's bound.

    Attributes:
        sample_size: The number of distinct examples that the prior never saw.
        selection_nats: The price of the choices that were made with those examples.
    """

    theorem: ClassVar[str]  # The name under which it is stored.
    format_version: ClassVar[int] = 2  # The first format that can hold it.
    bounded: ClassVar[str] = "error"  # Or "loss", for one that is no share of mistakes.
    sampling_share: ClassVar[float] = 0.0  # The share of delta that pays for random measuring.
    is_held_out: ClassVar[bool] = False  # Whether the predictor was fixed before the sample.

    sample_size: int
    selection_nats: float

    def __post_init__(self) -> None:
        check_count("sample_size", self.sample_size, minimum=MIN_SAMPLE_SIZE)
        if not 0 <= self.selection_nats < math.inf:
            raise ValueError(f"Expected finite selection_nats >= 0, got {self.selection_nats}.")

    # Measuring. Each field comes from one of the first three methods.

    @classmethod
    @abc.abstractmethod
    def model_terms(cls, model: ModelTerms, setup: Setup) -> Terms:
        """The fields that need no examples. `export`, `load` and `verify` compute them again."""

    @classmethod
    def error_terms(cls, error: Rate) -> Terms:
        """The fields that follow from the predictor's mistakes on the counted examples."""
        return {
            "sample_size": int(error.count),
            "empirical_error": error.pessimistic_mean,
            "training_copies": error.training_copies,
        }

    @classmethod
    def loss_terms(cls, model: ModelTerms, setup: Setup, examples: Batches, size: int) -> Terms:
        """If it bounds a "loss", in their place: upper bounds on that, for `size` examples."""
        raise NotImplementedError

    @classmethod
    def measure_model(cls, model: ModelTerms, setup: Setup) -> Callable[[Rate], Evidence]:
        """Measures the model's terms, and returns the evidence as a function of its error."""
        terms = cls.model_terms(model, setup)
        return lambda error: cls(**terms, **cls.error_terms(error))

    # The bound.

    @abc.abstractmethod
    def bound(self, delta: float) -> float:
        """The most that the loss on new data can be, with probability 1 - `delta`."""

    @abc.abstractmethod
    def bound_on_sample(self, delta: float) -> float:
        """The most that the loss on the sample can be."""

    def error_bound(self, delta: float) -> float:
        """What `bound` implies about the error."""
        return self.bound(delta)

    def rate_bound(self, rate: Rate, delta: float) -> float:
        """Like `bound`, for another loss of the same predictor, on a part of the same sample."""
        return 1.0

    def mean_bound(self, rates: Sequence[Rate], delta: float) -> float:
        """Likewise for the mean of several rates, on separate rows without training copies."""
        return 1.0

    def guessing(self, classes: int) -> float:
        """The loss of guessing a class at random. A regression has no classes."""
        return 1 - 1 / classes if classes else 1.0

    # In words.

    @property
    @abc.abstractmethod
    def predictor(self) -> str:
        """What the bound is about: "randomised", "majority_vote" or "deterministic"."""

    def claim(self, delta: float) -> str:
        """Ends the sentence "With probability at least 95%, ..."."""
        return f"this model's error on new data is at most {percent_up(self.bound(delta))}"

    @abc.abstractmethod
    def scope(self) -> str:
        """Ends the sentence "That holds ..."."""

    @abc.abstractmethod
    def figures(self, delta: float) -> dict[str, str]:
        """The evidence in words, by name."""

    @abc.abstractmethod
    def why_vacuous(self, delta: float, classes: int) -> str:
        """The likely cause of a bound that is no better than guessing, and the remedy."""

    # As the flat fields of certificate.json, which are also a certificate's attributes.

    def flat_fields(self) -> Terms:
        """Its own fields, and those that every certificate shows."""
        shown = {"theorem": self.theorem, "predictor": self.predictor, "training_copies": 0}
        return to_stored_names({**shown, "draws": self.sample_size, **_ABSENT_TERMS, **vars(self)})

    @classmethod
    def from_flat_fields(cls, stored: Mapping[str, Any]) -> Evidence:
        """Undoes `flat_fields`, and raises ValueError if they contradict each other."""
        given, own = from_stored_names(stored), {field.name for field in dataclasses.fields(cls)}
        evidence = cls(**{name: value for name, value in given.items() if name in own})
        for name, derived in evidence.flat_fields().items():
            if stored.get(name, derived) != derived:
                raise ValueError(f"This evidence gives {name}={derived!r}, not {stored[name]!r}.")
        return evidence
