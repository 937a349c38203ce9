"""Writes saved/: tiny models as their libraries save them, with the features that those give.

pip install torch transformers==5.* sentence-transformers==6.*
USE_HUB_KERNELS=0 python tests/encoders/make_saved.py
"""

import json
import shutil
from pathlib import Path

import numpy as np

SAVED = Path(__file__).with_name("saved")
TEXTS = [
    "The box came today, and it's good.",
    "",
    "CAFÉ déjà vu: 你好 😀  we'll   pay £3.50!\n\nThanks\t again",
    "good [SEP] bad </s> the <mask> came [MASK] Covid19 and covid19s",
    "aaaaa the theme then there",
    "A long text is cut. It goes on and on. " * 9,
]
SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 12,
    "initializer_range": 0.5,
}
ALL_POOLINGS = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]


def picture():
    """Pixels of the size that the tiny ViT takes."""
    return np.random.default_rng(0).integers(256, size=(1, 8, 8, 3)).astype(np.float32)


def main():
    import torch
    import transformers as hf
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(SAVED, ignore_errors=True)
    features = {}

    def tokeniser(kind, size, **options):
        made = kind(model_max_length=40, **options).train_new_from_iterator([TEXTS * 3], size)
        made.add_tokens(["Covid19"])
        return made

    def save(name, kind, tokens, dtype=torch.float32, **settings):
        sizes = SIZES | {"vocab_size": len(tokens), "max_position_embeddings": 50} | settings
        kind(kind.config_class(**sizes)).to(dtype).save_pretrained(SAVED / name)
        tokens.save_pretrained(SAVED / name)
        network = modules.Transformer(str(SAVED / name), model_kwargs={"dtype": torch.float32})
        mean = SentenceTransformer(modules=[network, modules.Pooling(8)])
        features[name] = mean.encode(TEXTS)
        return network

    def save_sentences(name, *parts, **options):
        model = SentenceTransformer(modules=parts, **options)
        model.save_pretrained(str(SAVED / name), create_model_card=False)
        features[name] = SentenceTransformer(str(SAVED / name)).encode(TEXTS)

    uncased = tokeniser(hf.BertTokenizer, 120)
    cased = tokeniser(hf.BertTokenizer, 120, do_lower_case=False, tokenize_chinese_chars=False)
    odd = {"hidden_act": "relu", "layer_norm_eps": 0.01, "type_vocab_size": 1}
    bert = save("masked_bert", hf.BertForMaskedLM, uncased, **odd)
    save("distilbert", hf.DistilBertModel, cased, torch.bfloat16, hidden_dim=12)
    save("xlm_roberta", hf.XLMRobertaModel, tokeniser(hf.XLMRobertaTokenizer, 70))
    byte_pairs = tokeniser(hf.RobertaTokenizer, 300)
    save("roberta", hf.RobertaForSequenceClassification, byte_pairs, hidden_act="gelu_new")
    bert.max_seq_length = 24
    save_sentences(
        "sentences",
        bert,
        modules.Pooling(8, ALL_POOLINGS),
        modules.Dense(48, 10),
        modules.Dropout(),
        modules.Dense(10, 6, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.LayerNorm(6),
        modules.Normalize(),
        prompts={"query": "the query: "},
        default_prompt_name="query",
        truncate_dim=5,
    )

    vit = hf.ViTModel(hf.ViTConfig(image_size=8, patch_size=4, layer_norm_eps=0.01, **SIZES))
    vit.eval().save_pretrained(SAVED / "vit")
    processor = hf.ViTImageProcessorPil(size=8, do_normalize=False, rescale_factor=0.01)
    processor.save_pretrained(SAVED / "vit")
    tokens = vit(**processor(np.uint8(picture()[0]), return_tensors="pt")).last_hidden_state
    features["vit"] = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()

    for path in SAVED.rglob("tokenizer.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes())) + "\n")  # On one line.
    kept = {name: np.float64(values).round(5).tolist() for name, values in features.items()}
    (SAVED / "features.json").write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    main()
