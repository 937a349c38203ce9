import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from tfpacbayes.data import spool
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)


def write(root, *names, image=PICTURE, **options):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, **options)
    return root


@pytest.mark.parametrize("wrapper", ["", "pets/"])
@pytest.mark.parametrize("held_out", ["test", "Val", "seg_test/seg_test"])
def test_splits_and_classes(tmp_path, wrapper, held_out):
    names = ["train/10/a.PNG", "train/9/deep/b.bmp", "train/9/c.tif", f"{held_out}/10/d.png"]
    source = read_data(write(tmp_path, *(wrapper + name for name in names)))
    np.testing.assert_array_equal(source.train.x, np.stack([PIXELS] * 3), strict=True)
    assert (source.train.y.tolist(), source.test.y.tolist()) == ([1, 0, 0], [1])
    assert (source.class_names, source.labels_are_names) == (("9", "10"), True)
    assert (source.image_shape, source.value_range, source.warnings) == ((4, 6, 3), 255, ())


def test_train_may_be_a_class(tmp_path):
    source = read_data(write(tmp_path, "car/a.png", "train/a.png"))
    assert (source.class_names, source.test) == (("car", "train"), None)


def test_clutter_is_skipped_and_the_rest_is_reported(tmp_path):
    write(tmp_path, "train/a/1.png", "train/b/1.png", "test/unlabelled.png", "train/.cache/1.png")
    write(tmp_path, "__MACOSX/a/1.png")
    for name in ("._1.png", ".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / "train/a" / name).write_text("x")
    (tmp_path / "train/c").mkdir()
    source = read_data(tmp_path)
    assert (source.train.y.tolist(), source.test) == ([0, 1], None)
    others, unused = source.warnings
    assert others.endswith("not images: 'train/a/notes.txt', 'train/c'.")
    assert unused.endswith(": 'test/unlabelled.png'.")


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 1, "png", [255]),
        ("L", 90, "jpg", [90]),
        ("LA", (90, 255), "png", [90]),
        ("I;16", 90 * 257, "png", [90]),
        ("I;16B", 90 * 257, "tif", [90]),
        ("P", (10, 20, 30), "gif", [10, 20, 30]),
        ("RGBA", (10, 20, 30, 255), "png", [10, 20, 30]),
        ("RGBA", (0, 0, 0, 0), "png", [255, 255, 255]),
        ("CMYK", (255, 0, 0, 0), "tif", [0, 255, 255]),
    ],
)
def test_colour_modes(tmp_path, mode, colour, suffix, expected):
    write(tmp_path, f"a/1.{suffix}", image=Image.new(mode, (2, 2), colour))
    write(tmp_path, "b/1.png", image=Image.new("L", (2, 2), 7))
    assert read_data(tmp_path).train.x[:, 0, 0].tolist() == [expected, [7] * len(expected)]


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_photos_are_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    source = read_data(write(tmp_path, f"a/1.{suffix}", f"b/1.{suffix}", exif=exif))
    np.testing.assert_array_equal(source.train.x[0], np.rot90(PIXELS, -1))


def test_the_commonest_size_is_scaled_down_as_the_docs_say(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 50)
    write(tmp_path, "a/1.png")
    source = read_data(write(tmp_path, "b/1.png", "b/2.png", image=PICTURE.resize((128, 20))))
    assert isinstance(source.train.x, np.memmap)
    expected = PICTURE.resize((64, 10), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(source.train.x[0], expected)
    assert "Resized 3 of 3 images to a width of 64 and a height of 10" in source.warnings[0]


@pytest.mark.parametrize(
    ("shape", "size", "mode"),
    [
        ((5, 7, 3), (7, 5), "RGB"),
        ((5, 7), (7, 5), "L"),
        ((24,), (6, 4), "L"),
        ((25,), (5, 5), "L"),
        ((75,), (5, 5), "RGB"),
    ],
)
def test_a_models_shape_and_classes_are_followed(tmp_path, shape, size, mode):
    schema = Schema(input_shape=shape, class_names=("z", "a"))
    source = read_data(write(tmp_path, "a/1.png"), schema=schema)
    expected = PICTURE.convert(mode).resize(size, Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(source.train.x, np.reshape(expected, (1, *shape)), strict=True)
    assert (source.train.y.tolist(), source.classes) == ([1], 2)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("1.png 2.png", {}, "two or more classes"),
        ("a/1.png", {}, "two or more classes"),
        ("train/1.png test/1.png", {}, "no training split with a folder for each class"),
        ("train/a/1.png train/b/1.png car/1.png", {}, "classes or splits"),
        ("train/a/1.png train/b/1.png test/c/1.png", {}, r"1\.png has the label 'c'"),
        ("a/1.png b/1.HEIC", {}, r"1\.HEIC is in a format that is not read"),
        ("a/1.png b/1.png", {"label": "y"}, "--label does not apply"),
        ("a/1.png b/1.png", {"schema": Schema(input_shape=(30,))}, "what size of image"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, names, options, message):
    with pytest.raises(DataError, match=message):
        read_data(write(tmp_path, *names.split(), format="PNG"), **options)


def test_a_damaged_image_is_named_and_postscript_is_never_opened(tmp_path):
    path = write(tmp_path, "a/1.png", "b/2.png") / "b/2.png"
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(DataError, match=r"2\.png is truncated"):
        read_data(tmp_path)
    PICTURE.save(path, format="EPS")
    with pytest.raises(DataError, match=r"2\.png .* none of JPEG"):
        read_data(tmp_path)


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, "data/a/1.png", "elsewhere/1.png")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    assert read_data(tmp_path / "data").class_names == ("a", "b")
    (tmp_path / "data/a/up").symlink_to(tmp_path / "data")
    with pytest.raises(DataError, match="the same folder"):
        read_data(tmp_path / "data")


XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "jpg"])
def test_an_xmp_orientation_counts_as_an_exif_one(tmp_path, suffix):
    info, exif = PngImagePlugin.PngInfo(), Image.Exif()
    info.add_itxt("XML:com.adobe.xmp", XMP.decode())
    exif[ExifTags.Base.Orientation] = 6
    names = f"a/1.{suffix}", f"b/1.{suffix}"
    by_xmp = read_data(write(tmp_path / "xmp", *names, xmp=XMP, pnginfo=info, tiffinfo={700: XMP}))
    by_exif = read_data(write(tmp_path / "exif", *names, exif=exif))
    assert by_xmp.image_shape == (6, 4, 3)
    np.testing.assert_array_equal(by_xmp.train.x, by_exif.train.x)


def write_colour_16(root, pixels, clear=None):
    """Pillow cannot write this kind of PNG file."""
    chunks = {b"IHDR": struct.pack(">IIBBBBB", len(pixels), 1, 16, 2, 0, 0, 0)}
    if clear:
        chunks[b"tRNS"] = struct.pack(">3H", *clear)
    chunks |= {b"IDAT": zlib.compress(b"\0" + np.array(pixels, ">u2").tobytes()), b"IEND": b""}
    content = b"\x89PNG\r\n\x1a\n"
    for name, data in chunks.items():
        content += struct.pack(">I", len(data)) + name + data
        content += struct.pack(">I", zlib.crc32(name + data))
    for label in "ab":
        (root / label).mkdir(parents=True)
        (root / label / "1.png").write_bytes(content)
    return root


def test_clear_pixels_of_16_bits_become_white(tmp_path):
    grey = Image.fromarray(np.array([[4096, 4097, 0]], np.uint16))
    source = read_data(write(tmp_path / "g", "a/1.png", "b/1.png", image=grey, transparency=4096))
    assert source.train.x[0].ravel().tolist() == [255, 16, 0]
    folder = write_colour_16(tmp_path / "c", [(4096, 0, 0), (0, 0, 0)], clear=(4096, 0, 0))
    assert read_data(folder).train.x[0, 0].tolist() == [[255, 255, 255], [0, 0, 0]]


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("kind", ["png", "tif", "colour"])
def test_16_bit_images_that_come_out_dark_are_warned_of(tmp_path, kind, bits):
    if kind == "colour":
        write_colour_16(tmp_path, [(0, 2**bits - 1, 9)])
    else:
        image = Image.fromarray(np.array([[0, 2**bits - 1]], np.uint16))
        write(tmp_path, f"a/1.{kind}", f"b/1.{kind}", image=image)
    found = [f"at most {bits} bits" in warning for warning in read_data(tmp_path).warnings]
    assert found == ([] if bits == 16 else [True])


@pytest.mark.slow
def test_a_nearly_blank_scan_is_no_bomb(tmp_path):
    page = Image.new("1", (4200, 4200), 1)
    page.paste(0, (0, 0, 2100, 4200))
    write(tmp_path, "a/1.png", image=page)
    assert max(2**26, 500 * (tmp_path / "a/1.png").stat().st_size) < 4 * 4200**2
    source = read_data(write(tmp_path, "b/1.png", "b/2.png"))
    assert source.train.x[0, 0, [0, -1], 0].tolist() == [0, 255]
