import shutil

import numpy as np
import pytest

import tfpacbayes as pb
from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import TEXT, Schema
from tfpacbayes.readers import limits
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.sources import read_source

FILES = {
    "README": b"About these reviews.",
    "train/bad/1.txt": "Très déçu, 5 € perdus".encode("cp1252"),
    "train/bad/2.TXT": b"",
    "train/good/51060": "Great 🙂🙂🙂🙂".encode("utf-8-sig"),
    "train/good/b.md": "Schön\r\nund gut\n".encode("utf-16"),
    "train/good/cover.pdf": b"%PDF\0",
    "test/bad/3.txt": b"long " * 1000,
    "test/good/4.eml": "日本語".encode(),
}
TRAINING_TEXTS = ["Très déçu, 5 € perdus", "", "Great 🙂🙂🙂🙂", "Schön\r\nund gut"]


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        path = tmp_path / "reviews" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "reviews"


@pytest.mark.parametrize("zipped", [False, True])
def test_each_file_is_an_example(folder, zipped):
    source = pb.read_data(shutil.make_archive(folder, "zip", folder) if zipped else folder)
    assert (source.name, source.columns) == ("reviews", (("text", TEXT),))
    assert source.class_names == ("bad", "good")
    assert [text.decode() for text in text_rows.decode(source.train.x)] == TRAINING_TEXTS
    assert (source.train.y.tolist(), source.test.y.tolist()) == ([0, 0, 1, 1], [0, 1])
    other, outside, cut = source.warnings
    assert "cover.pdf" in other
    assert "README" in outside
    assert "1 of 6 texts" in cut
    assert "test/bad/3.txt" in cut


def test_files_to_predict_need_no_classes(folder):
    source = pb.read_data(folder)
    schema = Schema(input_shape=(1024,), columns=source.columns, class_names=source.class_names)
    options = ReadOptions(schema=schema, to_predict=True)
    flat = read_source(folder / "train" / "good", options).train
    assert (flat.files, flat.y.tolist()) == (["51060", "b.md"], [-1, -1])
    np.testing.assert_array_equal(flat.x, source.train.x[2:])
    assert read_source(folder, options).test.y.tolist() == [0, 1]


def test_a_table_with_its_notes_is_still_a_table(folder):
    (folder / "data.csv").write_text("a,label\n1,x\n2,y\n3,x\n")
    assert pb.read_data(shutil.make_archive(folder, "zip", folder)).columns == (("a", False),)


def test_refusals(folder, monkeypatch):
    with pytest.raises(pb.DataError, match=r"--group needs a column.*texts as a CSV file"):
        pb.read_data(folder, group="author")
    with pytest.raises(pb.DataError, match="other inputs than one text"):
        pb.read_data(folder, schema=Schema(input_shape=(8, 8)))
    (folder / "train" / "bad" / "0").write_bytes(b"\x7fELF\x02\x01\0\0\0\0\x81")
    with pytest.raises(pb.DataError, match="bad/0 is not text"):
        pb.read_data(folder)
    monkeypatch.setattr(limits, "MAX_TEXT_FILE_BYTES", 8)
    with pytest.raises(pb.DataError, match="past the limit of 8 bytes"):
        pb.read_data(folder)
