import datetime
import decimal
import re
import shutil
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import helpers
import tfpacbayes as pb
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline.stages.example_gen import locate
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
    monkeypatch.setattr(frames, "batch_rows", lambda width: 2)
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


TABLE = [["size", "age", "label"], *([row, row % 7 + 0.5, "ab"[row % 2]] for row in range(9))]


def same(source, expected):
    np.testing.assert_array_equal(source.train.x, expected.train.x, strict=True)
    np.testing.assert_array_equal(source.train.y, expected.train.y)
    assert (source.columns, source.class_names) == (expected.columns, expected.class_names)


@pytest.mark.parametrize(
    "notes",
    [
        [["Column", "Meaning"], ["size", "Metres"], ["age", "Years"], ["label", "Outcome"]],
        [["Name", "Label"], ["size", "Its size"], ["age", "Its age"]],
        [["Source", "A bank"], ["Target", "Default"], ["Year", "Last"]],
    ],
)
def test_a_data_dictionary_is_not_taken_for_the_table(tmp_path, notes):
    source = read_data(workbook(tmp_path, notes=notes, data=TABLE))
    same(source, read_data(pd.DataFrame(TABLE[1:], columns=TABLE[0])))


def test_a_sheet_is_chosen_by_name(tmp_path):
    path = workbook(tmp_path, Old=TABLE, New=TABLE[:5], hidden=TABLE[:3])
    assert len(read_data(path, sheet="new").train.y) == 4
    assert len(read_data(path, sheet="hidden").train.y) == 2
    for sheet, message in (
        (None, "--sheet=NAME"),
        ("Nwe", "Did you mean 'New'"),
        ("Sheet", "empty"),
    ):
        with pytest.raises(DataError, match=message):
            read_data(path, sheet=sheet)
    with pytest.raises(DataError, match=r"--sheet does not apply to a\.parquet"):
        read_data(save(FRAME, tmp_path / "a.parquet"), sheet="New")


@pytest.mark.slow
def test_every_command_reads_the_named_sheet(tmp_path, brief_training):
    rows = [TABLE[0], *([row * 7 % 61, row * 5 % 13, "ab"[row * 7 % 61 > 30]] for row in range(61))]
    path, out = workbook(tmp_path, old=rows, new=TABLE), tmp_path / "run"
    helpers.main("run", f"--data={path}", "--sheet=old", f"--out={out}", "--method=holdout")
    helpers.main("verify", str(out / "model"), f"--data={path}", "--sheet=old")
    assert pb.verify(out / "model", path, sheet="old")
    printed = helpers.main("predict", str(out / "model"), f"--data={path}", "--sheet=new")
    assert "Predicted 9 row(s)" in printed or len(printed.splitlines()) == 10
    assert len(pb.predict(out / "model", path, sheet="new", details=True)) == 9


def merged(tmp_path, rows, *ranges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_merged_cells_all_have_their_value(tmp_path):
    rows = [
        ["A title", None, None, None],
        ["site", "Measured", None, "label"],
        [None, "low", "high", None],
        ["north", 1, 2, "a"],
        [None, 3, None, None],
        ["south", 5, 6, "b"],
        [None, None, None, None],  # The same example.
        [None, 7, None, "a"],
    ]
    ranges = [
        "A1:D1",
        "A2:A3",
        "B2:C2",
        "D2:D3",
        "A4:A5",
        "D4:D5",
        "B5:C5",
        "A6:A8",
        "B6:B7",
        "C6:C7",
        "D6:D7",
    ]
    expected = pd.DataFrame(
        {
            "site": ["north", "north", "south", "south"],
            "low": [1, 3, 5, 7],
            "high": [2, 3, 6, None],
            "label": list("aaba"),
        }
    )
    same(read_data(merged(tmp_path, rows, *ranges)), read_data(expected))


def test_the_index_that_pandas_merges(tmp_path):
    frame = pd.DataFrame(TABLE[1:], columns=TABLE[0]).assign(city=list("xxxxyyyzz"))
    frame.set_index(["city", "size"]).to_excel(tmp_path / "a.xlsx")
    same(read_data(tmp_path / "a.xlsx"), read_data(frame[["city", *TABLE[0]]]))


def with_results(path, result, *, stale=False):
    """Gives each formula a saved result, as a spreadsheet does, or as XlsxWriter pretends to."""
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in content.items():
            xml = re.sub(b"<v ?/>|<v></v>", b"<v>%d</v>" % result, xml)
            archive.writestr(name, xml if stale else xml.replace(b'fullCalcOnLoad="1"', b""))
    return path


def test_a_formula_without_a_result_is_refused_only_where_it_is_read(tmp_path):
    rows = [["twice", *TABLE[0]], *(["=B2*2", *row] for row in TABLE[1:])]
    for saved in (lambda path: path, lambda path: with_results(path, 0, stale=True)):
        path = saved(workbook(tmp_path, data=rows))
        with pytest.raises(DataError, match=r"'twice', has the formula '=B2\*2' in row 2"):
            read_data(path)
        assert read_data(path, ignore=["twice"]).train.x.shape == (9, 2)
    for result in (0, 4):
        source = read_data(with_results(workbook(tmp_path, data=rows), result))
        assert source.train.x[:, 0].tolist() == [result] * 9
    totals = ["Total", "=SUM(B2:B10)", None]
    assert len(read_data(workbook(tmp_path, data=[*TABLE, totals])).train.y) == 9


def test_parquet_gives_what_its_data_frame_gives_for_every_type(tmp_path):
    frame = pd.DataFrame(
        {
            "band": pd.arrays.IntervalArray.from_breaks(range(4)),
            "month": pd.period_range("2020-01", periods=3, freq="M"),
            "price": [decimal.Decimal("1.250"), None, decimal.Decimal("2.500")],
            "wait": pd.to_timedelta([1, 2, None], "h"),
            "when": pd.date_range("2024-03-01", periods=3, tz="Europe/Paris"),
            "at": [datetime.time(9, 30), None, datetime.time(17)],
            "a.b": [None] * 3,
            "label": list("aba"),
        }
    )
    same(read_data(save(frame, tmp_path / "a.parquet")), read_data(frame))


def test_int96_dates_do_not_wrap_round(tmp_path):
    ends = [datetime.datetime(*day) for day in ((9999, 12, 31), (1970, 1, 2), (1600, 1, 1))]
    table, path = pa.table({"end": ends, "label": [0, 1, 0]}), tmp_path / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    days = [(end - datetime.datetime(1970, 1, 1)).days for end in ends]
    assert read_data(path).train.x[:, 0].tolist() == days


def parts(folder, **frames_by_name):
    for name, frame in frames_by_name.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save(frame, folder / f"{name}.parquet")
    return folder


def test_a_folder_of_parts_is_one_table(tmp_path):
    folder = tmp_path / "shop.parquet"
    last = FRAME[2:].astype({"count": float})[FRAME.columns[::-1]]
    parts(folder, **{"part-2": FRAME[:2], "part-10": last, "_temporary/part-0": FRAME})
    (folder / "_SUCCESS").touch()
    source = read_data(folder)
    same(source, read_data(FRAME))
    assert source.name == "shop"
    same(
        read_data(
            shutil.make_archive(
                tmp_path / "packed", "zip", parts(tmp_path / "two", a=FRAME[:1], b=FRAME[1:])
            )
        ),
        source,
    )
    before = locate(folder, {}).digests
    parts(folder, **{"part-10": FRAME})
    assert locate(folder, {}).digests != before


def test_the_names_of_folders_are_columns(tmp_path):
    frame = FRAME.assign(town=["New York/NY", "Bonn", None])
    frame.to_parquet(tmp_path / "shop", partition_cols=["label", "town"], index=False)
    same(read_data(tmp_path / "shop"), read_data(frame.iloc[[1, 0, 2]]))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train-0000": FRAME, "test-0000": FRAME}, "splits 'test', 'train'"),
        ({"a": FRAME, "b": FRAME.drop(columns="ok")}, "only one has the columns 'ok'"),
        ({"a": FRAME, "_delta_log/0": FRAME}, "Delta Lake"),
    ],
)
def test_files_that_are_no_parts_of_one_table_are_refused(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_data(parts(tmp_path, **files))


def test_a_parquet_file_is_not_preferred_to_another_table_beside_it(tmp_path):
    FRAME.to_csv(tmp_path / "b.csv")
    with pytest.raises(DataError, match="Give one file"):
        read_data(parts(tmp_path, a=FRAME))
