import concurrent.futures
import itertools
import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import processes
import tfpacbayes as pb
from release import inputs
from small_recipe import SOURCE, Small
from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.errors import DamagedError
from tfpacbayes.pipeline import attempts
from tfpacbayes.pipeline.attempts import Attempt
from tfpacbayes.pipeline.runner import open_run
from tfpacbayes.pipeline.sketch import RowSketch
from tfpacbayes.pipeline.stages import example_gen

RUN = {"method": "best", "trials": 0, "seed": 0, "delta": 0.05, "model": None, "recipe": None}


def table(kind="mixed", seed=0, rows=400):
    """The classes are always of one size."""
    rng = np.random.RandomState(seed)
    columns = {
        "mixed": lambda: {
            "age": rng.randint(18, 90, rows),
            "weight": rng.normal(70, 10, rows).round(1),
            "dose": rng.normal(size=rows),
            "sex": rng.choice(["f", "m"], rows),
            "region": rng.choice(list("abcde"), rows),
        },
        "binary": lambda: {f"vote{i}": rng.randint(2, size=rows) for i in range(16)},
        "categories": lambda: {f"c{i}": rng.choice(list("abcdefgh"), rows) for i in range(6)},
    }[kind]()
    return pd.DataFrame({**columns, "label": np.resize(["no", "yes"], rows)})


def attempt(out, data, code="today", options=(), choices=RUN, **changes):
    with open_run(out, code=code, announce=lambda _: None) as runner:
        located = example_gen.locate(data, dict(options))
        examples, files = (
            example_gen.store_split(runner, located, "train"),
            [located.digests["train"]],
        )
        return attempts.count_attempt(runner, examples.source, files, {**choices, **changes})


def number(*arguments, **options):
    return attempt(*arguments, **options).number


def corrected(frame):
    frame = frame.copy()
    for position in range(frame.shape[1]):
        frame.iloc[[3 * position, 3 * position + 1], position] = frame.iloc[[-1, -1], position]
    return frame


def renamed(frame):
    return frame.rename(columns=lambda name: name if name == "label" else f"{name}_2")


EDITS = {
    "rows added": lambda frame, more: pd.concat([frame, more[:40]]),
    "rows dropped": lambda frame, _: frame[40:],
    "rows reordered": lambda frame, _: frame.sample(frac=1, random_state=0),
    "cells corrected": lambda frame, _: corrected(frame),
    "labels corrected": lambda frame, _: frame.assign(label=np.sort(frame.label)),
    "columns left out": lambda frame, _: frame.iloc[:, 2:],
    "column added": lambda frame, _: frame.assign(new=np.sin(np.arange(len(frame)))),
    "columns reordered and renamed": lambda frame, _: renamed(frame.iloc[:, ::-1]),
    "class renamed": lambda frame, _: frame.assign(label=frame.label.replace("no", "zero")),
    "all at once": lambda frame, _: corrected(frame)[8:].iloc[::-1, :0:-1],
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("kind", ["mixed", "binary", "categories"])
def test_edited_rows_are_a_second_attempt_in_the_next_folder(kind, edit, tmp_path):
    assert number(tmp_path / "a", table(kind)) == 1
    assert number(tmp_path / "b", EDITS[edit](table(kind), table(kind, seed=1))) == 2


@pytest.mark.parametrize("kind", ["mixed", "binary", "categories"])
def test_other_rows_of_the_same_kind_and_class_sizes_are_a_first_attempt(kind, tmp_path):
    assert [number(tmp_path / f"{seed}", table(kind, seed)) for seed in range(4)] == [1] * 4


def test_shared_columns_of_few_values_do_not_make_the_same_rows(tmp_path):
    shared = pd.DataFrame({f"arm{i}": np.arange(400) >> i & 1 for i in range(8)})  # A design.
    one, other = (pd.concat([shared, table(seed=seed)], axis=1) for seed in (1, 2))
    assert [number(tmp_path / "run", frame) for frame in (one, other, one[5:])] == [1, 1, 2]


def test_other_columns_of_one_file_are_the_same_rows(tmp_path):
    table().to_csv(path := tmp_path / "table.csv", index=False)
    ignored = (["age", "weight"], ["age", "dose"], ["weight", "dose"])
    assert [number(tmp_path / "a", path, options={"ignore": i}) for i in ignored] == [1, 2, 3]


def test_another_format_is_a_repeat_and_with_fewer_digits_the_same_rows(tmp_path):
    frame = table().iloc[:, [2, -1]]
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame.to_csv(tmp_path / "six.tsv", index=False, sep="\t", float_format="%.6g")
    given = [frame, tmp_path / "all.csv", renamed(frame), tmp_path / "six.tsv"]
    assert [number(tmp_path / "run", data) for data in given] == [1, 1, 1, 2]


def test_images_and_texts_are_recognised(tmp_path):
    x, y = inputs.stripes()
    found = []
    for rows in (slice(60), slice(5, 65), slice(70, None)):
        np.savez(tmp_path / "images.npz", x=x[rows], y=y[rows])
        found.append(number(tmp_path / "run", tmp_path / "images.npz"))
    texts, labels = inputs.reviews()
    texts = texts.assign(label=labels)
    for frame in (texts[:70], texts[5:75].assign(stars=np.arange(70) % 5), texts[80:]):
        found.append(number(tmp_path / "run", frame, options={"text": ["review"]}))
    assert found == [1, 2, 1, 1, 2, 1]


@pytest.mark.parametrize(("values", "width"), [(2, 3), (2, 40), (5, 6), (1000, 2)])
def test_independent_samples_are_hardly_ever_taken_for_the_same_rows(values, width):
    rng = np.random.RandomState(0)
    sizes = [200] * 15 + [30, 60, 2000] * 2
    sketches = [RowSketch.of(np.float32(rng.randint(values, size=(n, width))), None) for n in sizes]
    assert sum(a.shares_rows_with(b) for a, b in itertools.combinations(sketches, 2)) <= 1


def test_a_repeat_keeps_its_number_without_the_cache_and_after_an_upgrade(tmp_path):
    out = tmp_path / "run"
    assert [number(out, table(), seed=seed) for seed in (0, 1, 0, 2, 1)] == [1, 2, 1, 3, 2]
    shutil.rmtree(out / "artifacts")
    assert number(out, table(), seed=1) == 2
    assert number(out, table(), seed=1, code="upgraded", new_flag=False) == 2
    assert number(out, table(), seed=3, code="upgraded") == 4


def test_a_repeat_does_not_read_the_examples(tmp_path, monkeypatch):
    attempt(tmp_path / "run", table())
    monkeypatch.setattr(example_gen.StoredSplit, "arrays", pytest.fail)
    assert number(tmp_path / "run", table()) == 1


def test_the_order_of_the_rows_matters_only_where_it_changes_the_model(tmp_path):
    frame = table().assign(patient=np.arange(400) // 4)
    by_patient = frame.sort_values("patient", ascending=False, kind="stable")

    def numbers(name, **options):
        out = tmp_path / name / "run"
        return [number(out, rows, **options) for rows in (frame, by_patient, frame[::-1])]

    assert numbers("certify", choices={"model": "digest"}) == [1, 1, 1]
    assert numbers("groups", options={"group": "patient"}) == [1, 1, 2]
    assert numbers("rows") == [1, 2, 3]


def test_no_share_is_used_twice_when_folders_are_copied_or_deleted(tmp_path):
    assert [number(tmp_path / name, table(), seed=ord(name)) for name in "abc"] == [1, 2, 3]
    shutil.copytree(tmp_path / "c", tmp_path / "copy")
    assert number(tmp_path / "copy", table(), seed=ord("c")) == 3
    for name in "abc":
        shutil.rmtree(tmp_path / name)
    assert number(tmp_path / "d", table(), seed=ord("a")) == 1
    assert number(tmp_path / "d", table(), seed=ord("d")) == 4
    assert number(tmp_path / "elsewhere" / "d", table(), seed=ord("d")) == 1


def test_executions_of_tfx_count_together_and_other_cousins_do_not(tmp_path):
    for name, expected in [("tfpacbayes", [1, 2]), ("run", [1, 1])]:
        found = [number(tmp_path / f"{seed}" / name, table(seed=9), seed=seed) for seed in (0, 1)]
        assert found == expected
        shutil.rmtree(tmp_path)


def test_runs_at_once_get_different_numbers(tmp_path):
    table().to_csv(tmp_path / "table.csv", index=False)

    def one(seed):
        return number(tmp_path / f"{seed}", tmp_path / "table.csv", seed=seed)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(one, range(6))) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[1]",
        '{"format_version": 99}',
        '{"format_version": 2, "data_sets": {"a": {"runs": [{"number": null}]}}}',
        '{"format_version": 2, "data_sets": {"a": {"runs": [], "sketch": {"counts": "AA=="}}}}',
    ],
)
def test_a_damaged_ledger_stops_only_its_own_folder(content, tmp_path):
    for name in ("damaged", "good"):
        attempt(tmp_path / name, table())
    (tmp_path / "foreign").mkdir()
    (tmp_path / "odd/attempts.json").mkdir(parents=True)
    (tmp_path / "file").write_text("mine")
    for name in ("damaged", "foreign"):
        (tmp_path / name / "attempts.json").write_text(content)

    found = attempt(tmp_path / "next", table(), seed=1)

    assert found == Attempt(2, ("damaged",))
    assert "attempt 2" in found.remarks[0]
    assert "'damaged'" in found.remarks[1]
    with pytest.raises((DamagedError, ValueError), match=r"attempts\.json"):
        attempt(tmp_path / "damaged", table(), seed=2)


class Linear(pb.pipeline.Recipe):
    def build(self, hp, job):
        import tf_keras

        net = tf_keras.Sequential([tf_keras.Input((2,)), tf_keras.layers.Dense(2)])
        return pb.convert(net, prior=pb.Gaussian(ELSEWHERE["stddev"]), seed=job.seed)

    def training(self, hp, job):
        return {"epochs": 1}

    def certify(self, model, x, y, **options):
        return model, pb.certify(model, x, y, draws=200, **options)


ELSEWHERE = {"stddev": 0.1}


@pytest.mark.slow
def test_a_recipe_pays_even_for_a_change_that_its_description_misses(tmp_path, monkeypatch):
    np.savez(tmp_path / "points.npz", **dict(zip("xy", inputs.points(), strict=True)))

    def share(name):
        result = pb.pipeline.run(tmp_path / "points.npz", Linear(), out=tmp_path / name)
        return result.certificate.delta_share

    assert [share("first"), share("again")] == [0.8, 0.8]
    monkeypatch.setitem(ELSEWHERE, "stddev", 0.2)
    assert share("changed") == 0.1


def stored_folder(name, parent):
    """The two stored folders have the same rows, so one is kept."""
    inputs.unpack(inputs.STORED_LATER / "runs.tar.xz", parent)
    shutil.rmtree(parent / ("run" if name == "certify" else "certify"))
    return parent / name


@pytest.fixture
def stored_table(tmp_path):
    options = {"label": "size", "categorical": (), "text": (), "detect_text": True, "ignore": ()}
    data = inputs.write_table(tmp_path / "table.csv")
    return {"data": data, "options": {**options, "skip_unlabelled": False}}


@pytest.mark.parametrize("deleted", [None, "artifacts"])
def test_the_runs_of_the_second_release_keep_their_numbers(deleted, stored_table, tmp_path):
    out = stored_folder("run", tmp_path)
    if deleted:
        shutil.rmtree(out / deleted)

    assert number(out, **stored_table, method="holdout", seed=1) == 2
    assert number(out.with_name("beside"), **stored_table, seed=5) == 3
    assert number(out, **stored_table) == 1
    shutil.rmtree(out / "artifacts")
    assert number(out, **stored_table, seed=6) == 4
    assert number(out, table()) == 1
    assert json.loads((out / "attempts.json").read_text())["format_version"] == 2


def test_the_count_of_the_second_release_holds_when_nothing_else_is_left(stored_table, tmp_path):
    out = stored_folder("run", tmp_path)
    for name in ("artifacts", "lineage"):
        shutil.rmtree(out / name)

    assert [number(out, **stored_table, seed=seed) for seed in (5, 6)] == [3, 4]


def test_the_run_of_the_first_release_keeps_its_number(stored_table, tmp_path):
    shutil.unpack_archive(inputs.STORED / "pipeline.zip", tmp_path / "run")
    edited = pd.read_csv(stored_table["data"])[5:]

    assert number(tmp_path / "beside", edited, options={"label": "size"}) == 2
    assert number(tmp_path / "run", **stored_table) == 1
    assert number(tmp_path / "run", **stored_table, seed=1) == 3


def test_an_identifier_that_only_an_upgrade_left_out_makes_no_new_attempt(stored_table, tmp_path):
    shutil.unpack_archive(inputs.STORED / "pipeline.zip", tmp_path / "run")
    (path,) = (tmp_path / "run").glob("artifacts/ExampleGen/*/x.npy")
    np.save(path, np.column_stack([np.load(path), np.arange(200, dtype=np.float32)]))
    record = json.loads(path.with_name("record.json").read_text())
    record["columns"].append(["id", False])
    path.with_name("record.json").write_text(json.dumps(record))
    fewer = {**stored_table, "options": {"label": "size", "ignore": ["colour"]}}

    assert [number(tmp_path / "run", **given) for given in (fewer, stored_table)] == [2, 1]


@pytest.mark.slow
def test_the_command_of_an_earlier_certify_is_no_new_attempt(tmp_path):
    folder = stored_folder("certify", tmp_path).parent
    np.savez(folder / "prices.npz", **dict(zip("xy", inputs.prices(), strict=True)))
    words = ["certify", "prices.keras", "--data=prices.npz", "--regression", "--out=certify"]

    def share(tolerance):
        done = processes.python(
            "-m", "tfpacbayes.cli", *words, f"--tolerance={tolerance}", cwd=folder
        )
        assert done.returncode == 0, done.stderr
        stated = folder / "certify/model/assets.extra/certificate.json"
        return json.loads(stated.read_text())["delta_share"]

    assert [share(2), share(3)] == [0.8, 0.1]


def test_the_shares_sum_to_one():
    assert math.fsum(Attempt(k).share for k in range(1, 10_001)) == pytest.approx(1 - 0.2 / 10_000)


def test_stopping_at_the_first_pass_is_covered_and_would_not_be_with_delta_over_k():
    """Every model errs just more often than the gate allows, so any pass is a failure."""
    delta, rows, gate, tries, users = 0.05, 2000, 0.1, 20, 100_000
    mistakes = np.random.RandomState(0).binomial(rows, gate + 1e-9, size=(users, tries))

    def most_that_pass(share):
        bounds = (
            Binomial(sample_size=rows, selection_nats=0.0, empirical_error=k / rows).bound(
                delta * share
            )
            for k in itertools.count(100)
        )
        return 99 + sum(1 for _ in itertools.takewhile(lambda bound: bound <= gate, bounds))

    def failures(shares):
        limits = [most_that_pass(share) for share in shares]
        exact = 1 - np.prod(stats.binom.sf(limits, rows, gate))
        simulated = np.mean(np.any(mistakes <= limits, axis=1))
        assert simulated == pytest.approx(exact, abs=0.004)
        return simulated

    assert 0.035 < failures([Attempt(k).share for k in range(1, tries + 1)]) <= delta
    assert failures([1 / k for k in range(1, tries + 1)]) > 0.14


@pytest.mark.slow
def test_counting_needs_no_tensorflow():
    program = "import sys, tfpacbayes.pipeline.attempts; print('tensorflow' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "False", done.stderr


@pytest.mark.slow
def test_a_recipes_own_threshold_is_chosen_for_its_share_of_delta(tmp_path):
    chosen_at = []

    class WithItsOwnTarget(Small):
        def certify(self, model, x, y, **options):
            chosen_at.append(options["delta"])
            wanted = [pb.Recall(0, at_least=0.5)]
            return model, pb.certify(model, x, y, measures=wanted, draws=1, **options)

    certificate = pb.pipeline.run(SOURCE, WithItsOwnTarget(), out=tmp_path / "out").certificate

    assert (certificate.delta, certificate.delta_share) == (0.05, 0.8)
    assert chosen_at[-1] == pytest.approx(0.05 * 0.8)
