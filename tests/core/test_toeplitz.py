import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts._core import toeplitz


@pytest.mark.parametrize(
    ("ar", "rows"), [(None, 20), (np.array([0.2, -0.1, 0.05]), 20), (None, 3000)]
)
def test_the_adjoint_equals_automatic_differentiation(ar, rows, x64):
    columns = np.random.default_rng(0).normal(size=(rows, 2))

    def score(errors, variances):
        return jnp.sum(errors**2 / variances[:, None]) + jnp.log(variances).sum()

    def plain(covariances, ar, columns):
        return score(*toeplitz.innovations(covariances, ar, columns[:13]))

    def fast(*arguments):
        return score(*toeplitz.leading_innovations(*arguments, 13))

    arguments = (np.array([2.0, 0.5, -0.3]), ar, columns)
    results = (jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*arguments) for f in (plain, fast))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12), *results)
