import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, dataset, mlp
from tfpacbayes.training.fit.data_summary import summarise

X, Y = blobs()


def surveyed(x, y=None, groups=None, **options):
    return summarise({"x": x, "y": y, **options}, (4,), 3, groups)


def test_only_a_plain_finite_dataset_is_sketched():
    plain = dataset(X, Y).batch(100)
    assert surveyed(plain.shuffle(3)).sketch == surveyed(X, Y).sketch
    flipped = plain.concatenate(plain.map(lambda x, y: (-x, y)))
    noisy = plain.map(lambda x, y: (x + tf.random.normal([4]), y))
    for stream in (flipped, noisy, plain.repeat()):
        assert surveyed(stream).sketch is None


def test_n_counts_the_groups_that_are_trained_on():
    groups = np.arange(300, dtype=np.uint64) // 10
    assert surveyed(X, Y, groups, validation_split=0.2).units == 24
    assert surveyed(dataset(X, Y), groups=groups).units == 30
    with pytest.raises(pb.CertificationError, match="300 examples, but 299 values"):
        surveyed(X, Y, groups[1:])


@pytest.mark.slow
def test_certifying_cleaned_rows_is_refused_also_after_saving(tmp_path):
    model = pb.convert(mlp())
    model.compile("adam", pb.PacBayesLoss())
    model.fit(X, Y, epochs=1, initial_epoch=1, verbose=0)  # It reads them, and takes no step.
    model.save(tmp_path / "model.keras")
    model = tf_keras.models.load_model(tmp_path / "model.keras", compile=False)
    kept = X.argmax(axis=1) == Y
    assert not certify(model, X, Y, draws=1, random_subset=True).declarations
    for function in (certify, pb.certify_draw):
        with pytest.raises(pb.CertificationError, match=f"300 examples, and only {kept.sum()} are"):
            function(model, X[kept], Y[kept])
    (declared,) = certify(model, X[::2], Y[::2], draws=1, random_subset=True).declarations
    assert "these 150 examples, fewer than the 300" in declared
    pb.export(model, certify(model, X, Y, draws=1), tmp_path / "export")
    loaded, _ = pb.load(tmp_path / "export")
    assert certify(loaded, X, Y, draws=1).sample_size == 300
    with pytest.raises(pb.CertificationError, match="random_subset=True"):
        certify(loaded, X[kept], Y[kept])
