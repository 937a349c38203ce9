import pytest
import tf_keras

import tfpacbayes as pb
from tfpacbayes.code_identity import identity
from tfpacbayes.pipeline.recipes.recipe import describe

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
