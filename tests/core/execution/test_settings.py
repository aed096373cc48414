"""Calls under JAX's debugging and strictness switches, and in a forked process."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts

SETTINGS = {
    "disable_jit": jax.disable_jit,
    "debug_nans": functools.partial(jax.debug_nans, True),
    "debug_infs": functools.partial(jax.debug_infs, True),
    "strict ranks": functools.partial(jax.numpy_rank_promotion, "raise"),
    "strict dtypes": functools.partial(jax.numpy_dtype_promotion, "strict"),
    "checking leaks": jax.checking_leaks,
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_switch_changes_no_result(name, empty_caches):
    y = np.array([[np.nan, 1, 2, 4, 3], [np.nan] * 4 + [1]])
    # A cached trace or executable would hide the effect of the switch.
    with empty_caches(), SETTINGS[name](), pytest.warns(jts.SeriesWarning):
        fit = jts.sarima.fit(y, (0, 0, 0))
    assert_allclose(fit.model.sigma2, [1.25, np.nan])


@pytest.mark.skipif(sys.platform != "linux", reason="fork is Linux's")
def test_a_forked_child_is_refused_with_the_remedy():
    code = """
import multiprocessing, jts
jts.stats.acf([1.0, 3, 2, 5], 1)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(jts.stats.acf, ([1.0, 3, 2, 5], 1))
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    assert "get_context('spawn')" in result.stderr
