"""Reads a model's tokeniser: from tokenizer.json, or from the vocabularies that came before it."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfpacbayes.encoders.preset import Choices, Preset
from tfpacbayes.encoders.tokenisers.byte_pairs import BytePairs
from tfpacbayes.encoders.tokenisers.tokeniser import Pieces, Tokeniser
from tfpacbayes.encoders.tokenisers.unigrams import Unigrams
from tfpacbayes.encoders.tokenisers.word_pieces import WordPieces

Json = Mapping[str, Any]
_FILE, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_CLASSES = ("Bert", "DistilBert", "Roberta", "XLMRoberta")
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # They follow `_FILE` alone.
_ONLY_IN_CONFIG: Choices = {
    "auto_map": [],
    "truncation_side": ["right"],
    "split_special_tokens": [False],
}
_ONLY_WITHOUT_FILE: Choices = {
    "tokenizer_class": [f"{name}Tokenizer{fast}" for name in _CLASSES for fast in ("", "Fast")],
    "do_basic_tokenize": [True],
    "never_split": [],
}
# For each model, the steps that it may have, and the settings of each that are followed.
_STEPS: dict[str, dict[str, Choices]] = {
    "WordPiece": {
        "WordPiece": {"continuing_subword_prefix": ["##"], "max_input_chars_per_word": [100]},
        "BertNormalizer": {"clean_text": [True]},
        "BertPreTokenizer": {},
    },
    "BPE": {
        "BPE": {
            "dropout": [0],
            "continuing_subword_prefix": [],
            "end_of_word_suffix": [],
            "ignore_merges": [False],
        },
        "ByteLevel": {"use_regex": [True]},
    },
    "Unigram": {
        "Unigram": {"byte_fallback": [False]},
        "Metaspace": {
            "replacement": ["▁"],
            "add_prefix_space": [True],
            "prepend_scheme": ["always"],
        },
        "Precompiled": {},
        "Replace": {"pattern": [{"Regex": " {2,}"}], "content": [" ", "▁"]},
        "Strip": {},
        "WhitespaceSplit": {},
    },
}
_NEEDED = {"WordPiece": ["BertNormalizer", "BertPreTokenizer"], "BPE": ["ByteLevel"]}


class _Parts(NamedTuple):
    pieces: Pieces
    added: list[Json]
    markers: list[int]


def load_tokeniser(preset: Preset, *, lowercase: bool) -> Tokeniser:
    """Raises EncoderError, naming any step or setting that it cannot follow."""
    stored, config = preset.settings(_FILE), preset.settings(_CONFIG, _ONLY_IN_CONFIG)
    with preset.reading("tokeniser"):
        if "model" in stored:
            parts = _from_file(preset, stored, config)
        else:
            preset.check(_CONFIG, config, _ONLY_WITHOUT_FILE)
            if stored:  # keras-hub's file of that name holds its layer's settings.
                own = stored["config"]
                config = {**own, "do_lower_case": own.get("lowercase")}
                config["strip_accents"] = own.get("strip_accents") or None
            parts = _from_vocabulary(preset, config)
        for token in parts.added:
            preset.check(f"added token {token['content']!r}", token, {"single_word": [False]})
        return Tokeniser(
            parts.pieces,
            parts.added,
            markers=parts.markers,
            most_tokens=config.get("model_max_length"),
            lowercase=lowercase,
        )


def _from_file(preset: Preset, stored: Json, config: Json) -> _Parts:
    model = stored["model"]
    # Early files name no type.
    implied = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    kind = model.get("type", implied)
    steps = {kind: model, **_steps(stored["normalizer"]), **_steps(stored["pre_tokenizer"])}
    for name, step in steps.items():
        if name not in _STEPS.get(kind, {}):
            raise preset.unsupported(f"a {kind} tokeniser with the step {name}", _FILE)
        preset.check(_FILE, step, _STEPS[kind][name])
    for name in _NEEDED.get(kind, ["Metaspace"]):
        if name not in steps:
            raise preset.unsupported(f"a {kind} tokeniser without the step {name}", _FILE)
    # transformers lets the arguments of a model's own class override the file.
    given = {} if config.get("tokenizer_class") in _GENERIC_CLASSES else config
    pieces: Pieces
    if kind == "WordPiece":
        normaliser = steps["BertNormalizer"]
        defaults = {
            "do_lower_case": normaliser["lowercase"],
            "strip_accents": normaliser["strip_accents"],
            "tokenize_chinese_chars": normaliser["handle_chinese_chars"],
        }
        pieces = _word_pieces(model["vocab"], model["unk_token"], {**defaults, **given})
    elif kind == "BPE":
        merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
        adds_space = {**steps["ByteLevel"], **given}["add_prefix_space"]
        pieces = BytePairs(model["vocab"], merges, add_prefix_space=adds_space)
    else:
        reserved = {token["content"] for token in stored["added_tokens"] if token["special"]}
        rules = base64.b64decode(steps.get("Precompiled", {}).get("precompiled_charsmap") or "")
        pieces = Unigrams(model["vocab"], model["unk_id"], reserved, rules)
    return _Parts(pieces, stored["added_tokens"], _markers(preset, stored["post_processor"]))


def _steps(stage: Json | None) -> dict[str, Json]:
    """The steps of a stage, which may be a sequence of them, by their types."""
    if stage is None:
        return {}
    if stage["type"] != "Sequence":
        return {stage["type"]: stage}
    (parts,) = (value for key, value in stage.items() if key != "type")
    return {name: step for part in parts for name, step in _steps(part).items()}


def _markers(preset: Preset, post_processor: Json | None) -> list[int]:
    for step in _steps(post_processor).values():
        if "cls" in step:
            return [step["cls"][1], step["sep"][1]]
        template = step.get("single", [])
        if [[*part] for part in template] == [["SpecialToken"], ["Sequence"], ["SpecialToken"]]:
            names = (part["SpecialToken"]["id"] for part in template[::2])
            return [step["special_tokens"][name]["ids"][0] for name in names]
    raise preset.unsupported("a post_processor other than one token at each end", _FILE)


def _from_vocabulary(preset: Preset, config: Json) -> _Parts:
    """From the files of transformers' slow tokenisers, or the same ones in a keras-hub preset."""

    def find(name: str, asset: str) -> Path | None:
        paths = (preset.folder / name, preset.folder / "assets" / "tokenizer" / asset)
        return next((path for path in paths if path.is_file()), None)

    pieces: Pieces
    special = {"cls": "<s>", "sep": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
    if merges := find("merges.txt", "merges.txt"):
        path = find("vocab.json", "vocabulary.json") or preset.folder / "vocab.json"
        ids = json.loads(path.read_bytes())
        pairs = [line.split(" ") for line in _lines(merges) if not line.startswith("#version")]
        pieces = BytePairs(ids, pairs, add_prefix_space=config.get("add_prefix_space", False))
    elif model := find("sentencepiece.bpe.model", "vocabulary.spm"):
        pieces, ids = Unigrams.from_file(model), {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3}
    elif words := find("vocab.txt", "vocabulary.txt"):
        special = {role: f"[{role.upper()}]" for role in special}
        ids = {piece: number for number, piece in enumerate(_lines(words))}
        pieces = _word_pieces(ids, _text(config.get("unk_token", "[UNK]")), config)
    else:
        raise FileNotFoundError(f"It has no {_FILE}, so save its tokeniser in the same folder")
    special = {role: _text(config.get(f"{role}_token", usual)) for role, usual in special.items()}
    added = {text: {"id": ids[text]} for text in special.values() if text in ids}
    for text, number in preset.settings("added_tokens.json").items():
        added[text] = {"id": number, "normalized": True}
    for number, token in config.get("added_tokens_decoder", {}).items():
        added[token["content"]] = {**token, "id": int(number)}
    markers = [added[special[role]]["id"] for role in ("cls", "sep")]
    return _Parts(pieces, [{**token, "content": text} for text, token in added.items()], markers)


def _word_pieces(ids: Mapping[str, int], unknown: str, config: Json) -> WordPieces:
    lowercase, strips = config.get("do_lower_case", True), config.get("strip_accents")
    return WordPieces(
        ids,
        unknown,
        lowercase=lowercase,
        strip_accents=lowercase if strips is None else strips,
        split_chinese=config.get("tokenize_chinese_chars", True),
    )


def _text(token: str | Json) -> str:
    return token if isinstance(token, str) else token["content"]


def _lines(path: Path) -> list[str]:
    """Not `splitlines`, since a piece may hold Unicode's other line breaks."""
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")
