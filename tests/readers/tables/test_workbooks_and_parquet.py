import numpy as np
import openpyxl
import pandas as pd
import pytest

from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import frames

FRAME = pd.DataFrame(
    {
        "count": pd.array([1, None, 3], "Int64"),
        "size": [1.234, 2.5, np.nan],
        "ok": [True, False, True],
        "price": ["$5", None, "$7.50"],
        "day": pd.to_datetime(["2024-03-01", None, "1999-12-31"]),
        "label": ["thé", "café", "thé"],
        "town": ["Oslo", "Bonn", None],
    }
)


def save(frame, path):
    (frame.to_excel if path.suffix == ".xlsx" else frame.to_parquet)(path, index=False)
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()  # Its first sheet stays empty.
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path / "a.xlsx")
    return path / "a.xlsx"


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_the_result_is_that_of_the_csv_file(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(frames, "_batch_rows", lambda width: 2)
    FRAME.to_csv(tmp_path / "shop.csv", index=False)
    source = read_data(save(FRAME, tmp_path / f"shop.{suffix}"))
    expected = read_data(tmp_path / "shop.csv")
    np.testing.assert_array_equal(source.train.x, expected.train.x, strict=True)
    assert (source.name, source.columns) == ("shop", expected.columns)
    assert (source.class_names, source.train.y.tolist()) == (("café", "thé"), [1, 0, 1])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_a_cut_file_is_refused(tmp_path, suffix):
    path = save(FRAME, tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(DataError, match="truncated, damaged"):
        read_data(path)


def test_titles_notes_and_hidden_sheets_are_skipped(tmp_path):
    rows = [["Sales"], [], ["a", "label"], [1, "x"], [], [2, "y"]]
    source = read_data(workbook(tmp_path, hidden=rows, notes=[["By", "Ann"]], data=rows))
    assert source.train.x.tolist() == [[1], [2]]
    header, sheets = source.warnings
    assert "The header is row 3" in header
    assert sheets == "Read the sheet 'data', and skipped 'hidden', 'notes'."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({}, "is empty"),
        ({"one": [["a", "y"]], "two": [["b", "y"]]}, "several sheets with data: 'one', 'two'"),
        ({"one": [["a", "y"], *[[1, 0]] * 5, [], ["#DIV/0!", 1]]}, "'#DIV/0!' in row 8"),
        ({"one": [{"A": "a", "XFD": "y"}, *[{"XFD": 1}] * 99]}, "500 times"),
    ],
)
def test_an_unclear_or_oversized_workbook_is_refused(tmp_path, monkeypatch, sheets, message):
    monkeypatch.setattr(limits, "MAX_BYTES_AT_ANY_RATIO", 2**16)
    with pytest.raises(DataError, match=message):
        read_data(workbook(tmp_path, **sheets))


def test_parquet_keeps_categories_and_leaves_out_the_index(tmp_path):
    frame = FRAME.astype({"count": "category"}).set_index("town").assign(tags=[[1], [], [2]])
    frame.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"column 'tags', holds lists.*--ignore"):
        read_data(tmp_path / "a.parquet")
    source = read_data(tmp_path / "a.parquet", ignore=["tags"])
    assert source.columns == read_data(frame, ignore=["tags"]).columns
    assert source.columns[0] == ("count", True)
    assert "Left out 'town'" in source.warnings[0]


@pytest.mark.parametrize(
    ("value", "rows"), [(0, 10**6), ("x" * 10**4, 10**3)], ids=["rows", "text"]
)
def test_a_parquet_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch, value, rows):
    monkeypatch.setattr(limits, "MAX_BYTES_AT_ANY_RATIO", 2**16)
    path = save(pd.DataFrame({"a": value, "y": np.zeros(rows, int)}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match="500 times"):
        read_data(path)
