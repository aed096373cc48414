"""Changing the basis of the diffuse unknowns, which keeps their slopes accurate through a gap.

Each transition turns all slopes towards its dominant direction, until rounding cannot tell them
apart. A rotation of the unknowns leaves their flat prior as it is, and can make the slopes
triangular again, with each column accurate relative to its own size.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts.kalman._algebra import matmul, run_loop
from jts.kalman._recursion import Belief
from jts.kalman._unknowns import multiply_and_flush, reflect_columns


def rebase_unknowns(belief: Belief, is_needed: Bool[Array, ""]) -> tuple[Belief, Array]:
    """An equivalent belief, and the matrix that maps its unknowns to the old ones."""
    columns, cov, unknowns = belief
    size, is_diffuse = len(unknowns.precision), unknowns.precision == 0
    identity = jnp.eye(size, dtype=cov.dtype)

    def eliminate_row(_: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        stacked, is_pending = carry
        rows = jnp.where(is_pending, stacked[: len(cov)], 0)
        stacked, row = reflect_columns(stacked, rows[jnp.argmax(jnp.abs(rows).max(1))])
        return stacked, is_pending & (row == 0)

    def rebase() -> tuple[Belief, Array]:
        slopes = multiply_and_flush(columns[:, :size], unknowns.basis)
        stacked, _ = run_loop(
            size, eliminate_row, (jnp.vstack([slopes, unknowns.basis]), is_diffuse)
        )
        # A column whose powers could underflow or overflow moves its magnitude to `log_scale`.
        magnitudes = jax.lax.stop_gradient(jnp.abs(stacked[: len(cov)]).max(0))
        limit = float(jnp.finfo(cov.dtype).tiny) ** (1 / 8)
        scales = magnitudes / jnp.clip(magnitudes, limit, 1 / limit)
        scales = jnp.where(is_diffuse & (magnitudes > 0), scales, 1)
        slopes, transform = jnp.split(stacked / scales, [len(cov)])
        rebased = unknowns._replace(basis=identity, log_scale=unknowns.log_scale + jnp.log(scales))
        return Belief(jnp.hstack([slopes, columns[:, size:]]), cov, rebased), transform

    return jax.lax.cond(is_needed & is_diffuse.any(), rebase, lambda: (belief, identity))


def convert_to_final_basis(rows: Float[Array, "time r d+m"], transforms: Array) -> Array:
    """Express each step's affine functions in the unknowns that follow all later `transforms`."""
    size = transforms.shape[-1]

    def convert_step(later: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, total = inputs[0], matmul(inputs[1], later)
        return total, jnp.hstack([multiply_and_flush(rows[:, :size], total), rows[:, size:]])

    identity = jnp.eye(size, dtype=rows.dtype)
    return jax.lax.scan(convert_step, identity, (rows, transforms), reverse=True)[1]
