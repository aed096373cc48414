import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jts.sarima._filter import Recursion, compute_innovations
from jts.sarima._filter_adjoint import compute_leading_innovations


def test_the_adjoint_equals_automatic_differentiation(x64):
    rng, time = np.random.default_rng(0), np.arange(12)
    observed = ~np.isin(time, [1, 5, 6, 10, 11])
    is_fixed = ~observed | (time < 3)
    feedback, half_cov, fixed_gains = (0.1 * rng.normal(size=s) for s in (3, (3, 3), (12, 3)))
    columns = rng.normal(size=(12, 2)) * observed[:, None]
    arrays = feedback, np.array([2.0, 0.5, -0.3, 0.2]), half_cov, fixed_gains, columns

    def compute_gradient(compute):
        def compute_score(arrays):
            errors, variances = compute(Recursion(*arrays[:-1], is_fixed), arrays[-1], observed)
            return jnp.sum(observed * (jnp.sum(errors**2, 1) / variances + jnp.log(variances)))

        return jax.jit(jax.value_and_grad(compute_score))(arrays)

    results = map(compute_gradient, (compute_leading_innovations, compute_innovations))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12, equal_nan=False), *results)
