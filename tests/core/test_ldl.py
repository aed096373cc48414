import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts._core.ldl import factorize_ldl

factorize = jax.jit(factorize_ldl)


@pytest.mark.parametrize("size", [1, 7, 201])
def test_factors_equal_those_of_cholesky(x64, size):
    root = np.random.default_rng(4).normal(size=(size, 2 * size))
    matrix = root @ root.T
    lower, inverse_lower, pivots = map(np.asarray, factorize(matrix))
    assert_allclose(lower * np.sqrt(pivots), np.linalg.cholesky(matrix), atol=1e-12)
    assert_allclose(inverse_lower @ lower, np.eye(size), atol=1e-13)
    assert np.isnan(factorize(-matrix).pivots).all()


def test_a_small_pivot_is_skipped_or_raised():
    matrix, limits = np.array([[1.0, 1, 1], [1, 1, 1], [1, 1, 3]]), np.full(3, 0.5)
    assert_allclose(factorize(matrix, tolerances=limits).pivots, [1, 0, 2])
    assert_allclose(factorize(matrix, min_pivots=limits).pivots, [1, 0.5, 2])
