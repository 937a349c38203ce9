import keras
import numpy as np
import pytest
import tf_keras

from tfpacbayes.layers import table_models

X = np.array([[-3e38, 0.5], [0.0, 2.0], [1.0, -1.0], [3e38, 0.75]], np.float32)
CENTRES = np.array([[0.0, 1.0], [1.0, 1.0], [-2.0, 0.0]])
MODERATE = X.clip(-5, 5)
DISTANCES = np.sum((MODERATE[:, None] * [1, 0.5] - CENTRES) ** 2, axis=2)
# The settings, the variables, some rows and their outputs.
CASES = {
    "RobustScaling": (
        {"units": 2},
        [[1, 0], [1, 0], [2, 1e-3], [0.5, 0], [3, 1]],
        X,
        np.clip((np.arcsinh((X[:, ::-1] - [1, 0]) / [2, 1e-3]) - [0.5, 0]) * [3, 1], -10, 10),
    ),
    "RadialBasis": (
        {"units": 3, "power": 0.5},
        [[1, 0.5], CENTRES],
        MODERATE,
        np.exp(-np.sqrt(DISTANCES + 1e-3)),
    ),
    # The mean of relu(relu(x[0]) - 0.5) and 2 relu(x[1] + 1) + 3.
    "Perceptrons": (
        {"units": 1, "copies": 2, "width": 1},
        [
            [[[1], [0]], [[0], [1]]],
            *np.reshape([[0, 1], [1, 1], [-0.5, 0], [1, 2], [0, 3]], (5, 2, 1, 1)),
        ],
        MODERATE,
        [[3], [4.5], [1.75], [5.5]],
    ),
    # 1 if x[0] > 0, with 10 more if x[1] <= 0.5; and 100 if x[0] <= 0.
    "Rules": (
        {"units": 1, "splits": 2, "levels": [2, 1]},
        [[0, 1], [[0], [0.5]], [0, 0, 1], [2, 0, 3], [[100], [1], [10]]],
        X,
        [[100], [100], [11], [1]],
    ),
    # A single leaf, and `1 if x[0] <= 0 else 2 if x[1] <= 0.5 else 3`.
    "Trees": (
        {"units": 2, "nodes": 6, "depth": 2},
        [
            [0, 1],
            [0, 0, 0, 1, 0, 0],
            [0, 0, 0, 0.5, 0, 0],
            [0, 2, 2, 4, 4, 5],
            [0, 3, 2, 5, 4, 5],
            [7, 0, 1, 0, 2, 3],
        ],
        X,
        [[7, 1], [7, 1], [7, 2], [7, 3]],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize(("library", "prefix"), [(keras, ""), (tf_keras, "TfKeras")])
def test_a_saved_layer_computes_its_formula(kind, library, prefix, tmp_path):
    settings, variables, x, expected = CASES[kind]
    layer = getattr(table_models, prefix + kind)(**settings)
    inputs = library.Input((2,))
    model = library.Model(inputs, layer(inputs))
    layer.set_weights([np.array(values, np.float32) for values in variables])
    model.save(str(tmp_path / "model.keras"))
    loaded = library.models.load_model(str(tmp_path / "model.keras"))
    np.testing.assert_allclose(loaded(x), expected, atol=1e-5)
