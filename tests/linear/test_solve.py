import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts.linear import Kind, solve


@pytest.mark.parametrize(
    ("a", "b", "x", "rank", "kind"),
    [
        ([[1, 2], [1, -1]], [3, 6], [5, -1], 2, Kind.ONE),
        ([[1, 2], [1, -1], [2, 1]], [3, 6, 9], [5, -1], 2, Kind.ONE),
        ([[1, 2], [2, 4]], [3, 6], [0.6, 1.2], 1, Kind.MANY),
        ([[1, 2], [1, -1], [1, 1]], [3, 6, 100], [454 / 14, 82 / 14], 2, Kind.NONE),
        ([[1, 2], [2, 4]], [3, 7], [0.68, 1.36], 1, Kind.NONE),
        ([[1, 2], [1, -1], [2, 1]], [3, 6, 9 + 1e-10], [5, -1], 2, Kind.NONE),
        ([[0, 0], [0, 0]], [0, 0], [0, 0], 0, Kind.MANY),
        ([[0, 0], [0, 0]], [0, 1e-200], [0, 0], 0, Kind.NONE),
        ([[1e-150, 2e150], [1e-150, -1e150]], [3, 6], [5e150, -1e-150], 2, Kind.ONE),
    ],
)
def test_small_systems(a, b, x, rank, kind):
    actual = tuple(solve(a, b))
    assert_allclose(actual[0], x, rtol=1e-9)
    assert actual[1:] == (rank, kind)


@pytest.mark.parametrize(("m", "n", "rank"), [(8, 5, 5), (8, 5, 3), (4, 7, 4), (4, 7, 2)])
def test_random_systems_match_scipy(m, n, rank):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(200, m, rank)) @ rng.normal(size=(200, rank, n))
    a *= 10 ** rng.uniform(-1, 1, (200, 1, n))
    b = np.concatenate([a @ rng.normal(size=(200, n, 1)), rng.normal(size=(200, m, 1))], -1)
    actual = solve(a, b)
    assert_array_equal(actual.rank, rank)
    solvable = Kind.ONE if rank == n else Kind.MANY
    assert_array_equal(actual.kind, [[solvable, solvable if rank == m else Kind.NONE]] * 200)
    assert_allclose(actual.x, np.linalg.pinv(a, 1e-12) @ b, rtol=1e-7, atol=1e-8)
    assert_allclose(actual.residual, np.linalg.norm(a @ actual.x - b, axis=1), atol=1e-9)
    expected = scipy.linalg.null_space(a[7], 1e-12)
    assert_allclose(actual[7].null_space @ actual[7].null_space.T, expected @ expected.T, atol=1e-9)
    assert not actual.null_space[..., :rank].any()


def test_rtol_allows_for_rounded_entries():
    a, b = [[1, 3], [0.333333, 1]], [3, 1]
    assert solve(a, b).kind == Kind.ONE
    assert solve(a, b, rtol=1e-5).kind == Kind.MANY


@pytest.mark.parametrize("a", [np.eye(3, 2), np.eye(2, 3)], ids=["tall", "wide"])
def test_derivatives_at_repeated_singular_values(x64, a):
    b = jnp.arange(1.0, len(a) + 1)

    def solve_normal_equations(a):
        if a.shape[0] > a.shape[1]:
            return jnp.linalg.solve(a.T @ a, a.T @ b)
        return a.T @ jnp.linalg.solve(a @ a.T, b)

    def hessian(compute_solution):
        return jax.jit(jax.hessian(lambda a: jnp.sum(compute_solution(a) ** 3)))(a)

    assert_allclose(hessian(lambda a: solve(a, b).x), hessian(solve_normal_equations), atol=1e-12)


def test_float32_under_jit():
    actual = jax.jit(solve)(jnp.array([[1.0, 2], [2, 4]]), jnp.array([3.0, 6]))
    assert actual.x.dtype == jnp.float32 and actual.kind == Kind.MANY
    assert_allclose(actual.x, [0.6, 1.2], rtol=1e-6)


def test_a_bad_system_fails_alone():
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        actual = solve([[[1, 2], [1, -1]], [[1, np.nan], [0, 1]]], [3, 6])
    assert_allclose(actual.x, [[5, -1], [np.nan, np.nan]])
    assert_array_equal(actual.status, [jts.Status.OK, jts.Status.INVALID])


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match="b must have one row for each of the 2 in a"):
        solve(np.eye(2), [1, 2, 3])
