"""The recipe of `tfpacbayes run --model`: the default one, around a network from a file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from tfpacbayes.data.schema import Schema, fits
from tfpacbayes.data.source import Source
from tfpacbayes.digests import file_digest
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.recipes.default_recipe import CANDIDATES, DefaultRecipe, wavelet_designs
from tfpacbayes.pipeline.recipes.recipe import Job

# A network that starts with one of these takes raw values.
_SCALES_ITS_INPUTS = ("Rescaling", "Embedding", "Wavelets", "Columns")


class OwnModelRecipe(DefaultRecipe):
    """Its methods import TensorFlow themselves, so that a run with nothing to do stays quick."""

    def __init__(self, path: Path, *, public_weights: bool) -> None:
        if not path.is_file():
            raise ValueError(f"There is no file {path}. Write one with net.save('net.keras').")
        self.path, self.digest = str(path.resolve()), file_digest(path)
        self.public_weights = public_weights

    def schema(self) -> Schema:
        """What the network takes. It refuses a network that could not be certified."""
        return self._load()[1].schema()

    def network(self, hp: Any, job: Job) -> tuple[Any, str]:
        import keras

        net, blueprint = self._load()
        if blueprint.schema().inputs or blueprint.schema().columns:
            return net, "own"
        x = h = keras.Input(job.source.train.x.shape[1:])
        for layer in self._preprocessing(job.source, blueprint):
            h = layer(h)
        return keras.Model(x, net(h)), "own"

    def build(self, hp: Any, job: Job) -> Any:
        model = super().build(hp, job)
        if any(type(layer).__name__.endswith("Wavelets") for layer in model.layers):
            model.candidates *= wavelet_designs(job.source)
        return model

    def candidates(self, source: Source) -> int:
        return CANDIDATES

    def _load(self) -> tuple[Any, Any]:
        quiet.import_tensorflow()
        from tfpacbayes.graph.model_file import load_network
        from tfpacbayes.training.convert import checked_trace

        net = load_network(Path(self.path))
        return net, checked_trace(net, self.public_weights, learns_prior=True).blueprint

    def _preprocessing(self, source: Source, blueprint: Any) -> list[Any]:
        """The layers that turn the data, as it is stored, into what the network takes."""
        from keras import layers

        from tfpacbayes.layers.columns import Columns

        shape, stored = blueprint.input_shape, source.train.x.shape[1:]
        if not (fits(stored, shape) or stored == (math.prod(shape),)):
            remedy = "Leave columns out with --ignore" if source.columns else "Give other data"
            raise DataError(
                f"The model takes examples of shape {shape}, but the data's have shape {stored}. "
                f"{remedy}, or change the model's Input."
            )
        if text := [column.name for column in source.columns or () if column.categorical]:
            raise DataError(
                f"The columns {text[:10]} hold categories, but the model takes numbers. Start it "
                "with tfpacbayes.Columns, or leave them out with --ignore."
            )
        scale = not (self.public_weights or _takes_raw_values(blueprint))
        found = []
        if source.columns:
            found.append(Columns(source.columns, standardise=scale, flag_missing=False))
        elif scale and source.value_range:
            found.append(layers.Rescaling(1 / source.value_range))
        return found if stored == shape else [*found, layers.Reshape(shape)]


def _takes_raw_values(blueprint: Any) -> bool:
    for node in blueprint.nodes:
        kind = blueprint.layers[node.layer].kind
        if kind in _SCALES_ITS_INPUTS or kind.endswith("Normalization"):
            return True
        if "Conv" in kind or kind == "Dense":
            break
    return False
