"""Estimates of the complexity term C(lambda, p): plain data, and never certificates.

Beside the record are the two things that need no network: the closed form for a linear model,
and the sub-gamma curve that lies above some estimates.
"""

from __future__ import annotations

import dataclasses
import json
import math
import numbers
from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize_scalar

from tfpacbayes.checks import check_count

FORMAT_VERSION = 1

_KIND = "complexity_estimate"
_LARGEST = 1e50  # Products of a few such numbers stay inside float64.

# Each method's title, and the reason why its value guarantees nothing.
_METHODS = {
    "direct": (
        "the definition, eq. 2",
        "The examples stand in for their distribution, and rare prior draws are missed.",
    ),
    "theorem_2": (
        "Theorem 2 as printed",
        "The theorem omits the variation between classes, so the true C can be larger.",
    ),
    "theorem_2_repaired": (
        "Theorem 2, repaired",
        "It assumes Gaussian classes, and it describes typical prior draws only.",
    ),
    "corollary_1": (
        "Corollary 1 as printed, eq. 18",
        "The corollary omits the variation between classes, so the true C can be larger.",
    ),
    "corollary_1_exact": (
        "Corollary 1, eq. 17 integrated exactly",
        "The corollary omits the variation between classes, so the true C can be larger.",
    ),
    "corollary_2": (
        "Corollary 2, eq. 19",
        "It omits the variation between classes, and it describes typical prior draws only.",
    ),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ComplexityEstimate:
    """An estimate of C(lambda, p) = log E exp(lambda (true loss - training loss)).

    Use it to compare architectures and prior scales. It guarantees nothing about any model.

    Example:
        estimate = draw_from_prior(net, x, y, prior=Gaussian(0.1)).direct(lam=100)
        print(estimate.value, estimate.standard_error)

    Attributes:
        method: "direct", "theorem_2", "theorem_2_repaired", "corollary_1", "corollary_1_exact"
            or "corollary_2".
        value: In nats. Infinite where the formula diverges or exceeds float64; never NaN.
        lam: The lambda of Alquier's theorem.
        sample_size: The size m of the training set.
        prior: The prior, in words.
        loss: The loss, such as "nll" or "hinge".
        draws: The number of prior draws; 0 for a closed form.
        standard_error: Jackknife, over the prior draws only.
        dominated: Whether one draw carries most of the mean. More draws then tend to raise the
            value, and the standard error is unreliable.
    """

    method: str
    value: float
    lam: float
    sample_size: int
    prior: str
    loss: str
    draws: int = 0
    standard_error: float = 0.0
    dominated: bool = False

    def __post_init__(self) -> None:
        for name, kind in (("method", str), ("prior", str), ("loss", str), ("dominated", bool)):
            if not isinstance(getattr(self, name), kind):
                raise self._invalid(name, f"a {kind.__name__}")
        if self.method not in _METHODS:
            raise self._invalid("method", f"one of {', '.join(_METHODS)}")
        for name in ("value", "standard_error", "lam"):
            number = getattr(self, name)
            real = isinstance(number, numbers.Real) and not isinstance(number, bool)
            if not (real and number >= 0):
                raise self._invalid(name, "a number that is not negative")
            object.__setattr__(self, name, float(number))
        if not 0 < self.lam < math.inf:
            raise self._invalid("lam", "positive and finite")
        for name, least in (("sample_size", 1), ("draws", 0)):
            check_count(name, getattr(self, name), minimum=least)
            object.__setattr__(self, name, int(getattr(self, name)))

    def _invalid(self, name: str, expected: str) -> ValueError:
        return ValueError(f"Expected {name} to be {expected}, received {getattr(self, name)!r}.")

    def __str__(self) -> str:
        title, caveat = _METHODS[self.method]
        if math.isinf(self.value):
            reason = "it exceeds float64" if self.draws else "its integral diverges at this lambda"
            value = f"infinite ({reason})"
        elif self.draws:
            value = f"{self.value:.4g} +/- {self.standard_error:.2g} nats"
        else:
            value = f"{self.value:.4g} nats"
        source = f"{self.draws:,} prior draws" if self.draws else "closed form"
        lines = [
            f"Estimate of C(lambda, p), not a certificate: {value}",
            f"  Method: {title} (Adi et al. 2020), {source}",
            f"  Setting: lambda = {self.lam:.6g}, m = {self.sample_size:,}, {self.loss} loss",
            f"  Prior: {self.prior}",
            f"  Caveat: {caveat}",
        ]
        if self.dominated:
            lines.append("  Warning: one draw dominates, so more draws tend to raise the value.")
        return "\n".join(lines)

    def to_json(self) -> str:
        """Strict JSON, in which an infinite number is the string "inf"."""
        fields = {k: "inf" if v == math.inf else v for k, v in dataclasses.asdict(self).items()}
        record = {"format_version": FORMAT_VERSION, "kind": _KIND, **fields}
        return json.dumps(record, indent=2, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> ComplexityEstimate:
        """Reads what `to_json` wrote, and raises ValueError for anything else."""
        try:
            record = json.loads(text)
        except ValueError as error:
            raise ValueError(f"Expected the JSON of a complexity estimate: {error}.") from error
        if not isinstance(record, dict) or record.get("kind") != _KIND:
            raise ValueError(f'Expected a JSON object with "kind": "{_KIND}", as to_json writes.')
        if record.get("format_version") != FORMAT_VERSION:
            raise ValueError(
                f"Expected format_version {FORMAT_VERSION}, received "
                f"{record.get('format_version')!r}. A newer file needs a newer tfpacbayes."
            )
        names = [field.name for field in dataclasses.fields(cls)]
        missing = [name for name in names if name not in record]
        if missing:
            raise ValueError(f"The estimate lacks {', '.join(missing)}: compute it again.")
        for name in ("value", "standard_error"):
            if record[name] == "inf":
                record[name] = math.inf
        return cls(**{name: record[name] for name in names})


def check_positive(name: str, value: object) -> float:
    """Returns `value` as a float, or raises ValueError."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"Expected {name} to be a positive number, received {value!r}.")
    if not 0 < float(value) <= _LARGEST:
        raise ValueError(f"Expected {name} above 0 and at most {_LARGEST:g}, received {value!r}.")
    return float(value)


def corollary_1(
    lam: float,
    *,
    sample_size: int,
    stddev: float,
    classes: int,
    features: int,
    lipschitz: float = math.sqrt(2),
    exact: bool = False,
) -> ComplexityEstimate:
    """The paper's expression for a linear model under the prior N(0, stddev^2).

    With u = (lam lipschitz stddev)^2 / sample_size, eq. 18 is -classes features log(1 - 8u), and
    eq. 17 integrates exactly to -(classes features / 2) log(1 - 4u). Each is infinite once its
    logarithm has no value. Both omit the variation between classes, so the true C can be larger.

    Example:
        print(corollary_1(100, sample_size=60_000, stddev=0.1, classes=10, features=784))

    Args:
        lam: The lambda of Alquier's theorem.
        sample_size: The size m of the training set.
        stddev: The prior's standard deviation.
        classes: The number of logits.
        features: The number of inputs.
        lipschitz: The loss's Lipschitz constant in the logits. The default fits NLL and hinge.
        exact: Integrate eq. 17 exactly, instead of using eq. 18 as printed.
    """
    lam, stddev = check_positive("lam", lam), check_positive("stddev", stddev)
    lipschitz = check_positive("lipschitz", lipschitz)
    check_count("classes", classes, minimum=2)
    check_count("features", features, minimum=1)
    check_count("sample_size", sample_size, minimum=1)
    weights, u = classes * features, (lam * lipschitz * stddev) ** 2 / sample_size
    power, load = (weights / 2, 4 * u) if exact else (weights, 8 * u)
    return ComplexityEstimate(
        method="corollary_1_exact" if exact else "corollary_1",
        value=-power * math.log1p(-load) if load < 1 else math.inf,
        lam=lam,
        sample_size=sample_size,
        prior=f"Gaussian(stddev={stddev!r}) around zero",
        loss=f"{lipschitz:.4g}-Lipschitz",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SubGammaFit:
    """A fitted curve; call it with a lambda. Such a curve always exists, so it proves nothing.

    Attributes:
        v: The variance factor.
        c: The scale. The curve ends at lambda = 1 / c.
        slack: The largest ratio of the curve to a positive estimate; 1 is a perfect fit.
    """

    v: float
    c: float
    slack: float

    def __call__(self, lam: float) -> float:
        lam = check_positive("lam", lam)
        if lam * self.c >= 1:
            raise ValueError(f"The curve needs lam below 1/c = {1 / self.c:g}, received {lam:g}.")
        return lam**2 * self.v / (2 * (1 - lam * self.c))


def fit_sub_gamma(estimates: Iterable[ComplexityEstimate]) -> SubGammaFit:
    """Of the sub-gamma curves on or above all `estimates`, returns the one with the least slack.

    Example:
        curve = fit_sub_gamma([draws.direct(lam) for lam in (1, 10, 100)])
        print(curve.v, curve.c, curve(50))

    Args:
        estimates: One method's finite estimates for one prior, at two or more values of lambda.
    """
    points = list(estimates)
    if not all(isinstance(point, ComplexityEstimate) for point in points):
        raise TypeError("Expected ComplexityEstimates, such as [draws.direct(x) for x in lams].")
    if len({point.lam for point in points}) < 2:
        raise ValueError("A fit of v and c needs estimates at two or more values of lam.")
    if len({(p.method, p.prior, p.loss, p.sample_size) for p in points}) > 1:
        raise ValueError(
            "The estimates differ in method, prior, loss or sample size. Fit each alone."
        )
    infinite = [point.lam for point in points if math.isinf(point.value)]
    if infinite:
        raise ValueError(
            f"The estimate at lam = {min(infinite):g} is infinite. Fit below that lam."
        )
    largest = max(point.lam for point in points)
    lams, values = np.array([(p.lam, p.value) for p in points if p.value > 0]).reshape(-1, 2).T
    if not len(values):
        return SubGammaFit(v=0.0, c=0.0, slack=1.0)

    def scale(z: float) -> float:
        # z = -log(1 - c * largest) resolves a pole just beyond the last lambda.
        return -math.expm1(-z) / largest

    def log_needed_v(z: float) -> np.ndarray:
        return np.asarray(np.log(values) - 2 * np.log(lams) + np.log(2 * (1 - lams * scale(z))))

    def log_slack(z: float) -> float:
        return float(np.ptp(log_needed_v(z)))

    # The slack is quasi-convex in c, so a local minimum is the global one.
    found = minimize_scalar(log_slack, bounds=(0, 25), method="bounded", options={"xatol": 1e-10})
    z = found.x if found.fun < log_slack(0) - 1e-9 else 0.0
    with np.errstate(over="ignore"):
        v, slack = np.exp([log_needed_v(z).max(), log_slack(z)])
    return SubGammaFit(v=float(v), c=scale(z), slack=float(slack))
