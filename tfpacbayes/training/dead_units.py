"""Which units of a pruned network are dead, and the narrower network without them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec, Weights

# For each layer, which weights of its "kernel" and its "bias" are kept. Others have none.
Masks = Sequence[dict[str, NDArray[np.bool_]]]

_WIDTHS = {"Dense": "units", "Conv1D": "filters", "Conv2D": "filters"}
_UNIT_BY_UNIT = (*allow_list.TRAINING_NOISE, "Activation", "ELU", "Identity", "LeakyReLU", "ReLU")


def cut_dead_units(blueprint: Blueprint, masks: Masks) -> None:
    """Removes from the masks the other weights of each unit that has no input, or no output."""
    links, changed = list(unit_links(blueprint)), True
    while changed:  # A cut may leave a neighbouring layer's unit without input or output too.
        changed = False
        for maker, reader in links:
            dead = ~(_has_input(masks[maker]["kernel"]) & _has_output(masks[reader]["kernel"]))
            changed |= bool(masks[reader]["kernel"][..., dead, :].any())
            masks[reader]["kernel"][..., dead, :] = False
            for mask in masks[maker].values():
                changed |= bool(mask[..., dead].any())
                mask[..., dead] = False


def without_dead_units(blueprint: Blueprint, weights: Weights) -> tuple[Blueprint, Weights]:
    """The same function in narrower layers: it leaves out the units that nothing reads."""
    layers, values = list(blueprint.layers), [dict(layer) for layer in weights]
    for maker, reader in unit_links(blueprint):
        living = np.flatnonzero(_has_output(values[reader]["kernel_mask"] > 0))
        living = living if living.size else np.array([0])  # Keras has no empty layers.
        values[maker] = {role: value[..., living] for role, value in values[maker].items()}
        for role in (role for role in values[reader] if role.startswith("kernel")):
            values[reader][role] = values[reader][role][..., living, :]
        spec = layers[maker]
        settings = {**spec.settings, _WIDTHS[allow_list.PLAIN_KINDS[spec.kind]]: len(living)}
        layers[maker] = dataclasses.replace(spec, settings=settings)
    return dataclasses.replace(blueprint, layers=tuple(layers)), values


def unit_links(blueprint: Blueprint) -> Iterator[tuple[int, int]]:
    """The pairs of Bayesian layers in which the second alone reads each unit of the first."""

    def has_units(index: int) -> bool:
        kind = allow_list.PLAIN_KINDS.get(blueprint.layers[index].kind)
        return kind in _WIDTHS and blueprint.uses(index) == 1

    def only_reader(tensor: int) -> int | None:
        made = [n for n, node in enumerate(blueprint.nodes, 1) if tensor in node.inputs]
        if len(made) != 1:
            return None
        index = blueprint.nodes[made[0] - 1].layer
        if _keeps_units_apart(blueprint.layers[index]):
            return only_reader(made[0])
        return index if has_units(index) else None

    for tensor, node in enumerate(blueprint.nodes, 1):
        if has_units(node.layer) and not _has_softmax(blueprint.layers[node.layer]):
            reader = only_reader(tensor)
            if reader is not None:
                yield node.layer, reader


def _keeps_units_apart(spec: LayerSpec) -> bool:
    return (spec.kind in _UNIT_BY_UNIT or "Pooling" in spec.kind) and not _has_softmax(spec)


def _has_softmax(spec: LayerSpec) -> bool:
    return "softmax" in spec.settings.get("activation", "")


def _has_input(kernel_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(kernel_mask.reshape(-1, kernel_mask.shape[-1]).any(axis=0))


def _has_output(readers_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return _has_input(np.swapaxes(readers_mask, -1, -2))
