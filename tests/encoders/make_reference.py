"""Writes reference.json from PyTorch's implementations, which share no code with ours.

pip install torch torchvision transformers timm
python tests/encoders/make_reference.py
"""

import json
from pathlib import Path

import numpy as np

MINILM, DINOV2, RESNET = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "facebook/dinov2-small",
    "timm/resnet18.a1_in1k",
)
TEXTS = [
    "My card still hasn't arrived.",
    "",
    "CAFÉ déjà vu: 你好 😀 unbelievablyfrobnicated, £3.50!",
    "A long text is cut.\tIt goes on\nand on. " * 30,
]
REFERENCE = Path(__file__).with_name("reference.json")
EVERY = 48  # Of so many features, one is kept.


def picture():
    """Waves that differ by colour and by place, so that no mix-up of either goes unseen."""
    rows, columns, colours = np.indices((224, 224, 3))
    waves = np.sin(rows * (1 + colours) / 23 + columns**2 / 2000) * np.cos(rows * columns / 3000)
    return np.round(127.5 * (1 + waves)).astype(np.float32)[None]


def main():
    import timm
    import torch
    import transformers

    torch.set_grad_enabled(False)
    tokens = transformers.AutoTokenizer.from_pretrained(MINILM)(
        TEXTS, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    states = transformers.AutoModel.from_pretrained(MINILM)(**tokens).last_hidden_state
    sums = (states * tokens["attention_mask"][:, :, None]).sum(1)

    imagenet = (picture() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    pixels = torch.tensor(imagenet, dtype=torch.float32).permute(0, 3, 1, 2)
    patches = transformers.AutoModel.from_pretrained(DINOV2)(pixels).last_hidden_state
    resnet = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=0).eval()
    found = {
        MINILM: torch.nn.functional.normalize(sums),
        DINOV2: torch.cat([patches[:, 0], patches[:, 1:].mean(1)], 1),
        RESNET: resnet(pixels),
    }
    kept = {
        name: values[:, ::EVERY].double().numpy().round(5).tolist()
        for name, values in found.items()
    }
    REFERENCE.write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    main()
