import dataclasses
import uuid

import numpy as np
import pandas as pd
import pytest

from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import diagnose_source
from tfpacbayes.diagnostics.identifiers import without_identifiers
from tfpacbayes.readers.sources import read_data

RNG = np.random.default_rng(0)
ROWS = np.arange(400)
MOMENTS = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS * 97, unit="s")
WORDS = ["the", "bill", "was", "late", "and", "we", "paid", "it", "twice", "today"]


def source_with(name, values):
    return read_data(pd.DataFrame({name: values, "size": ROWS % 7 / 2, "y": ROWS % 2}))


def distinct(low, high):
    return low + RNG.choice(high - low, 400, replace=False)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", ROWS),
        ("a", np.sort(distinct(0, 9000))),
        ("a", 10**8 + ROWS),
        ("a", 10**18 + RNG.permutation(400)),
        ("a", distinct(10**7, 10**8)),
        ("a", distinct(10**9, 10**10)),
        ("userId", distinct(0, 10**5)),
        ("account", distinct(10**5, 10**6)),
        ("a", [f"p{i}@example.org" for i in ROWS]),
        ("a", [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in ROWS]),
    ],
)
def test_identifiers_are_left_out_unless_they_are_to_be_used(name, values):
    source = source_with(name, values)
    left = without_identifiers(dataclasses.replace(source, test=source.train), ())
    assert [column.name for column in left.columns] == ["size"]
    for split in (left.train, left.test):
        assert (split.x.tolist(), list(split.ignored)) == ((ROWS[:, None] % 7 / 2).tolist(), [name])
    assert f"--use={name}" in left.warnings[-1]
    assert without_identifiers(source, [name.upper()]) is source


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", np.exp(RNG.uniform(12, 22, 400)).astype(int)),
        ("a", np.sort(RNG.lognormal(14, 1, 400)).astype(int)),
        ("a", distinct(10**5, 10**6)),
        ("salePrice", distinct(10**8, 10**9)),
        ("a", [f"${i}" for i in ROWS]),
        ("year", 1600 + ROWS),
        ("a", pd.date_range("2024-01-01", periods=400)),
        ("a", pd.date_range("2024-01-01", periods=400).strftime("%Y%m%d")),
        ("a", MOMENTS.strftime("%H:%M:%S")),
        ("a", 1_700_000_000 + ROWS * 97),
        ("a", [" ".join(RNG.choice(WORDS, 9)) for _ in ROWS]),
        ("id", ROWS // 2),
    ],
)
def test_amounts_dates_times_prose_and_groups_are_kept(name, values):
    source = source_with(name, values)
    assert without_identifiers(source, ()) is source


def test_the_labels_are_not_read_and_a_table_keeps_a_column():
    source = source_with("a", ROWS)
    blind = dataclasses.replace(source, train=dataclasses.replace(source.train, y=None))
    assert len(without_identifiers(blind, ()).columns) == 1
    alone = read_data(pd.DataFrame({"a": ROWS, "y": ROWS % 2}))
    assert without_identifiers(alone, ()) is alone


def test_an_identifier_that_is_used_is_stated():
    source = read_data(pd.DataFrame({"row": ROWS[:40], "size": ROWS[:40] / 2, "y": ROWS[:40] % 2}))
    (statement,) = diagnose_source(
        source, source.train, Declarations(use=("row", "size"))
    ).statements
    assert statement == "As declared, 'row' is a feature, although it looks like an identifier."
