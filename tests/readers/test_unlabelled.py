import numpy as np
import pandas as pd
import pytest

from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import headers

X = np.arange(10.0).reshape(5, 2)
Y = np.array([np.nan, 1, 0, np.nan, 1])


@pytest.fixture(params=["file", "frame", "arrays", "one-hot arrays"])
def data(request, tmp_path, monkeypatch):
    monkeypatch.setattr(headers, "_BATCH_BYTES", 1)
    if request.param == "file":
        (tmp_path / "a.csv").write_text("a,b,y\noops,1,\n2,3,1\n\n4,5,0\n6,7,N/A\n8,9,1\n")
        return tmp_path / "a.csv"
    if request.param == "frame":
        return pd.DataFrame(X).assign(y=Y)
    y = Y if request.param == "arrays" else Y[:, None] == [0, 1]
    np.savez(tmp_path / "a.npz", x=X, y=y, x_test=X[:2], y_test=y[:2])
    return tmp_path / "a.npz"


def test_rows_without_a_label_are_skipped_and_counted(data):
    source = read_data(data, skip_unlabelled=True)
    assert source.train.x.tolist() == [[2, 3], [4, 5], [8, 9]]
    assert (source.train.y.tolist(), source.classes, source.skipped_unlabelled) == ([1, 0, 1], 2, 2)
    assert "without a label" in source.warnings[0]
    if str(data).endswith(".npz"):
        assert (source.test.x.tolist(), source.test.y.tolist()) == ([[2, 3]], [1])
        assert source.skipped_in_test == 1
    else:
        assert source.test is None


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_the_refusal_names_the_flag(tmp_path, suffix):
    pd.DataFrame(X).assign(y=Y).to_csv(tmp_path / "a.csv", index=False)
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    with pytest.raises(DataError, match="--skip_unlabelled"):
        read_data(tmp_path / f"a.{suffix}")


def test_a_minus_beside_a_plus_is_a_label():
    source = read_data(pd.DataFrame({"a": [1, 2, 3], "y": ["-", "?", "+"]}), skip_unlabelled=True)
    assert (source.class_names, source.skipped_unlabelled) == (("+", "-"), 1)


def test_a_table_without_any_label_is_refused():
    with pytest.raises(DataError, match="no label in any row"):
        read_data(pd.DataFrame({"a": [1, 2], "y": ["", "?"]}), skip_unlabelled=True)
