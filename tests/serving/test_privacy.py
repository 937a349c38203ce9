"""Plants canaries in the data, and searches everything that an export stores for them."""

import base64
import json
import re

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras
from scipy.spatial.distance import cdist
from tensorflow.core.protobuf import saved_model_pb2

import tfpacbayes as pb
from learners.tasks import problem_of
from tfpacbayes.data import text_rows
from tfpacbayes.data.anonymity import pool_values
from tfpacbayes.data.categories import category_codes
from tfpacbayes.data.schema import MISSING
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.layers.ngrams import count
from tfpacbayes.learners.tables.blend import Blend
from tfpacbayes.learners.tables.kernel_statistics import draw_centres
from tfpacbayes.serving.reference import Spread, Watched
from tfpacbayes.training.priors.data_free_prior import convert_with_scaling

ROWS = 600
WORDS = ["we", "ordered", "it", "last", "week", "and", "the", "parcel", "came", "today"]


def planted():
    """The table, and its rare categories and rare words."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(ROWS, 3))
    frame = pd.DataFrame(1e5 + 1e4 * z, columns=["income", "debt", "savings"])
    frame["account"] = [f"GB{number}" for number in rng.integers(10**8, 10**9, ROWS)]
    frame["name"] = rng.choice(["Smith", "Jones", "Patel"], ROWS).astype(object)
    frame.loc[:159, "name"] = np.repeat([f"Quillfeather{i}" for i in range(40)], 4)
    words = ["".join(rng.choice(list("bfgjqvxz"), 12)) for _ in range(40)]
    frame["note"] = [" ".join(rng.choice(WORDS, 8)) for _ in range(ROWS)]
    is_glad = rng.random(ROWS) < 0.5
    frame["note"] += np.where(is_glad, " superb", " dreadful")
    frame.loc[160:239, "note"] += np.repeat([f" {word}" for word in words], 2)
    for i, column in enumerate(["income", "debt", "savings"]):
        frame.loc[240 + 4 * i : 243 + 4 * i, column] = rng.uniform(1e12, 2e12, 4)
    frame["label"] = np.sin(2 * z[:, 0]) + z[:, 1] * z[:, 2] + is_glad - 0.5
    rare = [*frame["account"], *frame["name"][:160]]
    return frame.sample(frac=1, random_state=0), rare, words


def stored_numbers(folder):
    """Those of the variables, the graph's constants, and the JSON files with their spellings."""
    checkpoint = tf.train.load_checkpoint(str(folder / "variables/variables"))
    found = list(map(checkpoint.get_tensor, checkpoint.get_variable_to_shape_map()))
    graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    for function in graph.meta_graphs[0].graph_def.library.function:
        constants = [node.attr["value"].tensor for node in function.node_def if node.op == "Const"]
        found += map(tf.make_ndarray, constants)
    for path in (folder / "assets.extra").glob("*.json"):
        json.loads(path.read_text(), parse_float=lambda text: found.append(float(text)))
        for packed in re.findall(r'"spellings": "(.*)"', path.read_text()):
            found.append(np.frombuffer(base64.b64decode(packed), "<f4"))
    floats = [np.ravel(each) for each in found if np.asarray(each).dtype.kind == "f"]
    return np.concatenate(floats).astype(np.float32)


def ngrams(texts):
    return count(text_rows.encode(list(texts))).codes.numpy()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_training")
@pytest.mark.parametrize("method", ["holdout", "learned", "data-free", "spike-and-slab"])
def test_no_canary_is_in_an_export(method, tmp_path, monkeypatch):
    monkeypatch.setattr("tfpacbayes.pipeline.methods.data_free._MOST_EPOCHS", 1)
    monkeypatch.setattr("tfpacbayes.pipeline.methods.small_networks._TEXT_AXES", (16, 16))
    frame, rare, words = planted()
    if method != "learned":
        frame["label"] = frame["label"] > 0
    options = {"use": ["account"], "slices": ["name"], "regression": method == "learned"}
    export = pb.pipeline.run(frame, method=method, independent=True, out=tmp_path, **options).export

    content = b"".join(path.read_bytes() for path in export.rglob("*") if path.is_file())
    assert b"Smith" in content
    assert not [text for text in (*rare, *words) if text.encode() in content]
    numbers = stored_numbers(export)
    assert np.isin(category_codes([b"Smith"]), numbers).all()
    codes = category_codes([text.encode() for text in rare]).numpy()
    assert not np.isin(codes[codes > 1e5], numbers).any()  # A small one may number a tree's node.
    assert np.isin(ngrams(["parcel"]), numbers).all()
    codes, texts = np.unique(ngrams(frame["note"]), return_counts=True)
    assert not np.isin(codes[texts < 3], numbers).any()
    # A mean of five values may be a sixth by chance. Thresholds and medians would be many.
    assert np.isin(frame[["income", "debt", "savings"]].astype(np.float32), numbers).sum() < 5
    assert not np.any((np.abs(numbers) > 1e8) & (np.abs(numbers) < 1e15))


@pytest.mark.parametrize("rows", [12, 60, 400])
def test_no_centre_is_near_a_row_of_its_own(rows):
    """Not even that of an outlier, of a class of one row, or of a row with many copies."""
    rng = np.random.default_rng(0)
    x, classes = rng.normal(size=(rows, 30)).astype(np.float32), np.arange(rows) % 2
    x[0], classes[1] = 50 * x[0], 2
    copied = np.append(np.arange(rows), np.full(50, 2))
    centres = draw_centres(x[copied], classes[copied], copied, 3 * rows, rng)
    assert len(centres) == 3 * rows
    between_rows = np.sort(cdist(x, x), axis=1)[:, 1]
    assert np.all(cdist(x, centres).min(axis=1) > 0.4 * between_rows)
    assert np.abs(centres).max() < 7


def test_pooled_values_are_shared_or_means_and_ignore_the_extremes():
    values = np.r_[np.zeros(5), 2.0 ** np.arange(30), MISSING]
    found = pool_values(values)
    assert found[:5].tolist() == [0] * 5
    assert found[20] == values[18:23].mean()
    assert np.nanmax(found) == values[26:31].mean()
    assert np.isnan(found[-1])
    assert np.isnan(pool_values(np.r_[1, 2, 3, 4, np.full(20, MISSING)])).all()
    # Ten extremes of one person are one extreme.
    assert np.nanmax(pool_values(values, np.minimum(np.arange(36), 25))) == values[17:22].mean()


@pytest.mark.parametrize("people", [5, 12, 40])
def test_values_are_pooled_across_people_whose_rows_lie_close_together(people):
    """Each person's are near a power of 2, so the bits of a sum tell whose values are in it."""
    owners = np.repeat(np.random.default_rng(0).permutation(people), 30)
    values = 2.0**owners * (1 + 1e-9 * np.arange(len(owners)))
    averaged = 5 if people == 40 else 3
    sums = averaged * pool_values(values, owners)
    leading = np.round(sums / 2 ** np.floor(np.log2(sums) - averaged + 1)).astype(int)
    assert set(leading) == {2**averaged - 1}


@pytest.mark.parametrize("people", [3, 41])
def test_a_label_that_one_person_repeats_is_not_shared(people):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(people), 7)
    x, y = rng.normal(size=(len(groups), 2)), np.float32(rng.lognormal(10, 1, people))[groups]
    problem = problem_of(np.float32(x), y, 0, groups)
    value = problem.finish(problem.features.inputs, Blend(np.ones(2), np.zeros(1)))
    assert not np.isclose(value.node.layer.offset, y, rtol=1e-5).any()


@pytest.mark.parametrize("kind", [pb.Columns, TfKerasColumns])
def test_a_category_needs_five_people(kind):
    def known(rows, groups=None):
        layer = kind([("code", True), ("size", False)])
        layer.build((None, 2))
        layer.adapt(np.float32(rows), groups)
        return {code for code in layer.vocabulary.numpy()[0] if code % 1 == 0}

    rows = np.column_stack([np.repeat([1, 2, 3], [20, 5, 4]), np.arange(29)])
    assert known(rows) == {1, 2}
    assert known([*rows, *[rows[-1]] * 9]) == {1, 2}
    assert known(rows, np.arange(29) // 2) == {1}
    assert known(rows * [1, 0]) == {1, 2}  # Here equal rows are no copies.


@pytest.mark.slow
def test_the_axes_of_few_wide_rows_do_not_span_them():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 200)).astype(np.float32), np.arange(100) % 2
    x[::25] *= 30
    layers = [tf_keras.layers.Dense(201, name="axes"), tf_keras.layers.Dense(2)]
    net = tf_keras.Sequential([tf_keras.Input((200,)), *layers])
    options = {"prior": pb.Gaussian(), "covariance": "full", "principal_axes": "axes"}
    model = convert_with_scaling(net, x, y, **options)
    model.compile("adam", pb.PacBayesLoss())
    model.fit(x, y, verbose=0)
    first, last = model.get_layer("axes"), model.layers[-1]
    for rows, axes in ((x, first.kernel[:, :200]), (first(x), last.kernel_basis)):
        cosines = 1 - cdist(rows, np.transpose(axes), "cosine")
        assert np.abs(cosines).max() < 0.8
        # A row of the sample has a part along the axes at either end, as any other row has.
        assert np.sum(cosines[:, :50] ** 2, axis=1).min() > 0.01
        assert np.sum(cosines[:, -50:] ** 2, axis=1).min() > 0.01


@pytest.mark.slow
def test_a_long_tail_is_neither_stored_nor_novel_and_a_rare_slice_has_no_name(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"amount": rng.lognormal(0, 2, 1000), "height": rng.normal(170, 9, 1000)})
    frame["seldom"] = np.where(np.arange(1000) < 3, 77.0, 0)
    labels, town = rng.integers(2, size=1000), ["Zennor"] * 4 + ["Leeds"] * 996
    net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    certificate = pb.certify_holdout(net, frame, labels, measures=[pb.Slices(town=town)])
    common, rare = certificate.guarantees
    assert (common.of, common.count, rare.count, rare.bound) == ("town=Leeds", 996, 0, 1)
    assert "Zennor" not in certificate.to_json()
    pb.export(net, certificate, tmp_path, source=pb.read_data(frame.assign(label=labels)))
    assert pb.verify(tmp_path, frame, labels, slices={"town": town}) == certificate

    ranges = json.loads((tmp_path / "assets.extra/model.json").read_text())["inputs"]["ranges"]
    ordered = np.sort(frame, axis=0)
    assert np.all((ordered[4] <= ranges["lowest"]) & (ranges["highest"] <= ordered[-5]))
    assert not pb.predict(tmp_path, frame, details=True).out_of_range.any()
    in_metres = frame.assign(height=frame["height"] / 100)
    assert pb.predict(tmp_path, in_metres, details=True).out_of_range.all()


def test_no_edge_of_a_reference_lies_within_one_group():
    """Each person's rows lie close together, so that five neighbouring values are all theirs."""
    people = np.repeat(np.arange(40), 30)
    own = 100.0 * np.arange(40) ** 2
    values = own[people] + np.random.default_rng(0).uniform(-1, 1, len(people))
    edges = Spread.of(Watched(values), people, people).edges
    assert len(edges) >= 5
    assert np.abs(np.subtract.outer(edges, own)).min() > 10
