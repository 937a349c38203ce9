"""The methods of `run`: what each bound pays for, and what the default's export can do."""

import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats

import tfpacbayes as pb
from helpers import blobs, with_evidence
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.data.sample import fingerprints
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.pipeline.methods.learned import LearnedRecipe
from tfpacbayes.pipeline.methods.recipe import Job
from tfpacbayes.pipeline.stages.evaluator import judge
from tfpacbayes.report.summary import summary

pytestmark = pytest.mark.slow

X, Y = blobs(400)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.where(X[:, 3] > 0, "up", "down"))
LABELS = np.array(["ant", "bee", "cat"])[Y]
TABLE = FRAME.assign(label=LABELS)


def clopper_pearson(certificate, delta):
    mistakes = round(certificate.empirical_error * certificate.sample_size)
    return stats.beta.ppf(1 - delta, mistakes + 1, certificate.sample_size - mistakes)


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    unlabelled = FRAME[:3].assign(label=None)
    table = pd.concat([TABLE, unlabelled])
    return pb.pipeline.run(table, skip_unlabelled=True, out=tmp_path_factory.mktemp("best") / "out")


def test_the_default_shares_delta_and_exports_the_tighter(best):
    holdout, learned = best.certificates.values()
    assert (best.method, best.certificate) == ("holdout", holdout)
    assert holdout.error_bound == pytest.approx(clopper_pearson(holdout, 0.05 * 0.8 * 0.9 * 0.98))
    alone = dataclasses.replace(learned, delta=0.004, delta_share=1.0)
    assert holdout.error_bound < learned.error_bound == pytest.approx(alone.error_bound)
    assert (holdout.delta, holdout.selection_nats, learned.selection_nats) == (0.05, 0, 0)
    assert holdout.hashes.prior == learned.hashes.prior
    for text in (summary(best, best.reason, evidence=True), best.report.read_text("utf-8")):
        assert "hold together" in text
        assert percent_up(learned.error_bound) in text
        assert "3 without one were skipped" in " ".join(text.split())
    assert pb.verify(best.pushed, FRAME, LABELS) == holdout


def test_the_loaded_model_predicts_what_was_certified_until_it_is_trained(best, tmp_path):
    saved_model = tf.saved_model.load(best.pushed)
    inputs = {name: tf.constant(FRAME[name].tolist()) for name in FRAME}
    served = saved_model.signatures["serving_default"](**inputs)["probabilities"]
    for name, more in (("mean", {}), ("seeded", {"seed": tf.constant([1, 2])})):
        other = saved_model.signatures[name](**inputs, **more)["probabilities"]
        np.testing.assert_allclose(other, served, atol=1e-6)

    model, certificate = pb.load(best.pushed)
    assert (certificate.kl, certificate.votes, certificate.draw_seed) == (0, 1, None)
    assert 0 < certificate.holdout_bound <= certificate.error_bound
    model.save(tmp_path / "copy.keras")
    for same in (model, tf_keras.models.load_model(tmp_path / "copy.keras")):
        logits = same.predict(FRAME, verbose=0)
        np.testing.assert_allclose(tf.nn.softmax(logits), served, atol=1e-5)
    with pytest.raises(pb.CertificationError, match="overlap with the training data"):
        pb.certify_holdout(model, FRAME, LABELS)

    model.fit(FRAME, LABELS, verbose=0)
    assert not np.array_equal(*(model.predict(FRAME, verbose=0) for _ in range(2)))
    assert pb.certify(model, FRAME, LABELS, draws=1).sample_size == certificate.sample_size


@pytest.mark.usefixtures("brief_training")
def test_the_counted_examples_have_no_say_in_the_network(tmp_path):
    def prior_of(x, y):
        source = Source("blobs", Examples(x, y), None, 3, None, None)
        options = {"is_trial": False, "natural_duplicates": False, "seed": 0, "verbose": 0}
        model = LearnedRecipe().build(None, Job(source=source, folder=tmp_path, **options))
        return model.provenance.digest, np.isin(
            fingerprints(x, y), model.provenance.split.fingerprints
        )

    digest, seen = prior_of(X, Y)
    changed, seen_again = prior_of(np.where(seen[:, None], X, 9 * X), np.where(seen, Y, 0))
    assert (changed, list(seen_again)) == (digest, list(seen))
    assert 50 < seen.sum() < 350


def test_another_run_on_the_same_rows_gets_less_of_delta_and_the_first_keeps_its_own(
    best, tmp_path
):
    out = shutil.copytree(best.report.parent, tmp_path / "out")
    other = pb.pipeline.run(TABLE[::-1], method="holdout", ignore=["d"], seed=1, out=out)
    assert other.certificate.error_bound == pytest.approx(
        clopper_pearson(other.certificate, 0.05 * 0.1 * 0.98)
    )
    assert "attempt 2" in " ".join(other.certificate.assumptions)
    table = pd.concat([TABLE, FRAME[:3].assign(label=None)])
    assert pb.pipeline.run(table, skip_unlabelled=True, out=out).certificate == best.certificate


@pytest.mark.usefixtures("brief_training")
def test_all_four_methods_on_several_inputs(tmp_path):
    np.savez(tmp_path / "data.npz", left=X[:, :2], right=X[:, 2:], y=Y)
    result = pb.pipeline.run(tmp_path / "data.npz", method="all", out=tmp_path / "out")
    assert list(result.certificates) == ["holdout", "learned", "data-free", "spike-and-slab"]
    assert sum(found.spent_delta for found in result.certificates.values()) == pytest.approx(0.04)
    assert not any(found.vacuous for found in result.certificates.values())
    assert "Weights on the spike" in result.report.read_text("utf-8")
    assert pb.verify(result.pushed, {"left": X[:, :2], "right": X[:, 2:]}, Y) == result.certificate


@pytest.mark.parametrize("method", ["holdout", "learned"])
def test_a_missed_gate_says_what_would_meet_it(best, method):
    certificate = best.certificates[method]
    limit = (certificate.error_bound + certificate.empirical_error) / 2
    reason = judge(certificate, limit, Y).reason
    more = int(reason.split("About ")[1].split()[0].replace(",", ""))

    def bound_with(extra):
        size = round(certificate.sample_size * (1 + extra / 400))
        counts = {"sample_size": size}
        if not certificate.deterministic:
            counts["draws"] = size * (certificate.draws // certificate.sample_size)
        return with_evidence(certificate, **counts).error_bound

    assert bound_with(1.2 * more) < limit < bound_with(0.6 * more)
    hopeless = judge(certificate, certificate.empirical_error / 2, Y)
    assert "better model" in hopeless.reason
