"""What users stored with release 0.1.0 still opens.

That release wrote format_1/. Never regenerate or edit it: if a test here fails, mend the code.
"""

import dataclasses
import json
import re
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tf_keras

import processes
import tfpacbayes as pb
from release import inputs
from release.inputs import STORED

pytestmark = pytest.mark.slow
needs_a_recent_keras = pytest.mark.skipif(
    keras.__version__.startswith("3.12."),
    reason="Keras 3.12, the last for Python 3.10, cannot open any file of a later Keras",
)


def expected(folder):
    return json.loads((STORED / folder / "expected.json").read_text())


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def load_model(path):
    from tfpacbayes import convert  # noqa: F401  It registers the classes.

    return tf_keras.models.load_model(path)


def assert_same_evidence(certificate, stored):
    assert dataclasses.asdict(certificate.hashes) == stored["hashes"]
    assert certificate.sample_size == stored["sample_size"]
    assert certificate.kl == pytest.approx(stored["kl"], rel=1e-6, abs=1e-6)


@pytest.fixture
def pipeline(tmp_path):
    """The whole folder of a run on table_file. It is zipped only to save space."""
    shutil.unpack_archive(STORED / "pipeline.zip", tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def table_file(tmp_path):
    return inputs.write_table(tmp_path / "table.csv")


@pytest.fixture
def table(table_file):
    features = pd.read_csv(table_file)
    return features, features.pop("size")


@pytest.mark.parametrize("export", ["model", "serving/1"])
def test_a_pipelines_exports_verify_on_their_data(export, pipeline, table_file):
    folder = pipeline / export
    examples = pb.read_data(table_file, label="size").train
    stated = json.loads(next(folder.rglob("certificate.json")).read_text())

    certificate = pb.verify(folder, examples.x, examples.y)

    assert certificate.error_bound == pytest.approx(stated["error_bound"], rel=1e-11)


def test_a_pipelines_trained_model_is_the_one_that_it_certified(pipeline, table_file):
    (path,) = pipeline.glob("artifacts/Trainer/*/model.keras")
    examples = pb.read_data(table_file, label="size").train
    stated = json.loads(next((pipeline / "model").rglob("certificate.json")).read_text())

    assert_same_evidence(pb.certify(load_model(path), examples.x, examples.y, draws=200), stated)


class Linear(pb.pipeline.Recipe):
    def build(self, hp, job):
        columns = pb.layers.Columns(job.source.columns)
        net = tf_keras.Sequential([tf_keras.Input((3,)), columns, tf_keras.layers.Dense(2)])
        x, y = job.source.train.x, job.source.train.y
        return pb.learn_prior(net, x, y, epochs=5, learning_rate=0.1, seed=job.seed, verbose=0)

    def training(self, hp, job):
        return {"epochs": 1}


def test_a_new_run_in_a_pipelines_folder_adds_a_version_and_loses_nothing(pipeline, table_file):
    before = contents(pipeline)

    result = pb.pipeline.run(table_file, Linear(), label="size", out=pipeline)

    assert result.pushed == pipeline / "serving" / "2"
    assert contents(pipeline / "model") == contents(result.pushed)
    assert any("attempt 2 on these rows" in warning for warning in result.warnings)
    after = contents(pipeline)
    # Each run replaces these two, whose old contents stay in serving/ and artifacts/.
    kept = [name for name in before if not name.startswith(("model/", "report.html"))]
    assert [name for name in kept if after.get(name) != before[name]] == []


def test_an_interrupted_prior_goes_on_from_its_checkpoint(tmp_path, capsys):
    folder = shutil.copytree(STORED / "checkpoints/interrupted", tmp_path / "checkpoints")

    inputs.learn_prior(folder)

    assert re.findall(r"Epoch (\d)/4", capsys.readouterr().out) == ["3", "4"]
    losses = json.loads((folder / "checkpoint.json").read_text())["history"]["loss"]
    stored = expected("checkpoints")["resumed_loss"]
    assert losses[:2] == stored[:2]
    # The order of the batches may differ. Untrained weights would give four times the loss.
    assert losses[2:] == pytest.approx(stored[2:], rel=0.05)


def test_a_finished_prior_is_read_and_not_trained_again(tmp_path, capsys):
    folder = shutil.copytree(STORED / "checkpoints/finished", tmp_path / "checkpoints")

    model = inputs.learn_prior(folder, augment=inputs.halve)

    assert "Epoch" not in capsys.readouterr().out
    certificate = pb.certify(model, *inputs.points(), draws=200)
    assert certificate.hashes.prior == expected("checkpoints")["finished"]["hashes"]["prior"]


@pytest.mark.parametrize("name", ["table", "several_inputs"])
def test_a_converted_model_keeps_its_evidence_and_trains_on(name, table):
    x, y = table if name == "table" else inputs.images_and_words()
    stored = expected("models")[name]

    model = load_model(STORED / "models" / f"{name}.keras")

    assert list(model.class_names or []) == (stored["class_names"] or [])
    assert int(model.optimizer.iterations) == stored["steps"]
    certificate = pb.certify(model, x, y, draws=200)
    assert_same_evidence(certificate, stored)
    assert certificate.selection_nats == pytest.approx(stored["selection_nats"])

    model.fit(x, y, epochs=2, verbose=0)

    assert int(model.optimizer.iterations) == 2 * stored["steps"]
    assert pb.certify(model, x, y, draws=200).hashes.posterior != stored["hashes"]["posterior"]


def test_converted_models_load_in_a_new_process():
    program = """
import sys
import tf_keras
for path in sys.argv[1:]:
    print(float(tf_keras.models.load_model(path).kl()))
"""
    names = ["table", "several_inputs"]

    printed = processes.output(
        "-c", program, *(STORED / "models" / f"{name}.keras" for name in names)
    )

    stored = [expected("models")[name]["kl"] for name in names]
    assert [float(line) for line in printed.split()] == pytest.approx(stored, rel=0.01)


@needs_a_recent_keras
def test_plain_networks_load_after_only_the_documented_import():
    program = """
import sys
import keras
from tfpacbayes import Wavelets
print(isinstance(keras.saving.load_model(sys.argv[1]).layers[0], Wavelets))
from tfpacbayes import Columns
print(isinstance(keras.saving.load_model(sys.argv[2]).layers[0], Columns))
"""
    paths = [STORED / "models/plain_images.keras", STORED / "models/plain_table.keras"]

    assert processes.output("-c", program, *paths).split() == ["True", "True"]


@pytest.mark.parametrize(
    ("name", "layer", "x"),
    [
        ("plain_table", "Columns", np.array([[0.5, -1, 0], [2, 1, 0]], np.float32)),
        ("plain_images", "Wavelets", inputs.images()[0][:2]),
    ],
)
@needs_a_recent_keras
def test_a_plain_network_computes_what_it_did(name, layer, x):
    layer_class = getattr(pb, layer)

    net = keras.saving.load_model(STORED / "models" / f"{name}.keras")

    assert isinstance(net.layers[0], layer_class)
    np.testing.assert_allclose(net(x), expected("models")[name], rtol=1e-4, atol=1e-5)


@needs_a_recent_keras
def test_the_command_runs_a_plain_network_with_columns(tmp_path, table_file):
    model = STORED / "models/plain_table.keras"
    flags = [f"--model={model}", f"--data={table_file}", "--label=size", f"--out={tmp_path}/run"]

    processes.output("-m", "tfpacbayes.cli", "run", *flags)

    assert pb.verify(tmp_path / "run/model").sample_size > 0


@needs_a_recent_keras
def test_the_pipeline_runs_a_plain_network_with_wavelets(tmp_path):
    x, y = inputs.images()
    np.savez(tmp_path / "images.npz", x=x, y=y)
    model = STORED / "models/plain_images.keras"

    result = pb.pipeline.run(tmp_path / "images.npz", model=model, out=tmp_path / "run")

    assert pb.verify(result.export).error_bound == result.certificate.error_bound


@pytest.mark.parametrize(("name", "bound"), [("mnist", 0.0644), ("fashion", 0.1987)])
def test_a_record_still_verifies(name, bound):
    assert pb.verify(STORED / f"{name}_record").error_bound == pytest.approx(bound, abs=1e-4)
