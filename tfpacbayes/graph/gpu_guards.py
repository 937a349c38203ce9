"""Keeps a GPU from computing another function than the one that is certified.

Left alone, it rounds the factors of each product, and looks up zeros for an unknown token.
"""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfpacbayes.errors import CertificationError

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


def checked_tokens(tokens: tf.Tensor, size: int) -> tf.Tensor:
    """The same values, once they are known to index a table of this size. XLA skips the check."""
    least, most = tf.reduce_min(tokens), tf.reduce_max(tokens)
    worst = tf.cast(tf.where(least > -1, tf.minimum(most, 2**30), least), tf.int32)
    words = [f"An Embedding of {size} tokens was given the token", worst]
    with tf.control_dependencies([tf.Assert((least > -1) & (most < size), words)]):
        return tf.identity(tokens)


def refusing_unknown_tokens() -> Any:
    """Turns a failure of `checked_tokens` into a refusal with a remedy."""
    words = r"\1 \2. Number the tokens from 0, or raise the layer's input_dim."
    return explaining(r"(An Embedding of \d+ tokens [a-z ]+)\W+?(-?\d+)", CertificationError, words)


@contextlib.contextmanager
def explaining(pattern: str, kind: type[Exception], words: str) -> Iterator[None]:
    """Turns a graph's failed assertion into an error, whose `words` take the pattern's groups."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if found := re.search(pattern, error.message):
            raise kind(found.expand(words)) from None
        raise
