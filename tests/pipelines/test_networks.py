"""The scripts for networks of other layers, on a little made-up data."""

import numpy as np
import pytest

from pipelines import resnet, stock_lenet, transformer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("script", "layers"), [(stock_lenet, 5), (resnet, 22)])
def test_a_script_for_images_certifies_every_layer(script, layers, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(250, 28, 28), dtype=np.uint8)
    np.savez(tmp_path / "data", x=x, y=np.arange(250) % 10)
    exported = {}
    monkeypatch.setattr("tfpacbayes.export", lambda _, found, out: exported.update({out: found}))
    monkeypatch.setattr("tfpacbayes.verify", exported.get)
    certificate = script.run(tmp_path / "data.npz", "out", epochs=1)
    assert (certificate.sample_size, len(certificate.kl_by_layer)) == (250, layers)


def test_a_message_becomes_a_fixed_number_of_tokens():
    short, long = transformer.tokenise("WIN 100!"), transformer.tokenise("win 999 ! " * 50)
    assert short[:4] == [*long[:3], 0]
    assert len(short) == len(long) == transformer.transformer().input_shape[1]
