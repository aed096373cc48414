"""Minimising a sum of squares with any optimiser, without ever holding its whole Jacobian."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

from jts.optimize._levenberg_marquardt import LevenbergMarquardtState
from jts.optimize._minimize import run_search

_BLOCK_ENTRIES = 1 << 16  # Of the Jacobian. Half a megabyte stays in cache.
_MIN_BLOCK_ROWS = 256
_MIN_SYMMETRIC_SIZE = 256  # From this many weights, skipping a quarter of J'J repays its copies.

# From a carry and a block of rows to the next carry, the residuals and their Jacobian.
Linearize = Callable[[Any, PyTree], tuple[Any, Float[Array, "*rows"], Float[Array, "*rows n"]]]


class Moments(NamedTuple):
    """`e'e`, `J'e` and `J'J`, for residuals `e` with Jacobian `J`."""

    value: Float[Array, ""]
    slope: Float[Array, "n"]
    gram: Float[Array, "n n"]


class SumOfSquares(NamedTuple):
    """A problem, as functions of `(weights, *data)` for a flat vector of weights.

    `second_order(weights, step, *data)` is `J'r`, where `r` is the second derivative of the
    residuals along `step`. With it, Levenberg-Marquardt uses geodesic acceleration.
    """

    value: Callable[..., Float[Array, ""]]
    moments: Callable[..., Moments]
    second_order: Callable[..., Float[Array, "n"]] | None = None


class Solution(NamedTuple):
    """The result of `solve_least_squares`. See `LeastSquaresFit`."""

    weights: Float[Array, "n"]
    value: Float[Array, ""]
    status: Int[Array, ""]
    steps: Int[Array, ""]
    effective_params: Float[Array, ""]
    weight_decay: Float[Array, ""]
    log_evidence: Float[Array, ""]


def compute_moments(residuals: Float[Array, "*rows"], jacobian: Float[Array, "*rows n"]) -> Moments:
    """The moments of one block of residuals."""
    residuals, jacobian = residuals.ravel(), jacobian.reshape(-1, jacobian.shape[-1])
    return Moments(jnp.sum(residuals**2), residuals @ jacobian, _compute_gram(jacobian))


def _compute_gram(jacobian: Float[Array, "rows n"]) -> Float[Array, "n n"]:
    if jacobian.shape[1] < _MIN_SYMMETRIC_SIZE:
        return jacobian.T @ jacobian
    # The barrier keeps XLA from folding the transpose into a slower form of the product.
    half, transposed = jacobian.shape[1] // 2, jax.lax.optimization_barrier(jacobian.T)
    upper, corner = transposed[:half] @ jacobian, transposed[half:] @ jacobian[:, half:]
    return jnp.block([[upper], [upper[:, half:].T, corner]])


def accumulate_moments(
    linearize: Linearize, rows: PyTree, weights: Float[Array, "n"], carry: Any = None
) -> Moments:
    """Sum the moments of blocks of rows, in order. Rows of zeros pad the end, and must add 0."""
    size, length = len(weights), len(jax.tree.leaves(rows)[0])
    blocks = -(-length // max(_MIN_BLOCK_ROWS, _BLOCK_ENTRIES // size))
    if blocks == 1:
        return compute_moments(*linearize(carry, rows)[1:])

    def split_rows(leaf: Array) -> Array:
        padded = jnp.pad(leaf, [(0, -length % blocks)] + [(0, 0)] * (leaf.ndim - 1))
        return padded.reshape(blocks, len(padded) // blocks, *leaf.shape[1:])

    def add_block(state: tuple[Any, Moments], block: PyTree) -> tuple[tuple[Any, Moments], None]:
        carry, *linear = linearize(state[0], block)
        return (carry, optax.tree.add(state[1], compute_moments(*linear))), None

    zeros = Moments(*(jnp.zeros((size,) * rank, weights.dtype) for rank in range(3)))
    return jax.lax.scan(add_block, (carry, zeros), jax.tree.map(split_rows, rows))[0][1]


def solve_least_squares(
    problem: SumOfSquares,
    weights: Float[Array, "n"],
    *data: PyTree,
    count: Int[Array, ""],
    num_params: Int[Array, ""],
    optimizer: optax.GradientTransformation,
    max_steps: int | Int[Array, ""],
) -> Solution:
    """Minimise a sum of `count` squares. Only Levenberg-Marquardt is given the curvature."""
    uses_curvature = isinstance(jax.eval_shape(optimizer.init, weights), LevenbergMarquardtState)

    # Other optimisers get the mean, so that a learning rate suits any amount of data.
    def compute_loss(weights: Array, count: Array, *data: PyTree) -> Array:
        return problem.value(weights, *data) / (1 if uses_curvature else count)

    def compute_derivatives(
        weights: Array, count: Array, *data: PyTree
    ) -> tuple[Array, Array, dict]:
        value, slope, gram = problem.moments(weights, *data)
        extras: dict[str, Any] = {"curvature": 2 * gram, "count": count}
        if (second_order := problem.second_order) is not None:
            extras["second_order_fn"] = lambda step: second_order(weights, step, *data)
        return value, 2 * slope, extras

    count = jnp.maximum(count, 1).astype(weights.dtype)
    best, state = run_search(
        compute_loss,
        *(weights, count, *data),
        optimizer=optimizer,
        max_steps=max_steps,
        derivatives=compute_derivatives if uses_curvature else None,
    )
    if uses_curvature:
        return Solution(*best, state.effective_params, state.weight_decay, state.log_evidence)
    unknown = jnp.full_like(count, jnp.nan)
    total = best._replace(value=best.value * count)
    return Solution(*total, num_params.astype(count.dtype), unknown, unknown)
