"""A model that was fitted on a DataFrame finds its columns by name."""

import pandas as pd
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, fit, learn_prior, main, mlp

pytestmark = pytest.mark.slow

X, Y = blobs()
FRAME = pd.DataFrame(X, columns=list("abcd"))
REORDERED = FRAME[list("cabd")]


def accuracy(model, x):
    return (model.predict(x, verbose=0).argmax(axis=1) == Y).mean()


@pytest.fixture(scope="module")
def model():
    model = pb.convert(mlp(), seed=0)
    fit(model, FRAME, Y)
    return model


def test_order_and_other_columns_do_not_matter(model):
    assert accuracy(model, REORDERED.to_numpy()) < 0.3
    assert accuracy(model, REORDERED) > 0.8
    assert accuracy(model, REORDERED.assign(note="text")) > 0.8
    assert certify(model, REORDERED, Y).hashes == certify(model, X, Y).hashes


def test_a_name_may_differ_in_case(model):
    assert accuracy(model, REORDERED.rename(columns={"a": "A "})) > 0.8


RENAMED = [
    FRAME.rename(columns={"a": "first"}),
    REORDERED.set_axis(list("wxyz"), axis=1),
    FRAME[list("bcd")],
]


@pytest.mark.parametrize("frame", RENAMED)
def test_renamed_columns_are_refused(model, frame):
    for use in (
        lambda: model(frame),
        lambda: model.predict(frame),
        lambda: model.evaluate(frame, Y),
        lambda: model.fit(frame, Y),
        lambda: model.fit(FRAME, Y, validation_data=(frame, Y)),
        lambda: certify(model, frame, Y),
    ):
        with pytest.raises(pb.CertificationError, match="lacks the columns 'a'"):
            use()


def test_a_column_that_is_there_twice_is_refused(model):
    with pytest.raises(pb.CertificationError, match="'a', each once"):
        model.predict(pd.concat([FRAME, -FRAME[["a"]]], axis=1))


def test_the_numbers_that_pandas_gives_an_array_are_no_names(model):
    assert accuracy(model, pd.DataFrame(X)) > 0.8
    assert accuracy(learn_prior(mlp(), pd.DataFrame(X), Y), FRAME) > 0.8


@pytest.mark.parametrize("kind", ["draw", "holdout"])
def test_an_export_takes_columns_by_name_and_refuses_others(model, kind, tmp_path):
    net, certificate = pb.certify_draw(model, FRAME, Y, seed=0)
    right = net.predict(X, verbose=0).argmax(axis=1)
    with pytest.raises(pb.CertificationError, match="lacks the columns 'a'"):
        pb.certify_holdout(net, RENAMED[0], Y)
    if kind == "holdout":
        del net.frame_columns
        certificate = pb.certify_holdout(net, FRAME, Y)
    export, file = tmp_path / "export", tmp_path / "rows.csv"
    pb.export(net, certificate, export)

    REORDERED.assign(label=Y).to_csv(file, index=False)
    assert list(pb.predict(export, REORDERED)) == list(pb.predict(export, file)) == list(right)
    assert pb.verify(export, REORDERED, Y) == certificate
    assert "Verified" in main("verify", export, f"--data={file}")
    with pytest.raises(pb.DataError, match="the model takes 'a', 'b'"):
        pb.predict(export, pb.read_data(file))

    RENAMED[0].assign(label=Y).to_csv(file, index=False)
    for command in ("verify", "predict"):
        assert "has no column 'a'" in main(command, export, f"--data={file}")
    with pytest.raises(pb.DataError, match="has no column 'a'"):
        pb.predict(export, RENAMED[0])
    with pytest.raises(pb.CertificationError, match="lacks the columns 'a'"):
        pb.verify(export, RENAMED[0], Y)
    if kind == "holdout":
        loaded = pb.load(export)[0]
        assert list(loaded.predict(REORDERED, verbose=0).argmax(axis=1)) == list(right)
        with pytest.raises(pb.CertificationError, match="lacks the columns 'a'"):
            loaded.predict(RENAMED[0])


def test_a_source_gives_its_names_to_a_model_that_was_fitted_on_its_array(tmp_path):
    source, model = pb.read_data(FRAME.assign(label=Y)), pb.convert(mlp(), seed=0)
    fit(model, source.train.x, Y)
    pb.export(model, certify(model, X, Y), tmp_path, source=source)
    assert (pb.predict(tmp_path, REORDERED) == Y).mean() > 0.8


def test_a_learned_prior_knows_them_before_any_fit():
    assert accuracy(learn_prior(mlp(), FRAME, Y), REORDERED) > 0.8


def test_stored_models_remember_them(model, tmp_path):
    pb.export(model, certify(model, REORDERED, Y), tmp_path / "export")
    pb.verify(tmp_path / "export", REORDERED, Y)
    model.save(tmp_path / "model.keras")
    assert accuracy(pb.load(tmp_path / "export")[0], REORDERED) > 0.8
    assert accuracy(tf_keras.models.load_model(tmp_path / "model.keras"), REORDERED) > 0.8
