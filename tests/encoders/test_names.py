"""What `--encoder` says when it cannot have the model."""

import importlib.util
from types import SimpleNamespace

import pytest

from tfpacbayes.encoders.preset import FOR_TEXT, EncoderName
from tfpacbayes.errors import EncoderError


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(EncoderError, match=r"pip install 'tfpacbayes\[encoders\]'"):
        EncoderName.of("some/model")


@pytest.mark.parametrize(
    ("status", "message"),
    [(404, "offers no such model"), (401, "HF_TOKEN"), (None, r"Cannot download.*--local-dir")],
)
def test_an_unknown_name_is_told_from_a_failed_download(monkeypatch, status, message):
    def fail(*_, **__):
        error = OSError("No route")
        error.response = status and SimpleNamespace(status_code=status)
        raise error

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    with pytest.raises(EncoderError, match=message):
        EncoderName.of("some/model").fetch()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no config.json"),
        ({"config.json": "{}", "pytorch_model.bin": ""}, "other formats can hold code"),
        ({"config.json": "{", "model.safetensors": ""}, "Cannot load the config.json"),
        ({"config.json": '{"model_type": "odd"}', "model.safetensors": ""}, "load the network"),
        ({"config.json": "{}", "model.safetensors": "", "adapter_config.json": "[1]"}, "adapter"),
    ],
)
def test_a_folder_that_holds_no_usable_model(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    from tfpacbayes.encoders.backbones import load_backbone

    with pytest.raises(EncoderError, match=message):
        load_backbone(EncoderName.of(tmp_path).fetch(), "text")


def test_a_path_that_does_not_exist_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(EncoderError, match="neither a folder nor a name"):
        EncoderName.of(str(tmp_path / "absent"))


def test_a_folder_whose_weights_change_is_another_encoder(tmp_path):
    (tmp_path / "model.safetensors").write_text("a")
    before = EncoderName.of(tmp_path).identity()
    (tmp_path / "model.safetensors").write_text("b")
    assert EncoderName.of(tmp_path).identity() != before


def test_a_suggested_model_is_pinned_unless_a_revision_is_named():
    assert len(EncoderName.of(FOR_TEXT).revision) == 40
    newest = EncoderName.of(f"{FOR_TEXT}@main")
    assert (newest.title, newest.revision) == (FOR_TEXT, "main")
    assert newest.identity() != EncoderName.of(FOR_TEXT).identity()
