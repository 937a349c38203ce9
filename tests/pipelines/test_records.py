import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from sklearn.datasets import load_digits

import tfpacbayes as pb
from pipelines.records import families, recipes
from pipelines.records.rows import ROWS
from tfpacbayes.data.sample import fingerprints
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError

pytestmark = pytest.mark.slow

DIGITS = load_digits()
SOURCE = Source("digits", Examples(DIGITS.images, DIGITS.target), None, 10, (8, 8, 1), 16.0)


@pytest.mark.parametrize("name", ROWS)
def test_each_row_lies_in_the_family_that_it_pays_for(name):
    recipe = ROWS[name]
    if isinstance(recipe, recipes.Learned):
        assert recipe.fraction in families.LEARNED["prior's fraction"]
        assert recipe.candidates(SOURCE) == 64
        return
    family, finest = families.DATA_FREE, recipe.wavelengths[0]
    assert finest in family["finest wavelength, in pixels"]
    assert recipe.wavelengths in [(finest,), (finest, 2 * finest)]
    assert recipe.cells in family["pooling grid"]
    assert (recipe.whitening or 0.5) in family["whitening power"]
    assert recipe.second_order_cells in (0, *family["grid of the second order"])
    assert recipe.hidden_units in family["hidden units"]
    assert recipe.candidates(SOURCE) == pb.Wavelets.DESIGNS >= families.size(family)


def test_the_row_of_one_draw_runs(tmp_path):
    recipe = dataclasses.replace(
        ROWS["mnist-draw"], wavelengths=(3,), cells=3, second_order_cells=1, epochs=50
    )
    certificate = pb.pipeline.run(SOURCE, recipe, out=tmp_path, delta=recipes.DELTA).certificate
    assert (certificate.deterministic, certificate.candidates) == (True, 2**69)
    assert not certificate.vacuous


def test_a_learned_prior_must_hold_the_examples_that_it_was_designed_on(tmp_path):
    job = pb.pipeline.Job(
        source=SOURCE, folder=tmp_path, is_trial=False, natural_duplicates=False, seed=0, verbose=0
    )
    with pytest.raises(DataError, match="original IDX files"):
        ROWS["mnist-learned"].build(None, job)
    x, y = SOURCE.train.x, SOURCE.train.y
    digest = recipes.development_digest(x, y)
    recipe = dataclasses.replace(
        ROWS["mnist-learned"], development_digest=digest, epochs=1, fraction=0.7
    )
    half = recipes.development_half(len(y))
    seen = recipe.build(None, job).provenance.split.fingerprints
    assert np.isin(fingerprints(x[half], y[half]), seen).all()


def test_distortion_moves_each_image_a_little():
    image = np.zeros((200, 28, 28), np.float32)
    image[:, 12:16, 12:16] = 1
    rows = recipes.distort(tf.constant(image)).numpy().sum(axis=2)
    centres = rows @ np.arange(28) / rows.sum(axis=1)
    assert (centres.mean(), centres.std()) == pytest.approx((13.5, 1), abs=0.25)
