"""A later table is read as the training table was, unless its own cells prove otherwise."""

import datetime
import decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

import tfpacbayes as pb
from tfpacbayes.data.class_order import typed_labels
from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.schema import MISSING, Schema
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.sources import read_source

GERMAN, ENGLISH = ["1.234,5", "2,25"], ["1,234.5", "2.25"]


@pytest.fixture
def save(tmp_path):
    """Saves a column `a` in some way: as a DataFrame, with a separator, or as a workbook."""

    def save(cells, way="frame", **others):
        frame = pd.DataFrame({"a": cells, **others, "y": np.arange(len(cells)) % 2})
        if way in (",", ";"):
            frame.to_csv(tmp_path / "t.csv", sep=way, index=False)
            return tmp_path / "t.csv"
        if way == "parquet":
            frame.to_parquet(tmp_path / "t.parquet")
            return tmp_path / "t.parquet"
        if way == "frame":
            return frame
        book = openpyxl.Workbook()
        for row in [list(frame), *frame.astype(object).to_numpy().tolist()]:
            book.active.append(row)
        for cell in book.active["A"][1:] if way == "xlsx %" else ():
            cell.number_format = "0.0%"
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


def schema_of(data, **options):
    """What an export would store, by way of JSON."""
    source = pb.read_data(data, **options)
    conventions = Conventions.from_config(source.conventions.to_config())
    return Schema(columns=source.columns, class_names=("0", "1"), conventions=conventions)


def read(data, schema, **options):
    return read_source(data, ReadOptions(schema=schema, to_predict=True, **options))


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [
        ((GERMAN, ";"), (["7.200"], ";"), 7200),
        ((GERMAN, ";"), (["7,200"], ";"), 7.2),
        ((GERMAN, ";"), (["7.200"], "frame"), 7200),
        ((GERMAN, "frame"), (["7.200"], ","), 7200),
        ((GERMAN, ";"), (["7.25"], ","), 7.25),
        ((GERMAN, ";"), ([7.125], "frame"), 7.125),
        ((GERMAN, ";"), ([7.125], "xlsx"), 7.125),
        ((GERMAN, ";"), ([decimal.Decimal("7.200")], "frame"), 7.2),
        ((GERMAN, ";"), ([decimal.Decimal("7.200")], "parquet"), 7.2),
        ((ENGLISH, ","), (["7,200"], ","), 7200),
        (([1.5, 2.25], "xlsx"), (["7,125"], ";"), 7.125),
        ((["1.234,5 €", "2 €"], ";"), (["7.200 EUR"], ";"), 7200),
        ((["13/01/1970", "01/01/1970"], ","), (["02/01/1970"], ","), 1),
        ((["01/13/1970", "01/01/1970"], ","), (["02/01/1970"], "frame"), 31),
        ((["01/13/1970", "01/01/1970"], ","), (["13/01/1970"], ","), 12),
        ((["13/01/1970", "01/01/1970"], ","), ([datetime.date(1970, 2, 1)], "xlsx"), 31),
        ((["2023-01-01", "2024-01-01"], ","), ([45292], "xlsx"), 19723),
        ((["2023-01-01", "2024-01-01"], ","), ([19723], "frame"), 19723),
        ((["12%", "50%"], ","), ([0.07], "xlsx %"), 7),
        ((["12%", "50%"], ","), ([7], "frame"), 7),
        (([0.12, 1.5], "xlsx %"), (["0.5%"], ","), 0.005),
        (([0.12, 0.5], "frame"), (["7%"], ","), 0.07),
        (([12, 50], "frame"), (["7%"], ","), 7),
        (([0.12, 0.5], "frame"), ([0.07], "xlsx %"), 0.07),
        ((["1 days", "2 days"], ","), ([datetime.timedelta(hours=30)], "xlsx"), 1.25),
        (([None, None], "frame"), (["urgent"], "frame"), MISSING),
        (([None, None], ","), ([5], ","), MISSING),
    ],
    ids=str,
)
def test_a_later_cell_gets_the_value_that_it_had_in_training(save, trained, later, expected):
    schema = schema_of(save(*trained))
    assert read(save(*later), schema).train.x.tolist() == [[np.float32(expected)]]


@pytest.mark.parametrize(
    ("trained", "later", "message"),
    [
        ((["12%", "50%"], ","), ([0.07, 0.5], "frame"), "0.5% or 50%.*with a percent sign"),
        (([0.12, 0.5], "frame"), (["0.5%"], ","), "0.5% or 50%"),
        (([12, 50], "frame"), ([0.07], "xlsx %"), "0.5% or 50%"),
        ((["5 kg", "6 kg"], ","), (["500 g"], ","), "unit 'g', but the model was trained on 'kg'"),
        ((["$5", "$6"], ","), (["5 €"], ","), "unit '€'"),
        ((["1970-01-13", "1970-01-01"], ","), (["02/01/1970"], ","), "ambiguous"),
        ((["2023-01-01", "2024-01-01"], ","), ([20240101], ","), "held dates in training"),
    ],
    ids=str,
)
def test_what_the_training_data_cannot_settle_is_refused(save, trained, later, message):
    schema = schema_of(save(*trained))
    with pytest.raises(pb.DataError, match=message):
        read(save(*later), schema)


def test_a_file_from_another_country_is_not_read_by_the_old_mark(save):
    schema = schema_of(save(GERMAN, ";", b=["1,5", "2"]))
    assert read(save(["7.125"], ";", b=["1.5"]), schema).train.x.tolist() == [[7.125, 1.5]]
    assert read(save(["7.125"], ",", b=["1"]), schema).train.x.tolist() == [[7.125, 1]]


def test_a_column_of_integers_has_the_mark_of_its_file(save):
    schema = schema_of(save(["12", "900"], ";", b=["1,5", "2"]))
    assert read(save(["7.125"], ";", b=["1"]), schema).train.x.tolist() == [[7125, 1]]


def test_a_column_that_was_empty_may_be_absent_or_ignored(save):
    schema = schema_of(save([1, 2], b=None))
    assert read(save([3]), schema).train.x.tolist() == [[3, MISSING]]
    assert read(save([3], b="x"), schema, ignore=("B",)).train.x.tolist() == [[3, MISSING]]


def test_the_sheet_and_a_label_in_the_index_are_remembered(tmp_path):
    frame = pd.DataFrame({"a": [1, 2], "kind": [0, 1]})
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        frame.assign(a=9).to_excel(book, sheet_name="old", index=False)
        frame.to_excel(book, sheet_name="new", index=False)
    frame.set_index(pd.Index([1, 1], name="kind"))[["a"]].to_parquet(tmp_path / "t.parquet")
    schema = schema_of(tmp_path / "t.xlsx", sheet="new", label="kind")
    assert read(tmp_path / "t.xlsx", schema).train.x.tolist() == [[1], [2]]
    assert read(tmp_path / "t.parquet", schema).train.y.tolist() == [1, 1]


@pytest.mark.parametrize("way", ["frame", ",", "parquet", "xlsx"])
def test_durations_are_days(save, way):
    minutes = np.array([0, 90, 24 * 60, 27 * 60, -360, 100_000])
    source = pb.read_data(save(pd.to_timedelta(minutes, unit="min"), way))
    np.testing.assert_array_equal(source.train.x[:, 0], np.float32(minutes / 1440))


def test_other_spellings_of_durations(save):
    cells = ["30:00:00", "1 day, 6:00:00", "P1DT6H0M0S", "PT30H", "1.25 days"]
    assert pb.read_data(save(cells)).train.x[:, 0].tolist() == [1.25] * 5


@pytest.mark.parametrize(
    ("labels", "way", "expected"),
    [
        ([False, True], "frame", [False, True]),
        (["FALSE", "TRUE"], ",", [False, True]),
        ([-1, 1], "frame", [-1, 1]),
        ([3.0, 7.0], ",", [3, 7]),
        (["3", "7"], "frame", ["3", "7"]),
        (["3", "7"], "parquet", ["3", "7"]),
        (["007", "8"], ",", ["007", "8"]),
        ([0.5, 2], ",", [0.5, 2.0]),
    ],
    ids=str,
)
def test_labels_keep_their_type(save, labels, way, expected):
    source = pb.read_data(save([1, 2, 3, 4], way, kind=labels * 2), label="kind")
    found = typed_labels(source.class_names, source.conventions.label_type).tolist()
    assert [(type(one), one) for one in found] == [(type(one), one) for one in expected]
