"""Wrote format_3/ with release 8a2a04a, and format_1/searches.tar.xz with release e7e6482.

It records how they were made. Never write them again with other code.

    export PYTHONPATH=RELEASE:tests
    python -m release.write_fixtures exports runs checkpoints searches FOLDER
"""

import importlib
import json
import os
import platform
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import keras
import numpy as np
import tf_keras
from keras import layers

import tfpacbayes as pb
from release import inputs, searches


def mlp(outputs=2):
    return keras.Sequential([keras.Input((2,)), layers.Dense(4, "relu"), layers.Dense(outputs)])


def fitted(model, x, y, loss=None, rate=0.03, **options):
    model.compile(tf_keras.optimizers.Adam(rate), loss or pb.PacBayesLoss())
    model.fit(x, y, epochs=10, batch_size=50, verbose=0, **options)
    return model


def learned(net, x, y, **options):
    options = {"epochs": 20, "learning_rate": 0.05, "prior": pb.Gaussian(0.05), **options}
    return pb.learn_prior(net, x, y, verbose=0, seed=1, **options)


def with_weights(net, *weights):
    net.set_weights([np.float32(weight) for weight in weights])
    return net


def keep(kind, model=None, certificate=None):
    """Exports a model, unless a run has, and notes what the release makes of the export."""
    folder, data = Path("stored", kind), inputs.certified_data(kind)
    if model is not None:
        pb.export(model, certificate, folder)
    certificate = pb.verify(folder, **data)
    found = pb.predict(folder, inputs.first_rows(data["x"]), seed=0, details=True)
    probabilities = None if found.probabilities is None else found.probabilities.tolist()
    expected = {
        "bound": getattr(certificate, "loss_bound", certificate.error_bound),
        "guarantees": [one.bound for one in getattr(certificate, "guarantees", ())],
        "labels": found.labels.tolist(),
        "probabilities": probabilities,
    }
    folder.with_suffix(".json").write_text(json.dumps(expected))
    print(kind, certificate.error_bound, flush=True)


def exports():
    x, y = inputs.points()
    few = {"draws": 2000, "seed": 0}
    model = fitted(pb.convert(mlp(), prior=pb.Gaussian(0.3)), x, y)
    keep("randomised", model, pb.certify(model, x, y, **few))
    keep("vote", model, pb.certify(model, x, y, votes=3, **few))
    keep("one_draw", *pb.certify_draw(model, x, y, tries=2, seed=0))
    slices = pb.Slices(region=inputs.regions())
    measures = [pb.Recall(1, at_least=0.5), pb.Precision(1), pb.BalancedError(), slices]
    keep("measures", model, pb.certify(model, x, y, measures=measures, **few))

    model = fitted(pb.convert(mlp(), covariance="full", prior=pb.Gaussian(0.3)), x, y)
    keep("full_covariance", model, pb.certify(model, x, y, **few))

    model = fitted(pb.convert(mlp(), prior=pb.SpikeAndSlab(spike_stddev=0.1)), x, y)
    model, _ = pb.prune(model, x, y, keep=12, epochs=1, verbose=0)
    keep("pruned", model, pb.certify(model, x, y, **few))
    keep("pruned_draw", *pb.certify_draw(model, x, y, seed=0))

    x, y = inputs.short_points()
    net = keras.Sequential([keras.Input((2,)), layers.Dense(2)])
    model = fitted(pb.convert(net, prior=pb.Gaussian(0.5, zero_mean=True)), x, y)
    keep("linear_nll", model, pb.certify_linear_nll(model, x, y, radius=1.0))

    x, y = inputs.points_with_copies()
    model = fitted(learned(mlp(), x, y), x, y, rate=0.001)
    certificate = pb.certify(model, x, y, **few)
    assert certificate.forfeits
    keep("learned_prior_with_copies", model, certificate)
    model.save("stored/learned_prior_with_copies.keras")

    x, y, groups = inputs.patients()
    model = fitted(learned(mlp(), x, y, groups=groups), x, y, rate=0.001, groups=groups)
    keep("groups", model, pb.certify(model, x, y, groups=groups, **few))
    model.save("stored/groups.keras")

    x, y = inputs.prices()
    model = learned(mlp(1), x, y, regression=True, prior=pb.Gaussian(0.003))
    fitted(model, x, y, pb.PacBayesLoss(tolerance=4), rate=1e-4)
    keep("regression", model, pb.certify(model, x, y, measures=[pb.Within(4)], **few))

    x, y = inputs.sequences()
    backbone = keras.Sequential([keras.Input((4, 1)), layers.GRU(3)], name="reader")
    backbone.trainable = False
    net = keras.Sequential([backbone, layers.Normalization(), layers.Dense(2)])
    model = learned(net, x, y, public_weights="frozen")
    keep("front_end", model, pb.certify(model, x, y, **few))

    x, y, groups = inputs.patients()
    net = keras.Sequential([keras.Input((2,)), layers.Dense(1, "sigmoid")])
    with_weights(net, [[1], [0.2]], [0])
    keep("holdout", net, pb.certify_holdout(net, x, y))
    keep("holdout_groups", net, pb.certify_holdout(net, x, y, groups=groups))
    measures = [pb.Abstain(max_error=0.08), pb.WorstClass(), pb.Cost([[0, 1], [5, 0]]), slices]
    keep("holdout_measures", net, pb.certify_holdout(net, x, y, measures=measures))

    net = with_weights(keras.Sequential([keras.Input((2,)), layers.Dense(1)]), [[3], [-2]], [100])
    measures = [pb.Within(max_error=0.2), pb.AbsoluteError(clip=5)]
    keep("holdout_regression", net, pb.certify_holdout(net, *inputs.prices(), measures=measures))

    given = {"image": keras.Input((8, 8, 1)), "words": keras.Input((3,), dtype="int32")}
    parts = [given["image"], layers.Embedding(5, 2)(given["words"])]
    net = keras.Model(
        given, layers.Dense(2)(layers.Concatenate()([layers.Flatten()(part) for part in parts]))
    )
    keep("holdout_several_inputs", net, pb.certify_holdout(net, *inputs.images_and_words()))

    table = inputs.write_rings(Path("rings.csv"))
    texts, labels = inputs.reviews()
    texts.assign(label=labels).to_csv("reviews.csv", index=False)
    np.savez("stripes.npz", **dict(zip("xy", inputs.stripes(), strict=True)))
    for kind, data, method in [
        ("run_table", table, "best"),
        ("run_learned_table", table, "learned"),
        ("run_text", "reviews.csv", "best"),
        ("run_images", "stripes.npz", "best"),
    ]:
        shutil.copytree(pb.pipeline.run(data, method=method, out=kind).export, f"stored/{kind}")
        keep(kind)
    assert "RadialBasis" in Path("stored/run_table/assets.extra/model.json").read_text()


def runs():
    """Two attempts of `run` in one folder, and one of `certify` in another."""
    certify = importlib.import_module("tfpacbayes.pipeline.trained_model.stages").certify
    table = inputs.write_table(Path("table.csv"))
    pb.pipeline.run(table, label="size", out="stored/run")
    pb.pipeline.run(table, label="size", method="holdout", seed=1, out="stored/run")
    net = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    with_weights(net, [[3], [-2]], [100]).save("stored/prices.keras")
    np.savez("prices.npz", **dict(zip("xy", inputs.prices(), strict=True)))
    certify("stored/prices.keras", "prices.npz", regression=True, tolerance=2, out="stored/certify")
    for path in Path("stored").rglob("*.json"):  # Some records name a file, or the machine.
        text = path.read_text().replace(f"{Path.cwd()}/stored", "")
        path.write_text(text.replace(f".{platform.node()}.", ".host."))


def stored_searches():
    names = ["without_training", "with_training", "with_our_functions"]
    for name in [*names, "regression"] if hasattr(pb, "Within") else names:
        searches.search(name, f"stored/{name}")


def checkpoints():
    inputs.learn_weighted_prior("stored/weighted")


def anonymous(member):
    """TensorBoard's logs are left out, because they are named after the machine."""
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return None if "tfevents" in member.name else member


if __name__ == "__main__":
    *names, destination = sys.argv[1:]
    destination = Path(destination).resolve()
    writers = {"exports": exports, "runs": runs, "checkpoints": checkpoints}
    writers["searches"] = stored_searches
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.mkdir("stored")
            keras.utils.set_random_seed(0)
            tf_keras.utils.set_random_seed(0)
            writers[name]()
            with tarfile.open(destination / f"{name}.tar.xz", "w:xz") as archive:
                archive.add("stored", ".", filter=anonymous)
