import io

import numpy as np
import pytest
import tf_keras
from PIL import Image

import tfpacbayes as pb
from tfpacbayes.data import design_data
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec
from tfpacbayes.pipeline.methods import learned
from tfpacbayes.pipeline.methods.data_free import DataFreeRecipe


def source(x):
    shape = (*x.shape[1:], 1)[:3] if x.ndim > 2 else None
    return Source("any", Examples(x, np.zeros(len(x), np.int64)), None, 2, shape, None)


def as_jpeg(image):
    stored = io.BytesIO()
    Image.fromarray(image).resize((40, 40)).save(stored, "JPEG", quality=50)
    return np.asarray(Image.open(stored).convert("RGB"))


@pytest.mark.slow
def test_mnist_is_recognised_in_other_forms(shared_folder):
    train = pb.read_data(str(shared_folder / "data" / "mnist")).train
    x, y = train.x.reshape(-1, 28, 28), train.y
    forms = [x[::-1], x[:300] / 127.5 - 1, x[(y == 3) | (y == 8)], x[:999].reshape(-1, 784)]
    for form in [*forms, np.stack([as_jpeg(image) for image in x[:300]])]:
        assert design_data.recognise(form) == "MNIST"
    assert DataFreeRecipe().candidates(source(x)) == 2**69
    assert DataFreeRecipe().candidates(source(x.transpose(0, 2, 1))) == 1


@pytest.mark.slow
def test_python_pays_for_the_wavelets_once_on_design_data(shared_folder):
    train = pb.read_data(str(shared_folder / "data" / "mnist")).train
    x, y = train.x[:200].reshape(-1, 28, 28), train.y[:200]
    stack = [
        tf_keras.Input((28, 28)),
        pb.layers.Wavelets(wavelengths=[6], cells=1),
        tf_keras.layers.Dense(10),
    ]
    model = pb.convert(tf_keras.Sequential(stack))
    searched = 1012**7  # Seven continuous ranges, which are more than the designs.
    cases = [(x, 3, 3 * 2**69), (x, 2**69, 2**69), (255 - x, 3, 3), (x, searched, searched * 2**69)]
    for images, declared, paid in cases:
        assert pb.certify(model, images, y, draws=1, candidates=declared).candidates == paid


@pytest.mark.parametrize("shape", [(28, 28), (32, 32, 3), (784,), (3, 40), (9,)])
def test_other_data_of_the_same_shape_pays_nothing(shape):
    noise = np.random.default_rng(0).integers(0, 256, (200, *shape), np.uint8)
    for x in (noise, noise > 220, 0 * noise):
        assert design_data.recognise(x) is None


@pytest.mark.parametrize(
    ("kind", "is_own", "if_recognised", "otherwise"),
    [
        ("Wavelets", False, 2**69, 1),  # The training side may have gone unrecognised.
        ("Wavelets", True, 2**69, 1),
        ("Conv2D", False, 16, 16),  # The training side alone may have been recognised.
        ("Conv2D", True, 1, 1),
        ("Trees", False, 16, 1),
    ],
)
def test_a_learner_pays_for_what_it_built(kind, is_own, if_recognised, otherwise, monkeypatch):
    built = Blueprint((28, 28), (LayerSpec("layer", kind, {}),), ())
    for name, price in [("MNIST", if_recognised), (None, otherwise)]:
        monkeypatch.setattr(learned, "recognise", lambda *_, name=name: name)
        assert learned.designs_of(built, source(np.zeros((1, 28, 28))), is_own=is_own) == price
