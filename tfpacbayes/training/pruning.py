"""Prunes a posterior to a spike of width zero, and tunes what is left.

The weakest weights are cut in stages during training. Units that this cuts off are left out.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.bounds.priors import SpikeAndSlab
from tfpacbayes.bounds.priors.zero_spike import INPUTS, UNITS, ZeroSpike
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.posterior import DiagonalGaussian
from tfpacbayes.checks import check_count
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph.blueprint import Blueprint, Weights
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.tracing import trace
from tfpacbayes.training.dead_units import Masks, cut_dead_units, unit_links, without_dead_units
from tfpacbayes.training.fit.weighting import ClassWeight
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel, build_model

_ROOM = 3  # The first stage keeps this many times the weights that seem worth it.
_SHARE_OF_WHOLE_UNITS = 0.2  # Where no single weight stands out yet, it keeps at least this.
_NOTHING_LEFT = (
    "Pruning has left a model that ignores its input. It takes more examples, a smaller network, "
    "more training beforehand, or a larger `keep`."
)
_SHARE_LEFT = 0.7  # After each stage.
_PATIENCE = 2  # So many stages may be worse than the best, before it stops.
_NATS_FOR_A_VALUE = 1.0  # Roughly, beyond those for a kept weight's place.
Cut = Callable[[Blueprint, Weights], Weights]


class Stage(NamedTuple):
    """A network on the way. `model` knows its data and its origin, and `score` is best if low."""

    model: KerasModel
    blueprint: Blueprint
    weights: Weights
    score: float


def prune(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    groups: GivenGroups = None,
    keep: int | None = None,
    epochs: int = 4,
    batch_size: int = 128,
    steps_per_epoch: int | None = None,
    learning_rate: float = 0.01,
    loss: PacBayesLoss | None = None,
    class_weight: ClassWeight = None,
    verbose: int | str = "auto",
) -> tuple[BayesianModel, dict[int, float]]:
    """Returns a copy in which most weights are exactly zero, and dead units are left out.

    Each stage cuts the weakest weights and trains the rest on the bound. The prior's spike has
    width zero, and the KL pays for which weights are kept, so every choice here is free.

    Example:
        pruned, bounds = prune(model, x, y)
        network, certificate = certify_draw(pruned, x, y)

    Args:
        model: From `convert` with a prior around zero, after training. It is left unchanged.
        x: As for `fit`.
        y: As for `fit`.
        groups: As for `fit`.
        keep: The most weights and biases to keep. By default, it goes by the lowest bound.
        epochs: Passes of Adam in each stage.
        batch_size: Examples in each step, for arrays.
        steps_per_epoch: As for `fit`.
        learning_rate: Adam's rate at the start of each stage.
        loss: By default the model's own `PacBayesLoss`, or else a new one.
        class_weight: As for `fit`.
        verbose: As for `fit`.

    Returns:
        The model, and the estimated bound for each number of weights that was tried. It leaves
        out the selection cost, and says nothing for a regression without a tolerance.

    Raises:
        CertificationError: The model could not be certified.
    """
    check_count("epochs", epochs, minimum=1)
    if keep is not None:
        check_count("keep", keep, minimum=1)
    network, own_loss = audit(model), getattr(model, "loss", None)
    loss = loss or (own_loss if isinstance(own_loss, PacBayesLoss) else PacBayesLoss())
    blueprint = _under_a_zero_spike(network)
    # These change the aim from the bound on the error to something that only the loss measures.
    monitor = "loss" if blueprint.regression or class_weight else "bound_estimate"
    bounds: dict[int, float] = {}

    def train_in_stages(start: Stage, cut: Cut, end: int | None) -> Stage:
        tuned = _narrow_model(start)
        tuned.compile(tf_keras.optimizers.Adam(learning_rate), loss)
        stages = Cuts(cut, epochs, learning_rate, end, monitor)
        tuned.fit(
            x,
            y,
            groups=groups,
            epochs=epochs * stages_between(count_kept(start.weights), end or 1),
            batch_size=None if y is None else batch_size,
            steps_per_epoch=steps_per_epoch,
            class_weight=class_weight,
            callbacks=[stages],
            verbose=verbose,
        )
        if stages.best is None:
            raise DivergedError("Training diverged while pruning. Pass a smaller learning_rate.")
        bounds.update(stages.bounds)
        return stages.best

    best, least = Stage(model, blueprint, network.weights, math.inf), keep or 0
    if _is_spread_over_units(network) and any(unit_links(blueprint)):
        weights = cut_units(blueprint, network.weights)
        best = train_in_stages(best._replace(weights=weights), cut_units, None)
        least = max(least, int(_SHARE_OF_WHOLE_UNITS * count_kept(best.weights)))
    weights = _first_cut(best.blueprint, best.weights, least)
    cut = functools.partial(cut_weights, keep=keep or 1)
    sparse = train_in_stages(best._replace(weights=weights), cut, keep)
    best = sparse if keep or sparse.score <= best.score else best
    if not any(values["kernel_mask"].any() for values in best.weights if "kernel_mask" in values):
        warnings.warn(_NOTHING_LEFT, stacklevel=2)
    pruned = _narrow_model(best)
    pruned.candidates = network.candidates
    pruned.compile("adam", loss)
    return pruned, bounds


def _is_spread_over_units(network: Network) -> bool:
    """Other priors leave a little in each weight, so that a cut of most would lose too much."""
    priors = (layer.tensors["kernel"].prior for layer in network.random_layers())
    return not all(isinstance(prior, SpikeAndSlab) for prior in priors)


def _first_cut(blueprint: Blueprint, weights: Weights, least: int) -> Weights:
    """It keeps more where a cut would leave too few weights that are still connected."""
    worth, every = worth_keeping(weights), count_kept(weights)
    size = max(_ROOM * worth, least)
    while count_kept(cut := cut_to(size, blueprint, weights)) < worth and size < every:
        size *= 2
    return cut


def _under_a_zero_spike(network: Network) -> Blueprint:
    specs, links = list(network.blueprint.layers), list(unit_links(network.blueprint))
    makers, readers = ({link[end] for link in links} for end in (0, 1))
    for layer in network.random_layers():
        kernel, spec = layer.tensors["kernel"], specs[layer.position]
        if spec.kind == "WeightsReparameterization":
            raise ValueError(
                f"{layer.name!r} is random, but only Dense, convolutional and Embedding layers can "
                "be pruned. Leave that layer out of the network, or certify the model as it is."
            )
        if not isinstance(kernel, DiagonalGaussian) or kernel.prior.is_seeded:
            raise ValueError(
                f"The layer {layer.name!r} has a prior around its initialisation or a full "
                "covariance, or is pruned already. Train a model whose prior lies around zero, "
                "such as convert(net, prior=SpikeAndSlab()), and prune that."
            )
        if kernel.centre is not None:
            raise ValueError(
                "This prior's spike lies around learned or public weights, and not around zero. "
                "Use convert, with nothing or only the frozen layers declared public. For a "
                "network with Columns or normalisation, use run's method spike-and-slab."
            )
        ends = ((INPUTS, readers), (UNITS, makers))
        narrowed = tuple(axis for axis, layers in ends if layer.position in layers)
        prior = ZeroSpike(kernel.mean.shape, narrowed).to_config()
        specs[layer.position] = dataclasses.replace(
            spec, settings={**spec.settings, "prior": prior}
        )
    return dataclasses.replace(network.blueprint, layers=tuple(specs))


def _narrow_model(stage: Stage) -> BayesianModel:
    """A model without the dead units."""
    model = build_model(*without_dead_units(stage.blueprint, stage.weights))
    if isinstance(stage.model, BayesianModel):
        for name in ("provenance", "class_names", "frame_columns", "conventions", "fitted_on"):
            setattr(model, name, getattr(stage.model, name))
    return model


def worth_keeping(weights: Weights) -> int:
    """About how many weights gain more nats than it costs to say which they are."""
    gains = _sorted_gains(weights)
    costs = np.log(len(gains) / np.arange(1, len(gains) + 1)) + _NATS_FOR_A_VALUE
    return 1 + int(np.argmax(np.cumsum(gains - costs)))


def cut_to(size: int, blueprint: Blueprint, weights: Weights) -> Weights:
    """Keeps at most the `size` strongest weights. The others become exactly zero."""
    gains = _sorted_gains(weights)
    strongest_cut = gains[size] if size < len(gains) else 0.0
    masks = [
        {part: gain > strongest_cut for part, gain in _gains(values).items()} for values in weights
    ]
    return _with_masks(masks, blueprint, weights)


def cut_weights(blueprint: Blueprint, weights: Weights, keep: int) -> Weights:
    """Cuts the weakest weights, but leaves room for `keep`."""
    return cut_to(max(int(_SHARE_LEFT * count_kept(weights)), keep), blueprint, weights)


def cut_units(blueprint: Blueprint, weights: Weights) -> Weights:
    """Cuts the weaker half of each hidden layer's units."""
    gains = list(map(_gains, weights))
    masks = [{part: gain > 0 for part, gain in layer.items()} for layer in gains]
    for maker, _ in unit_links(blueprint):
        kernel = gains[maker]["kernel"]
        by_unit = kernel.reshape(-1, kernel.shape[-1]).sum(axis=0)
        left = math.ceil(np.count_nonzero(by_unit) / 2)
        masks[maker]["kernel"][..., np.argsort(-by_unit)[left:]] = False
    return _with_masks(masks, blueprint, weights)


def _with_masks(masks: Masks, blueprint: Blueprint, weights: Weights) -> Weights:
    cut_dead_units(blueprint, masks)
    cut = [dict(values) for values in weights]
    for values, layer in zip(cut, masks, strict=True):
        for part, mask in layer.items():
            values[f"{part}_mask"] = mask.astype(np.float32)
            for role in (f"{part}_mean", f"{part}_log_stddev"):  # An export leaves out zeros.
                values[role] = np.where(mask, values[role], np.float32(0))
    return cut


def count_kept(weights: Weights) -> int:
    """How many weights are not fixed at zero."""
    return int(np.count_nonzero(_sorted_gains(weights)))


def stages_between(start: int, end: int) -> int:
    """The most stages that lead from one number of weights to another."""
    return 2 + math.ceil(math.log(min(1, end / max(start, 1)), _SHARE_LEFT))


class Cuts(tf_keras.callbacks.Callback):
    """After each stage of `epochs`, notes the bound and cuts again.

    Args:
        cut: Makes the next stage's weights.
        epochs: In each stage. The rate decays along a cosine within it.
        learning_rate: That of a stage's first epoch.
        keep: Where to end. Without it, the stage with the lowest `monitor` is the best.
        monitor: The name of a log.

    Attributes:
        bounds: The estimated bound after each stage, by its number of weights.
        best: The stage that is chosen.
    """

    def __init__(
        self, cut: Cut, epochs: int, learning_rate: float, keep: int | None, monitor: str
    ) -> None:
        super().__init__()
        self._cut = cut
        self._epochs, self._rate, self._keep, self._monitor = epochs, learning_rate, keep, monitor
        self._scores: list[float] = []
        self.bounds: dict[int, float] = {}
        self.best: Stage | None = None

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        progress = epoch % self._epochs / self._epochs
        self.model.optimizer.learning_rate = self._rate * (1 + math.cos(math.pi * progress)) / 2

    def on_epoch_end(self, epoch: int, logs: Mapping[str, float]) -> None:
        if (epoch + 1) % self._epochs:
            return
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True
            return
        source = trace(self.model)
        weights = source.weights()
        size = count_kept(weights)
        self.bounds[size] = float(logs["bound_estimate"])
        self._scores.append(float(logs[self._monitor]))
        since_best = int(np.argmin(self._scores[::-1]))  # Of vacuous bounds, the last is best.
        if self._keep or not since_best:
            # Adam's momentum goes on moving the means of weights that were just cut.
            kept = cut_to(size, source.blueprint, weights)
            self.best = Stage(self.model, source.blueprint, kept, self._scores[-1])
        fewer = self._cut(source.blueprint, weights)
        is_last = size <= (self._keep or 1) or count_kept(fewer) == size
        if is_last or (not self._keep and since_best >= _PATIENCE):
            self.model.stop_training = True
            return
        for variables, values in zip(source.variables(), fewer, strict=True):
            for role in variables if "kernel_mask" in variables else ():
                variables[role].assign(values[role])


def _gains(values: Mapping[str, NDArray[np.float32]]) -> dict[str, NDArray[np.float64]]:
    """The nats that zeroing each weight would lose, as a posterior is narrow where one matters."""
    gains = {}
    for part in (part for part in ("kernel", "bias") if f"{part}_mean" in values):
        ratio = values[f"{part}_mean"] / np.exp(values[f"{part}_log_stddev"].astype(np.float64))
        gains[part] = values.get(f"{part}_mask", 1) * ratio**2 / 2
    return gains


def _sorted_gains(weights: Weights) -> NDArray[np.float64]:
    each = [gain.ravel() for values in weights for gain in _gains(values).values()]
    return np.sort(np.concatenate(each))[::-1]
