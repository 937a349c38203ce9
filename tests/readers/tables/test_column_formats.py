"""Columns of quantities and of dates."""

import datetime
import random

import numpy as np
import pandas as pd
import pytest

from tfpacbayes.data.categories import category_codes
from tfpacbayes.data.schema import MISSING, Column, Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.cells import is_missing, number, plain_numbers
from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import frames

NUMERIC = Schema(columns=(Column("a", False),))
DAYS = [datetime.datetime(2024, 3, 1), datetime.datetime(1999, 12, 31)]


def read(cells, **options):
    return read_data(pd.DataFrame({"a": cells, "y": np.arange(len(cells)) % 2}), **options)


@pytest.mark.parametrize("schema", [Schema(), NUMERIC], ids=["inferred", "required"])
@pytest.mark.parametrize(
    "cells",
    [
        ["$1,200", "-$5"],
        ["$1,200.00", "($5.00)"],
        ["$ 1200", "$(5)"],
        ["R$1200", "R$-5"],
        ["1.200,00 €", "−5,00\u00a0€"],
        ["USD 1200", "usd -5"],
        ["1200 CHF", "-5"],
        ["1200%", "-5 %"],
        ["1200kg", "-5 kg"],
        ["kg 1200", "kg -5"],
        ["1200°C", "-5 °C"],
        ["1.2e3 mg/dL", "-5 mg/dL"],
        ["1200 Widgets", "-5 widget"],
    ],
    ids=str,
)
def test_numbers_with_one_unit_are_numbers(cells, schema):
    source = read([*cells, "n/a"], schema=schema)
    assert source.columns == NUMERIC.columns
    assert source.train.x[:, 0].tolist() == [1200, -5, MISSING]
    (notice,) = source.warnings
    assert "an export takes them without the unit" in notice
    assert notice.endswith("becomes 1200.")


@pytest.mark.parametrize("schema", [Schema(), NUMERIC], ids=["inferred", "required"])
@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y"),
        *("%d/%m/%Y", "%m/%d/%Y", "%m-%d-%y", "%d.%m.%y", "%m/%d/%Y %I:%M %p", "%d-%b-%y"),
        *("%b %d, %Y", "%d %B %Y", "%A, %B %dst, %Y", "%d%b%Y", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_each_spelling_of_a_date_gives_its_days_since_1970(spelling, schema):
    source = read([*(day.strftime(spelling) for day in DAYS), ""], schema=schema)
    expected = np.array(DAYS, "datetime64[D]").astype(int).tolist()
    assert source.train.x[:, 0].tolist() == [*expected, MISSING]
    assert "days since 1970-01-01" in source.warnings[0]


def test_times_are_fractions_of_a_day_in_utc():
    cells = ["1970-01-02 18:00", "Jan 2, 1970 6:00 pm", "1970-01-02T23:30:00+05:30"]
    assert read([*cells, "1970-01-02 10:00-0800"]).train.x[:, 0].tolist() == [1.75] * 4


def test_the_order_of_day_and_month_may_show_in_a_later_batch(monkeypatch):
    monkeypatch.setattr(frames, "batch_rows", lambda width: 1)
    assert read(["02/01/1970", "13/01/1970"]).train.x[:, 0].tolist() == [1, 12]
    assert read(["02/01/1970", "01/13/1970"]).train.x[:, 0].tolist() == [31, 12]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["01/01/2024", "01/02/2024"], {}, "'01/02/2024' in row 1.*day or the month.*2024-03-01"),
        (["13/01/2024", "01/13/2024"], {}, "mixes dates"),
        (["€1,200", "€5"], {}, "decimals or thousands"),
        (["5%", "6%", "0.07"], {}, "'0.07' in row 2 is not like them"),
        (["$5", "$1e39"], {}, "beyond float32"),
        (["5 kg", "6 g"], {"schema": NUMERIC}, "'6 g' in row 1.*model takes numbers"),
        (["2024-01-01", "2024-02-30"], {"schema": NUMERIC}, "'2024-02-30' in row 1"),
    ],
)
def test_what_could_be_misread_is_refused(cells, options, message):
    with pytest.raises(DataError, match=message):
        read(cells, **options)


@pytest.mark.parametrize(
    "cells",
    [["A11", "A12"], ["1st", "2nd"], ["3b", "4b"], ["Room 1", "Room 2"], ["1.2.10", "1.3.11"]],
    ids=str,
)
def test_names_with_digits_stay_categories(cells):
    assert read(cells).columns[0].categorical


@pytest.mark.parametrize("cells", [["5 kg", "6 kg", "7 g"], ["soon", "2024-01-01", "2024-01-02"]])
def test_a_mixed_column_stays_categories_with_a_warning(cells):
    source = read(cells)
    assert source.columns[0].categorical
    assert "is read as categories" in source.warnings[0]


@pytest.mark.parametrize("cells", [["USD 5", "USD 6"], ["01/02/2024", "01/03/2024"]])
@pytest.mark.parametrize(
    "options", [{"schema": Schema(columns=(Column("a", True),))}, {"categorical": ["a"]}]
)
def test_what_a_model_or_the_user_calls_categories_is_left_as_text(cells, options):
    source = read(cells, **options)
    np.testing.assert_array_equal(source.train.x[:, 0], category_codes(cells))
    assert source.warnings == ()


def test_dates_that_are_written_as_numbers_are_pointed_out():
    (warning,) = read(range(20240101, 20240129)).warnings
    assert "20240101 looks like a date" in warning
    assert read(range(20240111, 20240139)).warnings == ()


@pytest.mark.parametrize("mark", ["", ".", ","])
def test_the_fast_path_reads_the_numbers_of_the_grammar(mark):
    rng, taken = random.Random(0), 0
    texts = ["".join(rng.choices("0123456789.,-+eE ", k=rng.randint(0, 5))) for _ in range(600)]
    long = ["0.1000000000000000055511151231257827", "16777217.0000000001", "1e999", "1e-999"]
    for text in [*texts, *long, "nan", "NaN", "inf", "Infinity", "?", "-", "0x1", "1_0", "１"]:
        first = rng.choice(["NA", "1"])
        values = plain_numbers([first, text, "7"], mark)
        if values is not None:
            expected = np.nan if is_missing(text) else number(text, mark or ".")
            np.testing.assert_equal(values.tolist(), [np.nan if first == "NA" else 1, expected, 7])
            assert mark or "." not in text
            taken += 1
    assert taken > 100
