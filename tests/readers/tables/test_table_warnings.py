import numpy as np
import pandas as pd
import pytest

from tfpacbayes.readers.sources import read_data

RNG = np.random.default_rng(0)
ROWS = np.arange(400)
Y = RNG.integers(0, 2, 400)
THREE = RNG.integers(0, 3, 400)
RARE = (ROWS % 133 == 1).astype(int)


def warnings(values, y=Y):
    return read_data(pd.DataFrame({"a": values, "y": y})).warnings


@pytest.mark.parametrize(
    ("values", "y", "finding"),
    [
        (10**8 + ROWS, Y, "identifier"),
        (10**18 + RNG.permutation(400), Y, "identifier"),
        (RNG.integers(10**8, 10**9, 400), Y, "identifier"),
        (20240101 + ROWS % 28, Y, "looks like a date"),
        (Y ^ (ROWS % 200 == 7), Y, "gives the label away"),
        (3 * Y + ROWS % 3, Y, "gives the label away"),
        (np.where(Y, RNG.normal(size=400), np.nan), Y, "by whether it is missing"),
        (np.where(THREE == 2, RNG.normal(size=400), np.nan), THREE, "by whether it is missing"),
    ],
)
def test_identifiers_and_leaks_are_warned_of(values, y, finding):
    (warning,) = warnings(values, y)
    assert finding in warning
    assert "--ignore=a" in warning


@pytest.mark.parametrize(
    ("values", "y"),
    [
        (np.exp(RNG.uniform(12, 22, 400)).astype(int), Y),
        (Y ^ (ROWS % 10 == 7), Y),
        (RNG.normal(size=400), Y),
        (ROWS % 2, RARE),
        (np.where(ROWS == 5, np.nan, 1.5), RARE),
    ],
    ids=["large amounts", "a good feature", "all distinct", "a rare class", "a rare gap"],
)
def test_ordinary_columns_are_not(values, y):
    assert warnings(values, y) == ()
