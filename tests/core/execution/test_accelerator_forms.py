"""The forms that an accelerator compiles, against those of the CPU."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts._core.execution import Routes, _devices, _forms, _lanes, _plain, map_series
from tests.compilation import USER_OPTIONS

STRUCTURAL = jts.dlm.Level() + jts.dlm.Seasonal(4) + jts.dlm.Noise()
LOCAL_LEVEL = jts.kalman.StateSpace([[1.0]], [[0.5]], [[1.0]], [[2.0]])
SARIMA = jts.sarima.SARIMA(ar=[0.3], sma=[-0.5], order=(1, 1, 0), seasonal=(0, 0, 1), period=4)


def make_panel(series_count=12, length=48, *, holes=False):
    walks, noise = np.random.default_rng(0).normal(size=(2, series_count, length))
    y = walks.cumsum(1) / 2 + noise + 2 * np.sin(np.arange(length) * np.pi / 2)
    y[1::5, :9] = np.nan
    if holes:
        y[::4, 20] = y[2, 15:30] = np.nan
    return y


def fit_auto(y):
    fit = jts.sarima.auto(y, 4, max_order=(1, 1, 1), max_seasonal=(1, 0, 1))
    return fit.loglik, fit.model.order, fit.model.seasonal


@jax.jit
def differentiate_sarima(y):
    return jax.value_and_grad(lambda model: jts.sarima.loglik(model, y).sum())(SARIMA)


CALLS = {
    "sarima": (lambda y: jts.sarima.fit(y, (0, 1, 1), (0, 1, 1), 4).loglik, make_panel(holes=True)),
    "auto": (fit_auto, make_panel()),
    "gradient": (differentiate_sarima, make_panel(holes=True)),
    "dlm": (lambda y: jts.dlm.fit(STRUCTURAL, y).loglik, make_panel()),
    "decompose": (functools.partial(jts.dlm.decompose, STRUCTURAL), make_panel(holes=True)),
}


@pytest.fixture
def forms_used(monkeypatch):
    """A set that gains the name of each form that is chosen."""
    names, choose_form = set(), _forms.choose_form

    def record_form(*arguments, **options):
        names.add((form := choose_form(*arguments, **options)).name)
        return form

    monkeypatch.setattr(_forms, "choose_form", record_form)
    return names


def run_on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.tree.map(np.asarray, function(*arguments))


@pytest.mark.parametrize("name", CALLS)
def test_results_equal_the_cpu_forms(name, accelerator_forms, forms_used, monkeypatch, x64):
    function, y = CALLS[name]
    expected = run_on_cpu(function, y)
    monkeypatch.setitem(_lanes.MIN_LANES, "accelerator", 5)  # So that these few are packed.
    monkeypatch.setattr(_lanes, "_MAX_UNROLLED_STEPS", 2)  # A CPU compiles more steps slowly.
    forms_used.clear()
    with accelerator_forms():
        actual = function(y)
    assert forms_used == {"lanes"}
    jax.tree.map(functools.partial(assert_allclose, rtol=1e-7, atol=1e-7), actual, expected)


def test_one_long_kalman_series_takes_the_parallel_scan(accelerator_forms, x64):
    y = make_panel(1, 2000)[0]
    smooth = functools.partial(jts.kalman.smooth, LOCAL_LEVEL)
    expected = run_on_cpu(jax.jit(smooth), y)
    with accelerator_forms():
        # The older code generator turns each scatter into a loop.
        compiled = jax.jit(smooth).lower(y).compile(USER_OPTIONS)
        trip_counts = re.findall(r'"known_trip_count":{"n":"(\d+)"', compiled.as_text())
        assert max(map(int, trip_counts)) < 2000 / 16, "a sequential scan, even if unrolled"
        jax.tree.map(functools.partial(assert_allclose, rtol=1e-8), compiled(y), expected)


def test_an_evaluation_has_only_loops_of_static_length():
    """`while` is how StableHLO spells every loop, so this reads the jaxpr that is lowered."""
    y = jax.ShapeDtypeStruct((8, 48), np.float32)
    for loglik, model in ((jts.sarima.loglik, SARIMA), (jts.dlm.loglik, STRUCTURAL)):
        jaxpr = jax.make_jaxpr(jax.grad(lambda m, y, f=loglik: f(m, y).sum()))(model, y)
        assert "while" not in str(_forms.specialize(jaxpr, on_cpu=False))


def accumulate_outer_products(y, *, scale):
    """Its temporaries are hundreds of times larger than its input and output."""
    history = jax.lax.scan(lambda m, v: (jnp.sin(m + v), m), y[:, None] * y, y)[1]
    return (
        scale * jax.lax.scan(lambda m, h: (jnp.cos(m * h), None), history[0], history[::-1])[0][0]
    )


@pytest.mark.parametrize("routes", [False, True])
def test_traced_calls_keep_within_the_memory_of_the_device(routes, accelerator_forms, monkeypatch):
    capacity, y = 1 << 24, np.float32(make_panel(2001, 20)[:, 9:].repeat(2, 1))
    monkeypatch.setattr(_devices, "get_capacity", lambda platform: capacity)

    def run(y):
        scale = Routes((1, 2), y[:, 0] > 0) if routes else 1
        return map_series(accumulate_outer_products, scale=scale)(y=(y, 1))

    expected = run_on_cpu(run, y)
    with accelerator_forms():
        compiled = jax.jit(run).lower(y).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < capacity / 2 < y.nbytes * 22**2
        assert_allclose(compiled(y), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["sarima", "dlm"])
def test_device_arrays_stay_on_their_device(name, accelerator_forms, monkeypatch, x64):
    function, y = CALLS[name][0], make_panel()
    expected = run_on_cpu(function, y)
    with accelerator_forms():
        monkeypatch.setattr(_plain, "run_jobs", pytest.fail)
        on_device = jnp.asarray(y)
        actual = function(on_device)
    assert actual.devices() == on_device.devices()
    assert_allclose(actual, expected, rtol=1e-7)


def test_only_large_and_costly_numpy_jobs_leave_the_host(monkeypatch):
    monkeypatch.setattr(_devices, "count_cores", lambda: 16)
    y = jax.ShapeDtypeStruct((22,), np.float32)
    costly = jax.make_jaxpr(functools.partial(accumulate_outer_products, scale=1))(y)
    cheap = jax.make_jaxpr(jnp.sin)(y)
    assert _plain._repays_transfer(costly, (True,), 10**6)
    assert not _plain._repays_transfer(costly, (True,), 100)
    assert not _plain._repays_transfer(cheap, (True,), 10**6)
    host, default = jax.devices("cpu")[0], jax.devices()[0]
    assert _devices.choose_devices(np.ones(3), fills_accelerator=False) == (host,)
    with jax.default_device(default):
        assert _devices.choose_devices(np.ones(3), fills_accelerator=False) == (default,)
