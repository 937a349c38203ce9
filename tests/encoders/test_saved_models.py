"""Whatever a saved model's files ask for is done as its own library does it, or refused by name."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfpacbayes as pb
from tests.encoders.make_saved import ALL_POOLINGS, SAVED, TEXTS, picture
from tfpacbayes.data import text_rows
from tfpacbayes.encoders.preset import Preset
from tfpacbayes.errors import EncoderError

hub = pytest.importorskip("keras_hub", reason="needs the extra `encoders`")

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # noqa: E402

from tfpacbayes.encoders.images import ImageNetwork  # noqa: E402
from tfpacbayes.encoders.sentence_modules import SentenceModules  # noqa: E402
from tfpacbayes.encoders.texts import TextNetwork  # noqa: E402
from tfpacbayes.encoders.tokenisers.files import load_tokeniser  # noqa: E402

pytestmark = pytest.mark.slow
EXPECTED = json.loads((SAVED / "features.json").read_text())


def copy(name, tmp_path, file=None, change=None):
    """A model of saved/, with some keys of one file changed."""
    preset = Preset(name, shutil.copytree(SAVED / name, tmp_path / name))
    if file:
        content = change if isinstance(change, list) else preset.settings(file) | change
        (preset.folder / file).write_text(json.dumps(content))
    return preset


def ids(preset, texts=TEXTS, lowercase=False):
    tokeniser = load_tokeniser(preset, lowercase=lowercase)
    return tokeniser.markers, tokeniser(tf.constant(texts)).to_list()


@pytest.mark.parametrize(
    "name", ["masked_bert", "distilbert", "roberta", "xlm_roberta", "sentences"]
)
def test_the_features_of_texts(name):
    graph = TextNetwork(Preset(name, SAVED / name)).traced()
    found = graph.model.compute(text_rows.encode(TEXTS))
    np.testing.assert_allclose(found, EXPECTED[name], atol=3e-5)


def test_the_features_of_an_image():
    graph = ImageNetwork(Preset("vit", SAVED / "vit"), (8, 8, 3), 255).traced()
    np.testing.assert_allclose(graph.model.compute(picture()), EXPECTED["vit"], atol=3e-5)


@pytest.mark.parametrize("name", ["masked_bert", "distilbert", "roberta", "xlm_roberta"])
def test_the_earlier_vocabulary_files_give_the_same_tokens(name, tmp_path):
    preset = copy(name, tmp_path)
    expected, stored, folder = ids(preset), preset.settings("tokenizer.json"), preset.folder
    model = stored["model"]
    (folder / "tokenizer.json").unlink()
    added = {token["id"]: token for token in stored["added_tokens"]}
    config = preset.settings("tokenizer_config.json") | {"added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(EncoderError, match=r"has no tokenizer\.json"):
        ids(preset)
    if model["type"] == "WordPiece":
        (folder / "vocab.txt").write_text("\n".join(model["vocab"]) + "\n", encoding="utf-8")
    elif model["type"] == "BPE":
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        merges = ["#version: 0.2", *map(" ".join, model["merges"])]
        (folder / "merges.txt").write_text("\n".join(merges), encoding="utf-8")
    else:
        pieces = [("<unk>", 0), ("<s>", 0), ("</s>", 0), *model["vocab"][4:]]
        proto = ModelProto(pieces=[{"piece": piece, "score": score} for piece, score in pieces])
        (folder / "sentencepiece.bpe.model").write_bytes(proto.SerializeToString())
    assert ids(preset) == expected


def test_a_preset_of_keras_hub(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "box", "##es"]
    hub.models.BertTokenizer(vocabulary=words, lowercase=True).save_to_preset(str(tmp_path))
    backbone = hub.models.BertBackbone(len(words), 1, 2, 8, 8)
    backbone.save_to_preset(str(tmp_path))
    graph = TextNetwork(Preset("tiny", tmp_path)).traced()
    tokens = np.array([[2, 5, 6, 7, 3]])
    inputs = {"token_ids": tokens, "segment_ids": 0 * tokens, "padding_mask": tokens > 0}
    expected = np.mean(backbone(inputs)["sequence_output"], 1)
    found = graph.model.compute(text_rows.encode(["GOOD boxes"]))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_settings_of_a_tokeniser(tmp_path):
    cased = Preset("cased", SAVED / "distilbert")
    assert ids(cased, ["The"], lowercase=True) == ids(cased, ["the"]) != ids(cased, ["The"])
    spaced = copy("roberta", tmp_path, "tokenizer_config.json", {"add_prefix_space": True})
    assert ids(spaced, ["box"]) == ids(Preset("plain", SAVED / "roberta"), [" box"])


def test_the_earlier_flags_of_pooling_are_joined_in_their_own_order(tmp_path):
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    change = flags | {"pooling_mode": None, "pooling_mode_max_tokens": False}
    preset = copy("sentences", tmp_path, "1_Pooling/config.json", change)
    assert SentenceModules.of(preset).poolings == ["cls", "mean"]
    assert SentenceModules.of(Preset("new", SAVED / "sentences")).poolings == ALL_POOLINGS


def modules(*kinds):
    return [{"path": "", "type": kind} for kind in kinds]


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("config.json", {"hidden_act": "quick_gelu"}, "quick_gelu"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("config.json", {"model_type": "roberta", "pad_token_id": 0}, "pad_token_id=0"),
        ("modules.json", modules("own.Transformer"), "own.Transformer"),
        ("modules.json", modules("sentence_transformers.models.StaticEmbedding"), "Static"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("1_Pooling/config.json", {"pooling_mode_new": True}, "pooling_mode_new"),
        ("1_Pooling/config.json", {"include_prompt": False}, "include_prompt"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Mish"}, "Mish"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "fill-mask"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("tokenizer.json", {"normalizer": {"type": "NFKC"}}, "NFKC"),
        ("tokenizer.json", {"pre_tokenizer": None}, "without the step BertPreTokenizer"),
        ("tokenizer.json", {"post_processor": None}, "post_processor"),
    ],
)
def test_what_is_not_followed_is_refused_by_name(file, change, named, tmp_path):
    with pytest.raises(EncoderError, match=f"asks for .*{named}.* in its {file}"):
        TextNetwork(copy("sentences", tmp_path, file, change))


def test_a_certificate_records_the_commit_of_a_download(tmp_path, monkeypatch, brief_training):
    commit, asked = "0123456789abcdef" * 2 + "01234567", []

    def download(name, *, revision, allow_patterns):
        asked.append((name, revision))
        return shutil.copytree(SAVED / "roberta", tmp_path / commit, dirs_exist_ok=True)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    rng = np.random.default_rng(0)
    labels = rng.choice(["good", "bad"], 48)
    texts = [" ".join([*rng.choice(TEXTS[0].split(), 6), label]) for label in labels]
    table, out = pd.DataFrame({"review": texts, "label": labels}), tmp_path / "run"
    options = {"fine_tune": True, "class_names": ["good", "unsure", "bad"]}
    pb.pipeline.run(table, encoder="some/model@v2", method="holdout", out=out, **options)
    assert asked[0] == ("some/model", "v2")
    assert asked[-1] == ("some/model", commit)  # Fine-tuning loads the same files again.
    assert pb.load(out / "model")[0].class_names == ("good", "unsure", "bad")
    assert f"'some/model@{commit}" in str(pb.verify(out / "model", table[["review"]], labels))
