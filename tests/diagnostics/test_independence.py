"""Each case is drawn so that its rows are independent, or depend on each other in one known way."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from benchmarks import independence_cases as cases
from tfpacbayes.data.columns import MISSING, Column
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.diagnostics import reading
from tfpacbayes.diagnostics.independence import doubts
from tfpacbayes.readers.sources import read_data


@pytest.fixture
def random():
    return np.random.default_rng(0)


def warnings_of(data, **options):
    if isinstance(data, pd.DataFrame):
        data = read_data(data, regression=data.y.dtype.kind == "f", **options)
    return [doubt.warning for doubt in doubts(data, data.train)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "2 columns",
        "2 columns, rounded, with ids",
        "60 blobs, a class each",
        "sorted by class",
        "8 bits, with ids",
        "categories",
        "amount: hours and ages",
        "amount: on a curve",
        "amount: sorted by it",
    ],
)
def test_independent_rows_raise_no_doubt(name, random):
    assert warnings_of(cases.INDEPENDENT[name](random)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "people with age and height",
        "people numbered by class",
        "amount: an effect for each",
        "14 speakers",
        "bootstrap of 2 columns",
        "rare class jittered",
        "SMOTE",
        "jitter, 2 columns",
        "flipped bits",
        "100 people, unnamed",
        "40 people in turn, unnamed",
        "an input drifts",
        "the labels drift",
        "their relation drifts",
    ],
)
def test_one_cause_gives_one_warning_with_its_remedy(name, random):
    expected, case = cases.DEPENDENT[name]
    (warning,) = warnings_of(case(random))
    assert expected in warning


@pytest.mark.slow
def test_given_groups_leave_only_what_they_do_not_cover(random):
    frame = cases.people(random, 40, 12, 6, 0.3).assign(visit=lambda frame: frame.index // 3)
    assert warnings_of(frame, group="who") == []
    (warning,) = warnings_of(frame, group="visit")
    assert "--group=who instead" in warning
    twice = pd.concat([frame, frame.assign(who=frame.who + 40)])
    assert "50% of the rows are copies" in warnings_of(twice, group="who")[0]
    within = pd.concat([frame, frame]).drop(columns="visit").assign(row=random.permutation(960))
    assert "--ignore=row" in warnings_of(within, group="who")[0]


def test_an_ignored_column_is_named_and_quoted_for_the_shell(random):
    frame = cases.people(random, 40, 8, 6, 0.3).rename(columns={"who": "seen by; x"})
    (warning,) = warnings_of(frame, ignore=["seen by; x"])
    assert "--group='seen by; x'." in warning


def test_an_ignored_copy_of_the_label_is_no_group(random):
    y = random.integers(25, size=500)
    frame = cases.table(random.normal(size=(25, 5))[y] + random.normal(size=(500, 5)), y)
    assert warnings_of(frame.assign(name=random.permutation(25)[y]), ignore=["name"]) == []


def test_noisy_copies_of_images_are_found(random):
    digits = load_digits()
    chosen = np.tile(random.permutation(1797)[:300], 3)
    x = np.kron(digits.images[chosen], np.ones((3, 3))) + random.normal(0, 3, (900, 24, 24))
    source = Source("images", Examples(x, digits.target[chosen]), None, 10, (24, 24, 1), None)
    assert "near-copies, typically 2 each" in warnings_of(source)[0]
    originals = Examples(x[:300], digits.target[chosen[:300]])
    assert warnings_of(dataclasses.replace(source, train=originals)) == []


def test_of_large_data_only_stretches_are_read_and_they_show_its_groups(random, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_ROWS", 1024)
    source = read_data(cases.people(random, 1000, 4, 6, 0.2))
    assert len(reading.of_source(source, source.train)[0]) == 1024
    assert "--group=who" in warnings_of(source)[0]


@pytest.mark.filterwarnings("error")
def test_empty_constant_and_huge_columns_pass_quietly(random):
    columns = [np.full(80, MISSING), np.zeros(80), *random.uniform(-3e38, 3e38, (2, 80))]
    x, names = np.float32(columns).T, tuple(Column(name, False) for name in "abcd")
    for groups in (None, np.full(80, "one")):
        examples = Examples(x, np.float32(random.normal(size=80) * 1e37), groups)
        assert warnings_of(Source("odd", examples, None, 0, None, None, columns=names)) == []
