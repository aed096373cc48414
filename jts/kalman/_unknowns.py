"""The unknown part of the first state, estimated by recursive least squares.

A diffuse start is a regression on the first state (de Jong 1991), so the filter's covariance
never holds a huge number. The regression is kept in square-root information form (Gentleman
1973), which stays accurate when the first observations barely tell the unknowns apart, as with a
long season or a slowly moving regressor.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.arrays import safe_reciprocal, safe_sqrt
from jts.kalman._algebra import flush_to_zero, matmul, outer, run_loop


class Unknowns(NamedTuple):
    """The posterior of `d` unknowns.

    Attributes:
        basis: Orthonormal directions, of which each is either still diffuse or determined.
        precision: The information about each row of `triangle`. It is 0 for a diffuse direction.
        triangle: Unit upper triangular, with a right-hand side for each series after it.
        log_scale: The log of the factor by which `_rebase` has divided each direction's slopes.
    """

    basis: Float[Array, "d d"]
    precision: Float[Array, "d"]
    triangle: Float[Array, "d d+m"]
    log_scale: Float[Array, "d"]


class PredictionErrors(NamedTuple):
    """The error of prediction in each element of an observation, given all before it.

    Attributes:
        values: The observation less its prediction.
        precision: Its inverse variance: 0 if it is diffuse, missing or deterministic.
        log_diffuse_variance: The log of F-infinity if its variance is infinite, and otherwise 0.
    """

    values: Float[Array, "p m"]
    precision: Float[Array, "p"]
    log_diffuse_variance: Float[Array, "p"]


def build_prior(precision: Float[Array, "d"], series_count: int) -> Unknowns:
    identity = jnp.eye(len(precision), len(precision) + series_count, dtype=precision.dtype)
    return Unknowns(identity[:, : len(precision)], precision, identity, jnp.zeros_like(precision))


def _get_zero_tolerance(like: Array) -> float:
    """The relative size below which a slope counts as rounding error."""
    return float(jnp.finfo(like.dtype).eps) ** (2 / 3)


def multiply_and_flush(left: Array, right: Array) -> Array:
    """`left @ right`, with exact zeros where the terms cancel."""
    tolerance = _get_zero_tolerance(left) * matmul(jnp.abs(left), jnp.abs(right))
    return flush_to_zero(matmul(left, right), tolerance)


def get_diffuse_slopes(unknowns: Unknowns, rows: Float[Array, "r d"]) -> Float[Array, "r d"]:
    """The slopes of `rows` along the diffuse directions, and 0 along the determined ones."""
    return jnp.where(unknowns.precision == 0, multiply_and_flush(rows, unknowns.basis), 0)


def reflect_columns(matrix: Float[Array, "r d"], row: Float[Array, "d"]) -> tuple[Array, Array]:
    """The reflections of `matrix` and `row` that leave `row` with one nonzero entry."""
    # Reflecting onto the largest entry keeps unknowns of very different units apart.
    is_pivot = jnp.arange(len(row)) == jnp.argmax(jnp.abs(row))
    length = jnp.where(jnp.sum(row * is_pivot) < 0, -1, 1) * safe_sqrt(jnp.sum(row**2))
    normal = row + is_pivot * length
    change = outer(matmul(matrix, normal), normal) * 2 * safe_reciprocal(jnp.sum(normal**2))
    reflected = flush_to_zero(matrix - change, _get_zero_tolerance(row) * jnp.abs(change))
    return reflected, jnp.where(is_pivot, -length, 0)


def update_unknowns(
    unknowns: Unknowns, innovations: Float[Array, "p d+m"], precisions: Float[Array, "p"]
) -> tuple[Unknowns, PredictionErrors]:
    """Add independent innovations, each an affine function of the unknowns, to the regression."""
    size = len(unknowns.precision)
    if size == 0:
        return unknowns, PredictionErrors(innovations, precisions, jnp.zeros_like(precisions))

    def rotate_row(carry: tuple[Array, Array], level: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (row, weight), (j, information, old) = carry, level
        entry = row[j]
        total = information + weight * entry**2
        inverse = safe_reciprocal(total)
        retained = jnp.where(total == 0, 1, information * inverse)
        new = retained * old + weight * entry * inverse * row
        new = jnp.where(jnp.arange(len(row), dtype=j.dtype) == j, 1, new)
        return (row - entry * old, weight * retained), (total, new)

    def add_row(unknowns: Unknowns, pair: tuple[Array, Array]) -> tuple[Unknowns, PredictionErrors]:
        row, weight = pair
        slopes, is_diffuse = jnp.where(weight > 0, row[:size], 0), unknowns.precision == 0

        def isolate_direction() -> tuple[Array, Array, Array]:
            diffuse_slopes = get_diffuse_slopes(unknowns, slopes[None])[0]
            basis, reflected = reflect_columns(unknowns.basis, diffuse_slopes)
            is_pivot = reflected != 0
            log_slope = jnp.log(jnp.where(is_pivot.any(), jnp.abs(reflected.sum()), 1))
            return basis, reflected, 2 * (log_slope + jnp.sum(is_pivot * unknowns.log_scale))

        basis, diffuse_slopes, log_variance = jax.lax.cond(
            jnp.any(is_diffuse),
            isolate_direction,
            lambda: (unknowns.basis, jnp.zeros_like(slopes), jnp.zeros_like(weight)),
        )
        row = jnp.append(jnp.where(is_diffuse, diffuse_slopes, matmul(basis.T, slopes)), row[size:])
        # Rows go in and out of a scan. For each update in place, XLA would copy the whole triangle.
        levels = (jnp.arange(size, dtype=jnp.uint32), unknowns.precision, unknowns.triangle)
        (row, weight), (precision, triangle) = jax.lax.scan(rotate_row, (row, weight), levels)
        errors = PredictionErrors(row[size:], weight, log_variance)
        return Unknowns(basis, precision, triangle, unknowns.log_scale), errors

    if len(precisions) > 1:
        return jax.lax.scan(add_row, unknowns, (innovations, precisions))
    unknowns, errors = add_row(unknowns, (innovations[0], precisions[0]))
    return unknowns, jax.tree.map(lambda value: value[None], errors)


def resolve_unknowns(
    unknowns: Unknowns, columns: Float[Array, "r d+m"]
) -> tuple[Float[Array, "r m"], Float[Array, "r d"]]:
    """The mean of affine functions of the unknowns, and a square root of their covariance.

    Diffuse directions count as zero here. `find_undetermined` says which functions depend on them.
    """
    size = len(unknowns.precision)
    if size == 0:
        return columns, columns[:, :0]

    def eliminate(j: Any, rows: Array) -> Array:
        return rows - outer(jnp.where(jnp.arange(len(rows)) > j, unknowns.triangle[j], 0), rows[j])

    rows = jnp.concatenate([matmul(columns[:, :size], unknowns.basis), columns[:, size:]], 1).T
    rows = run_loop(size, eliminate, rows)
    return rows[size:].T, rows[:size].T * safe_sqrt(safe_reciprocal(unknowns.precision))


def find_undetermined(unknowns: Unknowns, columns: Float[Array, "r d+m"]) -> Bool[Array, "r"]:
    """Which affine functions of the unknowns still have infinite variance."""
    size = len(unknowns.precision)
    if size == 0:
        return jnp.zeros(len(columns), bool)
    return jax.lax.cond(
        jnp.any(unknowns.precision == 0),
        lambda: jnp.any(jnp.abs(get_diffuse_slopes(unknowns, columns[:, :size])) > 0, 1),
        lambda: jnp.zeros(len(columns), bool),
    )


def merge_unknowns(earlier: Unknowns, later: Unknowns) -> Unknowns:
    """Pool two regressions, by reading the rows of one as observations for the other."""
    upper, right = jnp.split(later.triangle, [len(later.precision)], 1)
    rows = jnp.concatenate([multiply_and_flush(upper, later.basis.T), right], 1)
    return update_unknowns(earlier, rows, later.precision)[0]
