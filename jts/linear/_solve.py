"""Systems of linear equations of any shape and rank."""

from collections.abc import Iterator
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int

from jts._core.arrays import Tensor, check_number, safe_sqrt
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts._core.results import take_series
from jts._core.status import Code, Status, warn_statuses
from jts.linear._arrays import as_matrix, as_targets, compute_binary_scale


class Kind(Code):
    """How many solutions a system has. Results hold these as integer arrays."""

    NONE = 0
    ONE = 1
    MANY = 2


class Solution(eqx.Module):
    """The result of `solve`. It unpacks as `x, rank, kind`, and `solution[i]` takes one of a batch.

    Attributes:
        x: Of the vectors that come nearest to solving the system, the shortest.
        rank: How many columns of the matrix are independent.
        kind: A `Kind`, for each right-hand side.
        null_space: An orthonormal basis of the null space, in the columns from `rank` on. Those
            before are zero, so `x + null_space @ c` is as good a solution for any `c`.
        residual: The length of `a @ x - b`.
        status: `INVALID` if a value is not finite. Then `x` is NaN.
    """

    x: Float[Tensor, "... unknowns"]
    rank: Int[Tensor, "*batch"]
    kind: Int[Tensor, "..."]
    null_space: Float[Tensor, "*batch unknowns unknowns"]
    residual: Float[Tensor, "..."]
    status: Int[Tensor, "*batch"]

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.x, self.rank, self.kind))

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, self.rank.shape)


@apply_precision_policy("a", "b")
def solve(
    a: ArrayLike, b: ArrayLike, *, rtol: float | None = None, dtype: DTypeLike | None = None
) -> Solution:
    """Solve `a @ x = b`, and say whether it has one solution, many or none.

    With many, `x` is the one of least norm. With none, it is the least-squares one. `x` is
    differentiable, along changes that keep the rank.

    >>> x, rank, kind = jts.linear.solve([[1, 2], [2, 4]], [3, 6])
    >>> print(x, rank, jts.linear.Kind(kind).name)
    [0.6 1.2] 1 MANY

    Args:
        a: The coefficients, `(..., equations, unknowns)`.
        b: `(..., equations)`, or `(..., equations, sides)` with as many axes as `a`.
        rtol: The relative error in the entries. After each column is scaled to a similar size,
            smaller singular values and residuals count as zero. By default it is rounding error.
        dtype: `float32` to compute in single precision.
    """
    matrix = as_matrix(a, "a")
    sides, has_outputs = as_targets(b, matrix, "b", "a")
    rtol = None if rtol is None else check_number(rtol, "rtol", 0, 1)
    solution = map_series(_solve, rtol=rtol, has_outputs=has_outputs)(a=(matrix, 2), b=(sides, 2))
    warn_statuses(solution.status, "jts.linear.solve")
    return solution


def _solve(
    a: Float[Array, "m n"], b: Float[Array, "m sides"], *, rtol: float | None, has_outputs: bool
) -> Solution:
    is_finite = jnp.isfinite(a).all() & jnp.isfinite(b).all()
    a, b = jnp.where(is_finite, a, 0), jnp.where(is_finite, b, 0)
    eps = float(jnp.finfo(a.dtype).eps)
    tolerance = 4 * eps * (sum(a.shape) ** 0.5) if rtol is None else rtol
    inverse, rank, null_space = _decompose(jax.lax.stop_gradient(a), tolerance)
    inverse = _attach_derivative(a, inverse, null_space)
    x = inverse @ b
    x += inverse @ (b - a @ x)  # A product with an inverse is not backward stable until refined.

    unit = compute_binary_scale(b, 0)
    squares = jnp.sum(((a @ x - b) / unit) ** 2, 0)
    residual_norm = safe_sqrt(squares)
    terms = jnp.linalg.norm((jnp.abs(a) @ jnp.abs(x) + jnp.abs(b)) / unit, axis=0)
    is_solvable = is_finite & ((rank == len(a)) | (residual_norm <= tolerance * terms))
    kind = jnp.where(is_solvable, jnp.where(rank == a.shape[1], Kind.ONE, Kind.MANY), Kind.NONE)
    side = slice(None) if has_outputs else 0
    return Solution(
        jnp.where(is_finite, x, jnp.nan)[:, side],
        rank,
        kind.astype(jnp.int32)[side],
        jnp.where(is_finite, null_space, jnp.nan),
        jnp.where(is_finite, unit * residual_norm, jnp.nan)[side],
        jnp.where(is_finite, Status.OK, Status.INVALID).astype(jnp.int32),
    )


def _decompose(
    a: Float[Array, "m n"], tolerance: float
) -> tuple[Float[Array, "n m"], Int[Array, ""], Float[Array, "n n"]]:
    """The pseudo-inverse, the rank and the null space, judged with the columns scaled."""
    m, n = a.shape
    scale = compute_binary_scale(a, 0)[:, None]
    left, values, right = jnp.linalg.svd(a / scale.T, full_matrices=m < n)
    kept = values > tolerance * values[0]
    rank = jnp.sum(kept, dtype=jnp.int32)
    directions = right.T / scale
    inverse = (directions[:, : len(values)] * jnp.where(kept, 1 / values, 0)) @ left.T
    # Scaling keeps the null space but not its angles, nor which solution is the shortest.
    basis = jnp.linalg.qr(directions[:, ::-1])[0][:, ::-1]
    null_space = jnp.where(jnp.arange(n) >= rank, basis, 0)
    return inverse - null_space @ (null_space.T @ inverse), rank, null_space


@jax.custom_jvp
def _attach_derivative(a: Array, inverse: Array, null_space: Array) -> Array:
    """`inverse`, as a function of `a`. The SVD's own derivative is NaN at repeated values."""
    return inverse


@_attach_derivative.defjvp
def _differentiate_pseudo_inverse(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The formula of Golub and Pereyra."""
    (a, _, null_space), a_tangent = primals, tangents[0]
    inverse = _attach_derivative(*primals)
    outside_range = a_tangent.T - (a_tangent.T @ a) @ inverse
    tangent = (inverse @ inverse.T) @ outside_range - (inverse @ a_tangent) @ inverse
    # At full column rank the last term is zero, and computing it would only add rounding error.
    into_null = jnp.where(jnp.any(null_space != 0), jnp.eye(len(inverse)) - inverse @ a, 0)
    return inverse, tangent + into_null.astype(a.dtype) @ (a_tangent.T @ inverse.T) @ inverse
