"""Adapters in tiny encoders: the two parts of a cut, and whole runs with `fine_tune`."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import tfpacbayes as pb
from tests.encoders.make_saved import SAVED, TEXTS, picture
from tfpacbayes import storage
from tfpacbayes.data import text_rows
from tfpacbayes.encoders.preset import Preset
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.priors.training_side import shuffled_places

hub = pytest.importorskip("keras_hub", reason="needs the extra `encoders`")

from tfpacbayes.encoders import adapters, cut, texts  # noqa: E402
from tfpacbayes.encoders.images import ImageNetwork  # noqa: E402
from tfpacbayes.learners.tables import fine_tuning  # noqa: E402

pytestmark = pytest.mark.slow


def residual_network(folder):
    backbone = hub.models.ResNetBackbone([64], [3], [64, 8], [1, 2], [1, 2], "basic_block")
    backbone.save_to_preset(str(folder))
    (folder / "preprocessor_config.json").write_text('{"do_normalize": false}')
    return ImageNetwork(Preset("tiny", folder), (8, 8, 3), 255)


@pytest.mark.parametrize("name", ["distilbert", "sentences", "vit", "resnet"])
def test_the_two_parts_compute_what_keras_does_with_those_adapters(name, tmp_path):
    if name in ("vit", "resnet"):
        rows = np.concatenate([picture(), 255 - picture()]).astype(np.float32)
        preset = Preset(name, SAVED / name)
        network = (
            ImageNetwork(preset, (8, 8, 3), 255) if name == "vit" else residual_network(tmp_path)
        )
    else:
        rows = text_rows.encode([text[:20] for text in TEXTS])
        network = texts.TextNetwork(Preset(name, SAVED / name))
    frozen = network.traced().model.compute(rows)
    adapted = adapters.AdaptedEncoder.of(network)
    states = adapted.front.model.compute(rows)
    b = np.random.default_rng(0).normal(size=adapted.rest.given[0]).astype(np.float32)
    np.testing.assert_allclose(adapted.rest.direct.compute(states, 0 * b), frozen, atol=2e-5)

    (stock,) = [weight for weight in network.backbone.weights if weight.name == "lora_kernel_b"]
    stock.assign(b)
    expected = network.features_for_training(tf.constant(rows))
    assert np.abs(expected - frozen).max() > 1e-3
    np.testing.assert_allclose(adapted.rest.direct.compute(states, b), expected, atol=2e-5)
    # No weight is held twice.
    parts = (adapted.front, adapted.rest)
    assert sum(len(part.weights) for part in parts) < len(network.backbone.weights)


@pytest.mark.parametrize("name", ["distilbert", "sentences", "vit"])
def test_every_kernel_of_a_block_gets_an_adapter_that_reaches_the_features(name):
    preset, is_image = Preset(name, SAVED / name), name == "vit"
    network = ImageNetwork(preset, (8, 8, 3), 255) if is_image else texts.TextNetwork(preset)
    variables = adapters.add_adapters(network, seed=0)
    assert len(variables) == 2 * 6 * network.backbone.num_layers
    with tf.GradientTape() as tape:
        features = network.features_for_training(tf.constant(network.made_up_rows(), tf.float32))
    assert all(gradient is not None for gradient in tape.gradient(features, variables))


def test_a_long_row_keeps_evenly_spaced_tokens_and_a_short_one_all():
    tokens = tf.tile(tf.range(9)[None], [2, 1])
    kept = cut.thinned(tokens, tf.constant([9, 3]), 5)
    assert kept.numpy().tolist() == [[0, 2, 4, 6, 8], [0, 1, 2, 2, 2]]


def test_the_work_is_bounded_whatever_the_data():
    tokens = np.random.default_rng(0).integers(3, 512, 20_000)
    for weights in (10**7, 10**8):
        batches = fine_tuning._batches(tokens, weights, seed=0)
        padded = np.array([len(rows) * tokens[rows].max() for rows in batches])
        assert 3.5e12 < weights * padded.sum() < 7.07e12
        assert padded.max() <= 1024
        assert sum(tokens[rows].sum() for rows in batches) > 0.75 * padded.sum()


def notes(size, seed=0):
    """One word gives the label, among others that drown it in the frozen features."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["a", "e"], size)
    cells = [" ".join(rng.permutation([*rng.choice(list("ionrstdl"), 6), y])) for y in labels]
    return pd.DataFrame({"note": cells, "label": np.where(labels == "a", "first", "second")})


def run(data, out, name="distilbert", **options):
    options = {
        "fine_tune": True,
        "independent": True,
        "text": ["note"] * (name != "vit"),
        **options,
    }
    return pb.pipeline.run(data, encoder=SAVED / name, fitted_elsewhere=True, out=out, **options)


@pytest.mark.usefixtures("brief_training")
def test_adapters_see_no_counted_row_and_resume_after_a_kill(tmp_path, monkeypatch, capsys):
    table, seen = notes(700), set()
    train, flush = fine_tuning._train, storage.flush

    def spy(head, rows, *arguments):
        seen.update(text.decode() for text in text_rows.decode(rows.x))
        train(head, rows, *arguments)

    def kill(folder):
        if folder.match("adapters/epoch_2"):
            raise KeyboardInterrupt
        flush(folder)

    monkeypatch.setattr(fine_tuning, "_train", spy)
    monkeypatch.setattr(fine_tuning, "_STEPS_BETWEEN_CHECKPOINTS", 10)
    monkeypatch.setattr(storage, "flush", kill)
    with pytest.raises(KeyboardInterrupt):
        run(table, tmp_path)
    monkeypatch.setattr(storage, "flush", flush)
    assert capsys.readouterr().out.startswith("Epoch 1/")
    result = run(table, tmp_path)
    assert capsys.readouterr().out.startswith("Epoch 2/")
    (logs,) = result.training.glob("learner/adapters/checkpoint.json")
    losses = storage.read_record(logs, newest=1)["history"]["loss"]
    assert losses[-1] < 0.8 * losses[0]

    assert set(result.certificates) == {"holdout", "learned"}
    assert "'distilbert with adapters'" in " ".join(result.certificate.assumptions)
    size = storage.read_record(result.training / "learner.json", newest=1)["size"]
    assert result.certificate.sample_size <= len(table) - size
    assert seen < set(table.note[shuffled_places(len(table), derive_seed(0, "split")) < size])
    assert pb.verify(result.export, table[["note"]], table.label) == result.certificate
    new = notes(500, seed=1)
    serve = tf.saved_model.load(str(result.export)).signatures["serving_default"]
    served = serve(note=tf.constant(new.note))["label"].numpy().astype(str)
    assert np.mean(served != new.label) <= result.certificate.error_bound < 0.2


@pytest.mark.parametrize("method", ["data-free", "spike-and-slab"])
def test_random_adapters_pay_their_kl(method, tmp_path, monkeypatch, brief_training):
    monkeypatch.setattr("tfpacbayes.pipeline.methods.data_free._WORK_IN_DRAWS", 1e7)
    table = notes(300).assign(price=np.random.default_rng(0).random(300).round(2))
    result = run(table, tmp_path, method=method)
    assert set(dict(result.certificate.kl_by_layer)) == {"lora_kernel_b", "output"}
    inputs = table.drop(columns="label")
    assert pb.verify(result.export, inputs, table.label) == result.certificate
    assert set(pb.predict(result.export, inputs)) <= {"first", "second"}
    if method == "data-free":
        layer = pb.load(result.export)[0].get_layer("lora_kernel_b")
        mean, variance = layer.kernel_mean.numpy(), np.exp(2 * layer.kernel_log_stddev.numpy())
        expected = np.sum(np.log(np.mean(mean**2 + variance) / variance), dtype=float) / 2
        assert dict(result.certificate.kl_by_layer)["lora_kernel_b"] == pytest.approx(
            expected, 0.02
        )
        assert expected > 0


def test_a_fine_tuned_export_takes_image_files(tmp_path, monkeypatch, brief_training):
    monkeypatch.setattr("tfpacbayes.pipeline.methods.data_free._WORK_IN_DRAWS", 1e6)
    rng = np.random.default_rng(0)
    for number in range(200):
        pixels = rng.integers(0, 200, (8, 8, 3), np.uint8)
        pixels[..., number % 2] += 50
        folder = tmp_path / "images" / ("red", "green")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    for method in ("holdout", "data-free"):
        result = run(tmp_path / "images", tmp_path / method, "vit", method=method)
        assert pb.verify(result.export) == result.certificate
        files = [path.read_bytes() for path in sorted((tmp_path / "images/red").iterdir())]
        serve = tf.saved_model.load(str(result.export)).signatures["image_files"]
        assert np.mean(serve(tf.constant(files))["label"] == b"red") > 0.6


def test_adapters_that_do_not_help_are_dropped(tmp_path, monkeypatch, brief_training):
    monkeypatch.setattr(fine_tuning, "_LEARNING_RATE", 0.0)
    table = notes(300)
    table["label"] = (table.label == "first") + np.random.default_rng(0).normal(0, 0.1, 300)
    table["writer"] = np.arange(300) // 3
    result = run(table, tmp_path, method="holdout", regression=True, group="writer", tolerance=0.5)
    assert any("stays frozen" in warning for warning in result.warnings)
    assert "adapters" not in " ".join(result.certificate.assumptions)
