from unittest import mock

import numpy as np
import pytest

from learners.tasks import learn_from
from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.graph.tracing import trace
from tfpacbayes.learners import image_training, images
from tfpacbayes.training import checkpoints
from tfpacbayes.training.priors.training_side import shuffled_places

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
Y = RNG.integers(0, 2, 400)


def bars(columns):
    """Noise with one bright vertical bar, whose place is all that tells the classes apart."""
    x = RNG.random((len(Y), 14, 14)).astype(np.float32)
    x[np.arange(len(Y)), :, np.array(columns)[Y]] += 3
    return x


def learn(x, folder, y=Y, classes=2, *, wavelets_are_free, **task):
    with mock.patch.object(
        images, "recognise", return_value=None if wavelets_are_free else "MNIST"
    ):
        learned, size = learn_from(x, y, classes, image_shape=(14, 14, 1), folder=folder, **task)
    return learned, shuffled_places(len(y), 0) >= size


@pytest.fixture
def tasks(monkeypatch):
    monkeypatch.setattr(image_training, "_MOST_EPOCHS", 4)
    monkeypatch.setattr(images, "_PILOT_LENGTH", 0.6)
    trained, run = [], image_training.BodyTraining.run

    def train(task, *args):
        trained.append(task)
        return run(task, *args)

    monkeypatch.setattr(image_training.BodyTraining, "run", train)
    return trained


@pytest.mark.parametrize("free", [False, True])
def test_it_learns_labels_that_augmentation_would_spoil(free, tasks, tmp_path):
    # Shifted by a pixel, bars at 5 and 7 may meet at 6. Mirrored, each looks like the other class.
    x = bars([3, 10] if free else [5, 7])
    learned, rest = learn(x, tmp_path, wavelets_are_free=free, trials=2 * free)
    network = learned.network
    assert np.mean(np.argmax(network(x[rest]), axis=1) != Y[rest]) < 0.02
    assert (tasks[-1].shifts, tasks[-1].mirror_images) == (False, None)
    assert len(learned.trials) == 2 * free
    source = trace(network)
    assert not source.violations
    assert ("Wavelets" in [spec.kind for spec in source.blueprint.layers]) == free
    assert [layer for layer in network.layers if layer.trainable] == network.layers[-1:]


@pytest.mark.parametrize("free", [False, True])
def test_it_predicts_a_value_in_its_own_units_from_groups(free, tasks, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_FEWEST_TO_VALIDATE", 20 if free else 1000)
    x, groups = bars([2, 11]), np.arange(len(Y)) // 2
    options = {"groups": groups, "goal": TrainingGoal(tolerance=100), "trials": int(free)}
    y = (9000 + 1000 * Y).astype(np.float32)
    learned, _ = learn(x, tmp_path, y, NO_CLASSES, wavelets_are_free=free, **options)
    assert np.quantile(np.abs(learned.network(bars([2, 11]))[:, 0] - y), 0.8) < 300
    assert tasks[-1].mirror_images is None
    assert set(np.bincount(tasks[-1].groups)) == {2}
    assert not trace(learned.network, regression=True).violations


def test_a_killed_training_resumes_but_only_on_the_same_rows(tasks, tmp_path, monkeypatch):
    x, epochs = bars([3, 3]) + Y[:, None, None], []
    save = checkpoints._Saver._save

    def save_and_die_once(saver):
        save(saver)
        epochs.append(saver.epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints._Saver, "_save", save_and_die_once)
    with pytest.raises(KeyboardInterrupt):
        learn(x, tmp_path, wavelets_are_free=True)
    first, rest = learn(x, tmp_path, wavelets_are_free=True)
    assert epochs == [1, 2, 3, 4]

    again, _ = learn(np.where(rest[:, None, None], 0, x), tmp_path, wavelets_are_free=True)
    assert np.array_equal(again.network(x), first.network(x))
    with pytest.raises(ValueError, match="other data"):
        learn(x, tmp_path, y=1 - Y, wavelets_are_free=True)


def test_a_shift_moves_each_image_by_at_most_two_pixels_of_28():
    x = np.zeros((500, 28, 30, 2), np.float16)
    x[:, 10, 20, 1] = 1
    moved = np.argwhere(image_training.shift(x, np.random.default_rng(0)))
    assert moved[:, 0].tolist() == list(range(500))
    assert {tuple(place) for place in moved[:, 1:]} == {
        (row, column, 1) for row in range(8, 13) for column in range(18, 23)
    }
