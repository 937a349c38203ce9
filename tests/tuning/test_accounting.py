import itertools
import math

import keras_tuner as kt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpacbayes as pb
from tfpacbayes.tuning import accounting


def count(build, *points):
    found = [accounting.ask_build(build, accounting.hyperparameters(p))[1] for p in points or [{}]]
    return accounting.count_priors((accounting.Choices.of(asked), None) for asked in found)


@given(
    kind=st.sampled_from(["Int", "Float"]),
    low=st.integers(1, 9),
    width=st.integers(0, 60),
    step=st.none() | st.integers(2, 7),
    sampling=st.sampled_from(["linear", "log", "reverse_log"]),
    default=st.none() | st.integers(0, 60),
)
def test_a_size_covers_every_value_that_an_oracle_can_draw(
    kind, low, width, step, sampling, default
):
    hp = kt.HyperParameters()
    if kind == "Float":
        step = step or 2
        low, width, step = low / 10, width / 10, step / 10 + (sampling != "linear")
    default = default and low + min(default, width)
    getattr(hp, kind)("a", low, low + width, step=step, sampling=sampling, default=default or None)
    (entry,) = hp.space
    drawn = {entry.default, *(entry.prob_to_value(p / 400) for p in range(401))}
    assert len(drawn) <= accounting.count_values(entry) <= len(drawn) + 2
    for value in drawn:  # None is refused as lying outside its range.
        count(lambda view: view.merge([entry]), {"a": value})


def test_the_space_is_paid_for_but_not_the_scales_again():
    def build(hp):
        hp.Choice("units", [8, 16, 32])
        hp.Int("depth", 1, 100, sampling="log")
        hp.Boolean("bias")
        hp.Fixed("classes", 3)
        return pb.tuning.spike_and_slab(hp)

    assert count(build) == 3 * 101 * 2


def test_a_branching_space_is_covered_whichever_branches_were_seen():
    def build(hp):
        return [hp.Int(f"units_{i}", 1, 3) for i in range(hp.Int("depth", 0, 2))]

    leaves = [
        {"depth": depth, **{f"units_{i}": u for i, u in enumerate(units)}}
        for depth in range(3)
        for units in itertools.product([1, 2, 3], repeat=depth)
    ]
    assert math.fsum(1 / count(build, leaf) for leaf in leaves) == pytest.approx(1)
    assert count(build, *leaves) == 27


def test_spaces_that_cannot_be_counted():
    with pytest.raises(pb.CertificationError, match="'rate' in `build` is continuous"):
        count(lambda hp: hp.Float("rate", 0.1, 0.5))
    with pytest.raises(pb.CertificationError, match="range of 'b' differs"):
        count(lambda hp: hp.Int("b", 1, hp.Choice("a", [2, 50])), {"a": 2}, {"a": 50})
    with pytest.raises(pb.CertificationError, match="got 40, outside its own"):
        count(lambda hp: hp.Int("b", 1, 2), {"b": 40})  # From a wider range, which `fit` asked for.


@pytest.mark.parametrize("sampling", ["linear", "log", "reverse_log"])
def test_a_rounded_range_has_no_more_values_than_are_paid_for(sampling):
    def build(hp):
        return hp.Float("rate", 1e-4, 0.7, sampling=sampling, default=0.0123456)

    (entry,) = accounting.ask_build(build, kt.HyperParameters())[1].space
    rules, seen = accounting.SpaceRules(rounds_continuous=True), set()
    for drawn in [entry.default, *entry.values, *(entry.random_sample(i) for i in range(1, 4000))]:
        hp = accounting.hyperparameters({"rate": drawn})
        value, asked = accounting.ask_build(build, hp, rules)
        assert accounting.count_priors([(accounting.Choices.of(asked), None)]) == 1012
        assert hp["rate"] == value == accounting.ask_build(build, hp, rules)[0]
        assert abs(entry.value_to_prob(value) - entry.value_to_prob(drawn)) < 6e-4
        seen.add(value)
    assert 900 < len(seen) <= 1012


def test_build_cannot_see_what_is_free():
    hp = accounting.hyperparameters({"training/rate": 0.3, "tuner/epochs": 2, "units": 4})
    hp.values["shuffle"] = True

    def build(view):
        return dict(view.values), view.Int("units", 1, 9), dict(view.values)

    assert accounting.ask_build(build, hp)[0] == ({}, 4, {"units": 4})
    assert accounting.ask_training(lambda view: view.Float("rate", 0, 1), hp) == 0.3


def test_training_sees_what_build_chose_and_keeps_its_scope():
    assert (
        accounting.ask_training(lambda hp: hp["units"], accounting.hyperparameters({"units": 4}))
        == 4
    )
    with pytest.raises(pb.CertificationError, match="reserved"):
        count(lambda hp: hp.Boolean("training/bias"))


def test_the_ready_spaces():
    hp = kt.HyperParameters()
    assert pb.tuning.gaussian(hp, stddev=(0.01, 0.04)) == pb.Gaussian(0.02)
    assert hp.space[0].values == [0.01, 0.0141, 0.02, 0.0283, 0.04]
    prior = pb.tuning.spike_and_slab(hp, slab_weight=[0.1, 0.2], spike_stddev=0.03, slab_stddev=4)
    assert prior == pb.SpikeAndSlab(spike_weight=0.9, spike_stddev=0.03)
    hp.values.update(slab_start=2.0, slab_end=8.0, slab_switch=0.4, slab_shape="smooth")
    schedule = pb.tuning.slab_schedule(hp, steps=50, end=(2, 8))
    assert schedule.get_config() == {"start": 2, "end": 8, "switch_step": 20, "shape": "smooth"}
    with pytest.raises(ValueError, match="0 < low <= high"):
        pb.tuning.gaussian(hp, stddev=(0.1, 0.01))
