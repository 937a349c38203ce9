import html

import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from benchmarks import independence_cases as cases
from tfpacbayes.pipeline import example_gen
from tfpacbayes.pipeline.checker import checked
from tfpacbayes.pipeline.runner import open_run
from tfpacbayes.pipeline.trained_model.stages import certify

PEOPLE = cases.people(np.random.default_rng(0), 40, 8, 6, 0.3)


def test_an_ignored_column_changes_the_checks_and_not_the_examples(tmp_path):
    def stages(frame):
        data, said = example_gen.locate(frame, {"ignore": ["who"]}), []
        with open_run(tmp_path, code="", announce=said.append) as runner:
            examples = example_gen.example_gen(runner, data)[0]
            return examples.digest, checked(runner, data).record["warnings"], said

    digest, (warning,), said = stages(PEOPLE)
    assert said[-2:] == ["Running Checker", f"Warning: {warning}"]
    assert stages(PEOPLE) == (digest, [warning], [])
    other_digest, (other,), _ = stages(PEOPLE.assign(who=0))
    assert (other_digest, "--group=who" in warning, "--group=who" in other) == (digest, True, False)


@pytest.mark.slow
def test_the_doubt_comes_before_the_bound_and_its_remedy_ends_it(tmp_path):
    net = tf_keras.Sequential([tf_keras.Input((6,)), tf_keras.layers.Dense(2)])
    net.set_weights([np.eye(6, 2, 1), np.zeros(2)])
    net.save(tmp_path / "net.keras")
    result = certify(tmp_path / "net.keras", PEOPLE, ignore=["who"], out=tmp_path / "rows")
    (doubt,) = result.doubts
    assert str(result).startswith(f"Warning: {doubt}\n\n{result.certificate}")
    assert str(result).count(doubt) == 1
    page = html.unescape(result.report.read_text("utf-8")).split("<body")[1]
    assert page.index(doubt) < page.index("at most")
    grouped = certify(tmp_path / "net.keras", PEOPLE, group="who", out=tmp_path / "groups")
    assert (grouped.doubts, pb.verify(grouped.export).sample_size) == ((), 40)
