"""The network of `tfpacbayes run --model`, and the layers that suit the data to it."""

from __future__ import annotations

import dataclasses
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tfpacbayes.data.schema import Schema, fits
from tfpacbayes.data.source import Source
from tfpacbayes.digests import file_digest
from tfpacbayes.errors import CertificationError, DataError
from tfpacbayes.pipeline import quiet

if TYPE_CHECKING:
    import keras

    from tfpacbayes.graph.blueprint import Blueprint
    from tfpacbayes.graph.model_file import Archive
    from tfpacbayes.graph.provenance import PublicWeights

# A network that starts with one of these takes raw values.
_SCALES_ITS_INPUTS = ("Rescaling", "Embedding", "Wavelets", "Columns")
_TRAINED_ELSEWHERE = (
    "So `run` cannot train this network. Train it yourself, and `tfpacbayes certify` takes it as "
    "it is, with examples that it never saw."
)


def find_model_file(path: str | os.PathLike[str]) -> tuple[str, str]:
    """Its full path, and the digest of its bytes."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(f"There is no file {file}. Write one with net.save('net.keras').")
    return str(file.resolve()), file_digest(file)


@dataclasses.dataclass(frozen=True)
class OwnModel:
    """The user's network in a .keras file. Its methods import TensorFlow themselves.

    Attributes:
        path: The file.
        digest: Of its bytes, so that a change in them is noticed.
        public_weights: Declares that its weights, or the "frozen" ones, owe nothing to the data.
        regression: Whether its one output is a number.
    """

    path: str
    digest: str
    public_weights: PublicWeights
    regression: bool = False

    @classmethod
    def of(
        cls, path: str | os.PathLike[str], public_weights: PublicWeights, regression: bool = False
    ) -> OwnModel:
        """Describes a file, without opening the network in it."""
        return cls(*find_model_file(path), public_weights, regression)

    def schema(self) -> Schema:
        """What the network takes. It refuses a network that could not be certified."""
        return self._load()[1].schema()

    def network(self, source: Source) -> keras.Model:
        """The network, behind whatever layers make it take the data as it is stored."""
        net, blueprint = self._load()
        import keras

        from tfpacbayes.graph.tracing import trace

        named = blueprint.schema().inputs or blueprint.schema().columns or ()
        if source.group_column in [name for name, _ in named]:
            raise DataError(
                f"The model takes {source.group_column!r} as an input, but the group is never a "
                "feature: new groups have new names. Build the model without it."
            )
        if named:
            # A saved `Columns` layer has only the names and the types.
            for layer in trace(net, regression=self.regression).layers:
                if hasattr(layer, "other_spellings"):
                    layer.other_spellings = [column.spellings for column in source.columns or ()]
            return net
        x = h = keras.Input(source.train.x.shape[1:])
        for layer in self._preprocessing(source, blueprint):
            h = layer(h)
        return keras.Model(x, net(h))

    def has_wavelets(self) -> bool:
        """Whether any of its layers is `Wavelets`."""
        return any(spec.kind == "Wavelets" for spec in self._load()[1].layers)

    def refuse_fitted(self) -> None:
        """Raises CertificationError if weights that are declared public show signs of a fit."""
        if not self.public_weights:
            return
        net, _ = self._load()
        from tfpacbayes.graph.either_keras import layers_within
        from tfpacbayes.graph.traced.open_weights import has_adapter
        from tfpacbayes.graph.tracing import trace
        from tfpacbayes.training.public_weights import refuse_fitted

        # A frozen part is untouched by a fit of the whole, but not by one of its own. A file has
        # an adapter merged into the frozen kernel.
        archive = self._archive()
        is_whole = self.public_weights is True or any(map(has_adapter, layers_within(net)))
        was_fitted = archive.was_fitted if is_whole else archive.has_fitted_part
        refuse_fitted(net, trace(net), self.public_weights, was_fitted=was_fitted)

    def _archive(self) -> Archive:
        from tfpacbayes.graph.model_file import check_archive

        return check_archive(Path(self.path))

    def _load(self) -> tuple[keras.Model, Blueprint]:
        quiet.import_tensorflow()
        from tfpacbayes.graph.model_file import load_network, refreeze_backbones
        from tfpacbayes.training.convertible import checked_trace
        from tfpacbayes.training.public_weights import trained_head

        net = load_network(Path(self.path))
        refrozen = refreeze_backbones(net)
        try:
            source = checked_trace(
                net, self.public_weights, learns_prior=True, regression=self.regression
            )
        except CertificationError as error:
            raise CertificationError(*error.violations, _TRAINED_ELSEWHERE) from None
        is_vouched_for = refrozen and self.public_weights == "frozen"
        if is_vouched_for and (self._archive().was_fitted or trained_head(source) is not None):
            raise CertificationError(
                f"The network in {self.path} has been fitted, and keras-hub does not save which "
                f"layers of {refrozen[0]!r} were frozen, so they may have seen the data. Build the "
                "network again with the published weights, and save it before any call of fit."
            )
        return net, source.blueprint

    def _preprocessing(self, source: Source, blueprint: Blueprint) -> list[keras.Layer]:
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
        text = [column.name for column in source.columns or () if column.categorical]
        if text:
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


def _takes_raw_values(blueprint: Blueprint) -> bool:
    for node in blueprint.nodes:
        name, kind = blueprint.layers[node.layer].name, blueprint.layers[node.layer].kind
        if kind in _SCALES_ITS_INPUTS or kind.endswith("Normalization"):
            return True
        if kind == "Weights" and "embeddings" in name:  # Those of a traced Embedding.
            return True
        if "Conv" in kind or kind == "Dense":
            break
    return False
