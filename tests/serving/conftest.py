import shutil

import pytest
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, certify, fit, learn_prior, mlp


@pytest.fixture(scope="session")
def certified():
    """A model with a convolution, frozen statistics and a learned prior, and its certificate."""
    x, y = blobs()
    net = mlp(
        layers.Normalization(), layers.Reshape((2, 2, 2)), layers.Conv2D(4, 2), layers.Flatten()
    )
    model = learn_prior(net, x, y, prior=pb.Gaussian(0.05))
    fit(model, x, y, epochs=2, rate=1e-3)
    return model, certify(model, x, y, draws=20_000, candidates=7, seed=0)


@pytest.fixture(scope="session")
def original(certified, tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "model"
    pb.export(*certified, path)
    return path


@pytest.fixture
def exported(original, tmp_path):
    """A copy of the export that a test may spoil."""
    return shutil.copytree(original, tmp_path / "model")
