"""Answers what a theorem may ask of an audited network: its KL, and the price of its prior."""

from __future__ import annotations

import math

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.bounds.theorems.evidence import LinearModel, ModelTerms, Setup
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.posterior import DiagonalGaussian
from tfpacbayes.certification.predictors import Fixed, Randomised
from tfpacbayes.errors import CertificationError

_RESHAPING = ("Dropout", "Flatten", "Identity", "Reshape")


class PosteriorTerms(ModelTerms):
    """The terms of a predictor that comes from a posterior."""

    def __init__(self, predictor: Randomised | Fixed) -> None:
        self._predictor, self._network = predictor, predictor.network

    @property
    def unseen_rows(self) -> int:
        return self._network.split.rest_size if self._network.split else 0

    def kl_by_layer(self) -> dict[str, float]:
        return self._network.kl_by_layer()

    def log_ratio_by_layer(self) -> dict[str, float]:
        if not (isinstance(self._predictor, Fixed) and self._predictor.log_ratios):
            raise CertificationError("This theorem is about one draw, and needs its seed.")
        return self._predictor.log_ratios

    def price_of_the_prior(self, setup: Setup) -> float:
        return price_of_the_prior(self._network, setup.candidates, setup.prior_fixed)

    def linear_model(self) -> LinearModel:
        return _linear_model(self._network)


def price_of_the_prior(network: Network, candidates: int, prior_fixed: bool) -> float:
    """The nats for the declared `candidates`, and for the prior's scales unless `prior_fixed`."""
    learned, stated = 0, []
    for layer in network.random_layers():
        prior = layer.tensors["kernel"].prior
        learned += len(layer.tensors) * prior.fitted_numbers
        if prior.stated_numbers:
            stated.append(prior)
    if prior_fixed:
        if learned:
            raise CertificationError(
                "prior_fixed=True cannot hold, because Gaussian() learns its scales from the "
                "data, and so does pruning. Leave the declaration out, or use Gaussian(stddev=...)."
            )
        if network.scales_moved:
            raise CertificationError(
                "prior_fixed=True cannot hold, because the mixture learns its scales, a search "
                "chose them, or a schedule left the slab at another width than the prior's. "
                "Leave the declaration out, or end at the prior's own scales."
            )
        return lattice.selection_nats(scales=0, candidates=candidates)
    if len(stated) > 1:
        # One bit says whether the layers share their scales or each has its own.
        candidates *= 2
        stated = stated[:1] if len(set(stated)) == 1 else stated
    scales = sum(prior.stated_numbers for prior in stated)
    return lattice.selection_nats(scales=learned + scales, candidates=candidates)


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
