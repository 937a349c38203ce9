"""`predict`, in Python and in the shell, beside what the export's own signature says."""

import io
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from sklearn.datasets import load_digits

import tfpacbayes as pb
from helpers import main, stored_inputs, stored_table
from tfpacbayes.serving.predicting import csv_output

pytestmark = pytest.mark.slow

FORMAT_1 = Path(__file__).parent / "format_1"
NAMES = ("=1+1", 'far, "away"')


def table(count, seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice(["01001", "02134", "90210"], count)
    frame = pd.DataFrame({"zip": pd.Categorical(codes), "size": rng.random(count)})
    return frame, np.array(NAMES)[(codes == "02134") ^ (rng.random(count) < 0.05) * 1]


@pytest.fixture(scope="module")
def postcodes(tmp_path_factory):
    """The export of a model that answers its second class for 02134, with a certified recall."""
    folder, (frame, labels) = tmp_path_factory.mktemp("postcodes"), table(600, 0)
    columns = pb.Columns(frame, categories=3)
    net = keras.Sequential([keras.Input((2,)), columns, keras.layers.Dense(1)])
    columns.adapt(columns.encode(table(50, 1)[0]))
    chosen = np.asarray(columns(columns.encode(frame[frame["zip"] == "02134"][:1])))[0]
    net.layers[-1].set_weights([np.r_[0.1, 0, 6 * chosen[2:]][:, None], np.array([-3])])
    certificate = pb.certify_holdout(
        net, frame, labels, measures=[pb.Recall(NAMES[1])], use=["zip"]
    )
    pb.export(net, certificate, folder, source=pb.read_data(frame.assign(label=labels)))
    return folder, certificate


def test_a_postcode_without_its_zero_gets_the_same_answer_everywhere(postcodes):
    folder, cells = postcodes[0], ["02134", "2134", "2134.0", "1001", "77777"]
    served = tf.saved_model.load(folder).signatures["serving_default"]
    outputs = served(zip=tf.constant(cells), size=tf.zeros(5))
    assert outputs["class_id"].numpy().tolist() == [1, 1, 1, 0, 0]
    assert outputs["unknown_category"].numpy().tolist() == [[False]] * 4 + [[True]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="expected shape"):
        served(zip=tf.constant([cells]), size=tf.zeros([1, 5]))

    frame = pd.DataFrame({"size": 0, "zip": [2134, 2134, 2134, 1001, 77777]})
    found = pb.predict(folder, frame, details=True)
    np.testing.assert_allclose(found.probabilities, outputs["probabilities"], atol=1e-6)
    assert found.unknown_category.tolist() == [False] * 4 + [True]
    with pytest.warns(UserWarning, match="'zip' has an unknown category in 1 row.*'77777'"):
        assert pb.predict(folder, frame).tolist() == [NAMES[1]] * 3 + [NAMES[0]] * 2


def test_values_far_outside_the_range_are_reported(postcodes):
    rows = [{"zip": "01001", "size": size} for size in (1.5, None, 250, -3)]
    found = pb.predict(postcodes[0], rows, details=True)
    assert found.out_of_range.tolist() == [False, False, True, True]
    assert "'size' is far outside the training range in 2 row(s)" in found.warnings[0]


def test_labels_are_tested_exactly(postcodes):
    (folder, certificate), (frame, labels) = postcodes, table(300, 2)
    found = pb.predict(folder, frame, labels, details=True)
    error, recall = found.comparison.findings
    wrong = int((found.labels != labels).sum())
    exact = stats.binomtest(wrong, 300, certificate.error_bound, alternative="greater")
    assert error.p_value == pytest.approx(exact.pvalue)
    assert recall.observed == pytest.approx(np.mean(found.labels[labels == NAMES[1]] == NAMES[1]))
    assert not found.comparison.contradicted
    with pytest.warns(UserWarning, match="contradict the certificate"):
        pb.predict(folder, frame.assign(label=labels[::-1]))


def test_one_bad_group_contradicts_nothing(postcodes):
    frame = pd.DataFrame({"zip": "01001", "size": 0.5, "who": np.repeat(range(4), 50)})
    frame["label"] = np.where(frame["who"] == 0, NAMES[1], NAMES[0])
    by_rows, by_groups = (
        pb.predict(postcodes[0], frame, groups=groups, details=True).comparison.findings[0]
        for groups in (None, "who")
    )
    assert by_rows.contradicted
    assert (by_groups.contradicted, by_groups.count, by_groups.observed) == (False, 4, 0.25)


def test_the_command_writes_a_row_for_each_input(postcodes, tmp_path):
    data, out, other = (tmp_path / f"{name}.csv" for name in ("new", "out", "other"))
    data.write_text("size;zip\n0,5;2134\n;\n0,25;1001\n")
    command = ("predict", postcodes[0], f"--data={data}")
    assert "an apostrophe" in main(*command, f"--out={out}")
    written = pd.read_csv(out)
    assert written["prediction"].tolist() == [NAMES[1], "'=1+1", "'=1+1"]
    assert written[f"probability_{NAMES[1]}"].round().tolist() == [1, 0, 0]
    assert main(*command).startswith(out.read_text())
    csv_output.check_destination(out, overwrite=False)
    other.write_text("prediction,note\n")
    assert "holds no predictions" in main(*command, f"--out={other}")
    assert "would replace the data" in main(*command, f"--out={data}", "--overwrite")


@pytest.mark.parametrize("name", ["-1", "+", "-", "+1.5e3", "007", "a;b", 'x"\ny', ">50K"])
def test_names_that_are_no_formulas_stay_as_they_are(name):
    text = io.StringIO(f"prediction\n{csv_output.as_cell(name)}\n")
    assert pd.read_csv(text, dtype=str)["prediction"].tolist() == [name]


def test_exports_of_format_1_predict():
    x, y = load_digits(return_X_y=True)
    found = pb.predict(FORMAT_1 / "learned_prior", "digits", seed=0, details=True)
    assert 0 < np.mean(found.labels != y) == found.comparison.findings[0].observed < 0.1
    saved = tf.saved_model.load(FORMAT_1 / "seeded_draw")
    expected = saved.signatures["serving_default"](x=tf.constant(x, tf.float32))["label"]
    np.testing.assert_array_equal(pb.predict(FORMAT_1 / "seeded_draw", x), expected)
    with pytest.raises(pb.CertificationError, match=r"shape \(64,\), received \(192,\)"):
        pb.predict(FORMAT_1 / "seeded_draw", np.zeros((1, 192)))


@pytest.mark.parametrize(("name", "data"), [("table", stored_table), ("two_inputs", stored_inputs)])
def test_exports_with_named_inputs_predict(name, data):
    found = pb.predict(FORMAT_1 / name, *data(), seed=0, details=True)
    assert found.comparison.findings[0].observed < found.certificate.error_bound
