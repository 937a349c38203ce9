import numpy as np
import pytest

from tfpacbayes.data.class_order import class_names_of
from tfpacbayes.errors import DataError
from tfpacbayes.readers.cells import NamedColumn
from tfpacbayes.readers.labels import read_labels
from tfpacbayes.readers.roles import ReadOptions


def number(values):
    batches = [([0], values[:1]), (range(1, len(values)), values[1:])]
    return read_labels([NamedColumn("y", "The file", batches)], ReadOptions())


@pytest.mark.parametrize(
    ("values", "names", "are_names", "y"),
    [
        (["1", "0.0", " 2 ", "1.000e+00", "2,0"], ("0", "1", "2"), False, [1, 0, 2, 1, 2]),
        ([10, 2, 1.0], ("1", "2", "10"), True, [2, 1, 0]),
        (["1E+00", "0E+00"], ("0", "1"), False, [1, 0]),
        ([1, -1], ("-1", "1"), True, [1, 0]),
        ([0, 2], ("0", "2"), True, [0, 1]),
        (["b", "10", "9"], ("10", "9", "b"), True, [2, 0, 1]),
        (np.array([b"dog", "café".encode()]), ("café", "dog"), True, [1, 0]),
        (np.float32([0.1, 0.2, 0.1, 0.1]), ("0.1", "0.2"), True, [0, 1, 0, 0]),
        (["+", "-"], ("+", "-"), True, [0, 1]),
    ],
)
def test_classes_are_numbered_in_order(values, names, are_names, y):
    found = number(values)
    assert (found.classes, found.are_names, found.ys[0].tolist()) == (names, are_names, y)
    assert class_names_of(values) == names


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "b", " "], "missing label, '', in row 2"),
        (["a", "N/A", "b"], "missing label, 'N/A', in row 1"),
        (np.array([0, 1, np.nan]), "missing label, 'nan', in row 2"),
        (["a", "a"], "only the label 'a'"),
        ([i % 30 / 7 for i in range(900)], "continuous"),
        ([i % 30 * 13 for i in range(60)], "continuous"),
        ([f"p{i}" for i in range(30)], "identifier"),
    ],
)
def test_labels_that_are_not_classes_are_refused(values, message):
    with pytest.raises(DataError, match=message):
        number(values)


def test_likely_slips_are_kept_apart_and_warned_of():
    found = number(["cat"] * 10 + ["Cat", "Cat", "cta"])
    case, lone = found.warnings
    assert found.classes == ("Cat", "cat", "cta")
    assert "'Cat', 'cat' differ only in letter case" in case
    assert "only once: 'cta'" in lone
