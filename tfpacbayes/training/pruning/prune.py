"""Prunes a spike-and-slab posterior to a spike of width zero, and tunes what is left."""

from __future__ import annotations

import dataclasses
import warnings

import tf_keras

from tfpacbayes.bounds.priors import SpikeAndSlab, ZeroSpike
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.network import Network
from tfpacbayes.checks import check_count
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph.blueprint import Blueprint, Weights
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.tracing import trace
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel, build_model
from tfpacbayes.training.pruning import cuts
from tfpacbayes.training.pruning.dead_units import without_dead_units
from tfpacbayes.training.targets.class_weights import ClassWeight

_ROOM = 3  # The first stage keeps this many times the weights that seem worth it.
_NOTHING_LEFT = (
    "Pruning has left a model that ignores its input. It takes more examples, a smaller network, "
    "more training beforehand, or a larger `keep`."
)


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

    ```python
    pruned, bounds = prune(model, x, y)
    network, certificate = certify_draw(pruned, x, y)
    ```

    Args:
        model: From `convert` with `SpikeAndSlab()`, after training. It is left unchanged.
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
    weights = _first_cut(blueprint, network.weights, keep)
    tuned = _narrowed(model, network, blueprint, weights)
    tuned.compile(tf_keras.optimizers.Adam(learning_rate), loss)
    # These change the aim from the bound on the error to something that only the loss measures.
    monitor = "loss" if blueprint.regression or class_weight else "bound_estimate"
    stages = cuts.Cuts(epochs, learning_rate, keep, monitor)
    tuned.fit(
        x,
        y,
        groups=groups,
        epochs=epochs * cuts.stages_between(cuts.kept(weights), keep or 1),
        batch_size=None if y is None else batch_size,
        steps_per_epoch=steps_per_epoch,
        class_weight=class_weight,
        callbacks=[stages],
        verbose=verbose,
    )
    if not stages.best:
        raise DivergedError("Training diverged while pruning. Pass a smaller learning_rate.")
    if not any(values["kernel_mask"].any() for values in stages.best if "kernel_mask" in values):
        warnings.warn(_NOTHING_LEFT, stacklevel=2)
    pruned = _narrowed(tuned, network, trace(tuned).blueprint, stages.best)
    pruned.compile("adam", loss)
    return pruned, stages.bounds


def _first_cut(blueprint: Blueprint, weights: Weights, keep: int | None) -> Weights:
    """It keeps more where a cut would leave too few weights that are still connected."""
    worth, every = cuts.worth_keeping(weights), cuts.kept(weights)
    size = max(_ROOM * worth, keep or 0)
    while cuts.kept(cut := cuts.cut_to(size, blueprint, weights)) < worth and size < every:
        size *= 2
    return cut


def _under_a_zero_spike(network: Network) -> Blueprint:
    specs = list(network.blueprint.layers)
    for layer in network.random_layers():
        kernel, spec = layer.tensors["kernel"], specs[layer.position]
        if not isinstance(kernel.prior, SpikeAndSlab):
            raise ValueError(
                f"The layer {layer.name!r} has a Gaussian prior, or is pruned already. Train a "
                "model from convert(net, prior=SpikeAndSlab()), and prune that."
            )
        if kernel.centre is not None:
            raise ValueError(
                "This prior's spike lies around learned or public weights, and not around zero. "
                "Use convert, with nothing or only the frozen layers declared public. For a "
                "network with Columns or normalisation, use run's method spike-and-slab."
            )
        prior = ZeroSpike(kernel.mean.shape).to_config()
        specs[layer.position] = dataclasses.replace(
            spec, settings={**spec.settings, "prior": prior}
        )
    return dataclasses.replace(network.blueprint, layers=tuple(specs))


def _narrowed(
    like: KerasModel, network: Network, blueprint: Blueprint, weights: Weights
) -> BayesianModel:
    """A model without the dead units, which knows what `like` does of its data and its origin."""
    model = build_model(*without_dead_units(blueprint, weights))
    model.provenance, model.class_names = network.provenance, network.class_names
    model.frame_columns = network.frame_columns
    if isinstance(like, BayesianModel):
        model.candidates, model.fitted_on = like.candidates, like.fitted_on
    return model
