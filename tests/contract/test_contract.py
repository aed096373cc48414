"""Each clause of the contract, for each entry of the table that it applies to."""

import contextlib
import inspect
import os
import re

import jax
import numpy as np
import pandas as pd
import pytest

from jts import Fit, Status
from jts._core.execution import _lanes
from tests.contract.invalid_arguments import generate_invalid_arguments
from tests.contract.runs import (
    SERIES,
    Runs,
    compute_weighted_sum,
    flatten_result,
    is_float,
    take_row,
)
from tests.contract.table import TABLE

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning", "error::RuntimeWarning")

# Errors are relative to the largest entry of each array.
ROUNDING = {np.float64: 1e-9, np.float32: 1e-4}
OPTIMUM = {np.float64: 1e-4, np.float32: 1e-2}
SLOPE_STEP = 1e-6


def parametrize_clause(*names, where=lambda entry: True):
    entries = [entry for entry in TABLE if {*names} <= {*entry.clauses} and where(entry)]
    # One worker takes all the clauses of an entry, so that its programs compile once.
    entries = [
        pytest.param(e, marks=[pytest.mark.xdist_group(e.name), *[pytest.mark.slow] * e.is_slow])
        for e in entries
    ]
    return pytest.mark.parametrize("runs", entries, ids=lambda entry: entry.name, indirect=True)


@pytest.fixture(scope="module")
def runs_by_entry():
    return {}


@pytest.fixture
def runs(request, runs_by_entry):
    if request.param not in runs_by_entry:
        runs_by_entry[request.param] = Runs(request.param)
    return runs_by_entry[request.param]


def assert_close(actual, expected, runs, dtype=np.float64):
    """Where padding has made an axis longer, compare its end."""
    tolerance = (OPTIMUM if runs.entry.searches else ROUNDING)[dtype]
    assert actual.keys() == expected.keys()
    for name, expected_leaf in expected.items():
        actual_leaf, expected_leaf = np.asarray(actual[name]), np.asarray(expected_leaf)
        assert actual_leaf.ndim == expected_leaf.ndim, name
        actual_leaf = actual_leaf[tuple(slice(-size, None) for size in expected_leaf.shape)]
        assert actual_leaf.shape == expected_leaf.shape, name
        if is_float(expected_leaf):
            size = np.max(np.abs(expected_leaf), where=np.isfinite(expected_leaf), initial=1e-3)
            np.testing.assert_allclose(
                actual_leaf, expected_leaf, rtol=0, atol=tolerance * size, err_msg=name
            )
        else:
            np.testing.assert_array_equal(actual_leaf, expected_leaf, err_msg=name)


@parametrize_clause("float64")
def test_concrete_calls_give_float64_with_x64_off(runs):
    floats = list(filter(is_float, runs.batch.values()))
    assert {np.finfo(leaf.dtype).dtype for leaf in floats} == {np.dtype(np.float64)}
    assert not any(isinstance(leaf, jax.Array) for leaf in runs.batch.values())


@parametrize_clause("loop")
def test_a_padded_batch_equals_a_loop_over_unpadded_series(runs):
    assert_close(runs.batch, runs.loop, runs)
    # Agreement would say little about series that had failed.
    assert np.all(runs.loop.get("status", Status.OK) == Status.OK)
    assert all(np.isfinite(leaf).any() for leaf in list(runs.loop.values())[:1])


@parametrize_clause("neighbours")
def test_bad_neighbours_change_nothing(runs):
    corrupted = runs.call_concrete(runs.corrupted)
    assert_close(take_row(corrupted, 0), take_row(runs.batch, 0), runs)
    if "status" in corrupted:
        assert np.all(corrupted["status"][1:] != Status.OK)
    if "vmap" in runs.entry.clauses:
        corrupted, clean = (
            take_row(runs.call_vmapped(each), 0) for each in (runs.corrupted, runs.padded)
        )
        jax.tree.map(np.testing.assert_array_equal, corrupted, clean)


@parametrize_clause("recompile")
def test_new_values_compile_nothing(runs, compilations):
    runs.call_perturbed(0)
    compilations.clear()
    runs.call_perturbed(1e-3)
    assert not compilations


def has_user_function(entry):
    return any(map(inspect.isfunction, entry.options.values()))


@parametrize_clause("recompile", where=lambda entry: not has_user_function(entry))
def test_the_disk_cache_serves_every_kernel(runs, compilations, empty_caches):
    if jax.config.jax_compilation_cache_dir:
        pytest.skip("an executable that comes from JAX's own cache is not stored")
    for _ in range(2):  # An earlier test may have compiled a kernel under other settings.
        compilations.clear()
        with empty_caches(os.environ["JTS_CACHE_DIR"]):
            actual = runs.call_concrete(runs.padded)
    assert not compilations
    assert_close(actual, runs.batch, runs)


@parametrize_clause("vmap")
def test_jit_and_vmap_equal_concrete_calls(runs):
    assert_close(runs.call_vmapped(runs.padded)[1], runs.loop, runs)


@parametrize_clause("grad")
def test_gradients_are_finite_and_equal_the_slope(runs):
    gradients = runs.call_vmapped(runs.padded)[0]
    for path, leaf in jax.tree.leaves_with_path(gradients):
        assert np.isfinite(leaf).all(), path
    terms = jax.tree.map(lambda a, b: (a * b).reshape(SERIES, -1), gradients, runs.changes)
    terms = np.concatenate(jax.tree.leaves(terms), 1)
    step = OPTIMUM[np.float64] if runs.entry.searches else SLOPE_STEP
    above, below = runs.call_perturbed(step), runs.call_perturbed(-step)
    slopes = [
        (compute_weighted_sum(take_row(above, i)) - compute_weighted_sum(take_row(below, i)))
        / step
        / 2
        for i in range(SERIES)
    ]
    assert terms.any()
    np.testing.assert_allclose(terms.sum(1), slopes, rtol=0, atol=step * np.abs(terms).sum())


# These have derivative rules of their own. Compiling every entry in full would take too long.
CUSTOM_DERIVATIVES = re.compile(r"(chain|hmm)\.\w*marginals|\w+\.loglik$|linear\.solve")


@parametrize_clause("grad", "loop", where=lambda entry: CUSTOM_DERIVATIVES.match(entry.name))
def test_the_gradient_of_a_batch_equals_that_of_each_series(runs):
    (each, shared), result = runs.differentiate_batch()
    expected_each, expected_shared = runs.call_vmapped(runs.padded)[0]
    expected = expected_each, jax.tree.map(lambda leaf: leaf.sum(0), expected_shared)
    assert_close(result, runs.loop, runs)
    assert_close(flatten_result((each, shared)), flatten_result(expected), runs)


def has_float_series(entry):
    return is_float(entry.each.get("y"))


@parametrize_clause(
    "loop", "units", where=lambda e: has_float_series(e) and "model" not in e.each | e.shared()
)
def test_rescaling_the_data_rescales_each_result(runs):
    """A result is a power of the scale, or has a multiple of its logarithm added."""
    small, large = (
        runs.call_concrete(runs.padded | {"y": runs.padded["y"] * s}) for s in (1e-9, 1e9)
    )
    tolerance = 100 * (OPTIMUM if runs.entry.searches else ROUNDING)[np.float64]
    for name, expected in runs.batch.items():
        if not is_float(expected):
            np.testing.assert_array_equal([small[name], large[name]], [expected] * 2, name)
            continue
        with np.errstate(invalid="ignore"):
            geometric = np.sign(large[name]) * np.sqrt(small[name] * large[name])
            arithmetic = (small[name] + large[name]) / 2
        size = tolerance * np.max(np.abs(expected), where=np.isfinite(expected), initial=1e-3)
        matches = [np.isclose(mean, expected, 0, size, True) for mean in (geometric, arithmetic)]
        assert any(map(np.all, matches)), name


@parametrize_clause(
    "padding", "loop", where=lambda entry: has_float_series(entry) and entry.padding == "nan"
)
def test_masked_values_are_missing(runs):
    y = runs.padded["y"]
    masked = np.ma.masked_array(np.nan_to_num(y, nan=-999), np.isnan(y))
    assert_close(runs.call_concrete(runs.padded | {"y": masked}), runs.batch, runs)


@parametrize_clause(
    "loop", where=lambda entry: has_float_series(entry) and "frames" not in entry.name
)
def test_pandas_columns_and_tables_equal_arrays(runs):
    each = take_row(runs.unpadded, 0)
    tables = {
        name: (pd.Series if each[name].ndim == 1 else pd.DataFrame)(each[name])
        for name in ("y", "x")
        if name in each
    }
    assert_close(
        runs.call_concrete(each | tables, is_optimized=False), take_row(runs.loop, 0), runs
    )


@parametrize_clause("loop")
def test_debugging_and_strictness_switches_change_nothing(runs):
    expected = runs.batch
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.disable_jit())
        stack.enter_context(jax.debug_nans(True))
        stack.enter_context(jax.numpy_rank_promotion("raise"))
        stack.enter_context(jax.numpy_dtype_promotion("strict"))
        assert_close(runs.call_concrete(runs.padded), expected, runs)


@parametrize_clause("float32")
def test_float32_stays_close(runs):
    single = runs.call_float32()
    assert {leaf.dtype for leaf in single.values() if is_float(leaf)} <= {np.dtype(np.float32)}
    assert_close(
        single, runs.batch if runs.padded is runs.unpadded else runs.loop, runs, np.float32
    )


@parametrize_clause("lowering")
def test_it_lowers_for_accelerators_without_a_host_callback(runs, monkeypatch):
    monkeypatch.setattr(_lanes, "_MAX_UNROLLED_STEPS", 2)  # More only repeat the same operations.
    exported = runs.export_program()
    assert exported.platforms == ("cuda", "tpu")
    assert not re.findall(r"custom_call @\w*(?:callback|lapack)\w*", exported.mlir_module())
    assert np.float64 not in [result.dtype for result in exported.out_avals]


@pytest.mark.parametrize(
    "runs",
    [
        e
        for e in TABLE
        if "model" in e.each and "loop" in e.clauses and "." in e.export and not e.is_slow
    ],
    ids=lambda entry: entry.name,
    indirect=True,
)
def test_a_fit_stands_for_its_model(runs):
    zeros = np.zeros(SERIES, int)
    fit = Fit(runs.padded["model"], zeros * 1.0, zeros, zeros)
    assert_close(runs.call_concrete(runs.padded | {"model": fit}), runs.batch, runs)


@parametrize_clause("messages")
def test_a_wrong_argument_is_refused_by_name(runs):
    arguments = runs.unpadded | runs.shared | runs.entry.options
    failures = []
    for name, value in generate_invalid_arguments(runs.entry, arguments):
        try:
            runs.entry.function(**arguments | {name: value})
            outcome = "accepted"
        except Exception as error:
            if isinstance(error, ValueError | TypeError) and re.search(rf"\b{name}\b", str(error)):
                continue
            outcome = repr(error)[:120]
        failures.append(f"{name}={np.shape(value) or repr(value)}: {outcome}")
    assert not failures, "\n".join(failures)
