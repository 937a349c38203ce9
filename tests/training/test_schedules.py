import keras
import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, fit, mlp

pytestmark = pytest.mark.slow

X, Y = blobs(40)


def still_model():
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    model.compile(tf_keras.optimizers.SGD(0.0), pb.PacBayesLoss())
    return model


def widths(model, schedule, epochs):
    """The width and the logged KL at each step, four steps to an epoch."""
    seen = []

    def record(_, logs):
        seen.append((float(model.get_layer("hidden").slab_stddev), logs["kl_over_n"]))

    callbacks = [schedule, tf_keras.callbacks.LambdaCallback(on_train_batch_end=record)]
    model.fit(X, Y, batch_size=10, epochs=epochs, callbacks=callbacks, verbose=0)
    return tuple(map(list, zip(*seen, strict=True)))


def test_the_two_stages_switch_at_the_step_and_reach_the_traced_loss():
    width, kl = widths(still_model(), pb.SlabSchedule(switch_step=5), epochs=2)
    assert width == [0.5] * 5 + [4.0] * 3
    assert kl[0] == kl[4] != kl[5] == kl[7]


def test_the_default_switch_is_half_way():
    assert widths(still_model(), pb.SlabSchedule(end=2), epochs=3)[0] == [0.5] * 6 + [2.0] * 6


def test_a_second_fit_goes_on_from_the_optimisers_step():
    model, schedule = still_model(), pb.SlabSchedule(switch_step=5)
    widths(model, schedule, epochs=1)
    assert widths(model, schedule, epochs=1)[0] == [0.5, 4.0, 4.0, 4.0]


def test_the_smooth_shape():
    schedule = pb.SlabSchedule(start=1, end=9, switch_step=6, shape="smooth")
    width, _ = widths(still_model(), schedule, epochs=2)
    assert [width[0], width[3], *width[6:]] == pytest.approx([1, 3, 9, 9])
    assert (np.diff(width[:7]) > 0).all()


@pytest.mark.parametrize(
    "schedule",
    [
        lambda step: 1 + step,
        keras.optimizers.schedules.PolynomialDecay(1.0, 8, 9.0),
        tf_keras.optimizers.schedules.PolynomialDecay(1.0, 8, 9.0),
    ],
    ids=["function", "keras", "tf_keras"],
)
def test_any_schedule_sets_the_width_and_its_last_is_certified(schedule):
    model = still_model()
    assert widths(model, pb.SlabSchedule(schedule), epochs=2)[0] == list(range(1, 9))
    assert model.get_layer("hidden").current_prior().slab_stddev == 8


def test_a_schedule_that_gives_no_width_is_refused():
    with pytest.raises(ValueError, match="width at step 2 between"):
        widths(still_model(), pb.SlabSchedule(lambda step: 2 - step), epochs=1)
    with pytest.raises(ValueError, match="Keep one"):
        pb.SlabSchedule(lambda step: 1, end=4)
    with pytest.raises(TypeError, match="pass start="):
        pb.SlabSchedule(0.5)


def test_a_model_without_a_slab_is_refused():
    with pytest.raises(ValueError, match="found no slab"):
        fit(pb.convert(mlp()), X, Y, callbacks=[pb.SlabSchedule()])


@pytest.mark.parametrize("options", [{"start": 0}, {"end": -1}, {"switch_step": 0}, {"shape": "x"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match="Expected"):
        pb.SlabSchedule(**options)
