import pandas as pd

from tfpacbayes.readers.sources import read_data


def warnings(first):
    return read_data(pd.DataFrame({"a": range(first, first + 28), "y": [0, 1] * 14})).warnings


def test_dates_that_are_written_as_numbers_are_pointed_out():
    (warning,) = warnings(20240101)
    assert "20240101 looks like a date" in warning
    assert warnings(20240111) == ()
