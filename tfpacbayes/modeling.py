"""Keeps the module paths importing that stored .keras files and released programs name."""

import importlib
import sys

_HOMES = {
    "architectures": "complexity.architectures",
    "columns": "layers.columns",
    "divergences": "layers.divergences",
    "input_part": "layers.input_part",
    "layers": "layers.estimators",
    "loss": "training.loss",
    "model": "training.model",
    "wavelets": "layers.wavelets",
}

for _name, _home in _HOMES.items():
    _module = importlib.import_module(f"tfpacbayes.{_home}")
    sys.modules[f"{__name__}.{_name}"] = globals()[_name] = _module
