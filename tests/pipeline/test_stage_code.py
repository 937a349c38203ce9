import pytest

from tfpacbayes.pipeline import stage_code

STAGES = ("ExampleGen", "Validator", "Tuner", "Trainer", "Certifier", "Tester", "Reporter")
SOURCES = stage_code.source_digests()


def test_a_certificate_depends_on_all_that_makes_checks_or_serves_it():
    packages = ("bounds", "certification", "data", "graph", "layers", "serving", "training")
    paths = [path for path in SOURCES if path.startswith(packages)]
    assert len(paths) > 100
    assert all(stage_code.depends_on("Certifier", path) for path in [*paths, "__init__.py"])


@pytest.mark.parametrize(
    ("path", "trains", "searches"),
    [
        ("training/learners/tables/kernel.py", True, True),
        ("data/design_data.json", True, True),
        ("data/split.py", True, True),
        ("certification/certify.py", False, True),
        ("diagnostics/diagnosis.py", False, True),
        ("pipeline/exporting.py", False, False),
        ("serving/verify.py", False, False),
    ],
)
def test_what_an_edit_trains_again(path, trains, searches, monkeypatch):
    assert path in SOURCES
    _, before = stage_code.code_digests()
    monkeypatch.setattr(stage_code, "source_digests", lambda: {**SOURCES, path: "edited"})
    _, after = stage_code.code_digests()
    changed = [before[stage] != after[stage] for stage in ("Trainer", "Tuner", "Certifier")]
    assert changed == [trains, searches, True]


def test_every_stage_depends_on_a_file_that_nobody_has_listed():
    assert all(stage_code.depends_on(stage, "new/file.py") for stage in STAGES)
