"""What people add to a table, or type in another way, leaves the clean table's examples."""

import numpy as np
import pandas as pd
import pytest

from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.sources import read_data, read_source

RNG, ROWS = np.random.default_rng(0), 30
CLEAN = pd.DataFrame(
    {
        "city": np.repeat(["Oslo", "Rome", "Lima"], 10),
        "age": RNG.integers(18, 80, ROWS),
        "balance": RNG.normal(0, 50, ROWS).round(2),
        "label": RNG.choice([0, 1], ROWS),
    }
)
NUMBERS = ["age", "balance", "label"]


def row(caption, values):
    return pd.DataFrame([{"city": caption, **values.round(2)}])


def total(caption, part=CLEAN):
    return row(caption, part[NUMBERS].sum())


def read(frame, tmp_path, suffix="csv", **options):
    path = tmp_path / f"a.{suffix}"
    if suffix == "frame":
        return read_data(frame, **options)
    writers = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}
    writers[suffix](path, index=False)
    return read_data(path, **options)


def assert_clean(source):
    np.testing.assert_array_equal(source.train.x, read_data(CLEAN).train.x)
    np.testing.assert_array_equal(source.train.y, CLEAN["label"])


BY_CITY = [part for _, part in CLEAN.groupby("city", sort=False)]
WITH_TOTALS = {
    "last": [CLEAN, total("TOTAL:")],
    "first": [total("Grand Total"), CLEAN],
    "no caption": [CLEAN, total(None)],
    "another language": [CLEAN, total("Yhteensä")],
    "no label": [CLEAN, total("Sum").drop(columns="label")],
    "and a mean": [CLEAN, total("Total"), row("Average", CLEAN[NUMBERS].mean())],
    "subtotals": [
        *(rows for part in BY_CITY for rows in (part, total(f"{part.city.iloc[0]} Total", part))),
        total("Grand Total"),
    ],
    "nested": [
        *(BY_CITY[0], total("Subtotal", BY_CITY[0])),
        *(CLEAN[10:15], total("Subtotal", CLEAN[10:15])),
        *(CLEAN[15:], total("Subtotal", CLEAN[15:])),
        total("Total south", CLEAN[10:]),
    ],
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "frame"])
@pytest.mark.parametrize("name", WITH_TOTALS)
def test_totals_are_left_out(tmp_path, name, suffix):
    source = read(pd.concat(WITH_TOTALS[name]), tmp_path, suffix)
    assert_clean(source)
    assert any("of totals" in warning for warning in source.warnings)


def test_totals_of_amounts_with_a_currency_and_decimal_commas(tmp_path):
    lines = [f"x{i % 3};{1000 + i},50 €;{i % 2}" for i in range(10)]
    (tmp_path / "a.csv").write_text("\n".join(["a;b;y", *lines, "Summe;10.050,00 €;"]), "utf-8")
    assert len(read_data(tmp_path / "a.csv").train.y) == 10


def test_a_last_total_that_does_not_add_up_is_refused(tmp_path):
    stale = row("Total", CLEAN[NUMBERS].sum() * 1.5)
    with pytest.raises(DataError, match="ends with 'Total' in row 32, which looks like"):
        read(pd.concat([CLEAN, stale]), tmp_path)


def test_rows_to_predict_keep_their_places(tmp_path):
    pd.concat(WITH_TOTALS["subtotals"]).to_csv(tmp_path / "a.csv", index=False)
    schema = Schema(input_shape=(3,), columns=read_data(CLEAN).columns, class_names=("0", "1"))
    source = read_source(tmp_path / "a.csv", ReadOptions(schema=schema, to_predict=True))
    assert len(source.train.y) == ROWS + 2


def test_no_example_is_taken_for_a_total():
    rng = np.random.default_rng(1)
    for _ in range(150):
        rows, width = rng.integers(6, 40), rng.integers(1, 5)
        draws = [rng.poisson(0.4, rows), rng.choice([-1, 1], rows), rng.pareto(1, rows).round(1)]
        frame = pd.DataFrame({f"x{i}": draws[rng.integers(3)] for i in range(width)})
        names = ["Total", "Average", "All", "Shell"]
        frame.insert(0, "kind", rng.choice(names, rows, p=[0.1, 0.1, 0.05, 0.75]))
        frame["label"] = ["a", "b", *rng.choice(["a", "b"], rows - 2)]
        assert len(read_data(frame).train.y) == rows


@pytest.mark.parametrize(
    ("before", "under_header", "after"),
    [
        ("", ",years,EUR,\n", ""),
        ("", ",-,-,\n", ""),
        ("```csv\n", "", "```\n"),
        ("", "", ",,,\nSource: the bank,,,\nAll in euros,,,\n"),
    ],
)
def test_units_notes_and_fences_are_skipped(tmp_path, before, under_header, after):
    header, rest = CLEAN.to_csv(index=False).split("\n", 1)
    (tmp_path / "a.csv").write_text(f"{before}{header}\n{under_header}{rest}{after}")
    assert_clean(read_data(tmp_path / "a.csv"))


@pytest.mark.parametrize("form", ["({:.2f})", "{:.2f}-"])
def test_negatives_as_accountants_write_them(tmp_path, form):
    balance = [form.format(-value) if value < 0 else value for value in CLEAN["balance"]]
    assert_clean(read(CLEAN.assign(balance=balance), tmp_path))


@pytest.mark.parametrize("slip", ["DIDN'T PAY", "Didn't pay.", "didn’t\u00a0pay", "ｄidn't pay"])
def test_a_label_in_another_spelling_is_the_same_class(tmp_path, slip):
    names = np.array(["didn't pay", "paid"], object)[CLEAN["label"]]
    names[np.argmin(CLEAN["label"])] = slip
    source = read(CLEAN.assign(label=names), tmp_path)
    assert_clean(source)
    assert source.class_names == ("didn't pay", "paid")
    assert "Read the labels" in source.warnings[0]
    assert_clean(
        read(CLEAN.assign(label=names), tmp_path, schema=Schema(class_names=source.class_names))
    )


@pytest.mark.parametrize("codes", [["A", "a"], ["CO", "Co"], ["AABB", "AaBb", "aabb"]])
def test_the_case_of_codes_counts(tmp_path, codes):
    source = read(CLEAN.assign(label=np.resize(codes, ROWS)), tmp_path)
    assert source.class_names == tuple(codes)
