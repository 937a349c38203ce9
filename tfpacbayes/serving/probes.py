"""Made-up rows and image files, on which `verify` compares two graphs of one network."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.data import text_rows
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import MISSING, slices, without_text
from tfpacbayes.errors import CertificationError
from tfpacbayes.layers.column_features import NO_CATEGORY
from tfpacbayes.readers import images
from tfpacbayes.serving.input_record import fitted_columns

_PROBES_PER_SCALE = 8
_PROBE_SCALES = (0.1, 1.0, 16.0, 255.0)
_PROBE_WORDS = (
    "The", "is", "not", "and", "my", "good", "BAD", "can't", "what?", "10%", "2024", "£5!", "für",
    "déjà", "que", "это", "και", "في", "है", "我们的", "です", "🙂",
)  # fmt: skip

_TURNED_RIGHT = 6


def probes_for(network: Network | TracedNetwork, rng: np.random.Generator) -> Inputs:
    """Rows that the network takes. There may be none."""
    if isinstance(network, Network):
        return _posterior_probes(network, rng)
    probes = rng.random((_PROBES_PER_SCALE, *(network.schema.input_shape or ())), np.float32)
    try:
        network.compute(probes)
    except CertificationError:  # Nothing says which inputs are valid.
        return probes[:0]
    return probes


def _posterior_probes(network: Network, rng: np.random.Generator) -> Inputs:
    """Noise at several scales, that every Embedding can look up and that suits a table."""
    blueprint = network.blueprint
    tokens = min(spec.settings.get("input_dim", math.inf) for spec in blueprint.layers)
    shape = (2 if blueprint.programs else _PROBES_PER_SCALE, *blueprint.input_shape)
    scales = (min(scale, tokens - 0.5) for scale in _PROBE_SCALES)
    probes = np.concatenate([scale * rng.random(shape, np.float32) for scale in scales])
    columns = network.schema.columns or ()
    for column, place in zip(columns, slices(columns), strict=True):
        if column.is_text:
            probes[:, place] = text_rows.encode(_sentences(len(probes), rng))
    if without_text(columns):
        _fill_cells(probes[:, : len(without_text(columns))], network, rng)
    return _keep_valid(network, probes) if blueprint.programs else probes


def _keep_valid(network: Network, probes: Inputs) -> Inputs:
    """Nothing says which inputs an encoder takes: a token may be out of range, say."""
    sampler, accepted = Sampler(network), []
    for probe in probes:
        try:
            accepted.append(np.isfinite(sampler.mean(tf.constant(probe[None]))).all())
        except tf.errors.InvalidArgumentError:
            accepted.append(np.False_)
    return probes[accepted]


def _fill_cells(cells: Inputs, network: Network, rng: np.random.Generator) -> None:
    fitted = fitted_columns(network)
    categorical = np.array([column.categorical for column in without_text(network.schema.columns)])
    if not fitted:  # No layer reads them.
        cells[:] = 0
        return
    if not categorical.all():
        cells[:, ~categorical] = fitted["centre"] + fitted["spread"] * rng.normal(
            size=(len(cells), len(fitted["centre"]))
        )
    for position, codes in zip(
        np.flatnonzero(categorical), fitted.get("vocabulary", ()), strict=True
    ):
        cells[:, position] = rng.choice([*codes[codes != NO_CATEGORY], 0], len(cells))
    cells[-1] = MISSING


def _sentences(count: int, rng: np.random.Generator) -> list[str]:
    return [" ".join(rng.choice(_PROBE_WORDS, 1 + rng.integers(12))) for _ in range(count)]


def probe_files(shape: images.Shape) -> tuple[list[bytes], Inputs]:
    """The contents of some files, and the pixels that the reader makes of them."""
    height, width, _ = shape
    rng = np.random.default_rng(0)

    def noise(rows: int, columns: int, mode: str) -> Image.Image:
        return Image.fromarray(rng.integers(256, size=(rows, columns, 4), dtype=np.uint8)).convert(
            mode
        )

    # No image loses much more height than width, so every version of Pillow resizes them alike.
    wide = (height + height // 2 + 1, 2 * width + height)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = _TURNED_RIGHT
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("a.png", "b.png", "c.png", "d.jpg", "e.bmp")]
        noise(height, width, "RGB").save(paths[0])
        noise(*wide, "RGBA").save(paths[1])
        noise(height // 2 + 1, width // 2 + 1, "L").save(paths[2])
        noise(*wide[::-1], "RGB").save(paths[3], exif=turned)
        noise(*wide, "RGB").save(paths[4])
        pixels = images.read_images(list(map(str, paths)), shape, images.Changes())
        return [path.read_bytes() for path in paths], pixels.astype(np.float32)
