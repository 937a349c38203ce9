import dataclasses
import errno
import html.parser
import json
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfpacbayes as pb
from helpers import blobs, with_evidence
from small_recipe import HOSTILE, SOURCE, Small
from tfpacbayes import storage
from tfpacbayes.bounds.planning import breakdown
from tfpacbayes.data.source import Examples
from tfpacbayes.digests import folder_digests

pytestmark = pytest.mark.slow


def run(out, source=SOURCE, **options):
    return pb.pipeline.run(source, **{"recipe": Small(), "out": out, "trials": 2, **options})


def lineage(out):
    return json.loads(max((out / "lineage").iterdir()).read_text())["stages"]


def ran(out):
    return [stage["stage"] for stage in lineage(out) if not stage["reused"]]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run(tmp_path_factory.mktemp("pipeline") / "out")


@pytest.fixture
def out(first, tmp_path):
    """A finished run, in another place."""
    return shutil.copytree(first.report.parent, tmp_path / "out")


def test_a_run_pushes_a_verified_model_that_pays_for_its_search(first):
    out = first.report.parent
    assert first.pushed == out / "serving" / "1"
    assert folder_digests(first.pushed) == folder_digests(out / "model")
    assert pb.verify(first.pushed, SOURCE.train.x, SOURCE.train.y) == first.certificate
    assert first.certificate.candidates == 7 * 2
    assert first.test_error == pytest.approx(first.certificate.empirical_error, abs=0.05)
    (logs,) = first.training.glob("posterior-*/logs/train")
    assert len(EventAccumulator(str(logs)).Reload().Tensors("epoch_bound_estimate")) == 3


def test_the_lineage_leads_from_the_pushed_version_back_to_the_data(first):
    stages = lineage(first.report.parent)
    made_by = {stage["output"]["digest"]: stage for stage in stages if "output" in stage}
    certifier = made_by[stages[-1]["export"]]
    parents = [made_by[artifact["digest"]]["stage"] for artifact in certifier["inputs"]]
    assert parents == ["ExampleGen", "Checker", "Tuner", "Trainer"]


def test_a_second_run_reuses_every_stage(first, out):
    assert run(out).certificate == first.certificate
    assert ran(out) == []
    assert [path.name for path in (out / "serving").iterdir()] == ["1"]


def test_an_upgrade_runs_every_stage_again_and_is_no_new_attempt(first, out, monkeypatch):
    monkeypatch.setattr("tfpacbayes.code_identity.package_digest", lambda: "upgraded")
    assert run(out).certificate == first.certificate
    assert first.certificate.delta_share == 0.8
    assert {"ExampleGen", "Tuner", "Trainer", "Certifier", "Reporter"} <= {*ran(out)}


def test_another_test_set_changes_no_model(out):
    run(out, dataclasses.replace(SOURCE, test=Examples(*blobs(50, 2))))
    assert ran(out) == ["Checker", "ExampleGen", "Tester", "Reporter"]


def test_the_gate_is_on_the_bound_and_leaves_the_served_model_alone(first, out):
    bound = first.certificate.error_bound
    assert run(out, max_error=bound).pushed
    assert ran(out) == ["Evaluator", "Reporter"]

    served = folder_digests(out / "model")
    other = {"trials": 0, "recipe": Small(epochs=2)}
    refused = run(out, **other, max_error=0.15)
    assert refused.test_error < 0.15
    assert (refused.pushed, ran(out)[:3]) == (None, ["Tuner", "Trainer", "Certifier"])
    assert "above the limit of 15%" in refused.reason
    assert refused.certificate.delta_share == 0.1  # The user's own recipe pays too.
    assert "Not pushed" in refused.report.read_text("utf-8")
    assert folder_digests(out / "model") == served
    assert not (out / "serving" / "2").exists()

    # Going back to an earlier model serves it again, under a new number.
    assert [run(out, **options).pushed.name for options in (other, {})] == ["2", "3"]
    assert folder_digests(out / "model") == served


def test_a_damaged_artifact_is_made_again_and_spares_what_follows(out):
    next(out.glob("artifacts/ExampleGen/*/x.npy")).write_bytes(b"")
    next(out.glob("artifacts/Evaluator/*/artifact.json")).write_text("{")
    run(out)
    assert ran(out) == ["ExampleGen", "Evaluator"]


def test_a_folder_from_a_later_release_is_refused(out):
    next(out.glob("artifacts/Trainer/*/artifact.json")).write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="Upgrade"):
        run(out)


def test_a_failed_push_serves_nothing_half_written_and_is_completed_later(out, monkeypatch):
    def copy_and_fail(source, destination, **_):
        shutil.copy(source / "saved_model.pb", destination)
        assert not list((out / "serving").iterdir())
        cause = OSError(errno.ENOSPC, "No space left on device")
        raise shutil.Error([(source, destination, str(cause))])

    for name in ("serving/1", "model"):
        shutil.rmtree(out / name)
    (out / "report.html").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copytree", copy_and_fail)
        with pytest.raises(OSError, match=r"Not pushed.*stopped: No space.*\nCheck the space"):
            run(out)
    assert not list((out / "serving").iterdir())
    assert not (out / "report.html").exists()
    assert pb.load(run(out).pushed)
    assert "Pushed" in (out / "report.html").read_text()


@pytest.mark.parametrize("suffix", [".html", ".json"])
def test_a_full_disk_between_the_stages_is_explained(out, monkeypatch, suffix):
    def write(path, content, write_file=storage.write_file):
        if path.suffix == suffix:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_file(path, content)

    monkeypatch.setattr(storage, "write_file", write)
    with pytest.raises(OSError, match=r"stopped: No space.*\nCheck the space"):
        run(out)
    assert (out / "report.html").exists() == (suffix != ".html")


def test_a_model_that_no_run_made_is_not_lost(out):
    shutil.rmtree(out / "serving")
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(out)
    assert run(out, overwrite=True).pushed
    (out / "model" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        run(out, overwrite=True)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (SOURCE.train.x, 0 * SOURCE.train.y, "only one class"),
        (SOURCE.train.x * float("inf"), SOURCE.train.y, "NaN or infinity"),
        (SOURCE.train.x.repeat(2, 0), SOURCE.train.y.repeat(2), "repeated"),
    ],
)
def test_bad_data_is_refused_before_training(x, y, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(tmp_path, dataclasses.replace(SOURCE, train=Examples(x, y)))
    assert ran(tmp_path) == ["Checker", "ExampleGen", "ExampleGen"]


def test_a_search_that_failed_throughout_is_not_remembered(tmp_path, monkeypatch):
    calls = []

    def fail(*_):
        calls.append(1)
        raise RuntimeError("a passing fault")

    monkeypatch.setattr("tfpacbayes.training.checkpoints.train_posterior", fail)
    for _ in range(2):
        with pytest.raises(pb.CertificationError, match="a passing fault"):
            run(tmp_path, trials=1)
    assert len(calls) == 2


def test_a_recipe_whose_changes_would_go_unnoticed_is_refused(tmp_path):
    with pytest.raises(TypeError, match="'epochs' is a ndarray"):
        run(tmp_path, recipe=Small(epochs=SOURCE.train.y))


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.texts, self.tags = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_is_self_contained_and_keeps_names_as_text(first):
    page = Page(first.report.read_text("utf-8"))
    assert {*HOSTILE, "Certificate for <b>blobs", *first.certificate.assumptions} <= {*page.texts}
    assert {f"{first.test_error:.2%}", "Monte Carlo", "hidden", "Score"} <= {*page.texts}
    assert "Weights on the spike" not in page.texts
    assert not {"script", "b", "link", "a"} & {tag for tag, _ in page.tags}
    assert not any("src" in attributes or "href" in attributes for _, attributes in page.tags)
    plots = [attributes["aria-label"] for _, attributes in page.tags if "aria-label" in attributes]
    of_training = {"The terms of the estimated bound", "The KL of each layer"}
    assert {*of_training, "Error against the share answered"} < {*plots}


@pytest.mark.parametrize("predictor", [{}, {"votes": 3}])
def test_the_parts_of_the_bound(first, predictor):
    certificate = with_evidence(first.certificate, **predictor)
    parts = breakdown(certificate)
    assert sum(parts.values()) == pytest.approx(certificate.error_bound)
    assert min(parts.values()) > 0
    assert breakdown(with_evidence(certificate, kl=0.0))["KL divergence"] == 0
    assert breakdown(with_evidence(certificate, selection_nats=0.0))["Selection"] == 0
