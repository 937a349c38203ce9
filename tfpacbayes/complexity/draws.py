"""What was measured under prior draws, and the estimates of C(lambda, p) that follow from it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpacbayes.complexity import curves
from tfpacbayes.complexity.estimate import ComplexityEstimate, check_positive


class Draw(NamedTuple):
    """The summary of one draw. Its size does not depend on the examples or the weights."""

    mean_loss: float
    mean_squared_norm: float
    nodes: curves.CurveNodes
    class_losses: np.ndarray | None
    class_forms: np.ndarray | None  # The mean of gradient' Sigma_y gradient in each class.


class PriorDraws:
    """The result of `draw_from_prior`. Each method evaluates any lambda without the network.

    Every estimate has the form log mean_w exp(exponent(w)) over the draws w, and warns with
    `DominantDrawWarning` when one draw carries most of that mean. Below, m is `sample_size`,
    G is the squared input-gradient norm, and E averages over the examples. Each method
    takes `lam`, the lambda of Alquier's theorem.

    Example:
        draws = draw_from_prior(net, x, y, prior=Gaussian(0.1))
        print(draws.direct(lam=100))

    Attributes:
        mean_losses: E[loss], for each draw.
        mean_squared_gradient_norms: E[G], for each draw.
        on_average_loss: Corollary 2's b, which is the largest of `mean_losses`.
        sample_size: The size m of the training set that the estimates are about.
    """

    def __init__(self, draws: Sequence[Draw], *, sample_size: int, prior: str, loss: str) -> None:
        self.mean_losses = np.array([draw.mean_loss for draw in draws])
        self.mean_squared_gradient_norms = np.array([draw.mean_squared_norm for draw in draws])
        self.mean_losses.flags.writeable = self.mean_squared_gradient_norms.flags.writeable = False
        self.on_average_loss = float(self.mean_losses.max())
        self.sample_size = sample_size
        self._prior, self._loss = prior, loss
        self._curves = curves.Curves([draw.nodes for draw in draws])
        self._classes = None
        if draws[0].class_forms is not None:
            self._classes = np.array([(draw.class_losses, draw.class_forms) for draw in draws])

    def __repr__(self) -> str:
        return f"<PriorDraws: {len(self.mean_losses)} draws from {self._prior}, {self._loss} loss>"

    def direct(self, lam: float) -> ComplexityEstimate:
        """Eq. 2 through eq. 4: the exponent is lam E[loss] + m log E[exp(-lam loss / m)]."""
        lam, m = check_positive("lam", lam), self.sample_size
        return self._estimate("direct", lam, m * self._curves.cumulant(lam / m))

    def theorem_2(self, lam: float) -> ComplexityEstimate:
        """Eq. 3, whose value can lie below the true C.

        The exponent is 2 lam times the integral of E[G exp(-a loss)] / E[exp(-a loss)] over a from
        0 to lam / m.
        """
        lam = check_positive("lam", lam)
        exponents = 2 * lam * self._curves.integral(lam / self.sample_size)
        return self._estimate("theorem_2", lam, exponents)

    def theorem_2_repaired(self, lam: float) -> ComplexityEstimate:
        """Theorem 2 with the class covariances and the variation between classes.

        The exponent is (lam^2 / m) (V / 2 + R^2 / 8). R is the range of the mean losses l_y of the
        classes, and V = max_y exp(lam l_y / m) E[gradient' Sigma_y gradient | y].
        """
        lam, m = check_positive("lam", lam), self.sample_size
        if self._classes is None:
            raise ValueError(
                "These draws lack the class covariances. Call draw_from_prior with repaired=True."
            )
        losses, forms = self._classes[:, 0], self._classes[:, 1]
        with np.errstate(over="ignore", divide="ignore"):
            v = np.exp((lam / m * losses + np.log(forms)).max(axis=1))
            exponents = (v / 2 + np.ptp(losses, axis=1) ** 2 / 8) * lam / m * lam
        return self._estimate("theorem_2_repaired", lam, exponents)

    def corollary_2(self, lam: float) -> ComplexityEstimate:
        """Eq. 19, for lam <= m: the exponent is 2 lam^2 exp(b) E[G] / m.

        The standard error treats b, `on_average_loss`, as known.
        """
        lam, m = check_positive("lam", lam), self.sample_size
        if lam > m:
            raise ValueError(
                f"Corollary 2 needs lam at most the sample size {m}, received {lam:g}. "
                "Lower lam, or use theorem_2."
            )
        log_factor = math.log(2 / m) + 2 * math.log(lam) + self.on_average_loss
        with np.errstate(over="ignore", divide="ignore"):
            exponents = np.exp(log_factor + np.log(self.mean_squared_gradient_norms))
        return self._estimate("corollary_2", lam, exponents)

    def _estimate(self, method: str, lam: float, exponents: np.ndarray) -> ComplexityEstimate:
        result = log_mean_exp(exponents)
        if result.dominated:
            warnings.warn(
                f"One of {len(exponents)} prior draws dominates the {method} estimate, so more "
                "draws tend to raise it. Lower lam, or narrow the prior.",
                DominantDrawWarning,
                stacklevel=3,
            )
        return ComplexityEstimate(
            method=method,
            lam=lam,
            sample_size=self.sample_size,
            prior=self._prior,
            loss=self._loss,
            draws=len(exponents),
            **result._asdict(),
        )


class DominantDrawWarning(UserWarning):
    """One prior draw carries most of an estimate, so more draws tend to raise it."""


class LogMean(NamedTuple):
    """The value, its jackknife standard error, and whether one term carries most of the mean."""

    value: float
    standard_error: float
    dominated: bool


def log_mean_exp(exponents: np.ndarray) -> LogMean:
    """Summarises at least two exponents, none of them negative, whether tiny or huge."""
    ordered = np.sort(exponents)
    top, draws = float(ordered[-1]), len(ordered)
    if top == math.inf:
        return LogMean(math.inf, math.inf, True)
    # expm1 and log1p keep the digits of exponents far below 1.
    excess = np.expm1(ordered - top)
    value = top + math.log1p(excess.mean())

    # The delta method would never report more than 1 nat, however far ahead the top draw is.
    without = np.empty(draws)
    without[:-1] = np.log1p((excess.sum() - excess[:-1]) / (draws - 1))
    without[-1] = ordered[-2] - top + math.log1p(np.expm1(ordered[:-1] - ordered[-2]).mean())
    scale = float(np.abs(without).max()) or 1.0
    error = math.sqrt(draws - 1) * float(np.std(without / scale)) * scale

    # Of two draws one always has half, hence the second threshold.
    share = 1 / (draws + excess.sum())
    return LogMean(max(value, 0.0), error, bool(share > max(0.5, 1.5 / draws)))
