"""A release of Keras that renames something private leads to a refusal, with the remedy."""

import keras
import pytest
import tf_keras

from helpers import mlp
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.tracing import trace

REMEDY = "cannot read this version of Keras.*Install tfpacbayes again"
both_kerases = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


def rename(owner, name):
    vars(owner)["renamed"] = vars(owner).pop(name)


@pytest.mark.slow
@both_kerases
@pytest.mark.parametrize("end", ["inputs", "outputs"])
def test_a_renamed_history_is_refused(library, end):
    net = mlp(keras=library)
    assert not trace(net).violations
    rename(getattr(net, end)[0], "_keras_history")
    with pytest.raises(CertificationError, match=REMEDY):
        trace(net)


@pytest.mark.parametrize(
    ("library", "name"), [(keras, "_inbound_nodes"), (tf_keras, "_inbound_nodes_value")]
)
def test_renamed_nodes_are_refused(library, name):
    net = mlp(keras=library)
    rename(net.get_layer("hidden"), name)
    with pytest.raises(CertificationError, match=REMEDY):
        trace(net)


@pytest.mark.parametrize(("library", "name"), [(keras, "arguments"), (tf_keras, "call_kwargs")])
def test_renamed_arguments_are_refused(library, name):
    net = mlp(keras=library)
    for node in net.get_layer("hidden")._inbound_nodes:
        rename(node, name)
    with pytest.raises(CertificationError, match=REMEDY):
        trace(net)


@both_kerases
def test_a_moved_operation_is_refused(library, monkeypatch):
    x = library.Input((4,))
    doubled = x * 2
    net = library.Model(x, library.layers.Dense(3)(doubled))
    assert not trace(net).violations
    monkeypatch.setattr(type(doubled._keras_history[0]), "__module__", "elsewhere")
    assert trace(net).violations
