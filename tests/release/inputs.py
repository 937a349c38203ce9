"""What the releases were given when they wrote the fixtures. A change makes those useless."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_name("format_1")
STORED_LATER = Path(__file__).with_name("format_3")


def points():
    random = np.random.RandomState(0)
    y = random.randint(2, size=200)
    x = random.normal(size=(200, 2)) + 3 * (y[:, None] - 0.5)
    return x.astype(np.float32), y


def write_table(path):
    x, y = points()
    colours = np.random.RandomState(1).choice(["red", "green", "blue"], size=len(y))
    lines = ["width,height,colour,size"]
    for (width, height), colour, label in zip(x, colours, y, strict=True):
        lines.append(f"{width:.4f},{height:.4f},{colour},{['small', 'large'][label]}")
    path.write_text("\n".join(lines) + "\n")
    return path


def images():
    random = np.random.RandomState(2)
    y = random.randint(2, size=120)
    x = random.uniform(size=(120, 8, 8, 1))
    x[y == 1, :, ::2] += 1
    return x.astype(np.float32), y


def images_and_words():
    x, y = images()
    words = np.random.RandomState(3).randint(5, size=(len(y), 3))
    return {"image": x, "words": words}, y


def halve(x):
    return x / 2


def learn_prior(checkpoints, **options):
    import keras

    import tfpacbayes as pb

    stack = [keras.Input((2,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(2)]
    return pb.learn_prior(
        keras.Sequential(stack),
        *points(),
        epochs=4,
        learning_rate=0.05,
        checkpoints=checkpoints,
        seed=5,
        verbose=2,
        **options,
    )


def patients():
    """Four rows of each patient, and each row's patient."""
    x, y = points()
    return x, y, np.array([f"P{number:02}" for number in np.arange(len(y)) // 4])


def prices():
    x, _ = points()
    return x, 100 + x @ np.float32([3, -2]) + np.random.RandomState(4).normal(size=len(x))


def regions():
    return np.random.RandomState(5).choice(["north", "south"], size=200)


def rings():
    """A table that suits the kernel machine, with rare categories and missing cells."""
    random = np.random.RandomState(6)
    x = random.normal(size=(400, 3)).round(3)
    table = pd.DataFrame(x, columns=["east", "north", "up"])
    table["colour"] = random.choice(["red", "green", "blue"], size=len(x))
    table.loc[:11, "colour"] = ["mauve", "teal", "teal", "ochre", "ochre", "ochre"] * 2
    table.loc[12:19, "colour"] = [f"shade{number}" for number in range(8)]
    table.loc[20:24, "up"] = np.nan
    return table, np.where(np.linalg.norm(x, axis=1) < 1.5, "inner", "outer")


def reviews():
    random = np.random.RandomState(7)
    filler = ["we", "ordered", "it", "last", "week", "and", "the", "parcel", "came", "today"]
    words = {"good": ["superb", "lovely"], "bad": ["broken", "dreadful"]}
    labels = random.choice(["good", "bad"], 150)
    texts = [" ".join([*random.choice(filler, 8), random.choice(words[y])]) for y in labels]
    texts[0] += " said Zebulon"
    return pd.DataFrame({"review": texts}), labels


def stripes():
    """Images that are large enough for the default wavelets."""
    random = np.random.RandomState(8)
    y = random.randint(2, size=120)
    x = random.randint(128, size=(120, 16, 16, 1))
    x[y == 1, :, ::2] += 60
    return x.astype(np.uint8), y


def sequences():
    random = np.random.RandomState(9)
    y = random.randint(2, size=120)
    return random.normal(y[:, None, None], 1, (120, 4, 1)).astype(np.float32), y


def short_points():
    x, y = points()
    return x / np.maximum(1, 1.001 * np.linalg.norm(x, axis=1, keepdims=True)), y


def points_with_copies():
    x, y = points()
    return np.concatenate([x, x[:4]]), np.concatenate([y, y[:4]])


def certified_data(kind):
    """What an export of format_3/ was certified on, as arguments of `verify`."""
    x, y, *groups = {
        "linear_nll": short_points,
        "learned_prior_with_copies": points_with_copies,
        "groups": patients,
        "holdout_groups": patients,
        "regression": prices,
        "holdout_regression": prices,
        "holdout_several_inputs": images_and_words,
        "front_end": sequences,
        "run_table": rings,
        "run_learned_table": rings,
        "run_text": reviews,
        "run_images": stripes,
    }.get(kind, points)()
    found = {"x": x, "y": y, "groups": groups[0] if groups else None}
    return {**found, "slices": {"region": regions()}} if kind.endswith("measures") else found


def first_rows(x):
    return {name: first_rows(part) for name, part in x.items()} if isinstance(x, dict) else x[:30]


def write_rings(path):
    table, labels = rings()
    table.assign(label=labels).to_csv(path, index=False)
    return path


def learn_weighted_prior(checkpoints):
    return learn_prior(checkpoints, groups=patients()[2], class_weight={0: 1.0, 1: 2.0})


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
    return folder
