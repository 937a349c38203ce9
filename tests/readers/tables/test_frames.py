import numpy as np
import pandas as pd
import pytest

from tfpacbayes.data.categories import category_codes
from tfpacbayes.data.given import is_frame
from tfpacbayes.data.schema import MISSING, Column, Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import frames
from tfpacbayes.readers.tables.frames import encode_frame, frame_columns

DAYS = pd.to_datetime(["2024-01-02", None, "2024-03-04", "2024-01-02"])
NUMERIC = {
    "int": [1, 2, 3, 2**40 + 1],
    "float": [0.1, np.nan, 1.234, -1e-30],
    "float32": np.float32([0.1, 1, 2, np.nan]),
    "float16": np.float16([0.1, 1, 2, np.nan]),
    "nullable": pd.array([1, pd.NA, 3, 4], "Int64"),
    "bool": [True, False, True, True],
    "gappy bool": [True, None, False, True],
    "digits": ["1", " 2.5", "n/a", None],
    "price": ["$1", "-$2.50", None, "$4"],
    "day": DAYS,
    "time": DAYS + pd.to_timedelta([0, 0, 1500, 1000], unit="ms"),
    "zoned": DAYS.tz_localize("UTC"),
    "span": DAYS - DAYS[2],
    "uneven span": pd.to_timedelta([0, 1, None, 30], unit="h"),
}
CATEGORICAL = {
    "text": ["a", None, " b, c", "?"],
    "string": pd.array(["a", pd.NA, "é", "a"], "string"),
    "mixed": [1, "x", 2.0, pd.NA],
    "declared": pd.Series([1, np.nan, 3, 1]).astype("category"),
}


def test_a_frame_and_its_csv_file_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_CELLS", 0)
    monkeypatch.setattr(frames, "_FEWEST_BATCH_ROWS", 3)
    features = pd.DataFrame(NUMERIC | CATEGORICAL).set_axis([7, 7, 5, 1])
    frame = features.assign(Target=["b", "a", "b", "b"])
    frame.to_csv(tmp_path / "a.csv", index=False)
    saved = read_data(tmp_path / "a.csv", categorical=["declared"])
    source = read_data(frame)
    columns = tuple(Column(name, name in CATEGORICAL) for name in features)
    with pytest.warns(UserWarning, match="a model or an export takes them"):
        assert frame_columns(features) == source.columns == saved.columns == columns
    np.testing.assert_array_equal(source.train.x, saved.train.x, strict=True)
    np.testing.assert_array_equal(
        encode_frame(features, Schema(columns=columns)), saved.train.x, strict=True
    )
    assert source.train.y.tolist() == saved.train.y.tolist() == [1, 0, 1, 1]
    np.testing.assert_array_equal(source.train.x[:, 1], np.float32([0.1, MISSING, 1.234, -1e-30]))


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (pd.Series(["a\0b", "a", None, np.nan], dtype=object), ["a\0b", "a", "", ""]),
        (pd.Series(["a", 1.5, True, 1], dtype=object), ["a", "1.5", "True", "1"]),
        (pd.Series([2.5, None], dtype=object), ["2.5", ""]),
        (pd.Series(["\ud800", "a"], dtype=object), ["\\ud800", "a"]),
        (pd.Series([True, None, False], dtype="boolean"), ["True", "", "False"]),
        (pd.Categorical([b"b", None, b"a"], [b"a", b"c", b"b"]), ["b", "", "a"]),
        (pd.concat([pd.Series([one], dtype="string[pyarrow]") for one in ("a", None)]), ["a", ""]),
    ],
)
def test_a_cell_is_its_text_however_pandas_holds_it(cells, texts):
    x = encode_frame(pd.DataFrame({"a": cells}), Schema(columns=(Column("a", True),)))
    np.testing.assert_array_equal(x[:, 0], category_codes(texts))


def test_integer_categories_are_the_same_when_pandas_holds_them_as_floats():
    x = encode_frame(
        pd.DataFrame({"b": [0, 0], "a": [7, np.nan]}), Schema(columns=(Column("a", True),))
    )
    np.testing.assert_array_equal(x[:, 0], category_codes(["7", ""]))


def test_features_keep_their_empty_rows_so_that_labels_stay_aligned():
    frame = pd.DataFrame({0: [1, None, 3], "y": [0, None, 1]})
    assert encode_frame(frame, Schema(columns=(Column("0", False),))).tolist() == [
        [1],
        [MISSING],
        [3],
    ]
    source = read_data(frame)
    assert (source.train.x.tolist(), source.labels_are_names) == ([[1], [3]], False)


def test_only_frames_are_frames():
    frame = pd.DataFrame({"columns": [1]})
    assert [is_frame(x) for x in (frame, frame["columns"], frame.to_numpy())] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": [1, np.inf]}), "column 'a', has 'inf' in row 1"),
        (pd.DataFrame({"a": [1, 2, 3, 4, "x"]}), r"'x' in row 4.*astype\(\"category\"\)"),
        (pd.DataFrame([[1, 2]], columns=["a", "a "]), "both column 1 and column 2"),
        (pd.DataFrame({("a", "b"): [1]}), "several levels"),
        (pd.DataFrame(), "no columns"),
    ],
)
def test_an_ambiguous_frame_is_refused(frame, message):
    with pytest.raises(DataError, match=message):
        frame_columns(frame)
