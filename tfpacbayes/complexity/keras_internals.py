"""Where the analysis reaches into Keras: one private method, and patches that it takes back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from tfpacbayes.graph.keras_types import KerasLayer, KerasModel

Method = Callable[..., tf.Tensor]


def all_layers(net: KerasModel) -> list[KerasLayer]:
    """Neither Keras has a public list that reaches into custom layers."""
    return list(net._flatten_layers())


@contextlib.contextmanager
def replacing(
    name: str, layers: Sequence[KerasLayer], replacement_for: Callable[[KerasLayer], Method]
) -> Iterator[None]:
    """Within this context, each of `layers` has another method called `name`."""
    try:
        for layer in layers:
            vars(layer)[name] = replacement_for(layer)  # Keras would track an assignment.
        yield
    finally:
        for layer in layers:
            vars(layer).pop(name, None)
