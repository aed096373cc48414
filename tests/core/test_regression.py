import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from jts._core.regression import least_squares


def test_equals_numpy_without_the_redundant_regressor(x64):
    x, y = np.split(np.random.default_rng(0).normal(size=(4, 30)), [3])
    fit = jax.jit(least_squares)(np.insert(x, 2, x[0] - x[1], 0), y[0])
    assert_array_equal(fit.kept, [True, True, False, True])
    assert_allclose(fit.coef, np.insert(np.linalg.lstsq(x.T, y[0])[0], 2, 0))
    assert_allclose(fit.covariance[np.ix_([0, 1, 3], [0, 1, 3])], np.linalg.inv(x @ x.T))
