"""Which new spellings a fitted `Columns` layer takes for a category that it knows."""

import unicodedata

import keras
import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb
from tfpacbayes.data.schema import MISSING
from tfpacbayes.layers.column_features import pack_spellings, respell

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
    cells = frame(["007"] * 5 + ["07"] * 4)
    other = pb.Columns(cells, categories=2)
    other.build((None, 1))
    other.adapt(other.encode(cells))
    assert other.spellings == layer.spellings
    np.testing.assert_array_equal(other.vocabulary, layer.vocabulary)


def test_rows_that_are_only_read_decide_nothing():
    before = fitted(["0451", "Zürich"]).spellings
    pb.read_data(frame(["451", "00451", "Zu\u0308rich", "0999"]).assign(label=list("abab")))
    assert fitted(["0451", "Zürich"]).spellings == before != ""


def test_the_spellings_travel_with_the_columns_and_nowhere_else():
    source = pb.read_data(frame(["000451"] * 6).assign(label=list("ababab")))
    for columns, expected in (source.columns, 1), ([("place", True)], 0):
        layer = pb.Columns(columns, categories=1)
        layer.build((None, 1))
        layer.adapt(source.train.x)
        assert features(layer, ["000451", "451"]).tolist() == [[1], [expected]]


@pytest.mark.slow
@pytest.mark.parametrize("given", ["frame", "source"])
def test_learn_prior_takes_them_from_a_frame_or_else_from_the_layer(given):
    x, y = frame(["0451", "0452"] * 30), [0, 1] * 30
    source = pb.read_data(x.assign(label=y))
    columns = pb.Columns([("place", True)] if given == "frame" else source.columns, name="first")
    net = keras.Sequential([keras.Input((1,)), columns, keras.layers.Dense(2)])
    x = x if given == "frame" else source.train.x
    model = pb.learn_prior(net, x, y, epochs=1, natural_duplicates=True, seed=0)
    padded, plain = features(model.get_layer("first"), ["0451", "451"])
    assert padded.any()
    np.testing.assert_array_equal(plain, padded)


def test_the_spellings_never_change_without_a_variable():
    layer = fitted(["007", "007"], categories=1)
    layer.adapt(layer.encode(frame(["007", "007", "7"] * 5)))
    assert features(layer, ["7"]).tolist() == [[1]]


@pytest.mark.parametrize(("code", "is_read_apart"), [("02134", True), ("0002134", False)])
def test_a_layer_of_bare_names_joins_spellings(code, is_read_apart):
    layer, cells = pb.Columns([("place", True)], categories=1), frame([code] * 6)
    layer.build((None, 1))
    source = pb.read_data(cells.assign(label=list("ababab")))
    layer.adapt(source.train.x if is_read_apart else layer.encode(cells))
    assert features(layer, [code, "2134", "2135"]).tolist() == [[1], [1], [0]]


def test_each_column_looks_up_only_its_own_spellings():
    rng = np.random.default_rng(0)
    codes = np.float32([MISSING, *range(-20, 20), *rng.integers(2**24, size=60)])
    tables = [dict(zip(rng.permutation(codes)[:n], codes, strict=False)) for n in (70, 0, 30)]
    packed = pack_spellings([np.float32(sorted(one.items())).reshape(-1, 2) for one in tables])
    cells = np.float32([*codes, 0.5, -MISSING, 2**31])
    expected = [[table.get(cell, cell) for table in tables] for cell in cells]
    np.testing.assert_array_equal(respell(np.tile(cells[:, None], 3), 3, packed), expected)
