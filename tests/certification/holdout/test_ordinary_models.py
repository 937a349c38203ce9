"""What Keras takes is certified as Keras reads it, in Python and in the shell."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from PIL import Image

import tfpacbayes as pb
from helpers import main

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(300, 2)).astype("float32"), columns=["pay", "owed"])
Y = (FRAME["pay"] > FRAME["owed"]).to_numpy().astype(int)


def comparing():
    net = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    net.set_weights([np.array([[4.0], [-4.0]]), np.zeros(1)])
    return net


def certify(net, folder, data, *flags):
    net.save(folder / "net.keras")
    return main("certify", folder / "net.keras", f"--data={data}", f"--out={folder}/out", *flags)


def test_a_list_is_in_the_order_of_the_inputs(tmp_path):
    parts = {name: keras.Input((1,), name=name) for name in FRAME}
    net = keras.Model(parts, comparing()(keras.layers.Concatenate()(list(parts.values()))))
    x = [FRAME[[tensor.name]].to_numpy() for tensor in net.inputs]
    certificate = pb.certify_holdout(net, x, Y)
    assert certificate.empirical_error == 0
    pb.export(net, certificate, tmp_path)
    for rows in (x, FRAME, FRAME[["owed", "pay"]], FRAME.to_dict("records")):
        np.testing.assert_array_equal(pb.predict(tmp_path, rows), Y)


def test_sparse_matrices_and_named_outputs(tmp_path):
    cells = keras.Input((2,), name="cells")
    net = keras.Model(cells, {"solvent": comparing()(cells)})
    x, names = FRAME.to_numpy(), np.array(["no", "yes"])[Y]
    expected = pb.certify_holdout(net, x, Y)
    for given in (
        (scipy.sparse.coo_array(x), {"solvent": Y}),
        (tf.data.Dataset.from_tensor_slices((x, {"solvent": Y})).batch(50),),
        (tf.data.Dataset.from_tensor_slices(({"cells": x}, {"solvent": names})),),
        (tf.data.Dataset.from_tensor_slices((tf.sparse.from_dense(x), (Y,))).batch(50),),
    ):
        found = pb.certify_holdout(net, *given)
        assert (found.empirical_error, found.hashes.data) == (0, expected.hashes.data)
    pb.export(net, expected, tmp_path)
    np.testing.assert_array_equal(pb.predict(tmp_path, scipy.sparse.csc_matrix(x)), Y)
    pb.verify(tmp_path, scipy.sparse.csr_matrix(x), Y)


def test_no_integer_is_rounded(tmp_path):
    ids = keras.Input((1,), dtype="int64")
    net = keras.Model(
        ids, keras.layers.Dense(2)(keras.layers.Hashing(16, output_mode="one_hot")(ids))
    )
    x = RNG.permutation(100_000)[:300, None]
    pb.export(net, pb.certify_holdout(net, x, np.argmax(net(x), 1)), tmp_path)
    with pytest.raises(pb.CertificationError, match="float32 would round"):
        pb.predict(tmp_path, [[2**24 + 1]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="would round integers"):
        pb.load(tmp_path)[0].predict(np.array([[2**24 + 1]]), verbose=0)


def test_lookups_in_a_file_with_an_input_for_each_column(tmp_path):
    frame = pd.DataFrame({"tier": RNG.choice(["blue", "gold", "007"], 300), "pay": FRAME["pay"]})
    frame["floor"] = RNG.choice([3, 5], 300)
    types = {"tier": "string", "pay": "float32", "floor": "int64"}
    parts = {name: keras.Input((1,), name=name, dtype=dtype) for name, dtype in types.items()}
    tiers = keras.layers.StringLookup(output_mode="one_hot")
    tiers.adapt(["blue", "blue", "blue", "gold", "gold", "007"])
    floors = keras.layers.IntegerLookup(vocabulary=[3, 5], output_mode="one_hot")
    joined = keras.layers.Concatenate()(
        [tiers(parts["tier"]), floors(parts["floor"]), parts["pay"]]
    )
    net = keras.Model(parts, keras.layers.Dense(1)(joined))
    net.layers[-1].set_weights([np.array([[0, -2, 2, 0.5, 0, -1, 1, 1]]).T, np.zeros(1)])
    y = np.ravel(net({name: tf.constant(frame[[name]].to_numpy().tolist()) for name in parts}) > 0)
    frame.assign(outcome=y).to_csv(tmp_path / "held.csv", index=False)
    frame.assign(outcome=y, pay=frame["pay"] * 1.7).to_csv(tmp_path / "seen.csv", index=False)
    flags = ("--label=outcome", f"--train_data={tmp_path / 'seen.csv'}", "--independent")
    said = certify(net, tmp_path, tmp_path / "held.csv", *flags)
    assert (tmp_path / "out" / "model").exists(), said
    certificate = pb.verify(tmp_path / "out" / "model", tmp_path / "held.csv")
    assert certificate.empirical_error == 0
    assert "No vocabulary in the model was adapted on these examples." in certificate.assumptions
    frame.to_parquet(tmp_path / "new.parquet")
    np.savez(tmp_path / "new.npz", **{name: np.array(frame[name].tolist()) for name in frame})
    for rows in (frame, *(tmp_path / name for name in ("held.csv", "new.parquet", "new.npz"))):
        found = pb.predict(tmp_path / "out" / "model", rows)
        np.testing.assert_array_equal(found, y, strict=True)
    said = main("run", f"--model={tmp_path / 'net.keras'}", f"--out={tmp_path / 'run'}")
    assert "vocabulary may have been fitted on this data" in said


def test_text_vectorisation_in_a_file(tmp_path):
    words = [f"w{number}" for number in range(200)]
    texts = [" ".join([*RNG.choice(words, 6), ["Bad", "good!"][label]]) for label in Y]
    layer = keras.layers.TextVectorization(output_mode="multi_hot")
    layer.adapt(["good good", "bad"])
    net = keras.Sequential([keras.Input((1,), dtype="string"), layer, keras.layers.Dense(1)])
    net.layers[-1].set_weights([np.array([[0], [1], [-1]]), np.zeros(1)])
    frame = pd.DataFrame({"review": texts, "label": np.array(["neg", "pos"])[Y]})
    frame.to_csv(tmp_path / "held.csv", index=False)
    said, export = certify(net, tmp_path, tmp_path / "held.csv"), tmp_path / "out" / "model"
    assert export.exists(), said
    assert pb.verify(export, frame).empirical_error == 0
    (tmp_path / "new").mkdir()
    for number, text in enumerate(texts[:5]):
        (tmp_path / "new" / f"{number}.txt").write_text(text)
    for rows in (texts[:5], frame[:5].assign(other="good"), tmp_path / "new"):
        assert pb.predict(export, rows).tolist() == frame["label"][:5].tolist()


def test_a_vocabulary_in_another_file_is_not_read(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    layer = keras.layers.StringLookup(vocabulary=["a", "b"], output_mode="one_hot")
    layer.input_vocabulary = str(tmp_path / "words.txt")
    net = keras.Sequential([keras.Input((1,), dtype="string"), layer, keras.layers.Dense(1)])
    pd.DataFrame({"word": ["a", "b"], "y": [0, 1]}).to_csv(tmp_path / "held.csv", index=False)
    assert "read other files" in certify(net, tmp_path, tmp_path / "held.csv")


def test_numbered_folders(tmp_path):
    for number in range(12):
        (tmp_path / "pictures" / str(number)).mkdir(parents=True)
        for copy in range(10):
            pixels = RNG.integers(0, 40, (4, 4)).astype("uint8")
            pixels.flat[number] = 255
            Image.fromarray(pixels).save(tmp_path / "pictures" / str(number) / f"{copy}.png")
    loaded = keras.utils.image_dataset_from_directory(
        tmp_path / "pictures", image_size=(4, 4), color_mode="grayscale", verbose=False
    )
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(12)]
    net = keras.Sequential([keras.Input((4, 4, 1)), *layers])
    net.set_weights([9 * np.eye(16)[:, list(map(int, loaded.class_names))], np.zeros(12)])

    flag = f"--class_names={','.join(loaded.class_names)}"
    assert flag in certify(net, tmp_path, tmp_path / "pictures")
    certify(net, tmp_path, tmp_path / "pictures", flag)
    pb.export(net, pb.certify_holdout(net, loaded), tmp_path / "python")
    for export in (tmp_path / "out" / "model", tmp_path / "python"):
        found = pb.predict(export, tmp_path / "pictures", details=True)
        assert found.certificate.empirical_error == 0
        assert found.labels.tolist() == [file.split("/")[0] for file in found.files]
