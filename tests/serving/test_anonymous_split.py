"""Nothing in an export confirms one row or group, yet the whole data finds its split again."""

import base64
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tf_keras
from sklearn.datasets import load_digits

import tfpacbayes as pb
from helpers import blobs, certify, dataset, fit, learn_prior, mlp
from tfpacbayes.certification.counted_examples import count_examples
from tfpacbayes.certification.holdout.certify_holdout import certify_centre
from tfpacbayes.certification.holdout.overlap import refuse_seen
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Sample, fingerprints
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.split import Mask, PriorSplit

X, Y = blobs()
GROUPS = np.array([f"patient {row % 40}" for row in range(len(Y))])
ORDER = np.random.default_rng(0).permutation(len(Y))
RELEASED = Path(__file__).parent / "format_1" / "learned_prior"


def confirmed(export, x, y, groups=()):
    """How many of the rows and groups have their hash in some file, raw or as text."""
    rows = [row.tobytes() for row in np.column_stack([x, y]).astype("<f4")]
    stored = b"".join(path.read_bytes() for path in export.rglob("*") if path.is_file())
    for text in re.findall(rb'"([A-Za-z0-9+/]{12,})=*"', stored):
        stored += base64.b64decode(text[: len(text) // 4 * 4])
    hashes = [hashlib.sha256(item).digest()[:8] for item in {*rows, *map(str.encode, groups)}]
    forms = ((h, h.hex().encode(), b"%d" % int.from_bytes(h, "little")) for h in hashes)
    return sum(any(form in stored for form in each) for each in forms)


def count(split, x, y, groups=None, slices=None, natural_duplicates=False):
    sample = Sample(x, y, input_shape=(4,), classes=3, groups=groups)
    sample.slices = slices or {}
    return count_examples(sample, split, natural_duplicates=natural_duplicates)


def through_json(split):
    return PriorSplit.from_config(json.loads(json.dumps(split.anonymous().to_full_config())))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("natural_duplicates", [False, True])
def test_the_whole_sample_gives_the_same_count_in_any_order(grouped, natural_duplicates):
    rows = np.r_[:290, :10]  # Ten copies, some of them across the split.
    x, y, ids = X[rows], Y[rows], group_ids(GROUPS) if grouped else None
    for_prior = np.arange(300) % 40 < 13
    split = PriorSplit.of(fingerprints(x, y), for_prior, natural_duplicates, ids)
    slices = {"side": np.where(ORDER % 2, "a", "b")}
    expected = count(split, x, y, ids, slices)
    shuffled = {"side": slices["side"][ORDER]}
    found = count(
        through_json(split), x[ORDER], y[ORDER], ids[ORDER] if grouped else None, shuffled
    )

    assert sorted(found.left_out) == sorted(fingerprints(x, y)[for_prior])
    assert len(found.training_prints) == (0 if natural_duplicates else 7)
    assert (found.size, found.training_copies, found.digest) == (
        expected.size,
        expected.training_copies,
        expected.digest,
    )
    counted = [
        sorted(zip(c.measured, c.sample.slices["side"][c.kept], strict=True))
        for c in (found, expected)
    ]
    assert counted[0] == counted[1]


def test_the_rest_alone_is_taken_only_if_nothing_is_a_training_copy():
    for_prior = np.arange(300) < 100
    split = through_json(PriorSplit.of(fingerprints(X, Y), for_prior, False))
    assert count(split, X[100:], Y[100:]).size == 200

    x, y = X[np.r_[:299, 0]], Y[np.r_[:299, 0]]
    split = through_json(PriorSplit.of(fingerprints(x, y), for_prior, False))
    assert count(split, x, y).training_copies == 1
    with pytest.raises(pb.CertificationError, match=r"does not say which\. Pass exactly the 300"):
        count(split, x[100:], y[100:])


@pytest.mark.parametrize("row", [0, 299])
def test_other_data_is_refused_alike_whichever_side_differs(row):
    split = through_json(PriorSplit.of(fingerprints(X, Y), np.arange(300) < 100, False))
    with pytest.raises(pb.CertificationError, match="not the data that learn_prior split"):
        count(split, X, np.where(np.arange(300) == row, (Y + 1) % 3, Y))


def test_a_hold_out_knows_what_an_exported_split_cannot_check():
    split = through_json(PriorSplit.of(fingerprints(X, Y), np.arange(300) < 100, False))
    with pytest.raises(pb.CertificationError, match="100 of these examples overlap"):
        refuse_seen(count(None, X, Y), split, None, has_training_data=False)
    some = count(None, X[:50], Y[:50])
    assert refuse_seen(some, split, None, has_training_data=False) == "training_data="
    assert not refuse_seen(some, split, None, has_training_data=True)


@pytest.mark.slow
def test_a_loaded_model_is_refused_on_rows_that_it_has_memorised(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 200)).astype(np.float32), rng.integers(2, size=600)
    net = tf_keras.Sequential([tf_keras.Input((200,)), tf_keras.layers.Dense(2)])
    model = learn_prior(net, x[:400], y[:400], epochs=10)
    pb.export(model, certify_centre(model, x[:400], y[:400], delta=0.05), tmp_path / "export")
    loaded, _ = pb.load(tmp_path / "export")
    assert pb.certify_holdout(loaded, x[400:], y[400:]).error_bound > 0.5
    with pytest.raises(pb.CertificationError, match="Pass training_data="):
        pb.certify_holdout(loaded, x[:399], y[:399])
    declared = pb.certify_holdout(loaded, x[:399], y[:399], fitted_elsewhere=True)
    assert "fitted on none of these" in declared.declarations[0]


def test_a_bit_says_nothing_of_the_fingerprints_near_its_place():
    prints = np.sort(np.random.default_rng(0).integers(2**64, size=8000, dtype=np.uint64))
    mask = Mask.of(prints, np.arange(8000) < 4000, None)
    bits = np.unpackbits(np.frombuffer(base64.b64decode(mask.bits), np.uint8))
    assert bits.reshape(2, -1).mean(axis=1) == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
def test_an_export_confirms_nothing_and_goes_on_working(groups, tmp_path):
    model = learn_prior(mlp(), X, Y, groups=groups)
    certificate = certify(model, X, Y, groups=groups)
    pb.export(model, certificate, tmp_path / "a")
    assert confirmed(tmp_path / "a", X, Y, GROUPS) == 0
    shuffled = {"groups": None if groups is None else groups[ORDER]}
    assert pb.verify(tmp_path / "a", dataset(X[ORDER], Y[ORDER]), **shuffled) == certificate

    pb.load(tmp_path / "a")[0].save(tmp_path / "loaded.keras")
    loaded = tf_keras.models.load_model(tmp_path / "loaded.keras")
    fit(loaded, X, Y, groups=groups, epochs=1, rate=1e-3)
    again = certify(loaded, X, Y, groups=groups)
    assert (again.sample_size, again.hashes.data) == (
        certificate.sample_size,
        certificate.hashes.data,
    )
    pb.export(loaded, again, tmp_path / "b")
    assert confirmed(tmp_path / "b", X, Y, GROUPS) == 0
    assert pb.verify(tmp_path / "b", X[ORDER], Y[ORDER], **shuffled) == again


@pytest.mark.slow
def test_a_damaged_mask_is_noticed_without_the_data(exported):
    file = exported / "assets.extra/model.json"
    record = json.loads(file.read_text())
    assert record["format_version"] == 4
    record["provenance"]["split"]["mask"]["disjoint"] ^= True
    file.write_text(json.dumps(record))
    with pytest.raises(pb.CertificationError, match="its prior differs"):
        pb.verify(exported)


@pytest.mark.slow
def test_a_released_export_loses_its_fingerprints_when_it_is_exported_again(tmp_path):
    x, y = load_digits(return_X_y=True)
    model, certificate = pb.load(RELEASED)
    assert confirmed(RELEASED, x, y) > 800
    with pytest.warns(UserWarning, match="can be verified only without data"):
        pb.export(model, certificate, tmp_path / "bare")
    assert pb.verify(tmp_path / "bare") == certificate
    with pytest.raises(pb.CertificationError, match="export that again with source="):
        pb.verify(tmp_path / "bare", x, y)

    source = Source("digits", Examples(x, y), None, 10, None, None)
    pb.export(model, certificate, tmp_path / "with_source", source=source)
    model = pb.load(RELEASED)[0]
    pb.export(model, certify(model, x, y), tmp_path / "certified")
    for name in ("with_source", "certified"):
        assert pb.verify(tmp_path / name, x[::-1], y[::-1]).sample_size == certificate.sample_size
    assert not any(confirmed(export, x, y) for export in tmp_path.iterdir())
