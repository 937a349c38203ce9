import io
import math
import pathlib
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

from pipelines.adi import datasets, experiments, paper, store, tables, training
from pipelines.adi.__main__ import main
from tfpacbayes.complexity import architectures
from tfpacbayes.errors import DataError

pytestmark = pytest.mark.slow


def blobs(count, shape=(4, 4)):
    rng = np.random.default_rng(count)
    y = np.arange(count) % 2
    pixels = rng.integers(100, size=(count, *shape)).T + 150 * y
    return pixels.T.astype(np.uint8), y.astype(np.uint8)


def toy_data(shape=(4, 4)):
    splits = (blobs(count, shape) for count in (256, 40))
    return datasets.Dataset(*((x / np.float32(255) - 0.5, y.astype(np.int32)) for x, y in splits))


def outline(markdown):
    return [paragraph.splitlines()[0] for paragraph in markdown.read_text("utf-8").split("\n\n")]


@pytest.fixture
def idx_folder(tmp_path):
    for prefix, count in (("train", 256), ("t10k", 40)):
        for kind, array in zip(("images-idx3", "labels-idx1"), blobs(count), strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (tmp_path / f"{prefix}-{kind}-ubyte").write_bytes(header + array.tobytes())
    return tmp_path


def test_a_run_writes_its_report_and_a_second_one_resumes(idx_folder, monkeypatch):
    out = idx_folder / "out"
    flags = ["--mnist", str(idx_folder), "--out", str(out), "--architectures", "linear"]
    flags += ["--stddevs", "0.1", "--draws", "3", "--epochs", "2"]
    assert main(flags) == 0
    report = (out / "tables.md").read_text()
    kl = store.read_cells(out / "training")["mnist", "linear", 0.1]["kl"]
    assert f"| – (2561) | {kl:.0f} (1478) |" in report
    assert "3 prior draws on 256 examples" in report
    assert {path.stem[-1] for path in out.glob("*.png")} == set("12346")

    monkeypatch.setattr(experiments, "_build", pytest.fail)
    assert main([*flags, "--stages", "prior", "train"]) == 0

    # The committed tables have the text and the columns that the pipeline writes.
    assert main([*flags, "--stages", "report", "--tables", str(out / "other.md")]) == 0
    committed = pathlib.Path(paper.__file__).with_name("tables.md")
    assert outline(committed) == outline(out / "other.md")


def test_a_narrow_resnet_is_reported_beside_its_estimate(tmp_path):
    data, name = toy_data((4, 4, 3)).first(64), "resnet18-noskip-nobn"
    cell = tmp_path, "cifar10", data, name, 0.3
    prior = experiments.run_prior(*cell, draws=2, examples=8, seed=0, filters=1)
    trained = experiments.run_training(
        *cell, training.Recipe(optimizer="adam", epochs=2), filters=1
    )
    assert (prior["m"], len(trained["loss_by_epoch"])) == (64, 2)
    (table,) = tables.write_resnets(tmp_path)
    assert f"| {name} | 0.3 |" in table.read_text("utf-8")
    assert f"| {trained['test_error']:.3g} |" in table.read_text("utf-8")


def test_a_cell_is_recomputed_when_its_settings_change(tmp_path):
    settings = {"dataset": "mnist", "architecture": "linear", "stddev": 0.1, "draws": 3}
    assert store.ensure_cell(tmp_path, settings, lambda: {"value": 1})["value"] == 1
    assert store.ensure_cell(tmp_path, settings, lambda: {"value": 2})["value"] == 1
    assert store.ensure_cell(tmp_path, settings | {"draws": 4}, lambda: {"value": 3})["value"] == 3


def test_interrupted_training_ends_where_unbroken_training_does(tmp_path, monkeypatch):
    def run(name):
        net, recipe = architectures.linear((4, 4), 2), training.Recipe(optimizer="sgd", epochs=4)
        return training.train(net, toy_data(), 0.1, recipe, tmp_path / name)

    unbroken, save, epochs = run("a.npz"), training._save, []

    def save_and_stop(path, signature, curve, state):
        save(path, signature, curve, state)
        epochs.append(len(curve))
        if len(curve) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run("b.npz")
    resumed = run("b.npz")
    assert resumed.pop("loss_by_epoch") == pytest.approx(unbroken.pop("loss_by_epoch"), rel=1e-6)
    assert resumed == pytest.approx(unbroken, rel=1e-6)
    assert epochs == [1, 2, 3, 4]


def test_training_finds_the_optimum_of_a_convex_problem(tmp_path):
    from sklearn.linear_model import LogisticRegression

    # Under a narrow prior the weight noise is negligible, which leaves ridge logistic regression
    # on the difference of the two columns, whose prior variance is 2 stddev^2.
    data, stddev = toy_data(), 0.02
    x, y = data.train[0].reshape(256, -1), data.train[1]
    ridge = LogisticRegression(C=2 * stddev**2, fit_intercept=False).fit(x, y)
    recipe = training.Recipe(optimizer="sgd", epochs=60)
    result = training.train(architectures.linear((4, 4), 2), data, stddev, recipe, tmp_path / "c")
    loss = -ridge.predict_log_proba(x)[np.arange(256), y].mean()
    assert result["train_loss_at_mean"] == pytest.approx(loss, rel=0.01)
    assert result["kl"] == pytest.approx((ridge.coef_**2).sum() / (4 * stddev**2), rel=0.05)


def test_divergence_is_recorded_instead_of_nan(tmp_path):
    net, recipe = architectures.linear((4, 4), 2), training.Recipe(optimizer="adam", epochs=1)
    net.set_weights([np.full_like(w, np.inf) for w in net.get_weights()])
    assert training.train(net, toy_data(), 0.1, recipe, tmp_path / "c") == {"diverged_in_epoch": 1}


def test_a_tar_of_images_is_read_and_shuffled(tmp_path):
    with tarfile.open(tmp_path / "images.tar.gz", "w:gz") as archive:
        for split in ("test", "train"):
            for name, shade in (("dog", 255), ("cat", 0)):
                for index in range(8):
                    file = io.BytesIO()
                    Image.new("RGB", (4, 4), (shade,) * 3).save(file, "JPEG")
                    member = tarfile.TarInfo(f"root/{split}/{name}/{index}.jpg")
                    member.size = file.tell()
                    archive.addfile(member, io.BytesIO(file.getvalue()))
    x, y = datasets.load("cifar10", str(tmp_path / "images.tar.gz")).train
    assert x.shape == (16, 4, 4, 3)
    np.testing.assert_allclose(x.mean(axis=(1, 2, 3)), y, atol=0.01)
    assert list(y) != sorted(y)
    with pytest.raises(DataError, match="Expected a tar"):
        datasets.load("cifar10", str(tmp_path / "missing.tar"))


def test_mistakes_end_with_a_message(tmp_path, capsys):
    assert main(["--stages", "report", "--out", str(tmp_path)]) == 1
    assert "holds no results" in capsys.readouterr().err
    assert main(["--mnist", str(tmp_path), "--out", str(tmp_path)]) == 1
    assert "no IDX files" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main(["--out", str(tmp_path)])


@pytest.mark.parametrize("dataset", ["mnist", "fashion"])
def test_the_realigned_rows_of_the_paper_agree_with_each_other(dataset):
    # The exponent at lambda = m is m times that at sqrt(m), which is printed to three decimals.
    for name in paper.MLPS:
        at_m, at_root_m = (
            np.array(paper.printed(dataset, name, r), float) for r in ("c_m", "c_root_m")
        )
        finite = np.isfinite(at_m)
        np.testing.assert_allclose(at_m[finite] / 60_000, at_root_m[finite], atol=1.01e-3)
        assert (at_root_m[~finite] * 60_000 > paper.FLOAT32_EXPONENT).all()


@pytest.fixture(scope="module")
def fashion():
    folder = pathlib.Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    return datasets.load("fashion", str(folder))


@pytest.mark.parametrize(
    ("architecture", "stddev", "lam", "printed", "tolerance"),
    [
        ("linear", 0.004, 60_000, 10.57, 0.05),
        ("linear", 0.01, 60_000, 67.31, 0.05),
        ("linear", 0.1, math.sqrt(60_000), 0.143, 0.25),
        ("mlp2", 0.01, 60_000, 0.53, 0.25),
        ("mlp3", 0.1, math.sqrt(60_000), 0.04, 0.25),
        ("mlp5", 0.1, math.sqrt(60_000), 0.003, 0.25),
    ],
)
def test_cells_of_table_2(fashion, tmp_path, architecture, stddev, lam, printed, tolerance):
    options = {"draws": 20, "examples": 500, "seed": 0}
    cell = experiments.run_prior(tmp_path, "fashion", fashion, architecture, stddev, **options)
    assert paper.table_value(cell, lam).value == pytest.approx(printed, rel=tolerance)
