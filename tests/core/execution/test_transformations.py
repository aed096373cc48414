"""`map_series` under compositions of JAX's transformations, against plain `vmap` of its kernel."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts._core.execution import Routes, _forms, compile_separately, map_series

Y = np.random.default_rng(0).normal(size=(3, 50, 6))
DECAY = np.array([0.3, 0.6])


def smooth(decay, y, *, power):
    def step(state, value):
        state = jnp.tanh(decay * state[::-1] + value) ** power
        return state, state

    return jax.lax.scan(step, jnp.zeros(2, y.dtype), y)[1], jnp.argmax(y)


def compute_score(decay, y, *, power):
    states, index = smooth(decay, y, power=power)
    return jnp.sum(states**2), index


def run_mapped(kernel, decay, y):
    power = Routes((1, 3), y[..., 0] > 0)
    return map_series(kernel, power=power)(decay=(decay, 1), y=(y, 1))[0]


def run_reference(kernel, decay, y):
    def run_series(y):
        first, second = (kernel(decay, y, power=power)[0] for power in (1, 3))
        return jnp.where(y[0] > 0, second, first)

    for _ in range(y.ndim - 1):
        run_series = jax.vmap(run_series)
    return run_series(y)


def reduce_to_scalar(function):
    return lambda decay, y: jnp.sin(function(decay, y)).sum()


def iterate_in_scan(function):
    def run(decay, y):
        return jax.lax.scan(
            lambda d, y: (d + jax.grad(reduce_to_scalar(function))(d, y) / 99, d), decay, y
        )

    return run


TRANSFORMATIONS = {
    "jit": lambda f: f,
    "nested vmap": lambda f: jax.vmap(jax.vmap(f, (None, 0)), (None, 1)),
    "vmap of models": lambda f: lambda d, y: jax.vmap(f, (0, None))(jnp.stack([d, -d]), y),
    "grad of a batch": lambda f: jax.value_and_grad(reduce_to_scalar(f), (0, 1)),
    "vmap of grad": lambda f: jax.vmap(jax.grad(reduce_to_scalar(f), (0, 1)), (None, 0)),
    "grad of vmap": lambda f: jax.grad(reduce_to_scalar(jax.vmap(f, (None, 0))), (0, 1)),
    "jacfwd": jax.jacfwd,
    "hessian": lambda f: jax.hessian(reduce_to_scalar(f)),
    "reverse over reverse": lambda f: jax.jacrev(jax.grad(reduce_to_scalar(f))),
    "checkpoint": lambda f: jax.grad(reduce_to_scalar(jax.checkpoint(f))),
    "scan of one series": lambda f: lambda d, y: iterate_in_scan(f)(d, y[0]),
}


@pytest.mark.parametrize("kernel", [smooth, compute_score])
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations_equal_those_of_vmap(name, kernel, x64):
    actual, expected = (
        jax.jit(TRANSFORMATIONS[name](functools.partial(run, kernel)))(DECAY, Y)
        for run in (run_mapped, run_reference)
    )
    jax.tree.map(functools.partial(assert_allclose, rtol=1e-9, atol=1e-12), actual, expected)


def test_plain_calls_and_eager_gradients_follow_each_route(x64):
    assert_allclose(run_mapped(smooth, DECAY, Y), run_reference(smooth, DECAY, Y))
    actual, expected = (
        jax.grad(reduce_to_scalar(functools.partial(run, compute_score)))(DECAY, Y[0])
        for run in (run_mapped, run_reference)
    )
    assert_allclose(actual, expected)


@pytest.mark.optimized
def test_a_kernel_that_is_compiled_in_parts_equals_the_whole(x64):
    def iterate(decay, y, *, wrap):
        branches = [wrap(functools.partial(compute_score, power=power)) for power in (1, 3)]

        def step(i, state):
            value, index = jax.lax.switch(i % 2, branches, state[0], y)
            return jnp.cos(state[0] * value), index

        return jax.lax.fori_loop(0, jnp.argmin(y), step, (decay, jnp.argmax(-y))), y, 2.0

    def run(wrap, y):
        return map_series(iterate, wrap=wrap)(decay=(DECAY, 1), y=(y, 1))

    expected = run(jax.jit, Y)
    in_parts = functools.partial(run, compile_separately)
    for actual in (in_parts(Y), jax.jit(in_parts)(Y)):
        jax.tree.map(functools.partial(assert_allclose, rtol=1e-9), actual, expected)


def test_only_routes_that_occur_are_traced():
    traced_powers = []

    def record_power(y, *, power):
        traced_powers.append(power)
        return y**power

    routes = Routes((1, 2, 3, 4), np.array([3, 1, 3]))
    result = map_series(record_power, power=routes)(y=(np.full(3, 2, np.float32), 0))
    assert result.tolist() == [16, 4, 16] and traced_powers == [2, 4]


@pytest.mark.optimized
@pytest.mark.parametrize("shape", [(1, 9), (130, 9), (2, 40_000)])
def test_a_users_jit_compiles_library_sized_operations_inline(shape, x64, monkeypatch):
    """XLA refuses or aborts on these inside one function, unless they are respelled."""

    def kernel(y, unused):
        matrix = y[:9, None] * y[:9]
        state = jax.lax.fori_loop(0, 3, lambda _, m: jnp.tanh(m @ matrix.T), matrix)
        row = jnp.tile(y, 500)[:5000]
        return state[0, 0] * jnp.cos(y) + row.sum() + row @ jnp.cos(row) + y.max() - y.min()

    chosen, choose_form = [], _forms.choose_form

    def record_form(*arguments, **options):
        chosen.append((form := choose_form(*arguments, **options)).name)
        return form

    monkeypatch.setattr(_forms, "choose_form", record_form)
    y = np.random.default_rng(0).normal(size=shape)
    with jax.default_device(jax.devices("cpu")[0]):
        actual = jax.jit(lambda y: map_series(kernel)(y=(y, 1), unused=(y[:, 0], 0)))(y)
    assert chosen == ["inline"]
    assert_allclose(actual, jax.vmap(kernel)(y, y), rtol=1e-9)


@pytest.mark.timeout(120, method="thread")  # A signal cannot interrupt compiled code.
def test_a_loop_over_large_arrays_that_reads_only_its_state_ends():
    def kernel(y):
        rows = jax.lax.scan(lambda row, _: (row + 1, row), y, length=200)[1]
        start = rows[0, 0], rows
        return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, 2 * s[1]), start)[1]

    actual = map_series(kernel)(y=(np.zeros(100, np.float32), 1))
    assert_allclose(actual, 8 * np.arange(200)[:, None] * np.ones(100))


@pytest.mark.optimized
@pytest.mark.parametrize("constant_count", [1, 2])
def test_constant_arguments_compile_inline(constant_count):
    """XLA aborts the process if it folds these into the function."""

    def kernel(y, matrix, offsets):
        return jax.lax.scan(lambda s, row: (matrix @ s + row, s), y[:1], offsets)[1] * y[1]

    def run(y):
        y = y if constant_count == 1 else jnp.ones_like(y)
        offsets = jnp.asarray(np.linspace(0, 1, 300, dtype=np.float32).reshape(3, 100, 1))
        return map_series(kernel)(y=(y, 1), matrix=(jnp.eye(1), 2), offsets=(offsets, 2)), offsets

    actual, offsets = jax.jit(run)(np.ones((3, 2), np.float32))
    assert_allclose(actual, 1 + offsets.cumsum(1) - offsets, rtol=1e-5)


@pytest.mark.parametrize("transform", [jax.vmap, lambda f: jax.jit(jax.vmap(f))])
def test_a_loss_may_close_over_a_traced_value(transform):
    y = np.array([1.0, 2, 6])

    def fit_ridge(penalty):
        def compute_loss(level, y):
            return jnp.sum((y - level["mean"]) ** 2) + penalty * level["mean"] ** 2

        return jts.optimize.fit(compute_loss, {"mean": 0.0}, y).model["mean"]

    penalties = jnp.array([0.0, 3.0])
    assert_allclose(transform(fit_ridge)(penalties), y.sum() / (3 + penalties), rtol=1e-3)
