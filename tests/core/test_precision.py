import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy

TINY = 2.0**-40


def _sum_excess(y):
    return jnp.sum(y - 1)


@apply_precision_policy("y")
def compute_excess(y, *, dtype=None):
    return map_series(_sum_excess)(y=(y, 1))


def test_concrete_calls_get_float64_and_numpy_without_x64():
    result = compute_excess([1 + TINY, 1])
    assert isinstance(result, np.ndarray) and result == TINY
    assert compute_excess(np.ones(2, np.float32)).dtype == np.float64
    assert compute_excess([1, 2], dtype=np.float32).dtype == np.float32


def test_with_x64_the_input_decides(x64):
    assert isinstance(compute_excess([1, 2]), jax.Array)
    assert [compute_excess(np.ones(2, t)).dtype for t in (int, np.float32)] == [
        np.float64,
        np.float32,
    ]


@pytest.mark.parametrize(("is_enabled", "expected"), [(False, np.ndarray), (True, jax.Array)])
def test_a_nested_call_returns_the_arrays_of_the_outermost_callers_setting(is_enabled, expected):
    results = []

    @apply_precision_policy("y")
    def call_nested(y, *, dtype=None):
        results.append(compute_excess(y))

    with jax.enable_x64(is_enabled):
        call_nested([1 + TINY, 1], dtype=np.float32)
    assert isinstance(results[0], expected) and results[0].dtype == np.float32
    with jax.enable_x64(True):
        assert isinstance(compute_excess([1, 2]), jax.Array)


def test_traced_calls_stay_float32():
    assert jax.jit(compute_excess)(np.ones(2)).dtype == np.float32
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(lambda y: compute_excess(y, dtype=np.float64))(np.ones(2))


def test_a_concrete_call_inside_jit_on_an_array_that_it_closed_over():
    y = np.array([1 + TINY, 1])
    assert jax.jit(lambda z: (z * y).sum() * 0 + compute_excess(y) / TINY)(1.0) == 1
    assert compute_excess(y) == TINY


def test_every_worker_thread_computes_in_float64():
    assert np.all(compute_excess(np.full((1000, 1), 1 + TINY)) == TINY)


def test_importing_changes_no_setting_and_starts_no_backend():
    code = """
import jax
before = dict(jax.config.values)
received = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *a, **k: received.append(event))
import jts
assert not received and all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", code], check=True)
