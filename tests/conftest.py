import os
import sys
from unittest import mock

# The tests have a process for each core. Threads of NumPy's own would only spin beside them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "linux: needs its limits, signals, rights, fork or tools; skipped elsewhere"
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if sys.platform != "linux" and item.get_closest_marker("linux"):
            item.add_marker(pytest.mark.skip("needs Linux"))


@pytest.fixture(autouse=True, scope="session")
def _own_compile_cache(tmp_path_factory):
    """The tests neither trust nor fill the user's cache."""
    os.environ["INTONE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("INTONE_TARGET", None)


@pytest.fixture
def emulated_targets():
    """A Session takes them too, as the slowest."""
    from intone.codegen import TARGETS

    from support.targets import EMULATED

    with mock.patch.dict(TARGETS, EMULATED | TARGETS, clear=True):
        yield


@pytest.fixture
def net(tmp_path):
    from support.networks import Net

    return Net(tmp_path / "model.onnx")


@pytest.fixture
def brief_timing(monkeypatch):
    """For tests of what a benchmark prints, which need no steady figures."""
    monkeypatch.setattr("intone.benchmark.timing._ROUND_SECONDS", 0.01)
    monkeypatch.setattr("intone.benchmark.timing._PAUSE_SECONDS", 0.0)
