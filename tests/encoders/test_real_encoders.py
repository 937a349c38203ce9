"""The published models give the features that PyTorch's implementations give."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import helpers
import tfpacbayes as pb
from tests.encoders.make_reference import DINOV2, EVERY, MINILM, REFERENCE, RESNET, TEXTS, picture
from tfpacbayes.data import text_rows

pytest.importorskip("keras_hub", reason="needs the extra `encoders`")

from tfpacbayes.encoders.images import ImageNetwork
from tfpacbayes.encoders.texts import TextNetwork

pytestmark = pytest.mark.slow
EXPECTED = json.loads(REFERENCE.read_text())


def test_minilm(preset):
    rows = text_rows.encode(TEXTS)
    network = TextNetwork(preset(MINILM))
    table = pb.read_data(pd.DataFrame({"note": TEXTS, "label": [0, 1, 0, 1]}), text=["note"])
    graph, (warning,) = network.traced(), network.warnings(table)
    np.testing.assert_allclose(graph.model.compute(rows)[:, ::EVERY], EXPECTED[MINILM], atol=3e-5)
    assert warning.startswith("1 of the 4 texts in 'note' are cut")


@pytest.mark.parametrize("name", [DINOV2, RESNET])
def test_encoders_of_images(preset, name):
    network = ImageNetwork(preset(name), (224, 224, 3), 255)
    graph = network.traced()
    np.testing.assert_allclose(
        graph.model.compute(picture())[:, ::EVERY], EXPECTED[name], atol=2e-4
    )
    assert not network.warnings(pb.read_data("digits"))


def test_a_run_exports_an_encoder_that_knows_words_which_the_data_lacks(preset, tmp_path):
    pets = ["cat", "dog", "rabbit", "hamster", "parrot", "puppy", "horse", "pony", "goat", "lamb"]
    foods = ["pizza", "soup", "salad", "cake", "pasta", "sandwich", "pie", "bread", "stew", "rice"]
    rows = [
        (f"{who} told me about {whose} {word} on Monday", label)
        for label, words in (("pet", pets), ("food", foods))
        for word in words
        for who in ("She", "He", "Somebody", "A friend")
        for whose in ("the", "a", "our")
    ]
    table, out = tmp_path / "notes.csv", tmp_path / "run"
    pd.DataFrame(rows, columns=["note", "topic"]).sample(frac=1, random_state=0).to_csv(
        table, index=False
    )
    flags = [
        "--label=topic",
        "--text=note",
        f"--encoder={preset(MINILM).folder}",
        "--fitted_elsewhere",
    ]
    printed = helpers.main("run", f"--data={table}", f"--out={out}", "--method=holdout", *flags)
    assert "never saw these examples" in " ".join(printed.split())
    notes = pd.read_csv(table)
    assert pb.verify(out / "model", notes[["note"]], notes["topic"]).error_bound < 0.15
    serve = tf.saved_model.load(str(out / "model")).signatures["serving_default"]
    answer = serve(note=tf.constant(["He told me about a kitten", "He told me about a lasagne"]))
    assert answer["label"].numpy().tolist() == [b"pet", b"food"]
