"""Every kind of export reads new data as its training data was read, with no flags."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb
from helpers import main

pytestmark = pytest.mark.slow

FEATURES = ["amount", "used", "joined", "remark"]


def orders(count=300):
    """A table as a German spreadsheet saves it, and the numbers that it stands for."""
    rng = np.random.default_rng(0)
    amount, used = rng.uniform(1, 9000, count).round(2), rng.integers(2, 100, count)
    days = rng.integers(19000, 19700, count)
    frame = pd.DataFrame(
        {
            "amount": [f"{one:,.2f}".translate(str.maketrans(",.", ".,")) for one in amount],
            "used": [f"{one}%" for one in used],
            "joined": pd.to_datetime(days, unit="D").strftime("%d/%m/%Y"),
            "remark": None,
        }
    )
    return frame, pd.Series(amount / 90 + used + rng.normal(0, 9, count) > 100, name="large")


def network(frame):
    return keras.Sequential([keras.Input((4,)), pb.Columns(frame), keras.layers.Dense(2)])


def export_of(kind, folder):
    frame, y = orders()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net = network([(name, False) for name in FEATURES] if kind == "draw" else frame)
        if kind == "own":
            net.layers[0].adapt(net.layers[0].encode(frame))
            net.save(folder / "net.keras")
            model = keras.saving.load_model(folder / "net.keras")
            certificate = pb.certify_holdout(model, frame, y)
        else:
            model = pb.learn_prior(net, frame, y, epochs=1, seed=0, verbose=0)
            if kind == "draw":
                model, certificate = pb.certify_draw(model, frame, y, seed=0)
            else:
                certificate = pb.certify(model, frame, y, draws=2000)
        pb.export(model, certificate, folder / "first")
        pb.export(*pb.load(folder / "first"), folder / "model")
    return folder / "model"


@pytest.mark.parametrize("kind", ["own", "posterior", "draw"])
def test_an_export_from_python_keeps_its_notations(kind, tmp_path):
    folder, (frame, y) = export_of(kind, tmp_path), orders()
    written = [{"amount": "7.200", "used": "12%", "joined": "01/02/2023", "remark": "urgent"}]
    found, expected = (
        pb.predict(folder, rows, seed=0, details=True)
        for rows in (written, np.array([[7200, 12, 19389, np.nan]]))
    )
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)
    assert (found.labels.dtype, found.warnings) == (bool, ())
    model = pb.load(folder)[0]
    if kind != "draw":
        assert model.predict(pd.DataFrame(written), verbose=0).shape == (1, 2)
    frame.assign(note="x", large=y).to_csv(tmp_path / "t.csv", sep=";", index=False)
    pb.verify(folder, tmp_path / "t.csv")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run on a file with a label of its own name, groups, slices, identifiers and gaps."""
    folder, (frame, y) = tmp_path_factory.mktemp("shop"), orders(400)
    frame["order"] = [f"{number:05}" for number in range(400)]
    frame["buyer"] = [f"b{number // 2}" for number in range(400)]
    frame["site"] = np.tile(["north", "south"], 200)
    frame["band"] = np.where(y, "5", "-1")
    frame.loc[:3, "band"] = ""
    frame.to_csv(folder / "t.csv", sep=";", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfpacbayes.learners.tables.networks._CHECKPOINTS", (0.1, 0.2))
        result = pb.pipeline.run(
            folder / "t.csv",
            label="band",
            group="buyer",
            slices=["site"],
            ignore=["site", "order"],
            skip_unlabelled=True,
            method="holdout",
            out=folder / "out",
        )
    return result.export, folder / "t.csv", frame


def test_the_original_file_needs_no_flags(shop):
    export, data, frame = shop
    assert "The groups are those certified" in main("verify", export, f"--data={data}")
    found = pb.predict(export, data, details=True)
    error, *slices = found.comparison.findings
    assert (error.count, len(slices), found.warnings) == (198, 2, ())
    assert np.mean(found.labels[4:] == frame["band"][4:].astype(int)) > 0.8
    without = frame.assign(buyer=None)
    assert "was not tested" in str(pb.predict(export, without, details=True).comparison)


def test_a_column_that_arrives_empty_is_named(shop):
    export, _, frame = shop
    with pytest.warns(UserWarning, match="'used' has no value in 400 of 400 row.*never lacked"):
        pb.predict(export, frame[FEATURES].assign(used=None))


def test_identifiers_are_written_as_they_came(shop, tmp_path):
    export, _, frame = shop
    ids = ["007", "12345678901234567891", "1.50", "NA", "", 'a,"b"', "+49 170", "-Kx_3", "=A1"]
    frame[: len(ids)].assign(order=ids).to_csv(tmp_path / "new.csv", sep=";", index=False)
    command = ("predict", export, f"--data={tmp_path / 'new.csv'}", f"--out={tmp_path / 'o.csv'}")
    for _ in range(2):  # It replaces its own output.
        assert "Predictions: " in main(*command, "--id=order,amount")
    written = pd.read_csv(tmp_path / "o.csv", dtype=str, keep_default_na=False)
    assert list(written)[:3] == ["order", "amount", "prediction"]
    assert written["order"].tolist() == [*ids[:-1], "'=A1"]
    assert written["amount"].tolist() == frame["amount"][: len(ids)].tolist()
    assert "Did you mean 'order'" in main(*command, "--id=ordre", "--overwrite")
