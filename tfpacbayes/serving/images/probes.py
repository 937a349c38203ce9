"""Made-up image files, on which `verify` compares an export's graph with the reader."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from tfpacbayes.data.sample import Inputs
from tfpacbayes.readers import images

_TURNED_RIGHT = 6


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
