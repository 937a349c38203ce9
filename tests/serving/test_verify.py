import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfpacbayes as pb
from helpers import blobs, certify, dataset, mlp, with_evidence
from tfpacbayes.certification.audit import audit
from tfpacbayes.serving import export as export_module
from tfpacbayes.serving import manifest, signatures
from tfpacbayes.serving.input_record import InputRecord

pytestmark = pytest.mark.slow

X, Y = blobs()
FILES = [
    "saved_model.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
    manifest.CERTIFICATE,
    manifest.MANIFEST,
]


def refused(message):
    return pytest.raises(pb.CertificationError, match=message)


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def test_a_sound_export_passes_with_or_without_data(certified, original):
    assert pb.verify(original) == certified[1]
    assert pb.verify(str(original), dataset(X, Y).shuffle(300).batch(32)) == certified[1]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "truncated", "flipped"])
def test_a_damaged_file(exported, name, damage):
    path = exported / name
    content = bytearray(path.read_bytes())
    path.unlink()
    if damage == "flipped":
        content[len(content) // 2] ^= 0x80
    if damage != "missing":
        path.write_bytes(content if damage == "flipped" else content[:-9])
    for read in (pb.load, pb.verify):
        with refused("damaged"):
            read(exported)


@pytest.mark.parametrize("name", [manifest.CERTIFICATE, manifest.MANIFEST])
def test_a_newer_format(exported, name):
    edit(exported / name, lambda record: record.update(format_version=99))
    with refused("format version 99.*Upgrade"):
        pb.load(exported)


def test_a_path_that_holds_no_export(exported):
    with refused("no export"):
        pb.verify(exported / "absent")
    with refused("Did you mean .*model"):
        pb.verify(exported.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda layer: layer["settings"].update(activation="tanh"), "architecture differs"),
        (lambda layer: layer["settings"]["prior"].update(stddev=0.06), "prior differs"),
        (lambda layer: layer["settings"].update(activation={"module": "os"}), "Unknown activation"),
        (lambda layer: layer.update(kind="Lambda"), "damaged"),
    ],
)
def test_an_edited_description(exported, change, message):
    edit(exported / manifest.MANIFEST, lambda record: change(record["blueprint"]["layers"][0]))
    with refused(message):
        pb.load(exported)


def test_the_kl_is_recomputed_even_when_all_digests_agree(certified, exported):
    model, certificate = certified
    (exported / manifest.CERTIFICATE).write_text(with_evidence(certificate, kl=0.0).to_json())
    manifest.write_manifest(exported, audit(model), InputRecord())
    with refused("its KL is"):
        pb.verify(exported)


def test_variables_from_another_training_run(certified, exported, tmp_path):
    other, _ = pb.load(exported)
    other.get_layer("output").bias_mean.assign_add([0.1, 0, 0])
    pb.export(other, certify(other, X, Y), tmp_path / "other")
    shutil.copytree(tmp_path / "other" / "variables", exported / "variables", dirs_exist_ok=True)
    manifest.write_manifest(exported, audit(certified[0]), InputRecord())
    with refused("posterior differs"):
        pb.verify(exported)


def rewired(served, wiring):
    x = tf.TensorSpec([None, 4], name="x")

    def as_default(function):
        return {"serving_default": tf.function(function).get_concrete_function(x)}

    if wiring == "mean":
        return served | {"serving_default": served["mean"]}
    if wiring == "frozen":
        return served | as_default(lambda x: served["seeded"](x=x, seed=tf.constant([1, 2])))
    if wiring == "labels":
        shifted = lambda out: out | {"label": (out["label"] + 1) % 3}  # noqa: E731
        return served | as_default(lambda x: shifted(served["serving_default"](x)))
    if wiring == "scaled":
        return served | {
            "mean": tf.function(lambda x: served["mean"](x / 2)).get_concrete_function(x)
        }
    return {name: function for name, function in served.items() if name != "seeded"}


@pytest.mark.parametrize(
    ("wiring", "message"),
    [
        ("mean", "not the certified classifier"),
        ("frozen", "repeats its noise"),
        ("labels", "not the certified classifier"),
        ("scaled", "'mean' computes another function"),
        ("missing", "lacks the signatures seeded"),
    ],
)
def test_a_graph_that_serves_something_else(certified, tmp_path, monkeypatch, wiring, message):
    def faulty(*arguments):
        module, served = signatures.build_module(*arguments)
        return module, rewired(served, wiring)

    monkeypatch.setattr(export_module, "build_module", faulty)
    pb.export(*certified, tmp_path)
    with refused(message):
        pb.verify(tmp_path)


def test_only_the_data_shows_an_understated_error_or_an_overstated_n(tmp_path):
    model = pb.convert(mlp(), seed=0)
    honest = certify(model, X, Y, draws=30_000)
    for name, change, message in (
        ("error", {"empirical_error": honest.empirical_error - 0.05}, "cannot explain"),
        ("n", {"sample_size": 3000}, "counts 3,000 examples"),
    ):
        pb.export(model, with_evidence(honest, **change), tmp_path / name)
        with refused(message):
            pb.verify(tmp_path / name, X, Y)
    with refused("not the examples that were certified"):
        pb.verify(tmp_path / "n", X, np.roll(Y, 1))
