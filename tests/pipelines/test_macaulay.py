import dataclasses
import json

import numpy as np
import pytest

import tfpacbayes as pb
from helpers import mlp
from pipelines.macaulay import experiment, recipe
from pipelines.sparsity import share_on_spike
from tfpacbayes.data.source import Examples
from tfpacbayes.readers.sources import read_data

pytestmark = pytest.mark.slow


def test_a_short_run_gives_the_table_the_figures_and_an_export(tmp_path):
    digits = read_data("digits")
    x, y = digits.train.x * 15, digits.train.y
    source = dataclasses.replace(
        digits, train=Examples(x[:1500], y[:1500]), test=Examples(x[1500:], y[1500:])
    )
    method = recipe.MacAulay(pretraining_epochs=10, steps=40)
    summary = experiment.run(source, tmp_path, method, trials=0, seed=0)
    model, certificate = pb.load(tmp_path / "model")
    rows = json.loads((tmp_path / "results.json").read_text())
    results = rows["averaged"]
    assert rows["last"]["kl_over_n"] != results["kl_over_n"]
    assert (certificate.classes, certificate.sample_size) == (2, 1500)
    assert model.get_layer("output").prior == recipe.PRIOR
    assert results["bound"] == 1 - certificate.error_bound
    assert results["test"] > 0.6
    assert f"{results['kl_over_n']:.3f}" in summary.splitlines()[-4]
    assert rows["pruned"]["bound"] == 1 - pb.verify(tmp_path / "pruned").error_bound
    assert rows["pruned"]["on_spike"] > 0.9
    for name in ("figure1.png", "figure2.png", "figure3.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_the_share_on_the_spike():
    model = pb.convert(mlp(), prior=recipe.PRIOR)
    model.get_layer("hidden").kernel_mean.assign(np.full((4, 8), 0.02))
    model.get_layer("output").kernel_mean.assign(np.full((8, 3), 0.08))
    assert share_on_spike(model) == pytest.approx(32 / 56)
