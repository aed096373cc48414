"""Sums, products and maps over time, in the forms that each platform runs well."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jts._core.execution import select_form

_MAX_INLINE_PRODUCT = 4096
_ACCELERATOR_STEPS = 1 << 14
# XLA runs an inlined reduction one scalar at a time, but vectorises an unrolled one over the other
# axis. These are the most terms to unroll: for one row, for lanes, and for a maximum.
_MAX_UNROLLED, _MAX_UNROLLED_IN_LANES, _MAX_UNROLLED_MAXIMUM = 4, 11, 48
_SLICE_COUNT = 8


def _is_unrolled(terms: Array) -> bool:
    return len(terms) <= (_MAX_UNROLLED if terms.ndim == 1 else _MAX_UNROLLED_IN_LANES)


def sum_rows(terms: Float[Array, "n ..."]) -> Array:
    """`terms.sum(0)`. A short sum is unrolled, so that it fuses with adjacent operations."""
    return functools.reduce(operator.add, terms) if _is_unrolled(terms) else terms.sum(0)


def multiply_matrix(matrix: Float[Array, "m n"], vectors: Float[Array, "n *lanes"]) -> Array:
    """`matrix @ vectors`. A small product is unrolled, for the same reason."""
    if not _is_unrolled(vectors):
        return jnp.matmul(matrix, vectors, precision="highest")
    columns = matrix.T.reshape(matrix.shape[::-1] + (1,) * (vectors.ndim - 1))
    return functools.reduce(operator.add, map(operator.mul, columns, vectors))


def _select_larger(a: Array, b: Array) -> Array:
    """Faster than `jnp.maximum`, because it does not propagate NaN."""
    return jnp.where(a > b, a, b)


def _reduce_by_halves(operation: Callable[[Array, Array], Array], values: Array) -> Array:
    """For an idempotent operation, since the halves of an odd length overlap."""
    while len(values) > 1:
        half = (len(values) + 1) // 2
        values = operation(values[:half], values[-half:])
    return values[0]


def find_max(values: Float[Array, "n"]) -> Float[Array, ""]:
    """The maximum, which is arbitrary if any value is NaN."""
    if len(values) > _MAX_UNROLLED_MAXIMUM:
        return values.max()
    return _reduce_by_halves(_select_larger, values)


def find_argmax(values: Float[Array, "n"]) -> Int[Array, ""]:
    """The first index of `find_max`. It is unsigned, which spares a test when it is used."""
    if len(values) > _MAX_UNROLLED_MAXIMUM:
        return jnp.argmax(values).astype(jnp.uint32)
    indices = jnp.arange(len(values), dtype=jnp.uint32)
    return _reduce_by_halves(
        jnp.minimum, jnp.where(values >= find_max(values), indices, indices[-1])
    )


def multiply_max_plus(vector: Float[Array, "n"], matrix: Float[Array, "n m"]) -> Float[Array, "m"]:
    """`(vector[:, None] + matrix).max(0)`, which is arbitrary if any value is NaN."""
    if len(vector) <= _MAX_UNROLLED_MAXIMUM:
        return functools.reduce(_select_larger, map(operator.add, vector, matrix))
    size = -(-len(vector) // _SLICE_COUNT)
    starts = [min(start, len(vector) - size) for start in range(0, len(vector), size)]
    slices = [vector[i : i + size, None] + matrix[i : i + size] for i in starts]
    return functools.reduce(_select_larger, slices).max(0)


def add_compensated(total: tuple[Array, Array], term: Array) -> tuple[Array, Array]:
    """One step of Kahan's sum, on the running sum and its rounding error."""
    old, error = total
    new = old + (term + error)
    return new, (term + error) - (new - old)


def sum_outer_products(
    left: Float[Array, "time m"], right: Float[Array, "time n"], *, inline: bool = False
) -> Float[Array, "m n"]:
    """`left.T @ right`, in chunks that can be inlined if that is cheap or `inline` is set."""

    def multiply(left: Array, right: Array) -> Array:
        return jnp.matmul(left, right, precision="highest")

    def add(total: tuple[Array, Array], pair: tuple[Array, Array]) -> tuple[tuple, None]:
        return add_compensated(total, multiply(*pair)), None

    chunk_size = min(256, _MAX_INLINE_PRODUCT // (left.shape[1] * right.shape[1]))
    if chunk_size < (1 if inline else 16) or len(left) <= chunk_size:
        return multiply(left.T, right)

    def sum_chunks() -> Array:
        split = len(left) - len(left) % chunk_size
        lefts, rights = (x[:split].reshape(-1, chunk_size, x.shape[1]) for x in (left, right))
        remainder = multiply(left[split:].T, right[split:])
        return jax.lax.scan(add, (remainder, jnp.zeros_like(remainder)), (lefts.mT, rights))[0][0]

    # The result is small and the time axis long, which suits a reduction better than a product.
    return select_form(
        cpu=sum_chunks, accelerator=lambda: jnp.sum(left[:, :, None] * right[:, None], 0)
    )


def map_steps(function: Callable[[Any], Any], steps: Any) -> Any:
    """`lax.map`: one step at a time on a CPU, and thousands at once on an accelerator."""
    sequential = functools.partial(jax.lax.map, function)
    batched = functools.partial(sequential, batch_size=_ACCELERATOR_STEPS)
    return select_form(steps, cpu=sequential, accelerator=batched)
