import dataclasses
import json

import pytest
import tf_keras

import tfpacbayes as pb
from tfpacbayes.code_identity import identity
from tfpacbayes.pipeline.methods.recipe import describe

NOTEBOOK = """
LIMIT = 1
calls = []

def helper(depth=2):
    return depth and helper(depth - 1) + LIMIT

class Mine(Recipe):
    width = 3

    def candidates(self, source):
        calls.append(source)
        return [helper() * 4 for _ in range(self.width)]
"""


def recipe(cell):
    names = {"Recipe": pb.pipeline.Recipe, "__name__": "notebook"}
    exec(cell, names)
    return names["Mine"]()


@pytest.mark.parametrize("constant", ["= 1", "=2", "= 3", "* 4"])
def test_any_constant_of_a_notebooks_recipe_counts(constant):
    assert describe(recipe(NOTEBOOK.replace(constant, f"{constant}0"))) != describe(
        recipe(NOTEBOOK)
    )


def test_comments_and_gathered_state_do_not():
    used = recipe(f"# A comment.\n{NOTEBOOK}")
    used.candidates("source")
    assert describe(used) == describe(recipe(NOTEBOOK))


def test_closures_and_keras_objects_count_by_content():
    def scale(factor):
        return lambda x: factor * x

    for make in (scale, tf_keras.layers.GaussianNoise, tf_keras.optimizers.Adam):
        assert identity(make(0.1)) == identity(make(0.1)) != identity(make(0.2))


def test_our_functions_and_classes_count_by_their_public_names_alone():
    ours = [pb.tuning.gaussian, pb.convert, pb.Wavelets, pb.tuning.spaces._search]

    assert identity(ours) == [
        f"tfpacbayes.{name}" for name in ("gaussian", "convert", "Wavelets", "")
    ]


def test_a_model_counts_without_the_private_names_of_our_layers():
    import keras

    net = keras.Sequential([keras.Input((8, 8)), pb.Wavelets(), keras.layers.Dense(2)])
    converted = pb.convert(net)

    assert pb.Wavelets.__module__ not in json.dumps(identity(net))
    assert "Dense" in json.dumps(identity(net))
    assert identity(converted) == "tfpacbayes."


@pytest.mark.parametrize("is_subclassed", [False, True])
def test_an_argument_that_a_later_release_adds_counts_only_if_it_is_given(is_subclassed):
    def release(*added):
        fields = [("stddev", float, None), ("zero_mean", bool, False), *added]
        cls = dataclasses.make_dataclass("Gaussian", fields)
        cls.__module__ = "tfpacbayes.moved"
        return type("Mine", (cls,), {}) if is_subclassed else cls

    today, later = release(), release(("group", str, None))

    assert identity(today(0.1))[1] == identity(pb.Gaussian(0.1))[1]
    assert identity(today(0.1)) == identity(later(0.1)) != identity(later(0.1, group="unit"))


def test_a_users_recipe_does_not_depend_on_the_class_that_it_extends(monkeypatch):
    before = describe(recipe(NOTEBOOK))

    monkeypatch.setattr(pb.pipeline.Recipe, "added", 1, raising=False)

    assert describe(recipe(NOTEBOOK)) == before
