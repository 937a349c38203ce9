import dataclasses

import keras
import numpy as np
import pytest

import tfpacbayes as pb
from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.certification.audit import audit
from tfpacbayes.data.anonymity import pool_values
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.schema import Column
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.pipeline.methods import data_free
from tfpacbayes.pipeline.methods.data_free import DataFreeRecipe
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import Job
from tfpacbayes.pipeline.methods.spike_and_slab import SpikeAndSlabRecipe
from tfpacbayes.tuning.accounting import hyperparameters

pytestmark = pytest.mark.slow

COLUMNS = (Column("a", False), Column("b", False), Column("c", True))


def source(shape, count=100, image_shape=None, **layout):
    x = np.random.default_rng(0).normal(50, 10, (count, *shape)).astype(np.float32)
    x[..., -1] = x[..., -1] // 10
    y = (x.reshape(count, -1)[:, 0] > 50).astype(np.int64)
    return Source("any", Examples(x, y), None, 2, image_shape, None, **layout)


def job(data, folder=None, **aim):
    options = {"is_trial": False, "natural_duplicates": False, "seed": 0, "verbose": 0}
    return Job(source=data, folder=folder, aim=TrainingGoal(**aim), **options)


def built(recipe, data, folder):
    return recipe.build(hyperparameters({}), job(data, folder))


@pytest.mark.parametrize("recipe", [DataFreeRecipe(), SpikeAndSlabRecipe()])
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
    monkeypatch.setattr(data_free, "_MOST_EPOCHS", 1)
    split = audit(built(recipe, data, tmp_path)).split
    assert (split.rest_size if split else 100) == counted
    assert recipe.candidates(data) == 1


@pytest.mark.parametrize("recipe", [DataFreeRecipe(), SpikeAndSlabRecipe()])
def test_a_table_gets_a_useful_bound(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(data_free, "_MOST_EPOCHS", 8)
    monkeypatch.setattr("tfpacbayes.report.page.render", lambda *_: "")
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
        recipes.append(
            DataFreeRecipe(OwnModel.of(tmp_path / f"{name}.keras", public_weights=False))
        )
    assert audit(built(recipes[0], data, tmp_path)).split.rest_size == 90
    assert [recipe.candidates(data) for recipe in recipes] == [1, 1]
    monkeypatch.setattr("tfpacbayes.pipeline.methods.data_free.recognise", lambda *_: "MNIST")
    assert [recipe.candidates(data) for recipe in recipes] == [1, 2**69]


def test_the_width_depends_on_the_groups_and_not_on_their_rows():
    data = source((2,), 6000)
    grouped = dataclasses.replace(data.train, groups=(np.arange(6000) // 20).astype(str))
    assert data_free.usual_hidden_units(data) == 12
    assert data_free.usual_hidden_units(dataclasses.replace(data, train=grouped)) == 0


def test_a_regression_takes_its_scale_from_the_groups_that_are_set_aside(tmp_path):
    data, groups = source((3,), 200), np.arange(200) // 4
    y = (1000 + 7 * data.train.x[:, 0]).astype(np.float32)
    data = dataclasses.replace(data, classes=0, train=Examples(data.train.x, y, groups.astype(str)))
    model = built(DataFreeRecipe(), data, tmp_path)
    split = model.provenance.split
    aside = y[np.isin(group_ids(groups), split.groups)]
    assert (split.rest_groups, len(aside)) == (45, 20)
    aside = pool_values(aside, groups[np.isin(group_ids(groups), split.groups)])
    assert model.get_layer("output_scaling").offset == pytest.approx(aside.mean())


@pytest.mark.parametrize("recipe", [DataFreeRecipe(), SpikeAndSlabRecipe()])
def test_training_steers_for_the_aim(recipe):
    def options(data, **aim):
        return recipe.training(hyperparameters({}), job(data, **aim))

    data = source((3,))
    data.train.y[:] = np.arange(100) < 20
    assert options(data)["class_weight"] is None
    assert options(data, balanced=True)["class_weight"] == "balanced"
    assert options(data, rare_class=1)["class_weight"] == {1: pytest.approx(4)}
    data = dataclasses.replace(data, classes=0)
    assert options(data, tolerance=2.5)["loss"].tolerance == 2.5
    assert options(data, miss_share=0.2)["loss"].miss_share == 0.2
