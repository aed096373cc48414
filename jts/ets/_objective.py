"""The loss of a `Problem`, with its gradient and Gauss-Newton curvature."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.execution import select_form
from jts.ets._problem import Problem
from jts.ets._recursion import (
    Parameters,
    State,
    compute_errors,
    filter_cycle,
    filter_series,
)

_ROWS_PER_UPDATE = 6


def compute_loss(point: Float[Array, "n"], problem: Problem) -> Float[Array, ""]:
    """The loss alone, which can be differentiated in any mode."""
    parameters, series = problem.build_parameters(point), problem.series
    filtered = filter_series(parameters, problem.form, series)
    errors = compute_errors(filtered, problem.form, series.offset, series.steps)
    return problem.combine_loss(parameters, jnp.sum(errors.values**2), jnp.sum(errors.log_scales))


class _Sums(NamedTuple):
    """Sums over time. With `d` the gradient of a prediction over its scale, and `e` the error:

    Attributes:
        gram: The sum of `outer(d, d)`.
        score: The sum of `-e * de`.
        scale_score: The gradient of `log_scales`.
    """

    squares: Float[Array, ""]
    log_scales: Float[Array, ""]
    gram: Float[Array, "n n"]
    score: Float[Array, "n"]
    scale_score: Float[Array, "n"]


def compute_derivatives(point: Float[Array, "n"], problem: Problem) -> tuple[Array, Array, Array]:
    """The loss, its gradient and the Fisher information, in one pass that stores nothing.

    The derivatives in all parameters run forward side by side, along the last axis.
    """
    series, form = problem.series, problem.form
    size, period = len(point), series.period
    parameters, seeds = _push_forward(
        problem.build_parameters, point, jnp.eye(size, dtype=point.dtype)
    )

    @jax.jit  # Both forms of the loop share one trace.
    def add_cycle(cycle: Array, carry: Any) -> Any:
        state, state_tangents, sums = carry
        steps = jax.tree.map(lambda leaf: leaf[cycle], series.steps)

        def run(inputs: tuple[Parameters, State]) -> tuple[State, Any]:
            return filter_cycle(inputs[0], form, series.offset, inputs[1], steps)

        (state, filtered), (state_tangents, tangents) = _push_forward(
            run, (parameters, state), (seeds, state_tangents)
        )
        errors = compute_errors(filtered, form, series.offset, steps)
        rows = tangents.mean * (steps.is_observed / errors.scales)[:, None]
        weights = errors.values * (1 + form.has_relative_error * errors.values)
        sums = _Sums(
            sums.squares + jnp.sum(errors.values**2),
            sums.log_scales + jnp.sum(errors.log_scales),
            _add_outer_products(sums.gram, rows),
            sums.score + jnp.sum(weights[:, None] * rows, 0),
            sums.scale_score + jnp.sum(rows, 0),
        )
        return state, state_tangents, sums

    zero, zeros = jnp.zeros((), point.dtype), jnp.zeros_like(point)
    start = (
        parameters.initial,
        seeds.initial,
        _Sums(zero, zero, zeros[:, None] * zeros, zeros, zeros),
    )
    cycle_count = ((series.length + period - 1) // period).astype(jnp.uint32)
    sums = select_form(
        cpu=lambda: jax.lax.fori_loop(jnp.uint32(0), cycle_count, add_cycle, start)[2],
        accelerator=lambda: jax.lax.fori_loop(0, len(series.steps.y), add_cycle, start)[2],
    )
    loss = problem.combine_loss(parameters, sums.squares, sums.log_scales)
    precision = jnp.where(loss > problem.get_min_loss(), series.nobs / sums.squares, 0)
    gradient = form.has_relative_error * sums.scale_score - precision * sums.score
    return loss, gradient, (precision + 2 * form.has_relative_error) * sums.gram


def _add_outer_products(gram: Float[Array, "n n"], rows: Float[Array, "steps n"]) -> Array:
    """`gram + rows.T @ rows`, a few rows at a time, which XLA vectorises in an inlined kernel."""

    def add_block(gram: Array, block: Array) -> tuple[Array, None]:
        return gram + jnp.sum(block[:, :, None] * block[:, None], 0), None

    size = min(len(rows), _ROWS_PER_UPDATE)
    blocks = jnp.pad(rows, [(0, -len(rows) % size), (0, 0)]).reshape(-1, size, len(gram))
    return jax.lax.scan(add_block, gram, blocks)[0]


def _push_forward(function: Any, primal: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` for each of the tangents along the last axis."""
    return jax.vmap(lambda t: jax.jvp(function, (primal,), (t,)), -1, (None, -1))(tangents)
