"""Certifies the negative log-likelihood (NLL) of a linear model."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.certificate import LinearNllCertificate
from tfpacbayes.bounds.measures.assessment import Findings
from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.bounds.theorems.alquier import Alquier, project
from tfpacbayes.bounds.theorems.evidence import LinearModel, Setup
from tfpacbayes.certification.assumptions import NATURAL_DUPLICATES, about_the_choice
from tfpacbayes.certification.counted_examples import PredictBatch
from tfpacbayes.certification.inputs import CertificationInputs, refusing_bad_options
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.posterior import DiagonalGaussian
from tfpacbayes.certification.predictors import ExportedGraph, Randomised
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.either_keras import KerasModel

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

    Example:
        model = convert(linear_net, prior=Gaussian(1.5, zero_mean=True))
        ...
        certificate = certify_linear_nll(model, x, y, radius=1.0)
        export(model, certificate, "saved_models/linear")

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
    with refusing_bad_options():
        declared = Declarations(
            natural_duplicates=natural_duplicates,
            independent=independent,
            random_subset=random_subset,
            use=use,
        )
    inputs = CertificationInputs(
        model, x, y, declared, delta=delta, candidates=candidates, diagnosis=diagnosis
    )
    setup = inputs.setup(radius=float(radius), projected=outside == "project")
    predictor, size = Linear(inputs.network), inputs.counted.size
    evidence = Alquier(
        sample_size=size,
        **Alquier.model_terms(predictor, setup),
        **Alquier.loss_terms(predictor, setup, inputs.counted.batches(), size),
    )
    findings = Findings(evidence, (), Decision(), grouped=False)
    certificate = inputs.certificate(findings, predictor, _assumptions(setup))
    assert isinstance(certificate, LinearNllCertificate)
    return certificate


def _assumptions(setup: Setup) -> list[str]:
    found = [about_the_choice("The model's shape and the radius", setup.candidates)]
    if setup.projected:
        found.append("Each new input is projected onto the ball before it is classified.")
    else:
        found.append("As declared, no input from this distribution is longer than the radius.")
    if setup.natural_duplicates:
        found.append(NATURAL_DUPLICATES)
    return found


class Linear(Randomised):
    """The randomised classifier of one Dense layer."""

    def linear_model(self) -> LinearModel:
        return _linear_model(self.network)


@dataclasses.dataclass(frozen=True)
class Projected(Linear):
    """With outside="project", it first shortens each input to the radius."""

    radius: float

    @contextlib.contextmanager
    def open(self, passes: int, seed: int) -> Iterator[PredictBatch]:
        with super().open(passes, seed) as labels:
            yield lambda x: labels(project(x, self.radius).astype(np.float32))

    def graph(self) -> ExportedGraph:
        plain = super().graph()
        return plain._replace(
            predict=lambda x, seed: plain.predict(self._shorten(x), seed),
            mean=lambda x: plain.mean(self._shorten(x)),
        )

    def _shorten(self, x: tf.Tensor) -> tf.Tensor:
        axes = list(range(1, x.shape.rank))
        # In float64, because the square of a large float32 overflows.
        return tf.cast(tf.clip_by_norm(tf.cast(x, tf.float64), self.radius, axes), tf.float32)


def _linear_model(network: Network) -> LinearModel:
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
    return LinearModel([t.offset for t in tensors], [t.stddev for t in tensors], prior.stddev)
