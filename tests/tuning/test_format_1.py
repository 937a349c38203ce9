"""A search and its checkpoint in format version 1 must open for good. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np

import tfpacbayes as pb
from helpers import blobs, mean_outputs, mlp
from tfpacbayes.training.checkpoints import resumable_fit


def test_a_stored_search_opens_and_its_training_goes_on(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "search")
    tuner = pb.Tuner(lambda hp: pb.convert(mlp(), prior=pb.Gaussian(0.1)), directory=folder)
    (best,), (x, y) = tuner.get_best_models(), blobs()
    stored = pb.Certificate.from_json((folder / "trial_0" / "certificate.json").read_text())
    assert pb.certify(best, x, y, draws=1).hashes == stored.hashes
    assert best.candidates == stored.candidates == 6

    model = tuner.build(tuner.get_best_hyperparameters()[0])
    model.compile("adam", pb.PacBayesLoss())
    checkpoints = folder / "trial_0" / "checkpoints"
    identity = json.loads((checkpoints / "checkpoint.json").read_text())["identity"]
    assert len(resumable_fit(model, checkpoints, identity, x, y, epochs=2)["loss"]) == 2
    np.testing.assert_array_equal(mean_outputs(model, x), mean_outputs(best, x))
    assert int(model.optimizer.iterations) == 20
