"""Executables that are kept between processes, and each way in which that could go wrong."""

import dataclasses
import errno
import functools
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jts
from jts._core import polynomials
from jts._core.execution import _disk_cache, _environment, _plans, map_series
from jts._core.execution._fingerprint import compute_fingerprint

KEY = "0" * 64
needs_posix = pytest.mark.skipif(os.name != "posix", reason="it uses POSIX permissions")
PRELUDE = """
import json, jax, numpy as np, jts
events = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: "/jax/core/compile" in event and events.append(event))
def report(value):
    print(json.dumps({"value": np.asarray(value).tolist(), "event_count": len(events)}))
    events.clear()
"""


def run_process(code, directory, cwd=None, **variables):
    """What `code` reports, in a new process whose cache is in `directory`."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"JTS_CACHE_DIR": str(directory), **variables}
    command = [sys.executable, "-c", PRELUDE + code]
    output = subprocess.check_output(command, cwd=cwd, env=environment, text=True)
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("JTS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def count_compilations(directory, empty_caches, compilations):
    """A function that runs a small kernel as a new process would, and checks its result."""

    def run(cache_directory=directory):
        compilations.clear()
        with empty_caches(cache_directory):
            result = map_series(polynomials.step_up)(partials=(np.float32([0.5, 0.5]), 1))
        np.testing.assert_allclose(result, [0.25, 0.5])
        return len(compilations)

    # JAX's own cache, if the developer has one, would serve the kernel.
    jax_directory = jax.config.jax_compilation_cache_dir
    compilation_cache.set_cache_dir(None)
    compilation_cache.reset_cache()
    yield run
    compilation_cache.set_cache_dir(jax_directory)
    compilation_cache.reset_cache()


def test_a_second_process_neither_traces_nor_compiles(directory):
    code = """
y = np.random.default_rng(0).normal(size=(3, 30)).cumsum(1)
y[0, 9] = np.nan
fit = jts.sarima.auto(y, max_order=(1, 1, 0))
report(jts.forecast(fit, y, 2).mean)
"""
    [first] = run_process(code, directory, PYTHONHASHSEED="1")
    [second] = run_process("import jts.hmm, scipy.stats" + code, directory, PYTHONHASHSEED="2")
    assert first["event_count"] and not second["event_count"]
    assert second["value"] == first["value"]


def test_an_executable_from_the_cache_of_jax_leaves_no_broken_entry(tmp_path):
    code = "report(jts.stats.acf([1.0, 3, 2, 5], 1))"
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    directories = [tmp_path / name for name in "abb"]
    [[compiled], [restored], [loaded]] = (
        run_process(code, directory, **variables) for directory in directories
    )
    assert len(list(directories[0].iterdir())) == 1
    assert compiled["value"] == restored["value"] == loaded["value"]


def test_an_edited_source_file_is_never_served_stale_code(tmp_path, directory):
    package = shutil.copytree(Path(jts.__file__).parent, tmp_path / "copy" / "jts")
    (package / "probe.py").write_text("def add_offset(y):\n    return y + 1\n")
    code = """
from jts import probe
from jts._core.execution import map_series
def run(length):
    report(map_series(probe.add_offset)(y=(np.zeros(length, np.float32), 1))[0])
"""
    edit = "open(probe.__file__, 'w').write('def add_offset(y):\\n    return y + 2\\n')"
    options = {"cwd": package.parent, "PYTHONDONTWRITEBYTECODE": "1"}
    # The second call runs the old code after the edit, and must not store it as the new.
    before = run_process(f"{code}run(1)\n{edit}\nrun(2)", directory, **options)
    assert len(list(directory.iterdir())) == 1
    after = run_process(f"{code}run(1)\nrun(2)", directory, **options)
    assert [result["value"] for result in before + after] == [1, 1, 2, 2]


def test_one_variable_moves_or_disables_the_cache(count_compilations, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [count_compilations("off"), count_compilations("off")] == [1, 1]
    assert not list(tmp_path.iterdir())
    assert [count_compilations(tmp_path / name) for name in "aab"] == [1, 0, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_the_default_directory_is_private_to_the_user(tmp_path, monkeypatch):
    monkeypatch.delenv("JTS_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    _disk_cache.write_entry(KEY, b"payload")
    paths = [tmp_path / "jts", *(tmp_path / "jts").iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600]


@needs_posix
@pytest.mark.parametrize("bit", [stat.S_IWGRP, stat.S_IWOTH])
def test_nothing_is_read_that_others_can_write(directory, bit):
    _disk_cache.write_entry(KEY, b"payload")
    for path in (directory, *directory.iterdir()):
        assert _disk_cache.read_entry(KEY) == b"payload"
        mode = path.stat().st_mode
        path.chmod(mode | bit)
        assert _disk_cache.read_entry(KEY) is None
        path.chmod(mode)


@needs_posix
def test_the_directory_of_another_user_is_not_used(directory, monkeypatch):
    _disk_cache.write_entry(KEY, b"payload")
    monkeypatch.setattr(os, "geteuid", lambda: directory.stat().st_uid + 1)
    _disk_cache.write_entry("1" * 64, b"payload")
    assert _disk_cache.read_entry(KEY) is None and len(list(directory.iterdir())) == 1


def test_a_damaged_entry_costs_one_compilation(count_compilations, directory):
    count_compilations()
    [path] = directory.iterdir()
    content = path.read_bytes()
    for damaged in (b"", content[:-100], content[:500] + b"!!!!" + content[504:]):
        path.write_bytes(damaged)
        assert [count_compilations(), count_compilations()] == [1, 0]
    _disk_cache.write_entry(path.stem, b"intact, but not an executable")
    assert [count_compilations(), count_compilations()] == [1, 0]


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ("pathlib.Path.mkdir", errno.EROFS),
        ("tempfile.mkstemp", errno.EACCES),
        ("os.replace", errno.ENOSPC),
    ],
)
def test_a_read_only_or_full_disk_costs_a_compilation(count_compilations, directory, target, code):
    with mock.patch(target, side_effect=OSError(code, os.strerror(code))):
        assert [count_compilations(), count_compilations()] == [1, 1]
    assert not list(directory.glob("*"))


def test_concurrent_writers_never_expose_a_partial_entry(directory):
    payloads = [bytes([i]) * 200_000 for i in range(4)]
    _disk_cache.write_entry(KEY, payloads[0])

    def write_and_read(payload):
        _disk_cache.write_entry(KEY, payload)
        return _disk_cache.read_entry(KEY) in payloads

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, payloads * 25))
    assert len(list(directory.iterdir())) == 1


def test_the_least_recently_used_entries_are_evicted_and_no_other_file(directory, monkeypatch):
    monkeypatch.setattr(_disk_cache, "_MAX_BYTES", 3500)
    directory.mkdir(0o700)
    (directory / "notes.jts").write_bytes(bytes(5000))
    keys = [digit * 64 for digit in "0123"]
    for timestamp, key in enumerate(keys[:3]):
        _disk_cache.write_entry(key, bytes(1000))
        os.utime(directory / f"{key}.jts", (timestamp, timestamp))
    _disk_cache.read_entry(keys[0])
    _disk_cache.write_entry(keys[3], bytes(1000))
    assert {path.stem for path in directory.iterdir()} == {"notes", keys[0], *keys[2:]}


def user_function(y):
    return y


@functools.wraps(polynomials.step_up)
def wrapped_function(partials):
    return partials


class UserModule(eqx.Module):
    weight: float


class UserLevel(jts.dlm.Level):
    pass


@dataclasses.dataclass(frozen=True)
class UserOptions:
    size: int = 1


USER_VALUES = {
    "function": user_function,
    "function with a name from jts": wrapped_function,
    "jitted function": jax.jit(wrapped_function),
    "partial": functools.partial(polynomials.step_up, user_function),
    "class": UserModule,
    "instance": UserOptions(),
    "bound method": UserModule(1.0).__eq__,
    "Optax transformation": optax.GradientTransformation(user_function, user_function),
    "Optax schedule": optax.sgd(user_function),
    "pytree node": jax.tree.structure([UserModule(1.0)]),
    "subclass of a component": jax.tree.structure(UserLevel() + jts.dlm.Noise()),
    "static field": jax.tree.structure(jax.tree_util.Partial(user_function, 1.0)),
}


@pytest.mark.parametrize("name", USER_VALUES)
def test_the_code_of_a_user_has_no_fingerprint(name):
    assert compute_fingerprint((polynomials.step_up, {"option": USER_VALUES[name]})) is None


def test_a_kernel_of_a_user_is_not_stored(directory):
    assert map_series(user_function)(y=(np.float32(2), 0)) == 2
    assert not directory.exists()


def test_each_static_option_has_its_own_fingerprint():
    def build_options():
        models = [jts.sarima.SARIMA(sar=[0.1], period=period) for period in (4, 12)]
        return [
            *(1, 1.0, True, "1", (1,), [1], None, np.float32(1), np.float32, np.dtype("float32")),
            *(np.zeros(2), np.zeros((1, 2)), jts.Status.OK, 0),
            *(jax.random.key(0, impl=name).dtype for name in ("threefry2x32", "rbg")),
            *(optax.adam(0.1), optax.adam(0.2), optax.sgd(0.1)),
            *(jts.optimize.bfgs(tolerance=1e-3), jts.optimize.bfgs(tolerance=1e-4)),
            *map(jax.tree.structure, models),
        ]

    fingerprints = list(map(compute_fingerprint, build_options()))
    assert None not in fingerprints and len(set(fingerprints)) == len(fingerprints)
    assert list(map(compute_fingerprint, build_options())) == fingerprints


CHANGES = {
    "JAX setting": lambda: jax.numpy_rank_promotion("warn"),
    "random bits": lambda: jax.threefry_partitionable(False),
    "XLA flags": lambda: mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_enable_fast_math"),
    "JAX version": lambda: mock.patch.object(jax, "__version__", "9"),
    "Optax version": lambda: mock.patch.object(optax, "__version__", "9"),
    "CPU": lambda: mock.patch.object(_environment, "_describe_host", lambda: "another"),
    "constant": lambda: mock.patch.object(polynomials, "_LIMIT", 3, create=True),
    "constant of the compiler": lambda: mock.patch("jts._core.execution._forms._CPU_BLOCK_ROWS", 3),
    "function": lambda: mock.patch.object(polynomials, "step_down", polynomials.step_up),
    "mock": lambda: mock.patch.object(polynomials, "step_down"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_the_environment_changes_the_fingerprint(name):
    original = compute_fingerprint(polynomials.step_up)
    with CHANGES[name]():
        assert compute_fingerprint(polynomials.step_up) != original
    assert original and compute_fingerprint(polynomials.step_up) == original


def test_a_patched_method_has_no_fingerprint(monkeypatch):
    structure = jax.tree.structure(jts.sarima.SARIMA(ar=[0.1]))
    assert compute_fingerprint(structure)
    monkeypatch.setattr(jts.sarima.SARIMA, "describe", user_function, raising=False)
    assert compute_fingerprint(structure) is None


@pytest.mark.parametrize("destination", ["terminal", "notebook", "log"])
def test_a_long_compilation_is_announced_to_a_person(destination, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: destination == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    if destination == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)

    def wait_for_notice(y):
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer) and thread.interval == 0:
                thread.join()
        return y

    monkeypatch.setattr(_plans, "_SECONDS_BEFORE_NOTICE", 600)
    map_series(lambda y: y)(y=(np.float32(1), 0))
    assert not stream.getvalue()
    monkeypatch.setattr(_plans, "_SECONDS_BEFORE_NOTICE", 0)
    map_series(wait_for_notice)(y=(np.float32(1), 0))
    assert stream.getvalue().count("Compiling") == (destination != "log")
