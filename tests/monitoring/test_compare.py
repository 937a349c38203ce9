"""`compare`, and the gate that keeps a better served model."""

import re
import shutil

import keras
import numpy as np
import pytest
from scipy import stats

import tfpacbayes as pb
from helpers import blobs, learn_prior, main, mlp
from monitoring.shops import FEATURES, answers, export, linear, table
from release.inputs import STORED_LATER, certified_data, unpack
from tfpacbayes.digests import folder_digests
from tfpacbayes.monitoring.compare import paired_test

pytestmark = pytest.mark.slow

GOOD, POOR = [1, 1, 0], [1, 0.5, 0]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """They number their classes differently, and certify different measures."""
    folder, frame = tmp_path_factory.mktemp("two"), table(1000, 0)
    measures = [pb.Recall("shut"), pb.Precision("shut"), pb.WorstClass()]
    old = export(folder / "old", GOOD, frame, measures=measures, with_source=False)
    measures = [pb.Slices(town=frame["town"]), pb.Recall("shut")]
    new = export(
        folder / "new", POOR, frame, ("shut", "open"), measures=measures, with_source=False
    )
    return old, new


def test_each_measure_gets_the_exact_paired_test(two):
    frame = table(2000, 1)
    found = pb.compare(*two, frame)
    by_name = {one.measure: one for one in found.differences}
    old, new = (answers(frame, weights) != frame["fate"] for weights in (GOOD, POOR))
    parts = {
        "error": frame.index >= 0,
        "recall of 'shut'": frame["fate"] == "shut",
        "error where town=Bath": frame["town"] == "Bath",
    }
    for name, rows in parts.items():
        exact = stats.binomtest(int((new & ~old)[rows].sum()), int((new != old)[rows].sum()))
        one = by_name[name]
        assert one.p_value == pytest.approx(exact.pvalue, rel=1e-6, abs=0)
        assert one.lowest < one.new - one.old < one.highest
        assert (one.count, one.verdict) == (rows.sum(), "worse")
    assert len(by_name) == 6
    low, high = re.findall(r"between (\S+)% and (\S+)%", by_name["error"].text)[0]
    assert (
        0
        < float(low)
        <= 100 * by_name["error"].lowest
        < 100 * by_name["error"].highest
        <= float(high)
    )
    assert by_name["recall of 'shut'"].highest < 0 < by_name["error"].lowest
    precision = np.mean(frame["fate"][answers(frame, POOR) == "shut"] == "shut")
    assert by_name["precision of 'shut'"].new == pytest.approx(precision)
    assert not found.checked
    assert "If neither was trained on these rows, then" in " ".join(str(found).split())
    assert "could not be checked whether the old or the new" in " ".join(found.notes)


def test_the_command_fails_only_for_a_worse_model(two, tmp_path):
    table(1000, 0).to_csv(tmp_path / "certified.csv", index=False)
    data = f"--data={tmp_path / 'certified.csv'}"
    assert "is worse than" in main("compare", *two, data)
    said = main("compare", *two[::-1], data)
    assert "is better on the error" in said
    assert "worse" not in said
    assert "could not be checked" not in said
    assert "the old and the new export" in main("compare", two[0], data)
    with pytest.raises(pb.DataError, match="No row has a label"):
        pb.compare(*two, table(20, 2)[FEATURES])


def test_a_group_is_one_example(two):
    frame = table(1000, 3)
    differs = answers(frame, GOOD) != answers(frame, POOR)
    (error, *_) = pb.compare(
        *two, frame, groups=np.where(differs, 0, frame.index % 30 + 1)
    ).differences
    assert (error.count, error.verdict) == (31, "undecided")


@pytest.mark.parametrize("kind", [bool, float])
def test_the_interval_and_the_test_keep_their_level(kind):
    rng = np.random.default_rng(0)
    draws = rng.random((300, 2, 60))
    old, new = (draws < 0.3 if kind is bool else draws**4).transpose(1, 0, 2)
    p, low, high = np.transpose([paired_test(*pair, 0.2) for pair in zip(old, new, strict=True)])
    assert np.mean(p <= 0.2) + np.mean((low > 0) | (high < 0)) > 0
    assert max(np.mean(p <= 0.2), np.mean((low > 0) | (high < 0))) <= 0.2
    assert np.median(high - low) < 0.45


def test_rows_that_either_model_learned_from_are_left_out(tmp_path):
    """The new model's data is the old one's, with more rows at its end."""
    x, y = blobs(500)
    for name, size in (("old", 300), ("new", 500)):
        model = learn_prior(mlp(), x[:size], y[:size], epochs=1, fraction=0.4, seed=size)
        pb.export(model, pb.certify(model, x[:size], y[:size], draws=500), tmp_path / name)
    old, new = tmp_path / "old", tmp_path / "new"
    found = pb.compare(old, old, x, y, seed=0)  # A posterior learns from all of its sample.
    assert (found.checked, found.differences[0].count) == (True, 200)
    with pytest.raises(pb.DataError, match="None is left"):
        pb.compare(old, new, x, y)


def test_a_holdouts_counted_rows_count_and_its_training_side_does_not(tmp_path):
    exports = unpack(STORED_LATER / "exports.tar.xz", tmp_path)
    data = certified_data("run_table")
    found = pb.compare(exports / "run_table", exports / "run_table", data["x"], data["y"])
    assert found.checked
    assert found.differences[0].count == pb.load(exports / "run_table")[1].sample_size


def test_regressions_are_compared_at_each_tolerance(tmp_path):
    x = np.random.default_rng(0).normal(size=(800, 1)).astype(np.float32)
    y = x[:, 0] + np.random.default_rng(1).normal(0, 0.1, 800)
    for name, slope in (("old", 1.0), ("new", 0.8)):
        net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
        net.set_weights([np.array([[slope]])])
        measures = [pb.Within(), pb.AbsoluteError(clip=2.0)]
        pb.export(net, pb.certify_holdout(net, x, y, measures=measures), tmp_path / name)
    at_old, absolute, at_new = pb.compare(tmp_path / "old", tmp_path / "new", x, y).differences
    assert absolute.new == pytest.approx(np.abs(0.8 * x[:, 0] - y).mean(), rel=1e-5)
    assert 0 < absolute.lowest < absolute.new - absolute.old < absolute.highest
    assert at_old.new > at_new.new
    assert {at_old.verdict, absolute.verdict, at_new.verdict} == {"worse"}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("first") / "out"
    assert certify(GOOD, table(1000, 0), out).pushed
    return out


@pytest.fixture
def out(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "out")


def certify(weights, frame, out, label="fate", **options):
    path = out.with_name(f"{weights}.keras".strip("[").replace("]", ""))
    if not path.exists():
        linear(weights).save(path)
    data = frame[[*FEATURES, label]]
    return pb.pipeline.run(data, label=label, trained_model=path, out=out, **options)


@pytest.mark.parametrize(
    ("weights", "frame", "words"),
    [
        (GOOD, table(1000, 1, flipped=0.3), "clearly better"),
        ([1, 0.85, 0], table(1000, 0), "examples that neither has seen"),
    ],
    ids=["spoilt labels", "a little worse"],
)
def test_a_better_served_model_stays_unless_it_is_replaced_on_purpose(weights, frame, words, out):
    before = folder_digests(out / "model")
    result = certify(weights, frame, out)
    assert (result.pushed, result.verdict) == (None, "Not pushed.")
    assert words in result.reason
    assert "--overwrite" in result.reason
    assert folder_digests(out / "model") == before
    assert certify(weights, frame, out, overwrite=True).pushed.name == "2"


def test_a_small_error_does_not_hide_a_lost_recall(tmp_path):
    def rare(seed):
        frame = table(2000, seed, flipped=0)
        return frame[(frame["fate"] == "open") | (frame.index % 40 == 0)]

    def certified(weights, frame):
        frame = frame.assign(noise=np.float32(1))  # So its weight is a bias.
        return certify(weights, frame, tmp_path / "out", measures=["recall:shut"])

    first, second = certified([1, 1, 0.05], rare(5)), certified([1, 1, -9], rare(6))
    assert first.pushed
    assert second.certificate.error_bound < first.certificate.error_bound + 0.02
    assert not second.pushed
    assert "(recall)" in second.reason


def test_a_served_model_that_the_data_has_outgrown_is_replaced(out):
    frame = table(1000, 2, flipped=0.2)
    frame["age"] *= -1
    result = certify([1, -1, 0], frame, out)
    assert result.pushed
    assert "worse on these examples" in result.reason


def test_a_model_of_another_label_and_a_damaged_one_are_not_compared(out):
    frame = table(1000, 3, flipped=0.3).rename(columns={"fate": "rumour"})
    assert "another label" in certify(GOOD, frame, out, label="rumour").reason
    for folder in (out / "model", out / "serving" / "2"):
        (folder / "saved_model.pb").write_bytes(b"")
    result = certify(GOOD, table(300, 4), out)
    assert result.pushed
    assert "damaged" in result.reason
