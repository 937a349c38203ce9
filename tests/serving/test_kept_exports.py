"""`predict` keeps exports loaded, and still answers for what is on the disk."""

import concurrent.futures
import gc
import os
import shutil
import weakref

import keras
import numpy as np
import pytest

import tfpacbayes as pb
from tfpacbayes.serving import load, manifest

pytestmark = pytest.mark.slow
X = np.linspace(-1, 1, 200, dtype=np.float32)[:, None]
ROW = X[-1:]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Two exports of one size, which answer 0 and 1 for `ROW`."""
    root = tmp_path_factory.mktemp("opposites")
    for answer, sign in enumerate((-1, 1)):
        net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
        net.set_weights([np.full((1, 1), sign)])
        pb.export(net, pb.certify_holdout(net, X, (sign * X[:, 0] > 0) * 1), root / str(answer))
    return root


@pytest.fixture
def root(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "serving")


def answer(folder):
    return pb.predict(folder, ROW).item()


def test_an_export_is_loaded_once_whatever_the_threads(root, monkeypatch):
    assert [answer(root / name) for name in "01"] == [0, 1]
    monkeypatch.setattr(load, "read_export", None)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, [root / "0", root / "1"] * 8)) == [0, 1] * 8


def test_an_edit_is_noticed_though_size_and_time_stay(root):
    folder = root / "0"
    assert answer(folder) == 0
    for name in [*manifest.read_manifest(folder)["files"], manifest.MANIFEST]:
        path = folder / name
        whole, before = path.read_bytes(), path.stat()
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 64]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(pb.CertificationError):
            answer(folder)
        path.write_bytes(whole)
    shutil.rmtree(folder)
    with pytest.raises(pb.CertificationError, match="no export"):
        answer(folder)


def test_one_name_follows_a_link_a_swap_and_the_working_directory(root, monkeypatch):
    monkeypatch.chdir(root)
    for target in (0, 1, 0):
        (root / "link").unlink(missing_ok=True)
        (root / "link").symlink_to(str(target))
        assert answer("link") == target
    assert answer("0") == 0
    (root / "other").mkdir()
    (root / "0").rename("other/1")
    (root / "1").rename("0")
    assert answer("0") == 1
    (root / "0").rename("1")
    assert answer("1") == 1
    monkeypatch.chdir("other")
    assert answer("1") == 0


def test_a_replacement_while_it_loads_is_not_kept_for_the_old_export(root, originals, monkeypatch):
    def put(name):
        shutil.copytree(originals / name, root / "0", dirs_exist_ok=True)

    def read_after_a_swap(folder):
        monkeypatch.undo()
        put("1")
        return load.read_export(folder)

    monkeypatch.setattr(load, "read_export", read_after_a_swap)
    assert answer(root / "0") == 1
    put("0")
    assert answer(root / "0") == 0


def test_old_versions_are_let_go(root):
    assert answer(root / "0") == 0
    first = weakref.ref(load.open_export(root / "0").record)
    for version in "2345":
        load.open_export(shutil.copytree(root / "1", root / version))
    gc.collect()
    assert first() is None


def test_the_texts_of_one_call_are_not_kept(tmp_path):
    layers = [keras.layers.StringLookup(vocabulary=["yes"], output_mode="one_hot")]
    net = keras.Sequential([keras.Input((1,), dtype="string"), *layers, keras.layers.Dense(2)])
    net.layers[-1].set_weights([np.eye(2), np.zeros(2)])
    texts = np.array([["yes"], ["no"]] * 20, object)
    certificate = pb.certify_holdout(net, texts, np.tile([1, 0], 20), natural_duplicates=True)
    pb.export(net, certificate, tmp_path)
    assert pb.predict(tmp_path, np.array([["secret"], ["yes"]], object)).tolist() == [0, 1]
    assert load.open_export(tmp_path).claim.network.schema.text.texts == []
