"""Keeps a GPU from rounding the network that is measured, and says what rounding remains."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

import tensorflow as tf

_SWITCH = threading.RLock()  # A process has one, so no thread may turn it back under another.
# Generous for float32, and for 16 bits.
_ROUNDING, _ROUNDING_IN_16_BITS = 5e-3, 5e-2


def rounding_for(types: Iterable[tf.DType]) -> float:
    """By what share the outputs of a graph with these types may differ between two batches."""
    return _ROUNDING_IN_16_BITS if {*types} & {tf.float16, tf.bfloat16} else _ROUNDING


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """Turns off TF32, which keeps only 10 bits of each factor, and then restores the setting."""
    with _SWITCH:
        allowed = tf.config.experimental.tensor_float_32_execution_enabled()
        tf.config.experimental.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(allowed)
