"""A true bound on the unbounded negative log-likelihood (NLL) of a linear classifier.

It is Alquier's theorem with Corollary 1 of Adi et al. (2020) repaired. For inputs of norm at most
r, the NLL lies within L r |W| of its value at W = 0, with L = sqrt(2). By Hoeffding's lemma and a
Gaussian integral, a zero-mean prior of scale s over d weights then has

    C(lambda, p) <= -(d / 2) log(1 - t),    t = (lambda L r s)^2 / n < 1.
"""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds import lattice, records, statement
from tfpacbayes.bounds.records import Hashes
from tfpacbayes.checks import check_count, check_delta

FORMAT_VERSION = 1
# Inputs that were normalised in float32 miss their radius slightly, so the bound allows for that.
RADIUS_SLACK = 1 + 1e-5
_LIPSCHITZ = math.sqrt(2)
_ROUND_UP = 1 + 1e-9


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearNllCertificate:
    """With probability at least 1 - `delta`, the expected NLL on new data is at most `loss_bound`.

    Attributes:
        delta: The probability that the bound fails.
        empirical_loss: An upper bound, in closed form, on the expected NLL on the sample.
        kl: KL(posterior || prior) in nats.
        sample_size: The number of distinct examples.
        selection_nats: The price of choosing lambda, the prior's scale and any candidates.
        prior_stddev: The scale of the zero-mean prior.
        parameters: The number of weights and biases.
        radius: The declared limit on the norm of an input.
        projected: Whether the bound is about inputs that `project` has shortened to the radius.
        use_bias: Whether a bias adds a constant feature to each input.
        classes: The number of classes.
        assumptions: What the bound relies on and no program can check.
        hashes: What was certified.
    """

    delta: float
    empirical_loss: float
    kl: float
    sample_size: int
    selection_nats: float
    prior_stddev: float
    parameters: int
    radius: float
    projected: bool
    use_bias: bool
    classes: int
    assumptions: tuple[str, ...]
    hashes: Hashes

    def __post_init__(self) -> None:
        check_delta(self.delta)
        for name in ("sample_size", "parameters", "classes"):
            check_count(name, getattr(self, name), minimum=1)
        for name in ("empirical_loss", "kl", "selection_nats", "prior_stddev", "radius"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"Expected a finite {name} >= 0, got {getattr(self, name)}.")
        if not (self.prior_stddev and self.radius):
            raise ValueError("Expected a positive prior_stddev and radius.")

    @property
    def lam(self) -> float:
        """The lambda that gives the smallest bound, among those whose t is on the lattice."""
        return self._best[1]

    @property
    def loss_bound(self) -> float:
        """The most that the expected NLL on new data can be, in nats."""
        return (self.empirical_loss + self._best[0]) * _ROUND_UP

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than giving all classes the same probability."""
        return self.loss_bound >= math.log(self.classes)

    @functools.cached_property
    def _best(self) -> tuple[float, float]:
        t = lattice.points_below_one()
        norm = math.hypot(self.radius * RADIUS_SLACK, self.use_bias)
        lam = np.sqrt(t * self.sample_size) / (_LIPSCHITZ * norm * self.prior_stddev)
        complexity = -self.parameters / 2 * np.log1p(-t)
        gaps = (self.kl + self.selection_nats - math.log(self.delta) + complexity) / lam
        return float(gaps.min()), float(lam[gaps.argmin()])

    def project(self, x: NDArray[np.floating]) -> NDArray[np.float64]:
        """Shortens each input that is longer than the radius. Predict on the result."""
        return project(x, self.radius)

    def __str__(self) -> str:
        inputs = "projected to a norm of" if self.projected else "with a norm of"
        paragraphs = [
            statement.wrap(
                f"With probability at least {statement.confidence(self.delta)}, this linear "
                f"model's expected negative log-likelihood on new data {inputs} at most "
                f"{self.radius:g} is at most {math.ceil(self.loss_bound * 1e4) / 1e4:.4f} nats. "
                "That holds when each prediction draws fresh weights from the posterior."
            )
        ]
        if self.vacuous:
            paragraphs.append(
                statement.wrap(
                    f"The bound is vacuous: guessing scores {math.log(self.classes):.4f}. "
                    "It grows with the radius, the prior's scale and the number of weights, and "
                    "shrinks with the square root of the number of examples."
                )
            )
        rows = {
            "Examples counted": f"{self.sample_size:,}",
            "Observed loss": f"at most {math.ceil(self.empirical_loss * 1e4) / 1e4:.4f} nats",
            "KL divergence": f"{self.kl:,.1f} nats",
            "Selection cost": f"{self.selection_nats:,.1f} nats",
            "Theorem": f"Alquier's, with lambda = {self.lam:.4g}",
        }
        return "\n\n".join(
            [*paragraphs, statement.table(rows), statement.assumed(self.assumptions)]
        )

    def to_json(self) -> str:
        """Returns the evidence and the bound in the current format."""
        return records.write(self, bound="loss_bound", version=FORMAT_VERSION)

    @classmethod
    def from_json(cls, text: str | bytes) -> LinearNllCertificate:
        """Reads a certificate, and checks that its bound follows from its evidence."""
        return records.read(cls, text, bound="loss_bound", newest=FORMAT_VERSION)


def project(x: NDArray[np.floating], radius: float) -> NDArray[np.float64]:
    """The nearest point to each input in the ball of this radius."""
    rows = np.asarray(x, np.float64)
    if rows.ndim < 2:
        raise ValueError(f"Expected a batch with one input in each row, got shape {rows.shape}.")
    norms = np.sqrt(np.sum(rows**2, axis=tuple(range(1, rows.ndim)), keepdims=True))
    return np.asarray(rows * radius / np.maximum(norms, radius))


def expected_nll_bound(
    means: NDArray[np.float64], variances: NDArray[np.float64], labels: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Bounds each example's expected NLL under independent Gaussian logits, by Jensen."""
    own = np.arange(len(labels)), labels
    exponents = means - means[own][:, None] + (variances + variances[own][:, None]) / 2
    exponents[own] = 0
    return np.asarray(np.logaddexp.reduce(exponents, axis=1))
