import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from jts.optimize import engine


def test_bounded_least_squares_equals_scipy(x64):
    rng = np.random.default_rng(0)
    designs, targets = rng.normal(size=(20, 12, 6)), 3 * rng.normal(size=(20, 12))
    designs[..., -1] = 0  # A parameter with no curvature stays at its start.

    def solve(design, target):
        def compute_loss(point):
            return jnp.sum((design @ point - target) ** 2) / 2

        def differentiate(point):
            extras = {"curvature": design.T @ design, "tolerance": lambda loss: 1e-13}
            return *jax.value_and_grad(compute_loss)(point), extras

        options = {"optimizer": engine.bounded_gauss_newton(3), "derivatives": differentiate}
        return engine.run_search(compute_loss, jnp.full(6, 0.5), max_steps=30, **options)[0]

    minimum = jax.jit(jax.vmap(solve))(designs, targets)
    bounds = [0, 0, 0, -np.inf, -np.inf], [1, 1, 1, np.inf, np.inf]
    expected = [
        [*lsq_linear(design[:, :-1], target, bounds, "bvls").x, 0.5]
        for design, target in zip(designs, targets, strict=True)
    ]
    assert not minimum.status.any()
    assert_allclose(minimum.params, expected, atol=1e-6)
