import keras
import numpy as np
import pytest

import tfpacbayes as pb
from tfpacbayes.certification.audit import audit
from tfpacbayes.data.columns import Column
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.pipeline.recipes import label_free
from tfpacbayes.pipeline.recipes.data_free import DataFree
from tfpacbayes.pipeline.recipes.own_model import OwnModel
from tfpacbayes.pipeline.recipes.recipe import Job
from tfpacbayes.pipeline.recipes.spike_and_slab import SpikeAndSlabRecipe
from tfpacbayes.tuning.accounting import hyperparameters

pytestmark = pytest.mark.slow

COLUMNS = (Column("a", False), Column("b", False), Column("c", True))


def source(shape, count=100, image_shape=None, **layout):
    x = np.random.default_rng(0).normal(50, 10, (count, *shape)).astype(np.float32)
    x[..., -1] = x[..., -1] // 10
    y = (x.reshape(count, -1)[:, 0] > 50).astype(np.int64)
    return Source("any", Examples(x, y), None, 2, image_shape, None, **layout)


def built(recipe, data, folder):
    options = {"is_trial": False, "natural_duplicates": False, "seed": 0, "verbose": 0}
    return recipe.build(hyperparameters({}), Job(source=data, folder=folder, **options))


@pytest.mark.parametrize("recipe", [DataFree(), SpikeAndSlabRecipe()])
@pytest.mark.parametrize(
    ("data", "counted"),
    [
        (source((5,)), 90),
        (source((7,), inputs=(("one", ()), ("many", (2, 3)))), 90),
        (source((16,), image_shape=(4, 4, 1)), 90),
        (source((14, 13), image_shape=(14, 13, 1)), 100),
    ],
)
def test_only_fitted_scaling_costs_rows(recipe, data, counted, tmp_path, monkeypatch):
    monkeypatch.setattr(label_free, "_MOST_EPOCHS", 1)
    split = audit(built(recipe, data, tmp_path)).split
    assert (split.rest_size if split else 100) == counted
    assert recipe.candidates(data) == 1


@pytest.mark.parametrize("recipe", [DataFree(), SpikeAndSlabRecipe()])
def test_a_table_gets_a_useful_bound(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(label_free, "_MOST_EPOCHS", 8)
    monkeypatch.setattr("tfpacbayes.pipeline.report.page.render", lambda *_: "")
    data = source((3,), 1000, columns=COLUMNS)
    certificate = pb.pipeline.run(data, recipe, out=tmp_path).certificate
    assert (certificate.sample_size, certificate.candidates) == (900, 1)
    assert certificate.error_bound < 0.25


def test_the_users_network_pays_for_wavelets_only_on_design_data(tmp_path, monkeypatch):
    data = source((6, 6), image_shape=(6, 6, 1))
    fronts = {"plain": keras.layers.Flatten(), "wavelets": pb.Wavelets(cells=2)}
    recipes = []
    for name, front in fronts.items():
        stack = [keras.Input((6, 6)), front, keras.layers.BatchNormalization()]
        keras.Sequential([*stack, keras.layers.Dense(2)]).save(tmp_path / f"{name}.keras")
        recipes.append(DataFree(OwnModel.of(tmp_path / f"{name}.keras", public_weights=False)))
    assert audit(built(recipes[0], data, tmp_path)).split.rest_size == 90
    assert [recipe.candidates(data) for recipe in recipes] == [1, 1]
    monkeypatch.setattr("tfpacbayes.pipeline.recipes.design_data.recognise", lambda _: "MNIST")
    assert [recipe.candidates(data) for recipe in recipes] == [1, 2**58]
