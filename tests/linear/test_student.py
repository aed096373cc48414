import jax
import numpy as np
import pytest
from scipy.stats import t

from jts.linear._student import compute_critical_value


@pytest.mark.parametrize("dtype, rtol", [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_traced_quantiles_equal_scipy(x64, dtype, rtol):
    dof = np.array([0, 0.5, 1, 2, 7.3, 29, 31, 299, 301, 1e4, 1e7], dtype)
    traced = jax.jit(compute_critical_value)
    for level in (0.5, 0.95, 0.999):
        np.testing.assert_allclose(traced(dof, level), t.ppf((1 + level) / 2, dof), rtol=rtol)
