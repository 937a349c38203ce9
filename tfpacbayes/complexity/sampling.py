"""Measures a network's losses and input gradients under draws from a prior."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tfpacbayes.bounds.priors import Gaussian, Prior, check_prior
from tfpacbayes.checks import check_count
from tfpacbayes.complexity import curves
from tfpacbayes.complexity.draws import Draw, PriorDraws
from tfpacbayes.complexity.gradient_norms import Probe, check_inputs, class_numbers, restoring
from tfpacbayes.complexity.weights import DrawnNetwork
from tfpacbayes.graph.either_keras import KerasModel

_CALIBRATION_EXAMPLES = 256


def draw_from_prior(
    net: KerasModel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    prior: Prior | None = None,
    draws: int = 50,
    sample_size: int | None = None,
    loss: str = "nll",
    centered: bool = False,
    repaired: bool = True,
    batch_size: int = 256,
    seed: int = 0,
) -> PriorDraws:
    """Draws the weights of `net` from `prior`, and keeps what the estimates of C need.

    The network holds the draws while this runs, and has its own weights back afterwards. Frozen
    layers, and the scale and shift of normalisation layers, are not drawn. Batch normalisation
    takes its statistics from 256 of the examples after each draw.

    Example:
        draws = draw_from_prior(net, x[:2000], y[:2000], prior=Gaussian(0.1), sample_size=len(x))
        print(draws.direct(lam=100))

    Args:
        net: A Keras 3 or tf_keras classifier, as for `squared_gradient_norms`.
        x: An array with one example a row. A few thousand random rows are usually enough.
        y: Integer or one-hot labels.
        prior: Any prior whose scales are given. By default, a Bayesian model's own.
        draws: The number of draws, at least 2.
        sample_size: The size m of the training set, if `x` is only a sample of it.
        loss: "nll" or "hinge".
        centered: Centre `prior` on the weights of `net`, or its posterior's means. By default the
            centre is zero, or that of a Bayesian model's own prior.
        repaired: Also measure what `theorem_2_repaired` needs. For each example, that costs one
            product with a matrix of min(features, class size) by features.
        batch_size: How many examples are in memory at once.
        seed: Fixes the draws. With one seed, more draws extend fewer.
    """
    if prior is not None:
        check_prior(prior)
    sampler = PriorSampler(
        net,
        x,
        y,
        draws=draws,
        sample_size=sample_size,
        loss=loss,
        centered=centered,
        repaired=repaired,
        batch_size=batch_size,
        seed=seed,
    )
    return sampler.run(prior or "prior")


class PriorSampler:
    """Traces a network once, and then measures it under any number of priors."""

    def __init__(
        self,
        net: KerasModel,
        x: ArrayLike,
        y: ArrayLike,
        *,
        draws: int,
        sample_size: int | None,
        seed: int,
        loss: str = "nll",
        centered: bool = False,
        repaired: bool = False,
        batch_size: int = 256,
    ) -> None:
        self.x = x = check_inputs(x)
        self._draws, self._seed = draws, seed
        self._sample_size = len(x) if sample_size is None else sample_size
        check_count("draws", draws, minimum=2)
        check_count("seed", seed, minimum=0)
        check_count("sample_size", self._sample_size, minimum=1)
        self._loss, self._centered, self._repaired = loss, centered, repaired
        self.weights = DrawnNetwork(net)
        self._probe = Probe(self.weights.net, x, loss=loss, batch_size=batch_size, project=repaired)
        y = class_numbers(y, len(x), self._probe.classes)
        rows = np.random.default_rng(seed).permutation(len(x))[:_CALIBRATION_EXAMPLES]
        self.weights.prepare(self._probe.batch(x[rows]), centered=centered)
        # The inputs, labels and covariance factor of each class, or else all examples at once.
        self._groups: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = [(x, y, None)]
        if repaired:
            members = [(x[y == label], y[y == label]) for label in np.unique(y)]
            self._groups = [(xs, ys, _covariance_factor(xs)) for xs, ys in members]

    def run(self, prior: Prior | str) -> PriorDraws:
        """Measures all draws, from a prior or from a Bayesian model's "prior" or "posterior".

        The noise is the same for every prior, which smooths comparisons.
        """
        description, summaries, net = self._describe(prior), [], self.weights.net
        with restoring([*net.trainable_weights, *net.non_trainable_variables]):
            for index in range(self._draws):
                self.weights.draw(prior, np.random.default_rng([self._seed, index, 1]))
                if index == 0:
                    self._probe.check(self.x)
                summaries.append(self._summarise())
        return PriorDraws(
            summaries, sample_size=self._sample_size, prior=description, loss=self._loss
        )

    def _summarise(self) -> Draw:
        groups = [self._probe.measure(*group) for group in self._groups]
        losses = np.concatenate([group.losses for group in groups])
        norms = np.concatenate([group.squared_norms for group in groups])
        class_losses = class_forms = None
        if self._repaired:
            class_losses = np.array([group.losses.mean() for group in groups])
            class_forms = np.array([group.projected_norms.mean() for group in groups])
        nodes = curves.tabulate(losses, norms)
        return Draw(losses.mean(), norms.mean(), nodes, class_losses, class_forms)

    def _describe(self, prior: Prior | str) -> str:
        if isinstance(prior, str):
            if self._centered or not self.weights.is_bayesian:
                raise ValueError(
                    "Only a Bayesian model has a prior of its own, and that has its own centre. "
                    "Pass one, such as prior=Gaussian(0.1)."
                )
            return f"the model's own {prior}"
        name, centre = repr(prior), self.weights.centre_in_words
        if isinstance(prior, Gaussian):
            if prior.zero_mean and centre != "zero":
                raise ValueError(f"zero_mean=True contradicts a centre at {centre}. Drop one.")
            name = f"Gaussian(stddev={prior.stddev})"
        return f"{name} around {centre}"


def _covariance_factor(x: np.ndarray) -> np.ndarray:
    """A matrix F with F'F equal to the covariance of the rows, and no larger than `x` itself."""
    rows = x.reshape(len(x), -1).astype(np.float64)
    rows = (rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    return rows if len(rows) <= rows.shape[1] else np.asarray(np.linalg.qr(rows, mode="r"))
