"""Synthetic data sets whose rows are honest, and others that mislead in one known way."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import signal
from sklearn import datasets
from sklearn.neighbors import NearestNeighbors

Random = np.random.Generator
# The label is `y`, and an amount if it holds floats. If there is a column `training`, it marks the
# rows that a model was trained on, and only the others are counted.
Case = Callable[[Random], pd.DataFrame]


def table(x: np.ndarray, y: np.ndarray, **more: object) -> pd.DataFrame:
    """Columns f0, f1, ..., then any others, then the label."""
    return pd.DataFrame(x).add_prefix("f").assign(**more, y=y)


def shuffled(random: Random, frame: pd.DataFrame) -> pd.DataFrame:
    """The same rows in a random order."""
    return frame.iloc[random.permutation(len(frame))].reset_index(drop=True)


def noisy(random: Random, score: np.ndarray, noise: float = 1.0) -> np.ndarray:
    """Two classes, by the sign of a score with noise."""
    return (score + noise * random.normal(size=len(score)) > 0).astype(int)


def gaussian(random: Random, rows: int, width: int, noise: float = 1.0) -> pd.DataFrame:
    """Independent columns, of which the first decides."""
    x = random.normal(size=(rows, width))
    return table(x, noisy(random, x[:, 0], noise))


def _seed(random: Random) -> int:
    return int(random.integers(2**31))


def _rows(random: Random) -> int:
    return int(random.choice([300, 1000, 3000]))


def _discrete(random: Random, width: int, values: int) -> pd.DataFrame:
    x = random.integers(values, size=(_rows(random), width))
    return table(x, noisy(random, (x[:, :3] - (values - 1) / 2).sum(axis=1), 0.5))


def _one_hot(random: Random) -> pd.DataFrame:
    codes = random.integers(6, size=(3000, 4))
    effects = random.normal(size=(4, 6))[np.arange(4), codes].sum(axis=1)
    return table(np.eye(6)[codes].reshape(3000, -1), noisy(random, effects, 0.2), id=range(3000))


def _categories(random: Random) -> pd.DataFrame:
    """Few categories with strong effects, and many with a weak one."""
    rows, sizes = 3000, (3, 7, 12, 50)
    x, codes = random.normal(size=(rows, 2)), [random.integers(n, size=rows) for n in sizes]
    scales = (1, 1, 1, 0.2)
    effects = [s * random.normal(size=n)[c] for s, n, c in zip(scales, sizes, codes, strict=True)]
    columns = {f"c{i}": pd.Categorical(column) for i, column in enumerate(codes)}
    return table(x, noisy(random, x[:, 0] + sum(effects), 0.5), **columns)


def _hours_and_ages(random: Random) -> pd.DataFrame:
    hour, age = random.integers(24, size=3000), random.integers(18, 80, size=3000)
    peaks = np.exp(-((hour - 8) ** 2) / 2) + np.exp(-((hour - 17) ** 2) / 3)
    x = np.stack([hour, age, age - 18 - random.integers(8, size=3000)], axis=1)
    return table(x, 3 * peaks + age / 30 + 0.1 * random.normal(size=3000))


def _sparse_counts(random: Random) -> pd.DataFrame:
    y = random.integers(2, size=2000)
    rates = random.gamma(0.3, size=(2, 60))[y] * random.gamma(2, 0.3, size=(2000, 1))
    counts = random.poisson(rates)
    return table(counts / (1 + counts.sum(axis=1, keepdims=True)), y)


def _curve(random: Random) -> pd.DataFrame:
    t = random.uniform(-2, 2, _rows(random))
    return table(np.stack([t, 2 * t + 1, t**2, np.sin(t)], axis=1), np.sin(3 * t))


def _heavy_tails(random: Random) -> pd.DataFrame:
    x = random.normal(size=(_rows(random), 5))
    return table(np.exp(2 * x).round(1), np.exp(x[:, 0] + 0.3 * random.normal(size=len(x))))


def _blobs(random: Random, centres: int, width: int) -> pd.DataFrame:
    return table(*datasets.make_blobs(1500, width, centers=centres, random_state=_seed(random)))


def _small_classes(random: Random) -> pd.DataFrame:
    y = np.repeat(np.arange(40), 8)
    return table(random.normal(size=(40, 12))[y] + 0.6 * random.normal(size=(320, 12)), y)


def _moons(random: Random) -> pd.DataFrame:
    noise = random.choice([0.05, 0.3])
    return table(*datasets.make_moons(_rows(random), noise=noise, random_state=_seed(random)))


def _clusters(random: Random) -> pd.DataFrame:
    x, y = datasets.make_classification(
        _rows(random), 12, n_informative=6, n_classes=3, class_sep=2, random_state=_seed(random)
    )
    return table(x, y)


def _beside(training: pd.DataFrame, held_out: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([training.assign(training=True), held_out.assign(training=False)])


def _split(random: Random, frame: pd.DataFrame, held_out: int) -> pd.DataFrame:
    return frame.assign(training=random.permutation(len(frame)) >= held_out)


def unlabelled(frame: pd.DataFrame) -> pd.DataFrame:
    """The same, as if the labels of the training rows could not be read."""
    return frame.assign(y=frame.y * ~frame.training)


def _augmented(random: Random, width: int, copies: int, noise: float) -> pd.DataFrame:
    """Only the training rows are copied, with their ages and regions."""
    frame = gaussian(random, 700, width)
    frame = frame.assign(age=random.integers(18, 80, 700), region=random.integers(30, size=700))
    frame = frame.astype({"region": "category"})
    more = frame.iloc[np.repeat(np.arange(400), copies)].reset_index(drop=True)
    more.iloc[:, :width] += noise * random.normal(size=(len(more), width))
    return _beside(more, frame[400 : 400 + random.choice([40, 300])])


def _new_people(random: Random) -> pd.DataFrame:
    new = people(random, 300, 1, 10, 0.5)
    return _beside(people(random, 100, 20, 10, 0.5), new.assign(who=new.who + 100))


def _smote_in_training(random: Random) -> pd.DataFrame:
    return _beside(_smote(random), _rare(random)[0][:400])


def _second_opinion(random: Random) -> pd.DataFrame:
    """A category errs on a few rows, as the other columns do."""
    frame = gaussian(random, _rows(random), 4, 0.02)
    return frame.assign(
        odour=_slipped(random, frame.y, 0.03) * 3 + random.integers(3, size=len(frame))
    )


def _postcodes(random: Random) -> pd.DataFrame:
    """The label follows a place, which its coordinates give too."""
    places, codes = random.normal(size=(300, 2)), random.integers(300, size=3000)
    x = places[codes] + 0.3 * random.normal(size=(3000, 2))
    return table(x, noisy(random, places[codes, 0] + x[:, 0], 0.3), post=pd.Categorical(codes))


def _nearly_linear(random: Random) -> pd.DataFrame:
    x = random.normal(size=(int(random.choice([60, 300, 3000])), 3))
    return table(x, 2 * x[:, 0] + 0.05 * random.normal(size=len(x)))


def _sure_one_way(random: Random) -> pd.DataFrame:
    frame = gaussian(random, 1000, 4)
    return frame.assign(flag=1 * (random.random(1000) < np.where(frame.y, 0.85, 0.05)))


def _either(random: Random) -> pd.DataFrame:
    x = random.integers(2, size=(_rows(random), 6))
    return table(x, x[:, 0] | x[:, 1])


def _slipped(random: Random, y: pd.Series, share: float) -> pd.Series:
    return y ^ (random.random(len(y)) < share)


INDEPENDENT: dict[str, Case] = {
    "2 columns": lambda r: gaussian(r, _rows(r), 2),
    "3 columns, no noise": lambda r: gaussian(r, _rows(r), 3, 0),
    "6 columns, rounded": lambda r: gaussian(r, _rows(r), 6).round(1),
    "2 columns, rounded, with ids": lambda r: gaussian(r, 3000, 2).round(1).assign(id=range(3000)),
    "200 columns": lambda r: gaussian(r, _rows(r), 200),
    "moons": _moons,
    "10 blobs": lambda r: _blobs(r, 10, 8),
    "60 blobs, a class each": lambda r: _blobs(r, 60, 10),
    "clusters": _clusters,
    "sorted by class": lambda r: _clusters(r).sort_values("y"),
    "small classes, sorted": _small_classes,
    "sorted by a column": lambda r: gaussian(r, _rows(r), 3, 0.3).sort_values("f2"),
    "4 digits, with ids": lambda r: _discrete(r, 4, 10).assign(id=lambda frame: frame.index),
    "8 bits, with ids": lambda r: _discrete(r, 8, 2).assign(id=lambda frame: frame.index),
    "30 bits": lambda r: _discrete(r, 30, 2),
    "one-hot, with ids": _one_hot,
    "categories": _categories,
    "sparse counts": _sparse_counts,
    "amount: Friedman": lambda r: table(*datasets.make_friedman1(_rows(r), random_state=_seed(r))),
    "amount: hours and ages": _hours_and_ages,
    "amount: on a curve": _curve,
    "amount: heavy tails": _heavy_tails,
    "amount: sorted by it": lambda r: _heavy_tails(r).sort_values("y"),
    "a strong category": _second_opinion,
    "postcodes and places": _postcodes,
    "a threshold on an age": lambda r: table(x := r.integers(18, 80, (900, 3)), 1 * (x[:, 0] > 50)),
    "a flag that is sure one way": _sure_one_way,
    "one flag or another": _either,
    "amount: nearly linear": _nearly_linear,
    "held out, 2 columns": lambda r: _split(r, gaussian(r, 5000, 2), r.choice([30, 1000])),
    "held out, with ids": lambda r: _split(r, _discrete(r, 4, 6).reset_index(), 100),
    "held out, blobs": lambda r: unlabelled(_split(r, _blobs(r, 60, 10), 300)),
    "training augmented, 2 columns": lambda r: _augmented(r, 2, 10, 0.01),
    "training augmented, 20 columns": lambda r: _augmented(r, 20, 5, 0.05),
    "training augmented, unlabelled": lambda r: unlabelled(_augmented(r, 8, 30, 0.05)),
    "training oversampled": lambda r: _augmented(r, 8, 4, 0).reset_index(drop=True).reset_index(),
    "training with SMOTE": _smote_in_training,
    "training on other people": _new_people,
}


def people(random: Random, count: int, each: int, width: int, spread: float) -> pd.DataFrame:
    """Each `who` has one label, and inputs that scatter around a centre of their own."""
    centres = gaussian(random, count, width)
    who = np.repeat(np.arange(count), each)
    x = centres.to_numpy()[who, :-1] + spread * random.normal(size=(len(who), width))
    return table(x, centres.y.to_numpy()[who], who=random.permutation(count)[who])


def _with_proxies(random: Random) -> pd.DataFrame:
    frame = people(random, 60, 20, 8, 1.0)
    age, height = random.integers(40, 70, 60)[frame.who], random.normal(170, 9, 60)[frame.who]
    return pd.concat([pd.DataFrame({"age": age, "height": height}), frame], axis=1)


def _with_visits(random: Random) -> pd.DataFrame:
    frame = people(random, 50, 24, 10, 0.7)
    return frame.assign(visit=random.permutation(300)[frame.index // 4])


def _numbered_by_class(random: Random) -> pd.DataFrame:
    frame = people(random, 60, 15, 10, 0.7).sort_values(["y", "who"], ignore_index=True)
    return frame.assign(who=frame.index // 15, row=frame.index)


def _intercepts(random: Random) -> pd.DataFrame:
    """Only the label knows the group, and the groups differ in size."""
    who = random.choice(80, 2500, p=random.dirichlet(np.full(80, 2.0)))
    x = random.normal(size=(2500, 6))
    y = x[:, 0] + random.normal(size=80)[who] + 0.5 * random.normal(size=2500)
    return table(x, y, who=pd.Categorical(who))


def _speakers(random: Random) -> pd.DataFrame:
    """Only the inputs know the group."""
    who, y = random.integers(14, size=1200), random.integers(6, size=1200)
    means = random.normal(size=(6, 8)) + 0.7 * random.normal(size=(14, 1, 8))
    means += 0.5 * random.normal(size=means.shape)
    return table(means[who, y] + 0.5 * random.normal(size=(1200, 8)), y, who=who)


def _resampled(random: Random, frame: pd.DataFrame, rows: int) -> pd.DataFrame:
    return frame.iloc[random.integers(len(frame), size=rows)].assign(row=random.permutation(rows))


def _rare(random: Random) -> tuple[pd.DataFrame, np.ndarray]:
    """A table, and the inputs of its rare class."""
    x = random.normal(size=(1500, 8))
    y = noisy(random, x[:, 0] - 1.8)
    return table(x, y), x[y == 1]


def _rebalanced(random: Random, noise: float) -> pd.DataFrame:
    frame, rare = _rare(random)
    more = rare[random.integers(len(rare), size=1000)] + noise * random.normal(size=(1000, 8))
    return pd.concat([frame, table(more, np.ones(1000, int))], ignore_index=True)


def _smote(random: Random) -> pd.DataFrame:
    frame, rare = _rare(random)
    nearest = NearestNeighbors(n_neighbors=5).fit(rare).kneighbors()[1]
    starts = random.integers(len(rare), size=1000)
    ends = nearest[starts, random.integers(5, size=1000)]
    more = rare[starts] + random.random((1000, 1)) * (rare[ends] - rare[starts])
    return pd.concat([frame, table(more, np.ones(1000, int))], ignore_index=True).round(5)


def _nameless(random: Random, count: int, each: int, width: int, spread: float) -> pd.DataFrame:
    return shuffled(random, people(random, count, each, width, spread).drop(columns="who"))


def _flipped_bits(random: Random) -> pd.DataFrame:
    x = random.integers(2, size=(300, 80))
    y = np.repeat(noisy(random, x[:, 0] - 0.5, 0.5), 5)
    return table(np.repeat(x, 5, axis=0) ^ (random.random((1500, 80)) < 0.02), y)


def _sensor(random: Random) -> pd.DataFrame:
    """Each reading is mostly the last one, and so is the noise in its label."""
    series = signal.lfilter([1], [1, -0.97], random.normal(size=(3000, 9)), axis=0)
    return table(series[:, :8], series[:, 0] + series[:, 8])


def _drifting(
    random: Random, *, shift: float = 0, base: float = 0, turn: float = 0
) -> pd.DataFrame:
    x, time = random.normal(size=(3000, 6)), np.linspace(0, 1, 3000)
    x[:, 2] += shift * time
    score = np.cos(turn * time) * x[:, 0] + np.sin(turn * time) * x[:, 1] + base * (time - 1)
    return table(x, noisy(random, score, 0.5), day=(365 * time).round())


def _leaking(random: Random, leak: Callable[[pd.Series], object], shift: float = 0) -> pd.DataFrame:
    """A `shift` makes the class 1 rare."""
    x = random.normal(size=(2000 if shift else _rows(random), 6))
    frame = table(x, noisy(random, x[:, 0] - shift))
    return frame.assign(late=leak(frame.y))


def _after(random: Random, y: pd.Series, share: float, blank: float) -> np.ndarray:
    """An amount for a share of the class 1, and for no other row."""
    amounts = random.lognormal(5, size=len(y)).round(2)
    return np.where((y == 1) & (random.random(len(y)) < share), amounts, blank)


def _in_other_units(random: Random, slips: float) -> pd.DataFrame:
    frame = _heavy_tails(random)
    late = np.log(frame.y).round(2) if random.random() < 0.5 else 1.8 * frame.y + 32
    return frame.assign(
        late=late.where(random.random(len(late)) >= slips, random.permutation(late))
    )


def _relatives(random: Random, count: int, each: int, spread: float, held_out: int) -> pd.DataFrame:
    return _split(random, people(random, count, each, 20, spread), held_out)


def _strangers(random: Random, count: int, each: int, spread: float, held_out: int) -> pd.DataFrame:
    return _relatives(random, count, each, spread, held_out).drop(columns="who")


def _called(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(who=frame.who.map("P{}".format))


# For each: what the checks should find, with the flag that they should name, and the data.
DEPENDENT: dict[str, tuple[str, Case]] = {
    "100 people, 30 rows each": ("--group=who", lambda r: people(r, 100, 30, 20, 0.5)),
    "500 people, 3 rows each": ("--group=who", lambda r: shuffled(r, people(r, 500, 3, 10, 0.5))),
    "20 people, wide scatter": ("--group=who", lambda r: people(r, 20, 50, 10, 1.5)),
    "4,000 people, shuffled": ("--group=who", lambda r: shuffled(r, people(r, 4000, 5, 8, 0.5))),
    "people with age and height": ("--group=who", _with_proxies),
    "people with visits": ("--group=who", _with_visits),
    "people numbered by class": ("--group=who", _numbered_by_class),
    "amount: an effect for each": ("--group=who", _intercepts),
    "14 speakers": ("--group=who", _speakers),
    "resampled, with ids": ("--ignore=row", lambda r: _resampled(r, gaussian(r, 300, 20), 3000)),
    "bootstrap of 2 columns": ("--ignore=row", lambda r: _resampled(r, gaussian(r, 900, 2), 900)),
    "resampled digits": ("--ignore=row", lambda r: _resampled(r, _discrete(r, 12, 5), 3000)),
    "rare class repeated": ("--ignore=row", lambda r: _rebalanced(r, 0).assign(row=range(2500))),
    "rare class jittered": ("near-copies", lambda r: _rebalanced(r, 0.05)),
    "SMOTE": ("near-copies", _smote),
    "jitter, 20 columns": ("near-copies", lambda r: _nameless(r, 300, 10, 20, 0.01)),
    "jitter, 2 columns": ("near-copies", lambda r: _nameless(r, 300, 10, 2, 0.01)),
    "jitter, 500 columns": ("near-copies", lambda r: _nameless(r, 300, 4, 500, 0.2)),
    "jitter, pairs": ("near-copies", lambda r: _nameless(r, 800, 2, 6, 0.05)),
    "flipped bits": ("near-copies", _flipped_bits),
    "100 people, unnamed": ("near-copies", lambda r: _nameless(r, 100, 30, 20, 0.5)),
    "30 people, unnamed": ("near-copies", lambda r: _nameless(r, 30, 100, 20, 0.4)),
    "40 people in turn, unnamed": (
        "Consecutive",
        lambda r: people(r, 40, 20, 6, 0.5).drop(columns="who"),
    ),
    "amount: a wandering sensor": ("near-copies", _sensor),
    "an input drifts": ("They drift", lambda r: _drifting(r, shift=1.5)),
    "the labels drift": ("They drift", lambda r: _drifting(r, base=1.0)),
    "their relation drifts": ("They drift", lambda r: _drifting(r, turn=1.5)),
    "a copy of the label": ("--use=late", lambda r: _leaking(r, lambda y: 1 - y)),
    "a recoding": ("--use=late", lambda r: _leaking(r, lambda y: 3 * y + y.index % 3)),
    "a copy with 4% slips": ("--use=late", lambda r: _leaking(r, lambda y: _slipped(r, y, 0.04))),
    "a date after one outcome": (
        "--use=late",
        lambda r: _leaking(r, lambda y: pd.to_datetime(_after(r, y, 1, np.nan) % 9999, unit="D")),
    ),
    "a reason after one outcome": (
        "--use=late",
        lambda r: _leaking(r, lambda y: np.where(y, r.choice(list("abc"), len(y)), "none")),
    ),
    "a fee after 70% of one": ("--use=late", lambda r: _leaking(r, lambda y: _after(r, y, 0.7, 0))),
    "a fee after a rare one": (
        "--use=late",
        lambda r: _leaking(r, lambda y: _after(r, y, 0.9, 0), 3),
    ),
    "amount: in other units": ("--use=late", lambda r: _in_other_units(r, 0)),
    "amount: the same with slips": ("--use=late", lambda r: _in_other_units(r, 0.03)),
    "split pairs": ("training data", lambda r: _strangers(r, 700, 2, 0.05, 210)),
    "split pairs, 25 held out": ("training data", lambda r: _strangers(r, 5000, 2, 0.1, 25)),
    "split pairs, unlabelled": (
        "training data",
        lambda r: unlabelled(_strangers(r, 700, 2, 0.1, 99)),
    ),
    "split after augmenting": ("training data", lambda r: _strangers(r, 2000, 10, 0.3, 100)),
    "split after SMOTE": ("training data", lambda r: _split(r, _smote(r), 200)),
    "split after resampling": (
        "training data",
        lambda r: _split(r, _resampled(r, gaussian(r, 2000, 8), 3000), 100),
    ),
    "split people": ("--group=who", lambda r: _relatives(r, 1000, 3, 0.8, 300)),
    "split people, 40 held out": (
        "--group=who",
        lambda r: _called(_relatives(r, 3000, 4, 0.8, 40)),
    ),
    "split people, unlabelled": (
        "--group=who",
        lambda r: unlabelled(_called(_relatives(r, 1000, 3, 0.8, 300))),
    ),
    "amount: split, an effect each": ("--group=who", lambda r: _split(r, _intercepts(r), 150)),
}
