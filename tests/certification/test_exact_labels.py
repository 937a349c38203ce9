"""A miss is measured against the label as it was given, and not its float32."""

import keras
import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb
from helpers import dataset, main
from tfpacbayes.certification.counted_examples import count_examples
from tfpacbayes.data.sample import Sample, fingerprints
from tfpacbayes.data.split import PriorSplit

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 1)).astype("float32")
Y = np.round(1.7e9 + 1e5 * X[:, 0].astype(float) + RNG.normal(0, 10, len(X)))
TABLE = pd.DataFrame({"x": X[:, 0], "y": Y})


def line(slope=1e5, offset=1.7e9):
    net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    net.set_weights([np.array([[slope]]), np.array([offset])])
    return net


def misses(values):
    return np.abs(np.asarray(values, float).reshape(-1) - Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [lambda: (X, Y), lambda: (TABLE[["x"]], TABLE.y.astype("int64")), lambda: (dataset(X, Y),)],
    ids=["float64", "int64", "tf.data"],
)
def test_the_misses_are_those_of_the_labels_as_given(data):
    net, measures = line(), [pb.Within(20), pb.AbsoluteError(clip=100)]
    certificate = pb.certify_holdout(net, *data(), measures=measures)
    assert certificate.empirical_error == pytest.approx(np.mean(misses(net(X)) > 20), abs=0.003)
    assert certificate.guarantees[1].bound > misses(net(X)).mean() > 25


@pytest.mark.slow
def test_an_integer_that_float64_rounds_is_not_taken_for_a_hit():
    y = np.full(len(X), 2**60 + 100)
    certificate = pb.certify_holdout(line(0, 2.0**60), X, y, measures=[pb.Within(20)])
    assert certificate.empirical_error == 1


@pytest.mark.parametrize(
    "suffix", ["csv", "npz", "parquet", pytest.param("xlsx", marks=pytest.mark.slow)]
)
def test_readers_keep_every_digit(suffix, tmp_path):
    file, y = tmp_path / f"t.{suffix}", Y + 0.25
    if suffix == "npz":
        np.savez(file, x=X, y=y)
    else:
        getattr(TABLE.assign(y=y), f"to_{suffix.replace('xlsx', 'excel')}")(file, index=False)
    assert pb.read_data(file, regression=True).train.y.tolist() == y.tolist()


def test_labels_that_float32_cannot_tell_apart_are_refused():
    table = TABLE.assign(y=1.7e9 + np.arange(len(X)) / 100)
    with pytest.raises(pb.DataError, match="Subtract a constant"):
        pb.read_data(table, regression=True)
    assert len(pb.read_data(table.assign(y=table.y - 1.7e9), regression=True).train.y) == len(X)


def test_given_predictions_need_no_float32():
    rng = np.random.default_rng(0)
    y = 1.7e9 + rng.uniform(0, 30, 1000)
    predictions = y + rng.normal(size=1000)
    certificate = pb.certify_predictions(y, predictions, measures=[pb.Within(2)])
    assert certificate.empirical_error == np.mean(np.abs(predictions - y) > 2) > 0


def test_the_order_does_not_choose_among_labels_that_are_equal_in_float32():
    x, y = np.zeros((400, 1), "float32"), 1.7e9 + np.linspace(-60, 60, 400)
    split = PriorSplit.of(fingerprints(x, y), np.arange(400) % 2 == 0, True)

    def counted(order):
        sample = Sample(x, y[order], input_shape=(1,), classes=0)
        counted = count_examples(sample, split, natural_duplicates=True)
        return sorted(np.concatenate([batch.y for batch in counted.batches()]))

    assert counted(np.arange(400)) == counted(np.arange(400)[::-1])
    assert np.mean(counted(np.arange(400))) == pytest.approx(1.7e9, abs=6)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_training")
@pytest.mark.parametrize("command", ["certify", "run"])
def test_the_shell_certifies_verifies_and_predicts_by_them(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    line().save("net.keras")
    model = ["net.keras"] if command == "certify" else []
    flags = ["--data=t.csv", "--regression", "--tolerance=20", "--use=x", "--out=out"]
    printed = main(command, *model, *flags)
    assert (tmp_path / "out" / "model").exists(), printed
    assert "Verified" in main("verify", "out/model", "--data=t.csv")
    main("predict", "out/model", "--data=t.csv", "--out=p.csv")
    error = np.mean(misses(pd.read_csv("p.csv").prediction) > 20)
    assert pb.verify("out/model").error_bound > error > 0.5
    for given in (("t.csv",), (X, Y)):
        found = pb.predict("out/model", *given, details=True)
        assert found.comparison.findings[0].observed == error
