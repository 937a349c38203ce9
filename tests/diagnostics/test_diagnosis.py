"""Declarations, the words of the shell and of Python, and the forms in which Python takes data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from benchmarks import independence_cases as cases
from benchmarks.independence import check
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.schema import TEXT_CODE_WIDTH, Schema, TextCodes
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics import reading
from tfpacbayes.diagnostics.diagnosis import Diagnosis, diagnose_sample
from tfpacbayes.errors import CertificationError


@pytest.fixture
def random():
    return np.random.default_rng(0)


def sample(x, y, groups=None):
    groups = None if groups is None else group_ids(groups)
    return Sample(x, y, input_shape=x.shape[1:], classes=max(*y, 1) + 1, groups=groups)


def diagnose(x, y, schema=Schema(), groups=None, trained_on=None, **declared):  # noqa: B008
    return diagnose_sample(
        sample(x, y, groups), schema, len(y), Declarations(**declared), trained_on
    )


def pairs(random, count=150):
    frame = cases.people(random, count, 2, 10, 0.02)
    return frame.to_numpy()[:, :10], frame.y.to_numpy(), frame.who.to_numpy()


def test_python_is_told_its_own_remedies_and_each_of_them_works(random):
    x, y, who = pairs(random)
    with pytest.raises(CertificationError, match=r"near-copies.*groups=.*independent=True") as stop:
        diagnose(x, y)
    assert "--" not in str(stop.value)
    assert diagnose(x, y, groups=who) == diagnose(x[::2], y[::2]) == Diagnosis()
    (statement,) = diagnose(x, y, independent=True).statements
    assert statement.startswith("As declared, the rows are independent, although about")
    plain = ("As declared, the rows are independent.",)
    assert diagnose(x[::2], y[::2], independent=True) == Diagnosis(True, False, plain)


def test_only_use_overrides_a_column_that_gives_the_label_away(random):
    y = random.integers(2, size=100)
    x, schema = np.c_[random.normal(size=100), y], Schema(frame_columns=("size", "late"))
    with pytest.raises(CertificationError, match=r"'late' gives the label away.*use=\['late'\]"):
        diagnose(x, y, schema, independent=True)
    (statement,) = diagnose(x, y, schema, use=("Late", "size")).statements
    assert statement.startswith("As declared, 'late' is known before the outcome")
    with pytest.raises(CertificationError, match=r"no input column 'lat'.*'size', 'late'"):
        diagnose(x, y, schema, use=("lat",))
    assert diagnose(x, y) == Diagnosis()  # A column without a name is not checked.


@pytest.mark.slow
def test_a_leak_is_excused_neither_by_another_nor_by_a_row_number(random):
    frame = cases.gaussian(random, 400, 3).sort_values("y")
    one, other = (frame.y ^ (random.random(400) < 0.02) for _ in range(2))
    stops = check(frame.assign(row=range(400), one=one, other=other)).stops
    assert [stop.split("'")[1] for stop in stops] == ["one", "other"]


@pytest.mark.slow
def test_a_recurring_column_is_stated_without_its_values_and_hides_no_people(random):
    frame = cases.people(random, 40, 15, 6, 0.5)
    frame["who"] = frame.who.map("secret{}".format)
    assert "--categorical=who" in check(frame).stops[0]
    (statement,) = check(frame, Declarations(recurring=("who",))).statements
    assert statement.startswith("As declared, new data has the same values of 'who'")
    assert "secret" not in statement
    thrice = pd.concat([frame] * 3, ignore_index=True)
    thrice.iloc[:, :6] += 0.001 * random.normal(size=(1800, 6))
    assert "near-copies" in check(thrice, Declarations(recurring=("who",))).stops[0]


@pytest.mark.slow
def test_a_dataset_is_streamed_and_compared_with_the_training_data(random, monkeypatch):
    import tensorflow as tf

    def streamed(x, y):
        dataset = tf.data.Dataset.from_tensor_slices((np.float32(x), y)).batch(7)
        return Sample(dataset, None, input_shape=(10,), classes=2)

    x, y, _ = pairs(random, 300)
    with pytest.raises(CertificationError, match=r"in the training data.*groups="):
        diagnose(x[:80:2], y[:80:2], trained_on=streamed(x[1::2], y[1::2]))
    assert diagnose(x[:80:2], y[:80:2], trained_on=streamed(x[80:], y[80:])) == Diagnosis()
    monkeypatch.setattr(reading, "_MOST_ROWS", 256)
    rows, _ = reading.of_sample(streamed(x, y), Schema(), 600)
    chosen = np.linspace(0, 599, 256).astype(int)
    np.testing.assert_array_equal(rows.values.T, np.float32(x[chosen]))
    np.testing.assert_array_equal(rows.y, y[chosen])


def test_texts_are_compared_by_their_words(random):
    texts = [" ".join(map(str, random.integers(5000, size=20))) for _ in range(150)]
    codes, y = TextCodes(["note"]), random.integers(2, size=150)
    schema = Schema(input_shape=(TEXT_CODE_WIDTH,), text=codes)
    assert diagnose(codes.encode(texts), y, schema) == Diagnosis()
    with pytest.raises(CertificationError, match="near-copies"):
        diagnose(codes.encode(texts + [f"{text} again" for text in texts]), np.tile(y, 2), schema)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["digits", "iris", "wine", "breast_cancer"])
def test_the_usual_examples_pass(name):
    data = getattr(datasets, f"load_{name}")()
    for schema in (Schema(), Schema(frame_columns=tuple(data.feature_names))):
        assert not diagnose(data.data, data.target, schema).independent


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 3), (12, 1), (70, 3), (70, 5000), (70, 9, 9, 1), (70, 4, 2)])
def test_tiny_constant_and_wide_arrays_pass_quietly(shape, random):
    y = np.arange(shape[0]) % 2 if shape[0] > 1 else np.ones(1, int)
    for x in (np.zeros(shape), random.integers(3000, size=shape)):
        trained_on = sample(random.permutation(x) * 2, y)
        assert diagnose(x, y, trained_on=trained_on) == Diagnosis()


@pytest.mark.slow
def test_the_checks_import_neither_tensorflow_nor_scikit_learn():
    code = (
        "import sys, tfpacbayes.diagnostics.diagnosis, tfpacbayes.diagnostics.identifiers;"
        "sys.exit('tensorflow' in sys.modules or 'sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_text_that_recurs_is_a_category(random):
    codes, x, y = TextCodes(["city"]), random.normal(size=(900, 1)), np.arange(900) % 2
    schema = Schema(inputs=(("city", (TEXT_CODE_WIDTH,)), ("size", ())), text=codes)
    rows = np.c_[codes.encode(random.integers(150, size=900).astype(str)), x]
    unlabelled = sample(rows[300:], 0 * y[300:])
    assert diagnose(rows[:300], y[:300], schema, trained_on=unlabelled) == Diagnosis()
    with pytest.raises(CertificationError, match="'city' gives the label away"):
        diagnose(np.c_[codes.encode(np.where(y, "Oslo", "Bonn")), x], y, schema)


def test_python_refuses_an_identifier_but_not_a_date_or_a_lone_column(random):
    rows, y = random.permutation(200), random.integers(2, size=200)
    x = np.c_[rows, 19_000 + rows, 1.7e9 + 3600 * np.sort(rows), random.normal(size=200)]
    schema = Schema(frame_columns=("a", "b", "c", "d"))
    with pytest.raises(CertificationError, match=r"^The column 'a' looks like an id.*use=\['a'\]"):
        diagnose(x, y, schema, independent=True)
    (statement,) = diagnose(x, y, schema, use=("a",)).statements
    assert statement.startswith("As declared, 'a' is a feature")
    for column in (rows, y):
        assert diagnose(column[:, None], y, Schema(frame_columns=("a",))) == Diagnosis()
