"""Starts TensorFlow quietly and quickly. That changes the process, so only a command may ask."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_silenced = False


def silence() -> None:
    """Makes `import_tensorflow` quiet, unless the user has set TF_CPP_MIN_LOG_LEVEL to see more."""
    global _silenced
    _collect_less_garbage()
    _silenced = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    if _silenced:
        logging.disable(logging.WARNING)


def _collect_less_garbage() -> None:
    """Imports and graphs make many lasting objects, which each full collection goes through."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # The interpreter's last collections would take two seconds.


def import_tensorflow() -> None:
    """After `silence`, imports TensorFlow before anything else does so noisily."""
    if not _silenced or "tensorflow" in sys.modules:
        return
    # TensorFlow 2.21 writes to the descriptor before it reads that variable.
    sys.stderr.flush()
    terminal = os.dup(2)
    gc.disable()  # What an import makes is there to stay.
    try:
        with open(os.devnull, "wb") as discarded:
            os.dup2(discarded.fileno(), 2)
            import tensorflow  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
        os.dup2(terminal, 2)
        os.close(terminal)
