"""Which new spellings a fitted `Columns` layer takes for a category that it knows."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb

DECOMPOSED = unicodedata.normalize("NFD", "Köln")


def frame(cells):
    return pd.DataFrame({"place": pd.Categorical(cells)})


def fitted(cells, **options):
    layer = pb.Columns(frame(cells), **options)
    layer.build((None, 1))
    layer.adapt(layer.encode(frame(cells * 5)))
    return layer


def features(layer, cells):
    return np.asarray(layer(layer.encode(frame(cells))))


@pytest.mark.parametrize(
    "spellings",
    [
        ["02134", "2134", "2134.0", "002134"],
        ["020500001", "20500001"],
        ["1.50", "1.5"],
        ["TRUE", "True", "true"],
        ["Köln", DECOMPOSED],
        ["None", "", "NaN", "none", None],
    ],
    ids=str,
)
def test_any_one_spelling_stands_for_the_others(spellings):
    for trained in spellings:
        layer = fitted([trained, trained, "other"], categories=2)
        assert features(layer, [*spellings, "other", "new"]).tolist() == [
            *[[1, 0]] * len(spellings),
            [0, 1],
            [0, 0],
        ]


@pytest.mark.parametrize(
    ("common", "rare", "either"), [("007", "7", "07"), ("TRUE", "True", "true")]
)
def test_spellings_that_training_told_apart_stay_apart(common, rare, either):
    layer = fitted([common, common, rare], categories=2)
    assert features(layer, [common, rare, either]).tolist() == [[1, 0], [0, 1], [0, 0]]
    # Even if one of them is too rare for a feature.
    layer = fitted([common, common, rare], categories=1)
    assert features(layer, [common, rare, either]).tolist() == [[1], [0], [0]]


def test_a_spelling_of_a_few_rows_leaves_no_trace():
    layer = fitted(["007"], categories=2)
    other = fitted(["1"], categories=2)
    other.adapt(other.encode(frame(["007"] * 5 + ["07"] * 4)))
    assert other.spellings == layer.spellings
    np.testing.assert_array_equal(other.vocabulary, layer.vocabulary)


def test_rows_that_are_only_read_decide_nothing():
    before = fitted(["0451", "Zürich"]).spellings
    pb.read_data(frame(["451", "00451", "Zu\u0308rich", "0999"]).assign(label=list("abab")))
    assert fitted(["0451", "Zürich"]).spellings == before != ""


def test_the_spellings_never_change_without_a_variable():
    layer = fitted(["007", "007"], categories=1)
    layer.adapt(layer.encode(frame(["007", "007", "7"] * 5)))
    assert features(layer, ["7"]).tolist() == [[1]]
