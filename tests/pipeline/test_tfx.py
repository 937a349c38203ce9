import gzip
import importlib
import json
import runpy
import types
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfpacbayes as pb
from helpers import blobs
from small_recipe import Small
from tfpacbayes import storage, verify
from tfpacbayes.digests import folder_digests
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline import driver, tfx
from tfpacbayes.pipeline.methods.methods import Method
from tfpacbayes.pipeline.stages import analyzer, reporter, tester
from tfpacbayes.pipeline.tfx import run_fn

pytestmark = pytest.mark.slow

ROWS = [{"b": [0.5, 1.5], "a": [7], "y": [0]}, {"b": [2.5, 3.5], "a": [8], "y": [1.0]}]


class Quick(Small):
    def training(self, hp, job):
        return {"epochs": 1, "batch_size": 600, "run_eagerly": True}

    def certify(self, model, x, y, **options):
        return super().certify(model, x, y, draws=3000, **options)


def serialize(row):
    if isinstance(row, bytes):
        return row
    example = tf.train.Example()
    for name, values in row.items():
        feature = example.features.feature[name]
        for value in values:
            kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(value)]
            getattr(feature, kind).value.append(value)
    return example.SerializeToString()


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for row in rows:
            writer.write(serialize(row))
    return [str(path.with_name("*"))]


def fn_args(folder, train=ROWS, test=ROWS, **config):
    """Stands in for TFX's FnArgs."""
    return types.SimpleNamespace(
        train_files=write(folder / "Split-train" / "0.gz", train),
        eval_files=write(folder / "Split-eval" / "0.gz", test),
        model_run_dir=str(folder / "model_run"),
        serving_model_dir=str(folder / "model" / "Format-Serving"),
        transform_graph_path=None,
        custom_config={"label": "y", **config},
    )


def table(x, y):
    return [{"b": r[1:], "a": r[:1], "y": [c]} for r, c in zip(x.tolist(), y.tolist(), strict=True)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfx")
    args = fn_args(folder, table(*blobs(600)), table(*blobs(50, 1)), max_error=1, delta=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tfpacbayes.pipeline.options.methods_of",
            lambda *_: [Method("quick", 1.0, Quick(), Quick(), 0)],
        )
        # Other tests cover these, which take most of the time.
        patch.setattr("tfpacbayes.serving.verify.verify", lambda _: None)
        patch.setattr(tester, "_DRAWS", 1)
        patch.setattr(analyzer, "analyze", lambda *_: None)
        patch.setattr(reporter, "render_report", lambda *_: None)
        patch.setattr(reporter, "publish", lambda runner, _: runner.out / "report.html")
        run_fn(args)
        yield args


@pytest.fixture
def passed_on(monkeypatch):
    """Returns the source and the options that `run` would get."""

    def stop(source, **options):
        raise InterruptedError(source, options)

    def call(args):
        with monkeypatch.context() as patch:
            patch.setattr(driver, "run", stop)
            with pytest.raises(InterruptedError) as stopped:
                run_fn(args)
        return stopped.value.args

    return call


def test_the_export_is_unchanged_and_certified_on_the_whole_training_split(finished):
    out, served = Path(finished.model_run_dir, "tfpacbayes"), Path(finished.serving_model_dir)
    assert verify(served, *blobs(600)).delta == 0.1
    assert folder_digests(served) == folder_digests(out / "model")
    assert list(served.parent.iterdir()) == [served]
    assert json.loads((out / "columns.json").read_text())["columns"] == [
        "a",
        "b[0]",
        "b[1]",
        "b[2]",
    ]


def again(args, folder, **config):
    changes = {
        "serving_model_dir": str(folder / "Format-Serving"),
        "custom_config": {**args.custom_config, **config},
    }
    return types.SimpleNamespace(**{**vars(args), **changes})


def test_a_bound_above_the_limit_raises_and_leaves_no_model(finished, tmp_path):
    with pytest.raises(pb.CertificationError, match=r"above the limit of 1%.*report\.html"):
        run_fn(again(finished, tmp_path, max_error=0.01))
    assert not any(tmp_path.iterdir())


def test_a_failed_copy_leaves_no_model(finished, tmp_path, monkeypatch):
    def flush(folder):
        if tmp_path in folder.parents:
            raise OSError("full")

    monkeypatch.setattr(storage, "flush", flush)
    with pytest.raises(OSError, match="full"):
        run_fn(again(finished, tmp_path))
    assert not any(tmp_path.iterdir())


def test_a_retry_succeeds(finished, capsys):
    run_fn(finished)
    assert "error on the test set" in capsys.readouterr().out


def test_every_shard_is_read_with_sorted_features(tmp_path, passed_on):
    args = fn_args(tmp_path, test=[])
    write(tmp_path / "Split-train" / "1.gz", [])
    write(tmp_path / "Split-train" / "2", ROWS[:1])
    source, _ = passed_on(args)
    assert source.train.x.tolist() == [[7, 0.5, 1.5], [8, 2.5, 3.5], [7, 0.5, 1.5]]
    assert source.train.y.tolist() == [0, 1, 0]
    assert (source.train.x.dtype, source.classes, source.test) == (np.float32, 2, None)


def test_the_settings_are_passed_on(tmp_path, passed_on):
    options = {"trials": 2, "max_error": 0.3, "delta": 0.1, "natural_duplicates": True, "seed": 4}
    rows = [{**row, "note": [b"unused"]} for row in ROWS]
    source, passed = passed_on(fn_args(tmp_path, rows, features=["b", "a"], classes=5, **options))
    assert source.train.x[0].tolist() == source.test.x[0].tolist() == [0.5, 1.5, 7]
    assert source.classes == 5
    assert passed == {"out": tmp_path / "model_run" / "tfpacbayes", **options}


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({**ROWS[0], "a": []}, "'a' is missing"),
        ({"b": [1.0, 2.0], "y": [0]}, "'a' is missing"),
        ({**ROWS[0], "c": [1]}, "'c' that is missing from earlier"),
        ({**ROWS[0], "b": [1.0, float("nan")]}, r"'b\[1\]' is NaN"),
        ({**ROWS[0], "a": [b"red"]}, "'a' is a string"),
        ({**ROWS[0], "b": [1.0]}, "'b' is ragged"),
        ({"a": [1], "b": [1.0, 2.0]}, r"'y' is not among its features \(a, b\)"),
        ({**ROWS[0], "y": []}, "'y' has 0 values"),
        ({**ROWS[0], "y": [0, 1]}, "'y' has 2 values"),
        *(({**ROWS[0], "y": [y]}, "numbered from 0") for y in (-1, 0.5, float("nan"), b"cat")),
        (b"\xff", "not a tf.Example"),
        (serialize(ROWS[0]) + b"\x12\x00", "not a tf.Example"),  # A tf.SequenceExample.
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named(tmp_path, split, row, cause):
    with pytest.raises(DataError, match=f"Record 3 of .*{cause}"):
        run_fn(fn_args(tmp_path, **{split: [*ROWS, row]}))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"epochs": 3}, r"unknown keys \['epochs'\]"),
        ({"label": None}, "'label' in custom_config"),
        *(({"features": f}, "'features' in") for f in ("a", [], ["a", "a"], ["a", "y"])),
        ({"features": ["c"]}, "'c' is missing; it has a, b, y"),
        ({"classes": 1}, "classes to be an integer"),
        ({"max_error": "0.1"}, "max_error above 0"),
        ({"natural_duplicates": "false"}, "True or False"),
        ({"train": []}, "no training examples"),
        ({"train": [{"y": [0]}]}, "only the label"),
        ({"train": [*ROWS, {**ROWS[0], "y": [2024]}]}, "reach 2024, but only 3"),
        ({"train": [{**ROWS[0], "y": [2]}], "classes": 2}, "training split has the label 2"),
        ({"test": [{**ROWS[0], "y": [2]}]}, "evaluation split has the label 2"),
    ],
)
def test_bad_settings_and_splits(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        run_fn(fn_args(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("custom_config", None, "'label' in custom_config"),
        ("transform_graph_path", "graph", "from Transform are refused"),
        ("base_model", "model", "base_model is refused"),
        ("hyperparameters", {"values": {}}, "hyperparameters is refused"),
        ("serving_model_dir", "ram://model", "needs a file system"),
        ("train_files", [], "no training examples"),
        ("train_files", ["absent/*"], "No files match"),
        ("eval_files", ["absent/*"], "No files match"),
    ],
)
def test_bad_inputs_of_trainer(tmp_path, monkeypatch, name, value, cause):
    monkeypatch.chdir(tmp_path)
    args = fn_args(tmp_path)
    setattr(args, name, value)
    with pytest.raises(ValueError, match=cause):
        run_fn(args)


def test_transformed_examples_are_refused_without_their_graph(tmp_path):
    args = fn_args(tmp_path)
    args.train_files = write(tmp_path / "t" / "transformed_examples-00000-of-00001.gz", ROWS)
    with pytest.raises(ValueError, match="from Transform are refused"):
        run_fn(args)


def test_an_import_after_tfx_says_what_to_do(monkeypatch):
    def fail(_):
        raise ModuleNotFoundError(name="tensorflow.compat.v2.keras")

    monkeypatch.setattr(importlib, "import_module", fail)
    with pytest.raises(ImportError, match="before any import of TFX"):
        runpy.run_path(tfx.__file__)


def test_a_file_that_is_cut_off_or_of_another_format_is_refused(tmp_path):
    args, file = fn_args(tmp_path), tmp_path / "Split-train" / "0.gz"
    records, packer = gzip.decompress(file.read_bytes()), zlib.compressobj(wbits=31)
    between_records = packer.compress(records) + packer.flush(zlib.Z_SYNC_FLUSH)
    for content in (between_records, gzip.compress(records[:-5]), b"a,b,y\n1,2,0\n"):
        file.write_bytes(content)
        with pytest.raises(DataError, match="as a TFRecord file"):
            run_fn(args)


def test_a_leak_and_an_identifier_are_refused_by_name_unless_they_are_used(tmp_path, passed_on):
    x, y = blobs(80)
    rows = [{**row, "late": row["y"], "row": [i]} for i, row in enumerate(table(x, y))]
    with pytest.raises(pb.CertificationError) as refusal:
        run_fn(fn_args(tmp_path, rows, rows[:1]))
    leak, identifier = refusal.value.violations
    assert "'late' gives the label away" in leak
    assert "'row' looks like an identifier" in identifier
    assert "`features` lists the inputs" in identifier
    assert passed_on(fn_args(tmp_path, rows, rows[:1], use=["late"]))[1]["use"] == ["late"]
