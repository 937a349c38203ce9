"""Starts TensorFlow quietly and quickly."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import sys

_LOG_LEVEL, _SILENT = "TF_CPP_MIN_LOG_LEVEL", "3"
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def silence() -> None:
    """Asks for silence, unless the user has set TF_CPP_MIN_LOG_LEVEL to see more.

    It changes the whole process, so only a command may call it.
    """
    # Imports and graphs make many lasting objects, which each full collection goes through.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # The interpreter's last collections would take two seconds.
    if os.environ.setdefault(_LOG_LEVEL, _SILENT) == _SILENT:
        logging.disable(logging.WARNING)


def import_tensorflow() -> None:
    """If TF_CPP_MIN_LOG_LEVEL asks for silence, imports TensorFlow before anything else does."""
    if os.environ.get(_LOG_LEVEL) != _SILENT or "tensorflow" in sys.modules:
        return
    is_command = gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS
    if is_command:  # The import leaves no garbage, so no collection need ever look at it.
        gc.disable()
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
        if is_command:
            gc.freeze()
            gc.enable()
