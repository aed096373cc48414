import contextlib
import functools
import gc
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

from jts._core.execution import _devices, _disk_cache, _kernels, _plans
from tests.compilation import XLA_FLAGS, set_optimization


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="compile every test as users do")
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "optimized: compile with the compiler's optimisations")
    config.addinivalue_line("markers", "slow: takes over about 15 seconds, and needs --slow")
    # Tracing makes many long-lived objects, which frequent collections would scan again and again.
    gc.set_threshold(50_000, 20, 100)
    # Lowering otherwise records up to 100 frames of pytest's stack for each operation.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    if hasattr(config, "workerinput"):  # Workers and subprocesses inherit the variables below.
        return
    directory = tempfile.TemporaryDirectory(prefix="jts-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(directory.cleanup)
    os.environ[_disk_cache.DIRECTORY_VARIABLE] = directory.name
    if not config.getoption("optimized"):
        os.environ["XLA_FLAGS"] = f"{XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}".strip()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Optimise a test, with its fixtures, if it is marked or reads a real data set."""
    is_heavy = item.get_closest_marker("optimized") or "data_dir" in item.fixturenames
    with set_optimization(is_heavy or item.config.getoption("optimized")):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Skip slow tests, and give one worker all the tests of a file, which share compilations."""
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("slow"):
            item.add_marker(pytest.mark.skip(reason="it needs --slow"))
        # The pages of the docs are long and independent, and so balance the workers' loads.
        if not item.get_closest_marker("xdist_group") and item.path.stem != "test_docs":
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))


@pytest.fixture(scope="session")
def data_dir():
    """The directory of third-party data sets, which the repository does not hold."""
    if not os.environ.get("JTS_DATA"):
        pytest.skip("JTS_DATA does not name the directory of real data sets")
    return Path(os.environ["JTS_DATA"])


@pytest.fixture(scope="session")
def small():
    """Sixty generated points: white noise e, an AR(1) A, its integral B, regressors x1 and x2."""
    table = np.genfromtxt(Path(__file__).parent / "small_series.csv", delimiter=",", names=True)
    return {name: table[name].copy() for name in table.dtype.names}


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry each time XLA compiles something."""
    names = []

    def record_compilation(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    yield names
    jax.monitoring.unregister_event_duration_listener(record_compilation)


@pytest.fixture
def empty_caches():
    """A context manager inside which kernels are traced and compiled afresh.

    What it compiles is forgotten afterwards. It uses a disk cache only in a given `directory`.
    """

    @contextlib.contextmanager
    def isolate(directory="off"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(_disk_cache.DIRECTORY_VARIABLE, str(directory))
            for module, name in ((_kernels, "_get_traces"), (_plans, "request_plan")):
                patch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
            yield

    return isolate


@pytest.fixture
def accelerator_forms(empty_caches):
    """A context manager inside which calls take the forms of an accelerator.

    They run on a GPU if there is one. Otherwise the CPU stands in for it.
    """

    @contextlib.contextmanager
    def enable():
        gpus = _devices.find_devices("cuda")
        device = gpus[0] if gpus else jax.devices("cpu")[0]
        with pytest.MonkeyPatch.context() as patch, jax.default_device(device), empty_caches():
            if not gpus:
                patch.setattr(_devices, "HOST_PLATFORM", "none")
            jax.clear_caches()
            try:
                yield
            finally:
                jax.clear_caches()

    return enable
