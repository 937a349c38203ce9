import gzip
import io
import stat
import tempfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.sources import read_data

TABLE = "a,label\n1,x\n2,y\n"
LINK = zipfile.ZipInfo("a.csv")
LINK.external_attr = stat.S_IFLNK << 16


@pytest.fixture
def pack(tmp_path, monkeypatch):
    """Writes an archive, and checks afterwards that reading it left nothing behind."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def pack(files, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / "pets.zip", "w", method) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return tmp_path / "pets.zip"

    yield pack
    assert not list(scratch.iterdir())


def picture(shade):
    file = io.BytesIO()
    Image.new("L", (2, 2), shade).save(file, "PNG")
    return file.getvalue()


def test_the_only_table_is_read(pack):
    files = {"in/a.csv": TABLE, "__MACOSX/in/._a.csv": "", "README.txt": "Hi", "logo.png": "x"}
    source = read_data(pack(files))
    assert (source.name, source.train.x.tolist()) == ("pets", [[1], [2]])
    assert source.warnings == ("Skipped the rest of the archive: 'README.txt', 'logo.png'.",)


@pytest.mark.parametrize("slash", "/\\")
def test_a_folder_of_images_is_read(pack, slash):
    files = {f"pets{slash}{name}{slash}1.png": picture(len(name)) for name in ("thé", "café")}
    source = read_data(pack({"pets/": "", "pets/list.csv": TABLE, **files}))
    assert (source.name, source.class_names) == ("pets", ("café", "thé"))
    np.testing.assert_array_equal(source.train.x[:, 0, 0, 0], [4, 3])


def test_names_in_utf_8_need_no_flag(pack):
    path = pack({"thXX/1.png": picture(1), "b/1.png": picture(2)})
    path.write_bytes(path.read_bytes().replace(b"thXX", "thé".encode()))
    assert read_data(path).class_names == ("b", "thé")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, r"pets\.zip holds no IDX files and no images"),
        ({"a.csv": TABLE, "b.tsv": TABLE}, r"pets\.zip holds several tables: 'a\.csv', 'b\.tsv'"),
        ({"a.csv": TABLE + "3\n"}, r"pets\.zip.a\.csv, row 4"),
        ({"../a.csv": TABLE}, "leads out of the archive"),
        ({"b\\..\\..\\a.csv": TABLE}, "leads out of the archive"),
        ({"C:/a.csv": TABLE}, "leads out of the archive"),
        ({LINK: "b.csv"}, "is a link"),
        ({"a.csv": TABLE, "./a.csv": TABLE}, "twice"),
        ({"a.csv": "\n" * 2**21}, "500 times"),
        ({"a.csv.gz": gzip.compress(b"\n" * 2**16) * 200}, "compressed twice over"),
    ],
)
def test_an_unclear_or_unsafe_archive_is_refused(pack, monkeypatch, files, message):
    monkeypatch.setattr(limits, "MAX_BYTES_AT_ANY_RATIO", 2**20)
    with pytest.raises(DataError, match=message):
        read_data(pack(files))


def test_an_absolute_path_is_not_written_to(pack, tmp_path):
    with pytest.raises(DataError, match="leads out of the archive"):
        read_data(pack({str(tmp_path / "a.csv"): TABLE}))
    assert not (tmp_path / "a.csv").exists()


def test_a_damaged_archive_is_refused(pack):
    path = pack({"a.csv": TABLE}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"1,x", b"7,x"))
    with pytest.raises(DataError, match="damaged or not a zip archive"):
        read_data(path)
