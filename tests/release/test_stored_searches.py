"""The searches that either release stored go on. If a test here fails, mend the code."""

import contextlib
import json

import pytest

import tfpacbayes as pb
from release import inputs, searches

pytestmark = pytest.mark.slow

NAMES = ["without_training", "with_training", "with_our_functions"]
each_release = pytest.mark.parametrize("release", ["format_1", "format_3"])


def stored(release, name, folder):
    return inputs.unpack(inputs.STORED.with_name(release) / "searches.tar.xz", folder) / name


@pytest.mark.parametrize(
    ("release", "name"),
    [*((r, name) for r in ("format_1", "format_3") for name in NAMES), ("format_3", "regression")],
)
def test_a_finished_search_opens_and_returns_its_certificate(release, name, tmp_path, monkeypatch):
    folder = stored(release, name, tmp_path)
    (path,) = folder.glob("trial_*/certificate.json")
    certificate = pb.Certificate.from_json(path.read_text())
    monkeypatch.setattr("tfpacbayes.training.checkpoints.train_posterior", pytest.fail)
    warns = pytest.warns(UserWarning, match="cannot be compared")

    with warns if name == "with_our_functions" else contextlib.nullcontext():
        _, first = searches.search(name, folder)
    tuner, second = searches.search(name, folder)

    assert first == second == certificate
    assert json.loads((folder / "search.json").read_text())["format_version"] == 2
    if name == "without_training":
        pb.export(tuner.get_best_models()[0], certificate, tmp_path / "model")


@each_release
@pytest.mark.parametrize("name", NAMES[:2])
def test_a_search_takes_a_declaration_and_more_trials(release, name, tmp_path):
    folder = stored(release, name, tmp_path)
    before = (folder / "trial_0/model.keras").read_bytes()

    tuner, certificate = searches.search(name, folder, max_trials=2, independent=True)

    assert [trial["failure"] for trial in tuner.results()] == [None, None]
    assert (folder / "trial_0/model.keras").read_bytes() == before
    assert certificate.independent


def other_code(hp):
    return searches.build(hp)


@each_release
@pytest.mark.parametrize(
    ("name", "changes", "difference"),
    [
        ("without_training", {"build": other_code}, "code"),
        ("without_training", {"training": lambda hp: {}}, "code"),
        ("with_training", {"training": lambda hp: searches.training(hp)}, "code"),
        ("with_our_functions", {"epochs": 3}, "training"),
        ("with_our_functions", {"data": inputs.short_points()}, "data"),
    ],
)
def test_a_real_change_is_still_refused(release, name, changes, difference, tmp_path):
    folder = stored(release, name, tmp_path)
    before = (folder / "search.json").read_bytes()

    with pytest.raises(pb.CertificationError, match=f"differs in its {difference}, so") as refusal:
        searches.search(name, folder, **changes)

    assert "overwrite" not in str(refusal.value)
    assert (folder / "search.json").read_bytes() == before
