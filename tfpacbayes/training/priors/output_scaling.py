"""A fixed last layer that takes a regression's outputs to the size of its labels."""

from __future__ import annotations

import numpy as np
import tf_keras

from tfpacbayes.data.anonymity import Owners, pooled
from tfpacbayes.data.sample import Labels
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import unused_name
from tfpacbayes.graph.provenance import PublicWeights
from tfpacbayes.graph.tracing import Trace
from tfpacbayes.training.public_weights import trained_head


def is_needed(source: Trace, public_weights: PublicWeights) -> bool:
    """Not if the network scales its own outputs, or keeps a last layer that was trained."""
    last = source.blueprint.last_layer
    if not source.blueprint.regression or last is None or last.kind == "Rescaling":
        return False
    is_frozen = not source.layers[source.blueprint.layers.index(last)].trainable
    has_weights = bool(allow_list.roles_of(last.kind))
    is_published = public_weights is True and trained_head(source) is not None
    return not ((is_frozen and has_weights) or is_published)


def scaled_to(
    copy: tf_keras.Model, source: Trace, y: Labels, groups: Owners | None = None, unit: float = 1.0
) -> tf_keras.Model:
    """The same layers and one more, after which 0 is the labels' mean and 1 is `unit` spreads.

    An activation such as a sigmoid limits the outputs on purpose. Then 0 stays 0, and 1 becomes
    the largest pooled label, if that is more.
    """
    last = source.blueprint.last_layer
    assert last is not None
    shared = np.nan_to_num(pooled(y, groups))
    if last.settings.get("activation", "linear") != "linear" or "LU" in last.kind:
        scale, offset = max(1.0, float(np.abs(shared).max())), 0.0
    else:
        scale, offset = unit * spread_of(shared), float(shared.mean())
    name = unused_name("output_scaling", {layer.name for layer in copy.layers})
    scaling = tf_keras.layers.Rescaling(scale, offset, name=name, dtype="float32")
    return tf_keras.Model(copy.input, scaling(copy.output))


def spread_of(y: np.ndarray) -> float:
    """The labels' standard deviation, or 1 if they are all equal."""
    return float(y.std(dtype=np.float64)) or 1.0
