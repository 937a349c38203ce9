import dataclasses

import pytest

from small_recipe import SOURCE
from tfpacbayes.data.source import Examples
from tfpacbayes.pipeline.stages import example_gen


def test_prepared_tfds_data_is_identified_by_its_files_without_being_read(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(example_gen, "read_data", pytest.fail)
    version = tmp_path / "shapes" / "small" / "1.0.0"
    version.mkdir(parents=True)
    (version / "dataset_info.json").write_text("{}")
    first = example_gen.locate("tfds:shapes/small", {})
    assert (first.name, first.digests) == (
        "shapes-small",
        example_gen.locate("tfds:shapes/small", {}).digests,
    )
    (version / "shapes-train.tfrecord").write_bytes(b"more")
    assert example_gen.locate("tfds:shapes/small", {}).digests["train"] != first.digests["train"]


def test_one_changed_label_changes_its_split_alone():
    y = SOURCE.train.y.copy()
    y[-1] = (y[-1] + 1) % 3
    changed = dataclasses.replace(SOURCE, train=Examples(SOURCE.train.x, y))
    before, after = (example_gen.locate(source, {}).digests for source in (SOURCE, changed))
    assert (before["train"] != after["train"], before["test"] == after["test"]) == (True, True)
