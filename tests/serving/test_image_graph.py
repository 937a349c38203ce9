"""An export's graph makes the same pixels of a file as the reader, or fails."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

from tfpacbayes.readers import images as reader
from tfpacbayes.serving import image_graph

pytestmark = pytest.mark.slow

SHAPE = (12, 9, 3)
RNG = np.random.default_rng(0)
XMP = '<é tiff:Orientation="6"\n/>'


def noise(mode, height=20, width=30):
    return Image.fromarray(RNG.integers(256, size=(height, width, 4), dtype=np.uint8)).convert(mode)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(orientation, kind, endian):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({271: "maker", 274: orientation})
    return saved(noise("RGB"), kind, exif=exif)


def with_xmp(*, packed):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", XMP, zip=packed)
    return saved(noise("RGB"), pnginfo=info)


def in_16_bits(channels, *, clear=False):
    values = RNG.integers(2**16, size=(9, 11, channels)).astype(">u2")
    values[:3], values[4] = values[0, 0], values[0, 0] ^ 1
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", 11, 9, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)),
        *[(b"tRNS", values[0, 0].tobytes())] * clear,
        (b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))),
        (b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )


SIZES = [(1, 1), (7, 5), (12, 9), (12, 40), (360, 480), (16, 11), (17, 11), (500, 3), (3, 700)]
READ = {
    **{f"size {size}": saved(noise("RGB", *size)) for size in SIZES},
    **{f"mode {mode}": saved(noise(mode)) for mode in ("1", "L", "LA", "RGBA")},
    **{f"subsampling {s}": saved(noise("RGB", 37, 51), "JPEG", subsampling=s) for s in range(3)},
    **{f"16 bits, {channels}": in_16_bits(channels) for channels in (1, 2, 3, 4)},
    **{f"turned JPEG {o}": turned(o, "JPEG", "<") for o in range(10)},
    **{f"turned PNG {o}": turned(o, "PNG", ">") for o in range(10)},
    "palette": saved(noise("RGB").quantize(16)),
    "clear palette": saved(noise("RGB").quantize(16), transparency=bytes(range(0, 250, 20))),
    "clear grey": saved(noise("L").point(lambda value: value & 192), transparency=64),
    "clear 16 bits": in_16_bits(1, clear=True),
    "animation": saved(noise("RGB"), save_all=True, append_images=[noise("RGB")]),
    "grey JPEG": saved(noise("L"), "JPEG"),
    "progressive": saved(noise("RGB"), "JPEG", progressive=True),
    "XMP in JPEG": saved(noise("RGB"), "JPEG", xmp=XMP.encode() + b"\xff"),
    "XMP in PNG": with_xmp(packed=False),
    "BMP": saved(noise("RGB", 21, 31), "BMP"),
}
REFUSED = [
    ("CMYK", saved(noise("CMYK"), "JPEG")),
    ("unusual depth", in_16_bits(3, clear=True)),
    ("XMP data encoded", with_xmp(packed=True)),
    ("not JPEG, PNG or 24-bit BMP", saved(noise("RGB").quantize(16), "BMP")),
    ("not JPEG, PNG or 24-bit BMP", saved(noise("L"), "GIF")),
    ("not JPEG, PNG or 24-bit BMP", b""),
    ("Invalid JPEG", READ["subsampling 0"][:-300]),
]


@pytest.fixture(scope="module")
def pixels():
    spec = tf.TensorSpec([None], tf.string)
    return tf.function(lambda files: image_graph.pixels(files, SHAPE), [spec], autograph=False)


def test_every_pixel_is_the_readers(pixels, tmp_path):
    for name, content in READ.items():
        (tmp_path / name).write_bytes(content)
    expected = reader.read_images([str(tmp_path / name) for name in READ], SHAPE, reader.Changes())
    same = (pixels(list(READ.values())).numpy() == expected).all(axis=(1, 2, 3))
    assert [name for name, agrees in zip(READ, same, strict=True) if not agrees] == []


def test_what_would_differ_is_an_error(pixels):
    for cause, content in REFUSED:
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            pixels([READ["BMP"], content])
