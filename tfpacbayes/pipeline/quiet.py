"""Starts TensorFlow without its messages. That changes the process, so only a command may."""

from __future__ import annotations

import logging
import os
import sys


def start_tensorflow_quietly() -> None:
    """Imports TensorFlow, silently unless the user has set TF_CPP_MIN_LOG_LEVEL to see more."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    logging.disable(logging.WARNING)
    # TensorFlow 2.21 writes to the descriptor before it reads that variable.
    sys.stderr.flush()
    terminal = os.dup(2)
    try:
        with open(os.devnull, "wb") as discarded:
            os.dup2(discarded.fileno(), 2)
            import tensorflow  # noqa: F401
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
