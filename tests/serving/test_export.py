import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import processes
import tfpacbayes as pb
from helpers import blobs, certify, fit, mean_outputs, mlp, with_evidence
from tfpacbayes.serving import manifest

pytestmark = pytest.mark.slow

X, Y = blobs()

SERVER = """
import json, sys
import tensorflow as tf
x, y = json.load(open(sys.argv[2]))
x = tf.constant(x)
model = tf.saved_model.load(sys.argv[1])
served = model.signatures["serving_default"](x=x)
seeded = model.signatures["seeded"](x=x[:5], seed=tf.constant([1, 2]))
print(json.dumps({
    "error": float((served["label"].numpy() != y).mean()),
    "fresh": served["probabilities"].numpy().tolist(),
    "seeded": seeded["probabilities"].numpy().tolist(),
    "certificate": json.loads(model.signatures["certificate"]()["certificate"].numpy()),
    "imported": [name for name in ("tfpacbayes", "tensorflow_probability") if name in sys.modules],
}))
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_servers_with_only_tensorflow_stay_below_the_bound_and_have_their_own_noise(
    certified, tmp_path
):
    tf.random.set_seed(0)  # It must not be baked into the graph.
    pb.export(*certified, tmp_path / "model")
    (tmp_path / "test").write_text(json.dumps([part.tolist() for part in blobs(5000, seed=1)]))
    command = ["-c", SERVER, tmp_path / "model", tmp_path / "test"]
    first = json.loads(subprocess.check_output([sys.executable, *command]))
    second = json.loads(processes.output(*command))
    assert first["imported"] == []
    assert first["error"] < first["certificate"]["error_bound"] == certified[1].error_bound < 0.4
    assert first["fresh"] != second["fresh"]
    assert first["seeded"] == second["seeded"]


def test_the_stored_certificate_has_the_promised_fields(original):
    record = json.loads((original / "assets.extra" / "certificate.json").read_text())
    assert record["format_version"] == 1
    assert set(record) >= {
        *("error_bound", "delta", "empirical_error", "kl", "sample_size", "draws"),
        *("selection_nats", "theorem", "predictor", "assumptions"),
    }
    assert set(record["hashes"]) == {"architecture", "prior", "posterior", "data"}


def test_the_signatures(certified, original):
    saved_model = tf.saved_model.load(original)
    signatures = saved_model.signatures
    assert set(signatures) == {
        *("serving_default", "seeded", "mean", "certificate", "seeded_rows", "certificate_rows")
    }
    mean = signatures["mean"](x=tf.constant(X))
    np.testing.assert_allclose(
        mean["probabilities"], softmax(mean_outputs(certified[0], X), 1), 1e-3
    )
    np.testing.assert_array_equal(mean["label"], np.argmax(mean["probabilities"], 1))
    same_row = signatures["serving_default"](x=tf.zeros((2, 4)))["probabilities"]
    assert not np.array_equal(same_row[0], same_row[1])
    assert signatures["serving_default"](x=tf.zeros((0, 4)))["probabilities"].shape == (0, 3)


def test_the_forms_for_tensorflow_serving_take_one_batch_dimension(certified, original):
    saved_model = tf.saved_model.load(original)
    signatures = saved_model.signatures
    for name in ("serving_default", "seeded_rows", "certificate_rows"):
        specs = signatures[name].structured_input_signature[1].values()
        assert {spec.shape[0] for spec in (*specs, *signatures[name].outputs)} == {None}
    texts = signatures["certificate_rows"](request=tf.constant([0, 0]))["certificate"].numpy()
    assert [pb.Certificate.from_json(text) for text in texts] == [certified[1]] * 2

    x, seeds = tf.constant(X[[0, 0, 1]]), tf.constant([[1, 2], [3, 4], [5, 6]])
    together = signatures["seeded_rows"](x=x, seed=seeds)["probabilities"].numpy()
    alone = signatures["seeded"](x=x[2:], seed=seeds[2])["probabilities"].numpy()
    np.testing.assert_array_equal(together[2:], alone)
    assert not np.array_equal(together[0], together[1])


def test_a_single_sigmoid_serves_two_probabilities(tmp_path):
    x, y = blobs(classes=2)
    model = pb.convert(mlp(units=1, activation="sigmoid"), prior=pb.SpikeAndSlab())
    fit(model, x, y, callbacks=[pb.SlabSchedule(end=2)])
    pb.export(model, certify(model, x, y), tmp_path)  # An empty folder is not in the way.
    pb.verify(tmp_path, x, y)
    saved_model = tf.saved_model.load(tmp_path)
    served = saved_model.signatures["mean"](x=tf.constant(x))
    positive = mean_outputs(model, x)
    np.testing.assert_allclose(served["probabilities"], np.c_[1 - positive, positive], atol=1e-6)
    np.testing.assert_array_equal(served["label"], positive[:, 0] > 0.5)


def test_a_loaded_model_is_the_same_and_goes_on_training(certified, original, tmp_path):
    model, certificate = pb.load(original)
    assert certificate == certified[1] == certify(model, X, Y, draws=20_000, seed=0)
    pb.export(model, certificate, tmp_path / "unchanged")
    model.fit(X, Y, verbose=0)
    with pytest.raises(pb.CertificationError, match=r"has changed.*its posterior differs"):
        pb.export(model, certificate, tmp_path / "trained")
    assert not (tmp_path / "trained").exists()
    pb.export(model, certify(model, X, Y), tmp_path / "trained")
    assert pb.verify(tmp_path / "trained", X, Y).sample_size == 150


def test_a_changed_prior_or_architecture_is_refused(tmp_path):
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    certificate = certify(model, X, Y)
    model.get_layer("hidden").slab_stddev.assign(1.0)
    model.get_layer("hidden").activation = tf.nn.tanh
    with pytest.raises(pb.CertificationError, match=r"architecture differs.*prior differs"):
        pb.export(model, certificate, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kl": 0.0}, "its KL is"),
        ({"selection_nats": 0.0}, "selection cost"),
        ({"sample_size": 300}, "examples counted"),
    ],
)
def test_a_certificate_with_other_evidence_is_refused(certified, tmp_path, change, message):
    with pytest.raises(pb.CertificationError, match=message):
        pb.export(certified[0], with_evidence(certified[1], **change), tmp_path)


def test_an_estimate_travels_beside_the_certificate_and_never_as_one(certified, tmp_path):
    estimate = pb.complexity.ComplexityEstimate(
        method="direct", value=0.1, lam=10, sample_size=300, prior="any", loss="nll"
    )
    with pytest.raises(pb.CertificationError, match="Expected the Certificate"):
        pb.export(certified[0], estimate, tmp_path)
    pb.export(*certified, tmp_path, estimate=estimate)
    assert type(estimate).from_json((tmp_path / manifest.ESTIMATE).read_text()) == estimate
    assert pb.verify(tmp_path) == certified[1]


def test_only_an_export_is_replaced_and_only_on_request(certified, exported):
    before = contents(exported)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        pb.export(*certified, exported)
    for path in (exported.parent, exported / "saved_model.pb"):
        with pytest.raises(FileExistsError, match="not an export"):
            pb.export(*certified, path, overwrite=True)
    assert contents(exported) == before

    notes = exported / "variables" / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        pb.export(*certified, exported, overwrite=True)
    notes.unlink()
    newer = certify(certified[0], X, Y, delta=0.2)
    pb.export(certified[0], newer, exported, overwrite=True)
    assert pb.load(exported)[1] == newer
    assert list(exported.parent.iterdir()) == [exported]


@pytest.mark.parametrize("stage", ["writing", "renaming"])
def test_a_failed_export_leaves_the_old_one_and_nothing_else(
    certified, exported, monkeypatch, stage
):
    before, rename = contents(exported.parent), Path.rename

    def fail(path, target, *_):
        if stage == "writing" or path.name == "new":
            raise OSError("No space left on device")
        return rename(path, target)

    monkeypatch.setattr(
        *((manifest, "write_manifest") if stage == "writing" else (Path, "rename")), fail
    )
    with pytest.raises(OSError, match="No space"):
        pb.export(*certified, exported, overwrite=True)
    assert contents(exported.parent) == before


def test_paths_that_would_not_work(certified, tmp_path, monkeypatch):
    with pytest.raises(pb.CertificationError, match="the path holds"):
        pb.export(*certified, tmp_path / "run[1]")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileExistsError, match="working directory"):
        pb.export(*certified, ".")


def test_a_folder_that_fills_during_the_export_is_kept(certified, tmp_path, monkeypatch):
    def another_writer(*_):
        (tmp_path / "model").mkdir()
        (tmp_path / "model" / "theirs").write_text("kept")

    monkeypatch.setattr(manifest, "write_manifest", another_writer)
    with pytest.raises(OSError, match="not empty"):
        pb.export(*certified, tmp_path / "model")
    assert list(contents(tmp_path).values()) == [b"kept"]
