"""Certifies the negative log-likelihood (NLL) of a linear model."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.certificate import LinearNllCertificate
from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.bounds.theorems.alquier import RADIUS_SLACK, project
from tfpacbayes.certification.assumptions import NATURAL_DUPLICATES, about_the_sample, chosen
from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.posterior import DiagonalGaussian
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel

_RESHAPING = ("Dropout", "Flatten", "Identity", "Reshape")


def certify_linear_nll(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    radius: float,
    outside: str = "refuse",
    delta: float = 0.05,
    candidates: int = 1,
    natural_duplicates: bool = False,
    independent: bool = False,
    use: Sequence[str] = (),
    random_subset: bool = False,
    diagnosis: Diagnosis | None = None,
) -> LinearNllCertificate:
    """Bounds a linear model's expected NLL on new data, although that loss is unbounded.

    ```python
    model = convert(linear_net, prior=Gaussian(1.5, zero_mean=True))
    ...
    certificate = certify_linear_nll(model, x, y, radius=1.0)
    export(model, certificate, "saved_models/linear")
    ```

    Args:
        model: One Dense layer, converted with `prior=Gaussian(stddev, zero_mean=True)`.
        x: The training inputs, or a finite `tf.data.Dataset` of (inputs, labels).
        y: Integer or one-hot labels, unless `x` is a dataset.
        radius: A limit on the Euclidean norm of every input, fixed without looking at the data.
        outside: What to do with a longer input: "refuse" the data, or "project" the input onto
            the ball. After "project", predict on `certificate.project(x)`, as an export does.
        delta: The probability that the bound fails.
        candidates: As for `certify`; count the radii that the data helped to choose among.
        natural_duplicates: As for `certify`.
        independent: As for `certify`.
        use: As for `certify`.
        random_subset: As for `certify`.
        diagnosis: As for `certify`.

    Raises:
        CertificationError: Something cannot be accounted for.
    """
    if not isinstance(radius, numbers.Real) or not 0 < radius < math.inf:
        raise CertificationError(f"Expected a positive, finite radius, received {radius!r}.")
    if outside not in ("refuse", "project"):
        raise CertificationError(f"Expected outside='refuse' or 'project', received {outside!r}.")
    case = CertificationInputs(
        model,
        x,
        y,
        delta=delta,
        candidates=candidates,
        prior_fixed=False,
        natural_duplicates=natural_duplicates,
        independent=independent,
        use=use,
        random_subset=random_subset,
        diagnosis=diagnosis,
    )
    network, counted, projected = case.network, case.counted, outside == "project"
    terms = terms_of(network, case.candidates)
    certificate = LinearNllCertificate(
        **terms,
        sample_size=counted.size,
        empirical_loss=mean_nll_bound(network, counted, radius, projected=projected),
        radius=float(radius),
        projected=projected,
        delta=case.delta,
        classes=network.classes,
        assumptions=(),
        hashes=network.hashes(counted.digest),
        candidates=case.candidates,
        natural_duplicates=counted.natural_duplicates,
        independent=case.diagnosis.independent,
    )
    return dataclasses.replace(certificate, assumptions=_assumptions(certificate, case.diagnosis))


def terms_of(network: Network, candidates: int) -> dict[str, Any]:
    """The fields of the evidence that follow from the model alone."""
    tensors, prior_stddev = _linear_parts(network)
    return {
        "kl": math.fsum(network.kl_by_layer().values()),
        # One scale is the prior's, and the other fixes lambda.
        "selection_nats": lattice.selection_nats(scales=2, candidates=candidates),
        "prior_stddev": prior_stddev,
        "parameters": sum(tensor.mean.size for tensor in tensors),
        "use_bias": len(tensors) == 2,
    }


def mean_nll_bound(
    network: Network, counted: CountedExamples, radius: float, *, projected: bool
) -> float:
    """An upper bound, in closed form, on the expected NLL on the sample."""
    tensors, _ = _linear_parts(network)
    total = 0.0
    for batch in counted.batches():
        rows = batch.x.reshape(len(batch.x), -1).astype(np.float64)
        longest = np.linalg.norm(rows, axis=1).max()
        if projected:
            rows = project(rows, radius)
        elif longest > radius * RADIUS_SLACK:
            raise CertificationError(
                f"An input has norm {longest:.6g}, outside the declared radius {radius:g}. Pass "
                "outside='project', or declare a radius that every possible input respects."
            )
        total += float(_expected_nll_bound(*_logits(rows, tensors), batch.y).sum())
    return total / counted.size


def _linear_parts(network: Network) -> tuple[list[DiagonalGaussian], float]:
    """Returns the kernel and any bias, and their prior's scale."""
    blueprint = network.blueprint
    used = [blueprint.layers[node.layer] for node in blueprint.nodes]
    steps = [spec for spec in used if spec.kind not in _RESHAPING]
    every = [tensor for layer in network.random_layers() for tensor in layer.tensors.values()]
    tensors = [tensor for tensor in every if isinstance(tensor, DiagonalGaussian)]
    if len(tensors) < len(every):
        raise CertificationError(
            'Expected independent weights. Convert with covariance="diagonal", and do not prune.'
        )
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
    centred = steps[0].settings["given_centre"] or network.split
    if not (isinstance(prior, Gaussian) and prior.zero_mean and prior.stddev) or centred:
        raise CertificationError(
            f"The theorem needs one Gaussian scale around zero, but the prior is {prior}. "
            "Convert with prior=Gaussian(stddev, zero_mean=True)."
        )
    return tensors, prior.stddev


def _logits(
    rows: NDArray[np.float64], tensors: list[DiagonalGaussian]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the variance of each class's logit."""
    kernel, *biases = tensors
    means = rows @ kernel.offset + sum(bias.offset for bias in biases)
    variances = rows**2 @ kernel.stddev**2 + sum(bias.stddev**2 for bias in biases)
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


def _assumptions(certificate: LinearNllCertificate, diagnosis: Diagnosis) -> tuple[str, ...]:
    found = [
        *about_the_sample(certificate, diagnosis),
        chosen("The model's shape and the radius", certificate.candidates),
    ]
    if certificate.projected:
        found.append("Each new input is projected onto the ball before it is classified.")
    else:
        found.append("As declared, no input from this distribution is longer than the radius.")
    if certificate.natural_duplicates:
        found.append(NATURAL_DUPLICATES)
    return tuple(found)
