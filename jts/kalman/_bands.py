"""Transitions that are tridiagonal but for a few full rows, as those of structural models are.

Transforming a covariance then costs O(n²), where a dense product costs O(n³).
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts.kalman._algebra import outer, set_row
from jts.kalman._model import GaplessStateSpace

MIN_BANDED_STATES = 16  # Below this a dense product is as fast.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Bands:
    """Which rows of a transition reach past its three central diagonals."""

    full_rows: tuple[int, ...]

    def multiply(self, matrix: Float[Array, "n n"], other: Float[Array, "n m"]) -> Array:
        """`matrix @ other`."""
        result = _multiply_tridiagonal(matrix, other)
        for row in self.full_rows:
            result = set_row(result, row, jnp.sum(matrix[row][:, None] * other, 0))
        return result

    def multiply_transpose(self, matrix: Float[Array, "n n"], other: Float[Array, "n m"]) -> Array:
        """`matrix.T @ other`."""
        result = _multiply_tridiagonal(matrix.T, other)
        for row in self.full_rows:
            outside = np.abs(np.arange(len(matrix)) - row) > 1
            result += outer(jnp.where(outside, matrix[row], 0), other[row])
        return result


def _multiply_tridiagonal(matrix: Float[Array, "n n"], other: Float[Array, "n m"]) -> Array:
    size, flat = len(matrix), matrix.ravel()
    below, on, above = (flat[first :: size + 1][:, None] for first in (size, 0, 1))
    # Three pieces, because padding would put a test into each entry's loop and double the time.
    first = on[:1] * other[:1] + above[:1] * other[1:2]
    middle = below[:-1] * other[:-2] + on[1:-1] * other[1:-1] + above[1:] * other[2:]
    last = below[-1:] * other[-2:-1] + on[-1:] * other[-1:]
    return jnp.concatenate([first, middle, last])


class BandedStateSpace(GaplessStateSpace):
    """A model whose caller guarantees that `transition` has the form that `bands` describes."""

    bands: Bands | None = eqx.field(static=True, default=None)
