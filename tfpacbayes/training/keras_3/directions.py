"""Whether a logged value should rise or fall, for a callback with mode="auto".

Keras 3 asks the private `_direction` of its own metrics. A converted model's are from tf_keras.
"""

from __future__ import annotations

import inspect
import re

import keras
import tf_keras

# For the model's own logs, and for whatever else has no twin in Keras 3.
_BY_NAME = {
    "min": "loss|error|entropy|bound|kl_|tolerance",
    "max": "acc|auc|precision|recall|f1_|fbeta|io_u",
}
_MODES = {"up": "max", "down": "min"}


def mode_for(monitor: str, model: tf_keras.Model) -> str:
    """Returns "min" or "max", or "auto" if nothing tells."""
    for metric in model.metrics:
        if metric.name == monitor.removeprefix("val_"):
            for source in (metric, _twin(metric)):
                direction = getattr(source, "_direction", "")
                if direction in _MODES:
                    return _MODES[direction]
    return next((mode for mode, words in _BY_NAME.items() if re.search(words, monitor)), "auto")


def _twin(metric: tf_keras.metrics.Metric) -> keras.metrics.Metric | None:
    """The metric that Keras 3 would have made of the same class, string or function."""
    stock = next(cls for cls in type(metric).__mro__ if cls.__module__.startswith("tf_keras."))
    try:
        if stock is tf_keras.metrics.MeanMetricWrapper:
            return keras.metrics.get(metric.name)
        twin = getattr(keras.metrics, stock.__name__)
        required = [
            p.name for p in inspect.signature(twin).parameters.values() if p.default is p.empty
        ]
        return twin(**{name: metric.get_config()[name] for name in required})
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
