"""Keeps a GPU from rounding the network that is measured."""

import contextlib
import threading
from collections.abc import Iterator

import tensorflow as tf

_SWITCH = threading.RLock()  # A process has one, so no thread may turn it back under another.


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
