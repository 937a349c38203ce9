"""Parts a backbone in two, so that the outputs of its first part can be cached.

keras-hub offers no way to run some of a backbone's blocks. So the whole backbone is called for
each part, with one layer's call intercepted. The tracer drops what the result does not need.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfpacbayes.graph.either_keras import Operation, layers_within, origin

MOST_TOKENS = 64  # That cross a cut. Each costs the cache 4 bytes for each of its values.
Change = Callable[[tf.Tensor], tf.Tensor]


class _Reached(BaseException):
    """Ends a call at the cut. Keras would replace an ordinary exception."""


@dataclasses.dataclass(frozen=True)
class Cut:
    """A tensor of a backbone, which is all that the later layers read of the earlier ones.

    Attributes:
        operation: What takes that tensor, or else what makes it.
        is_at_input: Whether it is the former, such as a transformer's block.
    """

    operation: Operation
    is_at_input: bool

    @classmethod
    def before(cls, layer: keras.Layer, backbone: keras.Model) -> Cut:
        """The last cut that precedes a layer."""
        holders = [one for one in layers_within(backbone) if layer in layers_within(one)]
        blocks = [one for one in holders if _is_around_a_block(one)]
        if blocks:
            return cls(min(blocks, key=lambda one: len(one.weights)), is_at_input=True)
        operations = backbone.operations  # Each follows its sources.
        first = next(i for i, one in enumerate(operations) if one in holders)
        needed = {len(operations) - 1}
        while len(needed) > 1 or max(needed) >= first:
            last = max(needed)
            sources = (origin(tensor)[0] for tensor in tf.nest.flatten(operations[last].input))
            needed = needed - {last} | set(map(operations.index, sources))
        return cls(operations[max(needed)], is_at_input=False)

    def read(self, run: Callable[[], object]) -> tf.Tensor:
        """The tensor at the cut, while `run` calls the backbone."""

        def stop(tensor: tf.Tensor) -> tf.Tensor:
            raise _Reached(tensor)

        try:
            self._intercept(run, stop)
        except _Reached as reached:
            return reached.args[0]
        raise ValueError(f"It never calls its layer {self.operation.name}")

    def resume(self, run: Callable[[], tf.Tensor], states: tf.Tensor) -> tf.Tensor:
        """What `run` returns with these values at the cut, whatever it gives the backbone."""
        return self._intercept(run, lambda _: states)

    def _intercept(self, run: Callable[[], Any], change: Change) -> Any:
        call = self.operation.call

        def changed(inputs: Any, *args: object, **kwargs: object) -> Any:
            if self.is_at_input:
                return call(change(inputs), *args, **kwargs)
            return change(call(inputs, *args, **kwargs))

        vars(self.operation)["call"] = changed
        try:
            return run()
        finally:
            del vars(self.operation)["call"]


def thinned(tokens: tf.Tensor, lengths: tf.Tensor, most: int) -> tf.Tensor:
    """So many of each row's tokens: all of a short row's, and evenly spaced ones of a long row's.

    Earlier blocks have let those read the others. A short row is filled with its last token.
    """
    last = lengths[:, None] - 1
    places = tf.range(most) * tf.maximum(last, most - 1) // (most - 1)
    return tf.gather(tokens, tf.minimum(places, last), batch_dims=1)


def _is_around_a_block(layer: keras.Layer) -> bool:
    kinds = {type(inner) for inner in layers_within(layer)}
    return {keras.layers.MultiHeadAttention, keras.layers.LayerNormalization} <= kinds
