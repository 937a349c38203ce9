"""Any Keras model in inference, as one TensorFlow function of its inputs and of named weights.

It needs no list of known layers. Its operations must show a fixed function, and computing some
examples again must show that it treats each alone. `certify_holdout` measures a whole model in this
form, and a `TracedEncoder` keeps one as the first part of a network.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.gpu_guards import true_float32
from tfpacbayes.graph.traced import graph_defs

Function: TypeAlias = tf.types.experimental.ConcreteFunction
Values = NDArray[np.float32]
# By what share kernels for other sizes or processors may round otherwise. Both are generous.
_ROUNDING, _ROUNDING_IN_16_BITS = 5e-3, 5e-2
_SHARE_OF_THE_SIZE = 0.02  # An output that hardly varies is still rounded.


@dataclasses.dataclass(frozen=True, eq=False)
class TracedModel:
    """A model as `trace_model` returns it, or as an export holds it.

    Attributes:
        function: From a batch of each input to float32 outputs.
        weights: The variables that the outputs depend on, by name, in the function's order.
        resources: What else must be stored with it: its tables, then any idle variables.
        subject: What a message calls it.
        gives_features: Whether later layers read its outputs.
    """

    function: Function
    weights: Mapping[str, tf.Variable]
    resources: Sequence[Any]
    subject: str = "the model"
    gives_features: bool = False

    @property
    def tables(self) -> list[Any]:
        """The resources other than variables, such as vocabularies."""
        return [one for one in self.resources if not isinstance(one, tf.Variable)]

    def __call__(self, *batches: tf.Tensor) -> tf.Tensor:
        """The first output, unchecked. It can be part of another graph."""
        return tf.nest.flatten(self.function(*batches))[0]

    @true_float32()
    def compute(self, *batches: tf.Tensor | Values) -> Values:
        """The first output, with one finite row for each example, or else a CertificationError."""
        try:
            found = np.asarray(self(*map(tf.convert_to_tensor, batches)))
        except tf.errors.InvalidArgumentError as error:
            raise CertificationError(
                f"Computing {self.subject} fails on these examples: {error.message.strip()[-300:]}"
                "\nPass them as you would to its predict(), and let it take batches of any size."
            ) from None
        if len(found) != len(batches[0]) or not np.isfinite(found).all():
            raise CertificationError(
                f"Expected one row of finite outputs for each example, but {self.subject} gives "
                "NaN or infinity, or another number of rows. Fill in missing values, leave out "
                "empty examples, and scale the inputs as in training."
            )
        return found

    def check_independence(self, again: Values, together: Values, rows: np.ndarray) -> None:
        """Raises CertificationError unless rows of a batch had the same outputs in other company.

        Args:
            again: The outputs of some rows, computed alone or in other batches.
            together: Those of all rows, computed first.
            rows: Which of them `again` is about.
        """
        if not self.agree(again, together, rows):
            raise self.batch_dependence()

    def agree(self, again: Values, together: Values, rows: np.ndarray) -> bool:
        """Whether rounding explains how `again` differs from those `rows` of `together`.

        The difference must be small beside the example's other outputs, and beside how that
        output varies between examples, which a later layer or a threshold may magnify.
        """
        again, together = (values.reshape(len(values), -1) for values in (again, together))
        sizes = np.abs(together)
        scale = np.maximum(sizes[rows].max(axis=1, keepdims=True), sizes.mean())
        # In 16 bits, one rounding of a logit can move a rare class's probability by more.
        if self.gives_features or not self._has_16_bits:
            spread, size = map(_at_least_typical, (np.ptp(together, axis=0), sizes.max(axis=0)))
            scale = np.minimum(scale, spread + _SHARE_OF_THE_SIZE * size)
        rounding = _ROUNDING_IN_16_BITS if self._has_16_bits else _ROUNDING
        return bool((np.abs(again - together[rows]) <= rounding * scale).all())

    def batch_dependence(self) -> CertificationError:
        """The refusal of a model that gives two answers for one example."""
        return CertificationError(
            f"What {self.subject} gives for an example depends on the others in its batch, or on "
            "chance, so no bound holds for new batches. Look for a mean, a maximum or a softmax "
            "over axis 0, and for text that is padded to the longest in its batch without a mask."
        )

    @functools.cached_property
    def _has_16_bits(self) -> bool:
        nodes = graph_defs.nodes_of(self.function.graph.as_graph_def())
        types = {node.attr[key].type for node in nodes for key in ("T", "DstT") if key in node.attr}
        return bool(types & {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum})


def _at_least_typical(values: Values) -> Values:
    """A unit that is nearly dead is still the rounded sum of ordinary terms."""
    living = values[values > 0]
    return np.maximum(values, np.quantile(living, 0.5, method="lower") if living.size else 0)
