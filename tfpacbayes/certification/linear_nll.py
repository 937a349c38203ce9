"""Certifies the negative log-likelihood (NLL) of a linear model."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds import lattice, linear_nll
from tfpacbayes.bounds.linear_nll import LinearNllCertificate
from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.certification.assumptions import linear_nll_assumptions
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.census import take_census
from tfpacbayes.certification.network import Network, RandomTensor
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.errors import CertificationError

_RESHAPING = ("Dropout", "Flatten", "Identity", "Reshape")


def certify_linear_nll(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    radius: float,
    outside: str = "refuse",
    delta: float = 0.05,
    candidates: int = 1,
    natural_duplicates: bool = False,
) -> LinearNllCertificate:
    """Bounds a linear model's expected NLL on new data, although that loss is unbounded.

    Args:
        model: One Dense layer, converted with `prior=Gaussian(stddev, zero_mean=True)`.
        x: The training inputs, or a finite `tf.data.Dataset` of (inputs, labels).
        y: Integer or one-hot labels, unless `x` is a dataset.
        radius: A limit on the Euclidean norm of every input, fixed without looking at the data.
        outside: What to do with a longer input: "refuse" the data, or "project" the input onto
            the ball. After "project", predict on `certificate.project(x)`.
        delta: The probability that the bound fails.
        candidates: As for `certify`; count the radii that the data helped to choose among.
        natural_duplicates: As for `certify`.

    Raises:
        CertificationError: Something cannot be accounted for.
    """
    try:
        check_delta(delta)
        check_count("candidates", candidates, minimum=1)
    except ValueError as error:
        raise CertificationError(str(error)) from None
    if not isinstance(radius, numbers.Real) or not 0 < radius < math.inf:
        raise CertificationError(f"Expected a positive, finite radius, received {radius!r}.")
    if outside not in ("refuse", "project"):
        raise CertificationError(f"Expected outside='refuse' or 'project', received {outside!r}.")
    network = audit(model)
    candidates = int(candidates) * getattr(model, "candidates", 1)
    tensors, prior_stddev = _linear_parts(network)
    sample = network.sample(x, y)
    census = take_census(sample, network.split, natural_duplicates=natural_duplicates)

    total = 0.0
    for inputs, labels in census.batches():
        rows = inputs.reshape(len(inputs), -1).astype(np.float64)
        if outside == "project":
            rows = linear_nll.project(rows, radius)
        elif (norm := np.linalg.norm(rows, axis=1).max()) > radius * linear_nll.RADIUS_SLACK:
            raise CertificationError(
                f"An input has norm {norm:.6g}, outside the declared radius {radius:g}. Pass "
                "outside='project', or declare a radius that every possible input respects."
            )
        total += float(linear_nll.expected_nll_bound(*_logits(rows, tensors), labels).sum())

    return LinearNllCertificate(
        delta=float(delta),
        empirical_loss=total / census.size,
        kl=math.fsum(network.kl_by_layer().values()),
        sample_size=census.size,
        # One scale is the prior's, and the other fixes lambda.
        selection_nats=lattice.selection_nats(scales=2, candidates=candidates),
        prior_stddev=prior_stddev,
        parameters=sum(tensor.offset.size for tensor in tensors),
        radius=float(radius),
        projected=outside == "project",
        use_bias=len(tensors) == 2,
        classes=network.classes,
        assumptions=linear_nll_assumptions(
            candidates=candidates,
            projected=outside == "project",
            natural_duplicates=census.natural_duplicates,
        ),
        hashes=network.hashes(census.digest),
    )


def _linear_parts(network: Network) -> tuple[list[RandomTensor], float]:
    """Returns the kernel and any bias, and their prior's scale."""
    blueprint = network.blueprint
    used = [blueprint.layers[node.layer] for node in blueprint.nodes]
    steps = [spec for spec in used if spec.kind not in _RESHAPING]
    tensors = list(network.random_tensors())
    # After the Dense layer may come the softmax or the sigmoid that defines the NLL, once.
    functions = [spec.settings.get("activation", spec.kind.lower()) for spec in steps]
    is_linear = (
        steps[0].kind.startswith("Dense")
        and all(spec.kind in ("Activation", "Softmax") for spec in steps[1:])
        and [name for name in functions if name != "linear"] in ([], ["softmax"], ["sigmoid"])
        and used[used.index(steps[0]) :] == steps
        and tensors[0].fan_in == math.prod(blueprint.input_shape)
    )
    if not is_linear:
        raise CertificationError(
            "Expected a linear model: Flatten if needed, then one Dense layer that gives logits, a "
            f"softmax or one sigmoid. This one has {', '.join(spec.kind for spec in used)}. Scale "
            "the inputs outside the model; for any other network, bound the error with certify."
        )
    prior = tensors[0].prior
    centred = steps[0].settings["given_centre"]
    if not (isinstance(prior, Gaussian) and prior.zero_mean and prior.stddev) or centred:
        raise CertificationError(
            f"The theorem needs one Gaussian scale around zero, but the prior is {prior}. "
            "Convert with prior=Gaussian(stddev, zero_mean=True)."
        )
    return tensors, prior.stddev


def _logits(
    rows: NDArray[np.float64], tensors: list[RandomTensor]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the variance of each class's logit."""
    kernel, *biases = tensors
    means = rows @ kernel.offset + sum(bias.offset for bias in biases)
    variances = rows**2 @ kernel.stddev**2 + sum(bias.stddev**2 for bias in biases)
    # A single unit is the logit of class 1 against a constant zero.
    padding = ((0, 0), (int(means.shape[1] == 1), 0))
    return np.pad(means, padding), np.pad(variances, padding)
