"""What users stored with release 8a2a04a still opens, verifies and predicts what it did.

That release wrote format_3/. Never regenerate or edit it: if a test here fails, mend the code.
"""

import dataclasses
import json

import numpy as np
import pytest
import tf_keras

import processes
import tfpacbayes as pb
from release import inputs
from release.inputs import STORED_LATER

pytestmark = pytest.mark.slow

BAYESIAN = [
    "randomised", "vote", "measures", "full_covariance", "pruned", "learned_prior_with_copies",
    "groups", "regression", "front_end", "run_learned_table",
]  # fmt: skip
OTHERS = [
    "one_draw", "pruned_draw", "linear_nll", "holdout", "holdout_groups", "holdout_measures",
    "holdout_regression", "holdout_several_inputs", "run_table", "run_text", "run_images",
]  # fmt: skip


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return inputs.unpack(STORED_LATER / "exports.tar.xz", tmp_path_factory.mktemp("exports"))


def assert_certifies_again(model, stored, kind):
    data = inputs.certified_data(kind)
    measures = [pb.Within(stored.tolerance)] if stored.tolerance else []

    again = pb.certify(
        model, data["x"], data["y"], groups=data["groups"], measures=measures, draws=200
    )

    assert dataclasses.asdict(again.hashes) == dataclasses.asdict(stored.hashes)
    assert (again.sample_size, again.forfeits) == (stored.sample_size, stored.forfeits)
    assert again.kl == pytest.approx(stored.kl, rel=1e-6, abs=1e-6)


def test_every_stored_export_is_tested(exports):
    assert {path.stem for path in exports.glob("*.json")} == {*BAYESIAN, *OTHERS}


@pytest.mark.parametrize("kind", [*BAYESIAN, *OTHERS])
def test_an_export_opens_verifies_and_predicts_what_it_did(kind, exports):
    folder, data = exports / kind, inputs.certified_data(kind)
    expected = json.loads((exports / f"{kind}.json").read_text())

    model, certificate = pb.load(folder)
    predicted = pb.predict(folder, inputs.first_rows(data["x"]), seed=0, details=True)

    assert pb.verify(folder) == pb.verify(folder, **data) == certificate
    bounds = [getattr(certificate, "loss_bound", certificate.error_bound)]
    bounds += [one.bound for one in getattr(certificate, "guarantees", ())]
    assert bounds == pytest.approx([expected["bound"], *expected["guarantees"]], rel=1e-9)
    if expected["probabilities"] is None:
        assert predicted.labels.tolist() == pytest.approx(expected["labels"], rel=1e-5)
    else:
        assert predicted.labels.tolist() == expected["labels"]
        np.testing.assert_allclose(predicted.probabilities, expected["probabilities"], atol=1e-3)
    if kind in BAYESIAN:
        assert_certifies_again(model, certificate, kind)


@pytest.mark.parametrize("kind", ["learned_prior_with_copies", "run_table"])
def test_an_export_does_not_verify_on_other_data(kind, exports):
    data = inputs.certified_data(kind)

    with pytest.raises(pb.CertificationError):
        pb.verify(exports / kind, data["x"], data["y"][::-1])


def test_the_command_verifies_a_default_export_on_its_table_in_another_order(exports, tmp_path):
    header, *rows = inputs.write_rings(tmp_path / "rings.csv").read_text().splitlines()
    (tmp_path / "rings.csv").write_text("\n".join([header, *rows[::-1]]))
    words = ["verify", exports / "run_table", f"--data={tmp_path / 'rings.csv'}"]

    assert "Verified" in processes.output("-m", "tfpacbayes.cli", *words)


@pytest.mark.parametrize("kind", ["learned_prior_with_copies", "groups"])
def test_a_fitted_model_with_a_learned_prior_keeps_its_evidence(kind, exports):
    from tfpacbayes import convert  # noqa: F401  It registers the classes.

    model = tf_keras.models.load_model(exports / f"{kind}.keras")

    stated = (exports / kind / "assets.extra/certificate.json").read_text()
    assert_certifies_again(model, pb.Certificate.from_json(stated), kind)


def test_a_finished_prior_with_groups_and_class_weights_is_not_trained_again(tmp_path, capsys):
    folder = inputs.unpack(STORED_LATER / "checkpoints.tar.xz", tmp_path)

    inputs.learn_weighted_prior(folder / "weighted")

    assert "Epoch" not in capsys.readouterr().out


def test_a_pipelines_folder_verifies_and_takes_another_run(tmp_path, brief_training):
    folder = inputs.unpack(STORED_LATER / "runs.tar.xz", tmp_path / "runs") / "run"
    table = inputs.write_table(tmp_path / "table.csv")
    examples = pb.read_data(table, label="size").train
    before = [pb.verify(folder / "serving" / name, examples.x, examples.y) for name in "12"]

    result = pb.pipeline.run(table, label="size", method="holdout", seed=2, out=folder)

    assert result.pushed == folder / "serving" / "3"
    assert result.certificate.delta_share == pytest.approx(0.2 / 12)  # The third is beside it.
    assert [pb.verify(folder / "serving" / name) for name in "12"] == before
    assert pb.verify(folder / "model") == result.certificate
