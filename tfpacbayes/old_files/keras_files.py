"""A `.keras` file names the module of each class that it holds, and Keras imports that module.

So a module with a registered class must go on importing after it has moved.
"""

from __future__ import annotations

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each path that a release has written, and where its classes are now.
_MOVED = {
    "graph.frozen.layers": "graph.traced.freezing",
    "layers.tables.keras_layers": "layers.table_models",
    "layers.text.keras_layers": "layers.ngrams layers.text_column",
    "modeling.columns": "layers.columns",
    "modeling.divergences": "layers.divergences",
    "modeling.input_part": "layers.input_part",
    "modeling.layers": "layers.estimators",
    "modeling.loss": "training.loss",
    "modeling.model": "training.model",
    "modeling.wavelets": "layers.wavelets",
}
_PREFIX = "tfpacbayes."


class MovedModules:
    """The last of Python's finders, so it answers only for paths that no longer exist."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Finds an old path, or a folder that led to one."""
        if any(f"{_PREFIX}{old}.".startswith(f"{name}.") for old in _MOVED):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty one."""

    def exec_module(self, module: ModuleType) -> None:
        """Gives it the classes of its successors, whose import also registers them with Keras."""
        for successor in _MOVED.get(module.__name__.removeprefix(_PREFIX), "").split():
            members = vars(importlib.import_module(_PREFIX + successor))
            vars(module).update({k: v for k, v in members.items() if isinstance(v, type)})
