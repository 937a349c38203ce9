"""MiniLM's features of some texts, beside ONNX Runtime on the same model.

It needs the extra `encoders`, and: pip install onnxruntime 'tokenizers>=1'
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import race, report, timed
from tfpacbayes.data import text_rows
from tfpacbayes.encoders.preset import FOR_TEXT, EncoderName
from tfpacbayes.pipeline import quiet

Encode = Callable[[Sequence[str]], np.ndarray]
_IN_ONNX = "Xenova/all-MiniLM-L6-v2"
_MOST_TOKENS = 256
_BATCH = 32


def ours() -> Encode:
    """From strings to features, as a run computes those that its cache lacks."""
    quiet.import_tensorflow()
    from tfpacbayes.encoders.texts import TextNetwork

    graph = TextNetwork(EncoderName.of(FOR_TEXT).fetch()).traced()
    return lambda texts: graph.model.compute(text_rows.encode(texts))


def onnx_runtime() -> Encode:
    """It gets the same help: texts are sorted by length, and padded within a batch."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    session = onnxruntime.InferenceSession(hf_hub_download(_IN_ONNX, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(_IN_ONNX, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MOST_TOKENS)
    tokenise = tokenizer.compile().encode_batch

    def of_batch(tokens: Sequence[list[int]]) -> np.ndarray:
        longest = max(map(len, tokens))
        ids = np.array([row + [0] * (longest - len(row)) for row in tokens])
        mask = np.sign(ids)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = np.einsum("bt,btf->bf", mask.astype(np.float32), session.run(None, feed)[0])
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def encode(texts: Sequence[str]) -> np.ndarray:
        tokens = [list(each.ids) for each in tokenise(texts)]
        order = np.argsort(list(map(len, tokens)))
        batches = np.split(order, range(_BATCH, len(order), _BATCH))
        found = np.concatenate([of_batch([tokens[i] for i in batch]) for batch in batches])
        return np.asarray(found[np.argsort(order)])

    return encode


def main() -> None:
    """Prints the ratio of the times, and the greatest difference between the features."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.encoding", description=__doc__)
    parser.add_argument("table", type=Path, help='A CSV file with a column called "text".')
    parser.add_argument("--texts", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    texts = list(pd.read_csv(flags.table)["text"].sample(flags.texts, random_state=0))
    first, second = ours(), onnx_runtime()
    sides = {"ours": timed(lambda: first(texts)), "ONNX Runtime": timed(lambda: second(texts))}
    report(race(sides, flags.rounds), "ours", "ONNX Runtime", "at most 1.5")
    print(f"  The features differ by at most {np.abs(first(texts) - second(texts)).max():.1e}")


if __name__ == "__main__":
    main()
