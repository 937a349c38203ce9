"""A true bound on the unbounded negative log-likelihood (NLL) of a linear classifier.

It is Alquier's theorem with Corollary 1 of Adi et al. (2020) repaired. For inputs of norm at most
r, the NLL lies within L r |W| of its value at W = 0, with L = sqrt(2). By Hoeffding's lemma and a
Gaussian integral, a zero-mean prior of scale s over d weights then has

    C(lambda, p) <= -(d / 2) log(1 - t),    t = (lambda L r s)^2 / n < 1.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.theorems.evidence import (
    Batches,
    Evidence,
    LinearModel,
    ModelTerms,
    Setup,
    Terms,
)
from tfpacbayes.checks import check_count
from tfpacbayes.errors import CertificationError

# Inputs that were normalised in float32 miss their radius slightly, so the bound allows for that.
RADIUS_SLACK = 1 + 1e-5
_LIPSCHITZ = math.sqrt(2)
_ROUND_UP = 1 + 1e-9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Alquier(Evidence):
    """The evidence about a linear model's expected NLL.

    Attributes:
        empirical_loss: An upper bound, in closed form, on the expected NLL on the sample.
        kl: KL(posterior || prior) in nats.
        prior_stddev: The scale of the zero-mean prior.
        parameters: The number of weights and biases.
        radius: The declared limit on the norm of an input.
        projected: Whether the bound is about inputs that `project` has shortened to the radius.
        use_bias: Whether a bias adds a constant feature to each input.
    """

    theorem = "alquier"
    bounded = "loss"

    empirical_loss: float
    kl: float
    prior_stddev: float
    parameters: int
    radius: float
    projected: bool
    use_bias: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("parameters", self.parameters, minimum=1)
        for name in ("empirical_loss", "kl", "prior_stddev", "radius"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"Expected a finite {name} >= 0, got {getattr(self, name)}.")
        if not (self.prior_stddev and self.radius):
            raise ValueError("Expected a positive prior_stddev and radius.")

    @classmethod
    def model_terms(cls, model: ModelTerms, setup: Setup) -> Terms:
        linear = model.linear_model()
        return {
            "kl": math.fsum(model.kl_by_layer().values()),
            # One scale is the prior's, and the other fixes lambda.
            "selection_nats": lattice.selection_nats(scales=2, candidates=setup.candidates),
            "prior_stddev": linear.prior_stddev,
            "parameters": sum(mean.size for mean in linear.means),
            "use_bias": len(linear.means) == 2,
            "radius": setup.radius,
            "projected": setup.projected,
        }

    @classmethod
    def loss_terms(cls, model: ModelTerms, setup: Setup, examples: Batches, size: int) -> Terms:
        linear, total = model.linear_model(), 0.0
        for x, y in examples:
            rows = x.reshape(len(x), -1).astype(np.float64)
            longest = np.linalg.norm(rows, axis=1).max()
            if setup.projected:
                rows = project(rows, setup.radius)
            elif longest > setup.radius * RADIUS_SLACK:
                raise CertificationError(
                    f"An input has norm {longest:.6g}, outside the declared radius "
                    f"{setup.radius:g}. Pass outside='project', or declare a radius that every "
                    "possible input respects."
                )
            total += float(_expected_nll_bound(*_logits(rows, linear), y).sum())
        return {"empirical_loss": total / size}

    @property
    def predictor(self) -> str:
        return "randomised"

    def best_lambda(self, delta: float) -> tuple[float, float]:
        """Among those whose t is on the lattice, the lambda with the smallest gap, and that gap."""
        t = lattice.points_below_one()
        norm = math.hypot(self.radius * RADIUS_SLACK, self.use_bias)
        lam = np.sqrt(t * self.sample_size) / (_LIPSCHITZ * norm * self.prior_stddev)
        complexity = -self.parameters / 2 * np.log1p(-t)
        gaps = (self.kl + self.selection_nats - math.log(delta) + complexity) / lam
        return float(lam[gaps.argmin()]), float(gaps.min())

    def bound_on_sample(self, delta: float) -> float:
        return self.empirical_loss

    def bound(self, delta: float) -> float:
        _, gap = self.best_lambda(delta)
        return (self.empirical_loss + gap) * _ROUND_UP

    def error_bound(self, delta: float) -> float:
        """A mistake gives the right class at most a half, and so has an NLL of at least log 2."""
        return min(1.0, self.bound(delta) / math.log(2) * _ROUND_UP)

    def guessing(self, classes: int) -> float:
        return math.log(classes)

    def claim(self, delta: float) -> str:
        inputs = "projected to a norm of" if self.projected else "with a norm of"
        return (
            f"this linear model's expected negative log-likelihood on new data {inputs} at most "
            f"{self.radius:g} is at most {_nats_up(self.bound(delta))}"
        )

    def scope(self) -> str:
        return "when each prediction draws fresh weights from the posterior"

    def figures(self, delta: float) -> dict[str, str]:
        return {
            "Observed loss": f"at most {_nats_up(self.empirical_loss)}",
            "KL divergence": f"{self.kl:,.1f} nats",
            "Selection cost": f"{self.selection_nats:,.1f} nats",
            "Theorem": f"Alquier's, with lambda = {self.best_lambda(delta)[0]:.4g}",
        }

    def why_vacuous(self, delta: float, classes: int) -> str:
        return (
            "it grows with the radius, the prior's scale and the number of weights, and shrinks "
            "with the square root of the number of examples."
        )


def project(x: NDArray[np.floating], radius: float) -> NDArray[np.float64]:
    """The nearest point to each input in the ball of this radius."""
    rows = np.asarray(x, np.float64)
    if rows.ndim < 2:
        raise ValueError(f"Expected a batch with one input in each row, got shape {rows.shape}.")
    norms = np.sqrt(np.sum(rows**2, axis=tuple(range(1, rows.ndim)), keepdims=True))
    return np.asarray(rows * radius / np.maximum(norms, radius))


def _logits(
    rows: NDArray[np.float64], linear: LinearModel
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the variance of each class's logit."""
    (kernel, *biases), (kernel_stddev, *bias_stddevs), _ = linear
    means = rows @ kernel + sum(biases)
    variances = rows**2 @ kernel_stddev**2 + sum(stddev**2 for stddev in bias_stddevs)
    # A single unit is the logit of class 1 against a constant zero.
    padding = ((0, 0), (int(means.shape[1] == 1), 0))
    return np.pad(means, padding), np.pad(variances, padding)


def _expected_nll_bound(
    means: NDArray[np.float64], variances: NDArray[np.float64], labels: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Bounds each example's expected NLL under independent Gaussian logits, by Jensen."""
    own = np.arange(len(labels)), labels
    exponents = means - means[own][:, None] + (variances + variances[own][:, None]) / 2
    exponents[own] = 0
    return np.asarray(np.logaddexp.reduce(exponents, axis=1))


def _nats_up(nats: float) -> str:
    return f"{math.ceil(nats * 1e4) / 1e4:.4f} nats"
