"""What the release was given when it wrote format_1/. Changing it makes those files useless."""

from pathlib import Path

import numpy as np

STORED = Path(__file__).with_name("format_1")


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
