"""The LDL factorisation of a symmetric matrix, with the inverse of its triangular factor.

It makes no LAPACK call, so that a kernel that uses it can be inlined and can run on many threads.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import safe_reciprocal, safe_sqrt

_MAX_UNBLOCKED_SIZE = 100
_BLOCK_SIZE = 32


class LDL(NamedTuple):
    """`matrix = lower @ diag(pivots) @ lower.T`, where `lower` is unit lower triangular.

    For a covariance, each pivot is the variance of one variable given the variables before it.
    """

    lower: Float[Array, "n n"]
    inverse_lower: Float[Array, "n n"]
    pivots: Float[Array, "n"]

    def solve(self, right: Float[Array, "n"]) -> Float[Array, "n"]:
        return (self.inverse_lower @ right / self.pivots) @ self.inverse_lower

    def compute_inverse_diagonal(self) -> Float[Array, "n"]:
        return (1 / self.pivots) @ self.inverse_lower**2


def factorize_ldl(
    matrix: Float[Array, "n n"],
    *,
    tolerances: Float[Array, "n"] | None = None,
    min_pivots: Float[Array, "n"] | None = None,
) -> LDL:
    """Factorise a symmetric matrix. With no option, a pivot that is not positive becomes NaN.

    Args:
        matrix: The matrix.
        tolerances: A pivot at or below its tolerance is returned as it is, and eliminates nothing.
        min_pivots: A pivot below its minimum is raised to it.
    """
    if tolerances is not None or min_pivots is not None:
        return _eliminate_rows(matrix, tolerances, min_pivots)
    is_small = len(matrix) <= _MAX_UNBLOCKED_SIZE
    factors = _eliminate_rows(matrix) if is_small else _eliminate_blocks(matrix)
    return factors._replace(pivots=jnp.where(factors.pivots > 0, factors.pivots, jnp.nan))


def compute_cov_root(cov: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower Cholesky factor of a covariance that may be singular."""
    tolerances = 100 * jnp.finfo(cov.dtype).eps * jnp.diag(cov)
    lower, _, pivots = factorize_ldl(cov, tolerances=tolerances)
    return lower * safe_sqrt(jnp.where(pivots <= tolerances, 0, pivots))


def factorize_unrolled(matrix: Float[Array, "n n"], tolerances: Float[Array, "n"]) -> LDL:
    """`factorize_ldl` with static indices, which is faster for a tiny matrix inside a loop."""
    identity = np.eye(len(matrix), dtype=matrix.dtype)
    lower = inverse_lower = jnp.asarray(identity)
    for j in range(len(matrix) - 1):
        row = jnp.where(np.arange(len(matrix)) > j, matrix[j], 0)
        divisor = jnp.where(matrix[j, j] > tolerances[j], matrix[j, j], 0)
        multipliers = row[:, None] * safe_reciprocal(divisor)
        matrix, lower = matrix - multipliers * row, lower + multipliers * identity[j]
        inverse_lower -= multipliers * inverse_lower[j]
    return LDL(lower, inverse_lower, jnp.sum(matrix * identity, 1))


def _eliminate_rows(matrix: Array, tolerances: Any = None, min_pivots: Any = None) -> LDL:
    """Gaussian elimination in place: the eliminated columns hold the inverse factor."""
    # An unsigned index spares each slice its test for a negative one.
    index = jnp.arange(len(matrix), dtype=jnp.uint32)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)

    def read_pivot_row(work: Array, j: Array) -> tuple[Array, Array, Array]:
        row = work[j]
        pivot = row[j] if min_pivots is None else jnp.maximum(row[j], min_pivots[j])
        divisor = pivot if tolerances is None else jnp.where(pivot > tolerances[j], pivot, 0)
        return row, jnp.where(index > j, row, 0) * safe_reciprocal(divisor), pivot

    # The pivot row is carried, because XLA would copy `work` if one iteration read and updated it.
    def eliminate_column(carry: Any, j: Array) -> tuple[Any, tuple[Array, Array]]:
        work, row, multipliers, pivot = carry
        work = jnp.where(index == j, 0, work) - multipliers[:, None] * jnp.where(index == j, 1, row)
        return (work, *read_pivot_row(work, j + 1)), (multipliers, pivot)

    start = matrix, *read_pivot_row(matrix, index[0])
    if len(matrix) == 1:
        return LDL(identity, identity, start[-1][None])
    (work, *_), (columns, pivots) = jax.lax.scan(eliminate_column, start, index)
    return LDL(identity + columns.T, identity + jnp.tril(work, -1), pivots)


def _eliminate_blocks(matrix: Array) -> LDL:
    """The same elimination, a block of rows at a time, so that matrix products do the work."""
    size = len(matrix)
    index = jnp.arange(size + -size % _BLOCK_SIZE)
    padded = jnp.pad(matrix, (0, len(index) - size)) + jnp.diag(index >= size).astype(matrix.dtype)

    def eliminate_block(work: Array, start: Array) -> tuple[Array, LDL]:
        rows = jax.lax.dynamic_slice_in_dim(work, start, _BLOCK_SIZE)
        corner = _eliminate_rows(jax.lax.dynamic_slice_in_dim(rows, start, _BLOCK_SIZE, 1))
        rows = corner.inverse_lower @ rows
        rows = jax.lax.dynamic_update_slice_in_dim(rows, corner.inverse_lower, start, 1)
        is_later = index >= start + _BLOCK_SIZE
        multipliers = jnp.where(is_later, rows / corner.pivots[:, None], 0)
        work = jnp.where((index >= start) & ~is_later, 0, work) - multipliers.T @ rows
        upper = jax.lax.dynamic_update_slice_in_dim(multipliers, corner.lower.T, start, 1)
        return work, LDL(upper, rows, corner.pivots)

    upper, rows, pivots = jax.lax.scan(eliminate_block, padded, index[::_BLOCK_SIZE])[1]
    upper, rows = (part.reshape(padded.shape)[:size, :size] for part in (upper, rows))
    return LDL(upper.T, jnp.tril(rows), pivots.ravel()[:size])
