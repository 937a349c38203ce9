import pytest

from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import text_encoding

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = [("é", "ß"), ("5 °C", "½"), ("ÆØÅ", "“x”")]
OTHER = [("да", "нет"), ("中文", "猫"), ("😊", "✓"), ("لا", "نعم")]
CASES = [(encoding, labels) for encoding in UNICODE for labels in WESTERN + OTHER]
CASES += [("cp1252", labels) for labels in WESTERN]


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "labels"), CASES)
def test_text_is_the_same_wherever_the_sample_ends(tmp_path, monkeypatch, encoding, labels):
    monkeypatch.setattr(text_encoding, "_BLOCK_BYTES", 64)
    for plain_rows in (0, 1, 9, 10, 11, 12, 13, 50):
        rows = ["1.5,a"] * plain_rows + [f"2,{label}" for label in labels * (1 + plain_rows)]
        (tmp_path / "a.csv").write_bytes("\n".join(["x,y", *rows]).encode(encoding))
        assert set(read_data(tmp_path / "a.csv").class_names) - {"a"} == set(labels)


def test_a_line_in_another_encoding_further_down_is_read(tmp_path):
    content = ("x,y\n" + "1,thé\n" * 9000).encode() + "2,café\n".encode("cp1252")
    (tmp_path / "a.csv").write_bytes(content)
    assert read_data(tmp_path / "a.csv").class_names == ("café", "thé")
