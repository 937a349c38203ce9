import gc
import os
import sys
from pathlib import Path

import hypothesis
import pytest

# TensorFlow reads these when it is imported, which no test module has done yet.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The models are tiny and the tests run in parallel, so more threads only get in each other's way.
for threads in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(threads, "1")

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],  # It measures the machine's load.
)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def shared_folder():
    """The folder that holds data/mnist and reference/, which are not part of the repository."""
    folder = os.environ.get("TFPACBAYES_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TFPACBAYES_SHARED to a folder that holds data/mnist and reference/")
    return Path(folder).resolve()


@pytest.fixture
def brief_training(monkeypatch):
    """Shortens the methods' training, for tests that need a model but not the best one."""
    monkeypatch.setattr("tfpacbayes.learners.tables.networks._CHECKPOINTS", (0.1, 0.2))
    monkeypatch.setattr("tfpacbayes.pipeline.methods.learned._MAX_EPOCHS", 2)
    monkeypatch.setattr("tfpacbayes.pipeline.methods.data_free._MOST_EPOCHS", 8)


def pytest_collection_finish():
    # The collector would otherwise walk through every imported module again and again.
    gc.freeze()
    gc.set_threshold(20_000)
    if "tensorflow" in sys.modules:
        from tensorflow.python.util import tf_stack

        # Noting the stack behind each traced operation, for error messages, takes 6% of the time.
        stack = tf_stack.extract_stack()
        tf_stack.extract_stack = lambda stacklevel=1: stack


def pytest_runtest_setup(item):
    # Before the fixtures, so that no test depends on which ones its worker ran earlier.
    if "tf_keras" in sys.modules:
        sys.modules["tf_keras"].utils.set_random_seed(0)
    if item.get_closest_marker("gpu"):
        import tensorflow as tf

        if not tf.config.list_physical_devices("GPU"):
            pytest.skip("needs a GPU")
