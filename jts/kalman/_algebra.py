"""Small-matrix algebra in plain JAX, so that a whole filter compiles to one function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.ldl import LDL, factorize_ldl

# Up to this size, a multiply and a sum beat a call to the matrix library. Past it XLA splits sums.
MAX_SMALL_SIZE = 32
# They also do for a few rows of a large state, which lets the whole loop compile inline.
_MAX_THIN_ROWS, _MAX_THIN_COLUMNS = 8, 128


def matmul(*factors: Float[Array, "..."]) -> Float[Array, "..."]:
    """The product of matrices, of which the last may be a vector."""
    *rest, left, right = factors
    if right.ndim == 2 and right.shape[1] == 1:
        result = matmul(left, right[:, 0])[:, None]
    elif right.ndim == 1 and len(right) < 8:
        result = jnp.sum(left * right, -1)
    elif right.ndim == 2 and _is_small(left, right):
        result = jnp.sum(left[:, :, None] * right, 1)
    else:
        result = jnp.matmul(left, right, precision="highest")
    return matmul(*rest, result) if rest else result


def _is_small(left: Array, right: Array) -> bool:
    if max(left.shape) > MAX_SMALL_SIZE:
        return len(left) <= _MAX_THIN_ROWS and max(right.shape) <= _MAX_THIN_COLUMNS
    return right.shape[1] <= MAX_SMALL_SIZE + 1 or left.size <= _MAX_THIN_ROWS * MAX_SMALL_SIZE


def outer(left: Float[Array, "m"], right: Float[Array, "n"]) -> Float[Array, "m n"]:
    return left[:, None] * right


def symmetrize(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    return (matrix + matrix.T) / 2


def get_diagonal(matrix: Float[Array, "n n"]) -> Float[Array, "n"]:
    """A strided slice, which fuses with its neighbours where `jnp.diagonal` would gather."""
    size = len(matrix)
    return jax.lax.slice(matrix.ravel(), (0,), (size * size,), (size + 1,))


def get_rounding_tolerance(like: Array) -> float:
    """The relative rounding error of a few operations in the dtype of `like`."""
    return 32 * float(jnp.finfo(like.dtype).eps)


def flush_to_zero(value: Array, tolerance: Array) -> Array:
    """Set entries of magnitude at most `tolerance` to zero, and keep their derivatives."""
    return value - jax.lax.stop_gradient(jnp.where(jnp.abs(value) <= tolerance, value, 0))


def run_loop(count: int, body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """`fori_loop(0, count, body, carry)`, without the loop if `count` is 1."""
    if count == 1:
        return body(0, carry)
    # An unsigned index spares each slice its test for a negative one.
    return jax.lax.scan(
        lambda pair, _: ((pair[0] + 1, body(*pair)), None), (jnp.uint32(0), carry), length=count
    )[0][1]


def set_row(matrix: Array, index: Any, row: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(matrix, row, index, 0)


def factorize_cov(cov: Float[Array, "n n"], floors: Float[Array, "n"] | float = 0.0) -> LDL:
    """The LDL factors of a covariance that may be singular.

    A pivot within `floors` and rounding error of zero becomes zero, and a negative one NaN.
    """
    tolerances = get_rounding_tolerance(cov) * get_diagonal(cov) + floors
    factors = factorize_ldl(symmetrize(cov), tolerances=tolerances)
    pivots = jnp.where(factors.pivots < -1024 * jnp.abs(tolerances), jnp.nan, factors.pivots)
    return factors._replace(pivots=flush_to_zero(pivots, jnp.maximum(tolerances, -pivots)))
