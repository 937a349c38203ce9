"""A run on a table with free text, which needs no download."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfpacbayes as pb

pytestmark = pytest.mark.slow
WORDS = ["we", "ordered", "it", "last", "week", "and", "the", "parcel", "came", "today", "café"]


def reviews(size, seed):
    """One word gives the label, which is wrong for a tenth of the rows."""
    rng = np.random.default_rng(seed)
    is_glad = rng.random(size) < 0.5
    texts = [
        " ".join(rng.permutation([*rng.choice(WORDS, 8), "superb" if glad else "dreadful"]))
        for glad in is_glad
    ]
    label = np.where(is_glad ^ (rng.random(size) < 0.1), "good", "bad")
    return pd.DataFrame({"review": texts, "price": rng.random(size).round(2), "label": label})


def test_every_method_learns_from_the_text_and_the_export_takes_strings(tmp_path, brief_training):
    table, new = reviews(1200, seed=0), reviews(2000, seed=1)
    result = pb.pipeline.run(table, method="all", out=tmp_path)
    bounds = [each.error_bound for each in result.certificates.values()]
    assert len(bounds) == 4
    assert 0.1 < min(bounds) < 0.18
    assert max(bounds) < 0.45
    assert any("--encoder" in warning for warning in result.warnings)

    serve = tf.saved_model.load(str(result.export)).signatures["serving_default"]
    served = serve(review=tf.constant(new.review), price=tf.constant(new.price, tf.float32))
    labels = served["label"].numpy().astype(str)
    assert np.mean(labels != new.label) < result.certificate.error_bound
    assert list(pb.predict(result.export, new.drop(columns="label"))) == list(labels)
    as_bytes = new.drop(columns="label").assign(review=new.review.str.encode("utf-8"))
    assert list(pb.predict(result.export, as_bytes)) == list(labels)
    assert pb.verify(result.export, table.drop(columns="label"), table.label) == result.certificate

    loaded, _ = pb.load(result.export)
    again = pb.certify_holdout(loaded, new.drop(columns="label"), new.label)
    assert again.empirical_error == np.mean(labels != new.label)
    pb.export(loaded, again, tmp_path / "again")
    assert list(pb.predict(tmp_path / "again", new.drop(columns="label"))) == list(labels)
