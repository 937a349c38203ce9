import inspect

import numpy as np
import pytest

import tfpacbayes as pb

SIGNATURE = inspect.signature(pb.pipeline.run).parameters
SWITCHES = [name for name, parameter in SIGNATURE.items() if parameter.default is False]


def test_help_describes_every_option():
    assert {"label", "max_error", "natural_duplicates"} <= set(SIGNATURE)
    assert [name for name in SIGNATURE if f" {name}: " not in pb.pipeline.run.__doc__] == []


@pytest.mark.parametrize("word", ["false", 1])
@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_takes_only_true_or_false(name, word, tmp_path):
    with pytest.raises(ValueError, match=f"Expected {name} to be True"):
        pb.pipeline.run("digits", out=tmp_path / "out", **{name: word})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trained_model": "net.keras", "seed": 1}, "Leave out seed"),
        ({"trained_model": "net.keras", "recipe": pb.pipeline.Recipe()}, "Leave out recipe"),
        ({"trained_model": "net.keras", "regression": True, "class_names": ["a"]}, "no classes"),
        ({"train_data": "digits"}, "about a trained_model"),
        ({"class_names": ["a", "b"]}, "or for --encoder"),
        ({"fine_tune": True}, "Name one with --encoder"),
        ({"public_weights": np.True_}, "--model, which is absent"),
        ({"fitted_elsewhere": True}, "about --public_weights or --encoder"),
        ({"encoder": "a/b", "model": "net.keras"}, "own head"),
        ({"recipe": pb.pipeline.Recipe(), "method": "all"}, "builds its own model"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pb.pipeline.run("digits", **options)
