"""Issues a certificate for one plain network, drawn from the posterior."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import keras
import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.outcomes import Outcomes
from tfpacbayes.bounds.theorems.rivasplata import Rivasplata
from tfpacbayes.certification.assumptions import about_the_network
from tfpacbayes.certification.counted_examples import observe
from tfpacbayes.certification.inputs import CertificationInputs, refusing_bad_options
from tfpacbayes.certification.network import KL_MARGIN, Network
from tfpacbayes.certification.predictors import Fixed, side_by_side
from tfpacbayes.checks import check_count
from tfpacbayes.data.conventions import conventions_of
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.blueprint import Blueprint
from tfpacbayes.graph.building import plain_network
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.provenance import weights_digest
from tfpacbayes.graph.tracing import trace
from tfpacbayes.seeds import derive_seed, resolve_seed

# Draws that are held together share one reading of the data, and one pass through fixed layers.
_FLOATS_AT_ONCE = 2**27
_ORIGIN = "_tfpacbayes_origin"  # The attribute in which a drawn model remembers its posterior.


def certify_draw(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    groups: GivenGroups = None,
    measures: Measure | Iterable[Measure] = (),
    delta: float = 0.05,
    tries: int = 16,
    candidates: int = 1,
    prior_fixed: bool = False,
    natural_duplicates: bool = False,
    independent: bool = False,
    use: Sequence[str] = (),
    random_subset: bool = False,
    diagnosis: Diagnosis | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> tuple[keras.Model, Certificate]:
    """Draws one network from a trained posterior, and bounds that network's error on new data.

    Example:
        network, certificate = certify_draw(model, x, y)
        export(network, certificate, "saved_models/mine")

    Args:
        model: As for `certify`.
        x: As for `certify`.
        y: As for `certify`.
        groups: As for `certify`.
        measures: As for `certify`. An export applies any threshold; the network does not.
        delta: The probability that the bound fails, over the examples and the draw.
        tries: Keeps the best of this many draws, at a cost of log(tries) nats and one pass each.
            To choose among several calls, even for different posteriors, multiply `candidates`
            by their number.
        candidates: As for `certify`.
        prior_fixed: As for `certify`.
        natural_duplicates: As for `certify`.
        independent: As for `certify`.
        use: As for `certify`.
        random_subset: As for `certify`.
        diagnosis: As for `certify`.
        seed: Fixes the draws. By default it comes from Python's generator.
        progress: As for `certify`.

    Returns:
        An ordinary Keras 3 model, and its certificate.

    Raises:
        CertificationError: Something cannot be accounted for. It lists the reasons and remedies.
    """
    with refusing_bad_options():
        check_count("tries", tries, minimum=1)
        seed = resolve_seed(seed)
        declared = Declarations(
            natural_duplicates=natural_duplicates,
            independent=independent,
            prior_fixed=prior_fixed,
            random_subset=random_subset,
            use=use,
        )
    inputs = CertificationInputs(
        model,
        x,
        y,
        declared,
        delta=delta,
        candidates=candidates,
        diagnosis=diagnosis,
        groups=groups,
        measures=measures,
        progress=progress,
    )
    seeds = [derive_seed(seed, "draw", index) for index in range(tries)]
    best = min(_certify_each(inputs, seeds, progress), key=Certificate.shortfall)
    inputs.warn_if_useless(best)
    drawn = drawn_model(inputs.network, best.draw_seed or 0)
    drawn.conventions = conventions_of(model)
    return drawn, inputs.with_holdout_bound(best)


@dataclasses.dataclass(frozen=True)
class Drawn(Fixed):
    """One draw w of all weights. `log_ratios` has each layer's log Q(w)/P(w), rounded up."""

    log_ratios: dict[str, float]

    @classmethod
    def of(cls, network: Network, seed: int) -> Drawn:
        """The draw that this seed gives, which anyone can repeat."""
        # Unlike NumPy's newer generators and TensorFlow's, this one is frozen for good.
        generator = np.random.RandomState(seed)
        means: list[dict[str, NDArray[np.float32]]] = [{} for _ in network.weights]
        log_ratios = {}
        for layer in network.random_layers():
            total = 0.0
            for name, tensor in layer.tensors.items():
                means[layer.position][f"{name}_mean"], log_ratio = tensor.draw(generator)
                total += log_ratio
            log_ratios[layer.name] = total + KL_MARGIN * abs(total)
        return cls(network, means, log_ratios)

    def log_ratio_by_layer(self) -> dict[str, float]:
        return self.log_ratios


def _certify_each(
    inputs: CertificationInputs, seeds: Sequence[int], progress: bool | None
) -> Iterator[Certificate]:
    """A certificate for each seed's draw. Each pays for being the best of them all."""
    decision = inputs.assessment.decision
    network = dataclasses.replace(inputs.network, decision=decision)
    floats = sum(value.size for values in network.weights for value in values.values())
    at_once = max(1, _FLOATS_AT_ONCE // floats)

    def certificate(draw: Drawn, seed: int, outcomes: Outcomes) -> Certificate:
        setup = inputs.setup(draw_seed=seed, tries=len(seeds))
        evidence_of = Rivasplata.measure_model(draw, setup)
        findings = inputs.assessment.run(lambda *_: outcomes, evidence_of, inputs.delta)
        assumed = about_the_network(network, Rivasplata, setup)
        return inputs.certificate(findings, draw, assumed)

    for first in range(0, len(seeds), at_once):
        some = seeds[first : first + at_once]
        draws = [Drawn.of(network, seed) for seed in some]
        with side_by_side(draws) as predict_batch:
            together = observe(
                inputs.counted,
                predict_batch,
                decision,
                held_out=False,
                passes=len(some),
                progress=progress,
            )
        for column, (draw, seed) in enumerate(zip(draws, some, strict=True)):
            own = dataclasses.replace(together, predictions=together.predictions[:, [column]])
            yield certificate(draw, seed, own)


@dataclasses.dataclass(frozen=True)
class _Origin:
    posterior: Network
    seed: int
    state: tuple[Blueprint, str]


def drawn_model(posterior: Network, seed: int) -> keras.Model:
    """The draw as a Keras 3 model. It remembers its posterior, which an export must hold."""
    model = plain_network(posterior.blueprint, Drawn.of(posterior, seed).weights)
    setattr(model, _ORIGIN, _Origin(posterior, seed, _state(model)))
    model.frame_columns = posterior.frame_columns  # For `certify_holdout`.
    return model


def posterior_of(model: keras.Model, seed: int) -> Network:
    """Undoes `drawn_model`, if the model is still that draw."""
    origin = getattr(model, _ORIGIN, None)
    if origin is None:
        raise CertificationError(
            "This certificate is about one drawn network. Export the very network that "
            "certify_draw or load returned with it: a copy has lost the posterior it came from."
        )
    if origin.seed != seed or origin.state != _state(model):
        raise CertificationError(
            "The network has changed since its certificate, or is another draw. A drawn network "
            "cannot be trained further: train the Bayesian model, and call certify_draw again."
        )
    posterior: Network = origin.posterior
    return posterior


def _state(model: keras.Model) -> tuple[Blueprint, str]:
    source = trace(model)
    return source.blueprint, weights_digest(source.weights(), posterior=False)


def is_pruned(model: object) -> bool:
    """Whether it is a draw of a pruned posterior, whose widths the data has chosen."""
    origin = getattr(model, _ORIGIN, None)
    return origin is not None and any("kernel_mask" in layer for layer in origin.posterior.weights)
