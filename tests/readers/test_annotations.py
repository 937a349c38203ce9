import numpy as np
import pandas as pd
import pytest

from tfpacbayes.data.schema import Column, Schema
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline.runner import open_run
from tfpacbayes.pipeline.stages import example_gen
from tfpacbayes.readers.sources import read_data

VISITS = "Patient,age,site,label\n7,50,1,a\n7.0,51,,b\n 8 ,60,NA,a\np9,70,2,b\n"
X, Y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        if isinstance(content, dict):
            np.savez(tmp_path / "data.npz", **content)
            return read_data(tmp_path / "data.npz", **options)
        (tmp_path / "data.csv").write_text(content)
        return read_data(tmp_path / "data.csv", **options)

    return read


def names(source):
    return [column.name for column in source.columns]


def test_the_group_is_text_and_no_feature_while_slices_stay(read):
    source = read(VISITS, group="patient", slices=["site"])
    assert (source.group_column, names(source)) == ("Patient", ["age", "site"])
    assert source.train.groups.tolist() == ["7", "7", "8", "p9"]
    assert source.train.slices["site"].tolist() == ["1", "missing", "missing", "2"]
    assert names(read(VISITS, group="patient", slices="site", ignore="site")) == ["age"]


def test_a_dataframe_spells_groups_as_a_file_does_and_keeps_long_ones_apart():
    frame = pd.DataFrame({"g": [7.0, 7, 8, 9], "id": 2**60 + np.arange(4), "v": X[:, 0], "y": Y})
    assert read_data(frame, group="g").train.groups.tolist() == ["7", "7", "8", "9"]
    assert len(set(read_data(frame, group="id").train.groups)) == 4
    frame["g"] = ["a" * 500 + end for end in "aabc"]
    groups = read_data(frame, group="g").train.groups
    assert (len(set(groups)), groups[0] == groups[1], groups.itemsize < 400) == (3, True, True)


def test_skipped_rows_take_their_groups_with_them(read):
    source = read(VISITS.replace("7.0,51,,b", ",51,,"), group="patient", skip_unlabelled=True)
    assert source.train.groups.tolist() == ["7", "8", "p9"]
    arrays = {"x": X, "y": [0, np.nan, 0, 1], "who": [1, np.nan, 2, 3], "site": list("nnse")}
    source = read(arrays, group="who", slices=["site"], skip_unlabelled=True)
    assert source.train.groups.tolist() == ["1", "2", "3"]
    assert source.train.slices["site"].tolist() == ["n", "s", "e"]
    assert (source.train.x.shape, source.inputs) == ((3, 2), None)


def test_with_a_schema_the_label_is_what_the_group_and_the_slices_leave(read):
    schema = Schema(columns=(Column("age", False),), class_names=("b", "a"))
    source = read(VISITS.replace("label", "sick"), group="patient", slices="site", schema=schema)
    assert (source.train.y.tolist(), len(source.train.groups)) == ([1, 0, 1, 0], 4)
    assert read(VISITS, group="age", schema=schema).train.x[:, 0].tolist() == [50, 51, 60, 70]


def test_groups_in_both_splits_are_pointed_out(read):
    arrays = {"x": X, "y": Y, "who": list("aabb"), "x_test": X, "y_test": Y}
    source = read({**arrays, "who_test": list("ccdd")}, group="who")
    assert (source.test.groups.tolist(), source.warnings) == (list("ccdd"), ())
    assert (
        "also in the training"
        in read({**arrays, "who_test": list("bcdd")}, group="who").warnings[0]
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (VISITS.replace("p9", "?"), {"group": "patient"}, "missing group, '\\?', in row 5"),
        (VISITS, {"group": "patint"}, "for --group.*Did you mean 'Patient'"),
        (VISITS, {"slices": ["sight"]}, "no column 'sight', for --slices"),
        (VISITS, {"group": "label", "label": "label"}, "is the label, so --group"),
        (VISITS, {"group": "label"}, "is the label, so --group"),
        ({"x": X, "y": Y}, {"group": "y"}, "is the label, so --group"),
        ({"x": X, "y": Y, "g": X}, {"group": "g"}, "one number or name for each"),
        ({"x": X, "y": Y, "g": Y, "x_test": X, "y_test": Y}, {"group": "g"}, "'g_test'"),
        ("v,y\n1,2\n2,\n", {"regression": True}, "missing label in row 3"),
        ("v,y\n1,2\n2,high\n", {"regression": True}, "'high' in row 3.*leave out that flag"),
        ("v,y\n1,2\n2,1e50\n", {"regression": True}, "beyond float32"),
        ("v,y\n1,2\n2,2\n", {"regression": True}, "only the value 2"),
        ({"x": X, "y": [1, 2, np.inf, 3]}, {"regression": True}, "beyond float32 in row 2"),
        ({"x": X, "y": X}, {"regression": True}, "one number"),
        ({"x": X, "y": X[:, 0] / 7}, {}, "pass --regression"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


@pytest.mark.parametrize("option", [{"group": "g"}, {"slices": ["s"]}, {"regression": True}])
def test_a_source_without_columns_refuses(option):
    with pytest.raises(DataError, match=f"--{next(iter(option))} needs a column"):
        read_data("digits", **option)


def test_a_numeric_label_is_read_as_any_column_of_numbers(read):
    content = "v;y\n0,5;1.200 €\n1;\n2;3 €\n3;-4 €\n"
    source = read(content, regression=True, skip_unlabelled=True)
    assert (source.train.y.tolist(), source.train.y.dtype) == ([1200, 3, -4], np.float64)
    assert (source.classes, source.class_names, names(source)) == (0, None, ["v"])
    source = read({"x": X, "y": [[1.5], [np.nan], [3], [4]]}, regression=True, skip_unlabelled=True)
    assert (source.train.y.tolist(), source.train.x[:, 0].tolist()) == ([1.5, 3, 4], [0, 4, 6])


def test_many_numeric_classes_suggest_regression():
    rings = np.arange(300) % 25
    frame = pd.DataFrame({"twice": -2.5 * rings, "other": np.arange(300) % 23 / 2, "y": rings})
    assert "pass --regression" in read_data(frame).warnings[0]
    assert read_data(frame, regression=True).warnings == ()


def test_the_pipeline_stores_groups_and_slices_and_its_digests_depend_on_them(tmp_path):
    frame = pd.DataFrame({"g": list("aabc"), "s": list("xyxy"), "v": X[:, 0], "y": X[:, 1] / 2})
    options = {"group": "g", "slices": ["s"], "ignore": ["s"], "regression": True}
    frames = (frame, frame.assign(g=list("abbc")), frame.assign(s=list("xxxy")))
    located = [example_gen.locate(one, options) for one in frames]
    assert len({data.digests["train"] for data in located}) == 3
    with open_run(tmp_path, code="", announce=print) as runner:
        source = example_gen.store_split(runner, located[0], "train").source()
    assert (source.group_column, source.train.groups.tolist()) == ("g", list("aabc"))
    assert (source.train.slices["s"].tolist(), source.classes) == (list("xyxy"), 0)
