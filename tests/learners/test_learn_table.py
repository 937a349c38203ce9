import numpy as np
import pytest
import tensorflow as tf

from learners.tasks import learn_from
from tfpacbayes.data.schema import MISSING, Column
from tfpacbayes.graph.building import plain_network
from tfpacbayes.graph.tracing import trace
from tfpacbayes.learners.tables.features import frozen_dense
from tfpacbayes.learners.tables.learn import MEMBERS
from tfpacbayes.learners.tables.problem import Member

pytestmark = pytest.mark.slow
COLUMNS = [Column("a", False), Column("b", False), Column("kind", True), Column("id", True)]


def table(rows, seed):
    """Class 1 never occurs. No linear model can tell the other two apart."""
    rng = np.random.default_rng(seed)
    a, b, kind = rng.normal(size=rows), rng.lognormal(0, 3, rows), rng.integers(2, size=rows)
    y = 2 * ((a > 0) ^ (kind == 1))
    b[::5] = MISSING
    return np.column_stack([a, b, kind, rng.integers(10**6, size=rows)]).astype(np.float32), y


def learn(x, y, **task):
    return learn_from(x, y, **task)[0]


@pytest.fixture(scope="module")
def learned():
    return learn(*table(240, seed=0), classes=3, columns=COLUMNS, trials=4)


def test_it_learns_an_interaction_and_never_predicts_an_absent_class(learned):
    x, y = table(1000, seed=1)
    predictions = np.argmax(learned.network(x), axis=1)
    assert np.mean(predictions != y) < 0.08
    assert set(predictions) == {0, 2}


def test_it_reports_what_it_tried(learned):
    errors = {trial.id: trial.error for trial in learned.trials}
    assert len(errors) == 4 + 4 + 1
    assert errors["blend"] < 0.1 < errors["linear"]
    assert learned.history["rows"][:2] == [24, 60]


def test_only_the_last_layer_is_left_to_certify_and_extreme_rows_stay_finite(learned):
    network = learned.network
    assert len(network.trainable_weights) == len(network.layers[-1].trainable_weights) == 2
    x = np.array([[3e38, -3e38, 7, 0.25], [MISSING] * 4, [1e-40, 0, 1, 3e38]], np.float32)
    assert np.all(np.abs(network(x)) < 1000)


def test_its_blueprint_rebuilds_it_in_keras_3(learned):
    x, _ = table(50, seed=1)
    source = trace(learned.network)
    rebuilt = plain_network(source.blueprint, source.weights())
    np.testing.assert_allclose(rebuilt(x), learned.network(x), atol=1e-4)


def test_tensorflow_lite_runs_it_with_its_built_in_operations(learned):
    x, _ = table(1, seed=1)
    lite = tf.lite.TFLiteConverter.from_keras_model(learned.network).convert()
    interpreter = tf.lite.Interpreter(model_content=lite)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    logits = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(logits, learned.network(x), atol=1e-2)


def test_the_seed_fixes_the_result_on_a_few_tiny_images():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 3, 3)).astype(np.float32), np.arange(20) % 12
    first, second = (learn(x, y, classes=12, seed=5).network(x) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_constant_rows_of_one_class_give_that_class():
    x, y = np.ones((20, 2), np.float32), np.full(20, 2)
    assert np.all(np.argmax(learn(x, y, classes=4).network(x), axis=1) == 2)


def test_a_new_member_is_one_function_and_one_line(monkeypatch):
    def fit_sign(problem, rng):
        kernel, bias = np.float32([[-1e6, 1e6]]), np.zeros(2, np.float32)
        scores = problem.features.raw[problem.validated] @ kernel
        raw = problem.features.tensors.raw
        return Member({}, scores, lambda: frozen_dense(raw, kernel, bias))

    monkeypatch.setitem(MEMBERS, "sign", fit_sign)
    x = np.random.default_rng(0).normal(size=(40, 1)).astype(np.float32)
    learned = learn(x, (x[:, 0] > 0).astype(int), classes=2)
    assert {trial.id: trial.error for trial in learned.trials}["sign"] == 0
    assert np.argmax(learned.network(np.float32([[-1e-3], [1e-3]])), axis=1).tolist() == [0, 1]
