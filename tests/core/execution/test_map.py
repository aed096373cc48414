import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts._core.execution import map_series
from jts._core.series import round_up_size, stack

pytestmark = pytest.mark.optimized


def compute_running_total(y, weight, unused, *, power):
    return jax.lax.scan(lambda total, v: (total + weight * v**power,) * 2, y[0] * 0, y)[1]


def solve(matrix):
    return jnp.linalg.solve(matrix, jnp.ones(3))


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 1), (1000,)])
def test_any_panel_equals_numpy(shape):
    y = np.random.default_rng(0).random((*shape, 5), np.float32)
    run = map_series(compute_running_total, power=2)

    def call(y):
        return run(y=(y, 1), weight=(np.float32(3), 0), unused=((np.ones(2), np.ones(0)), None))

    assert_allclose(call(y), 3 * np.cumsum(y**2, -1), rtol=1e-5)
    assert_allclose(jax.jit(call)(y), call(y), rtol=1e-5)


@pytest.mark.parametrize("shape", [(5,), (3, 5)])
def test_a_kernel_may_return_python_constants(shape):
    def kernel(y):
        return compute_running_total(y, 1, None, power=1), True, 2, 0.5

    def call(y):
        return map_series(kernel)(y=(y, 1))[1:]

    for run in (call, jax.jit(call)):
        for result, expected in zip(run(np.ones(shape, np.float32)), (True, 2, 0.5), strict=True):
            assert result.shape == shape[:-1] and np.all(result == expected)


@pytest.mark.timeout(120)
def test_concurrent_calls_finish_even_with_lapack():
    matrices = np.float32(np.eye(3) * np.arange(1, 2001)[:, None, None])
    y = np.ones((2000, 5), np.float32)

    def work(i):
        totals = map_series(compute_running_total, power=1)(
            y=(y, 1), weight=(y[:, 0] * i, 0), unused=(None, 0)
        )
        return totals[-1, -1] + map_series(solve)(matrix=(matrices, 2))[1, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [5 * i + 0.5 for i in range(8)]


def test_a_fit_spreads_over_several_devices_and_takes_sharded_arrays():
    code = """
import jax, numpy as np, jts
from jax.sharding import Mesh, NamedSharding, PartitionSpec
assert jax.local_device_count() == 2
y = np.random.default_rng(0).normal(size=(400, 30)).astype(np.float32)
sharded = jax.device_put(y, NamedSharding(Mesh(jax.devices(), "series"), PartitionSpec("series")))
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *a, **k: compiled.append(event) if "backend_compile" in event else None)
fit = jts.sarima.fit(sharded, (0, 0, 0))
assert len(compiled) == 2, "one kernel for each device"
np.testing.assert_allclose(fit.model.sigma2, y.astype(float).var(1))
traced = jax.jit(jts.sarima.loglik)(fit.model, sharded)
assert len(traced.sharding.device_set) == 2
np.testing.assert_allclose(traced, fit.loglik, rtol=1e-5)
assert "all-gather" not in jax.jit(jts.sarima.loglik).lower(fit.model, sharded).compile().as_text()

model, by_series = jts.sarima.SARIMA(ar=[0.3]), PartitionSpec("series")
def differentiate(loglik, y):
    return jax.jit(jax.grad(lambda model, y: loglik(model, y).sum()))(model, y).ar
expected = differentiate(jts.sarima.loglik, y)
with jax.set_mesh(sharded.sharding.mesh):
    np.testing.assert_allclose(jts.stats.acf(y, 1)[:, 0], 1)
    in_shards = jax.shard_map(
        jts.sarima.loglik, in_specs=(PartitionSpec(), by_series), out_specs=by_series)
    for loglik in (jts.sarima.loglik, in_shards):
        np.testing.assert_allclose(differentiate(loglik, sharded), expected, rtol=1e-4)
"""
    variables = {"JAX_NUM_CPU_DEVICES": "2", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | variables)


def test_buckets_are_few_and_waste_at_most_half():
    sizes = np.arange(32, 5000)
    buckets = np.array([round_up_size(int(n)) for n in sizes])
    assert np.all((buckets >= sizes) & (buckets <= 1.5 * sizes)) and len(set(buckets)) == 16


def test_stack_lines_up_the_ends():
    assert_allclose(stack([[1, 2], [], (3,)]), [[1, 2], [np.nan] * 2, [np.nan, 3]])
    assert stack([np.ones((2, 3)), jnp.ones((4, 3))]).shape == (2, 4, 3)
    with pytest.raises(ValueError, match="same other axes"):
        stack([np.ones((2, 3)), np.ones(2)])
