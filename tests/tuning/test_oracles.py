import keras_tuner as kt
import pytest
from keras_tuner.engine.base_tuner import BaseTuner

from tfpacbayes.tuning.oracles import create_oracle


def start(name, folder, max_trials):
    oracle = create_oracle(name, folder, max_trials=max_trials, seed=0)
    BaseTuner(oracle, directory=folder.parent, project_name=folder.name)  # It sets the folder.
    oracle.reload()
    hp = kt.HyperParameters()
    hp.Choice("a", [1, 2, 3])
    hp.Int("b", 1, 3, parent_name="a", parent_values=[3])
    oracle.update_space(hp)
    return oracle


def run(oracle):
    while (trial := oracle.create_trial("only")).status == "RUNNING":
        oracle.update_trial(trial.trial_id, {"bound": trial.hyperparameters["a"] / 10})
        trial.status = "COMPLETED"
        oracle.end_trial(trial)
    return [
        (t.hyperparameters["a"], t.hyperparameters.values.get("b")) for t in oracle.trials.values()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["grid", "random", "bayesian"])
def test_an_oracle_resumes_goes_on_and_never_repeats_itself(name, tmp_path):
    first = run(start(name, tmp_path, 2))
    killed = start(name, tmp_path, 3).create_trial("only")
    for path in tmp_path.glob("trial_*/trial.json"):
        path.write_text("{")  # keras-tuner writes these in place.
    everything = run(start(name, tmp_path, 20))
    assert everything[:2] == first
    assert everything[2][0] == killed.hyperparameters["a"]
    assert sorted(everything, key=str) == [(1, None), (2, None), (3, 1), (3, 2), (3, 3)]


def test_a_name_keeps_its_value_in_each_of_two_scopes(tmp_path):
    oracle = start("grid", tmp_path, 20)
    hp = oracle.get_space()
    hp.Choice("b", [7, 8], parent_name="a", parent_values=[1])
    oracle.update_space(hp)
    assert run(oracle) == [(1, 7), (1, 8), (2, None), (3, 1), (3, 2), (3, 3)]
