"""One-step and simulation errors, and their Gauss-Newton moments."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jts._core.execution import compile_inline
from jts.narx._loops import (
    Masked,
    Network,
    get_memory_lags,
    join_taps,
    push_memory,
    select_taps,
    split_windows,
)
from jts.optimize.engine import Moments, accumulate_moments

# The fraction of a step over which the second derivative of the errors is differenced.
_DIFFERENCE_STEP = 0.1


class Rows(NamedTuple):
    """The inputs of the loss at each time step.

    Attributes:
        past: The measured outputs: at each tap, or at every remembered lag for a simulation.
        x_taps: The lagged inputs.
        target: The measured outputs at this step.
        used: Which targets enter the loss.
        is_simulated: Whether the taps hold simulated outputs. `None` for one-step errors.
    """

    past: Float[Array, "time lags outputs"]
    x_taps: Float[Array, "time x_lags inputs"]
    target: Float[Array, "time outputs"]
    used: Bool[Array, "time outputs"]
    is_simulated: Bool[Array, "time"] | None


def build_rows(
    y: Masked,
    x_taps: Masked,
    y_lags: tuple[int, ...],
    in_range: Bool[Array, "time"],
    horizon: Int[Array, ""] | None,
) -> Rows:
    """The rows for part of a series, as simulations of `horizon` steps, or one step at a time."""
    past = y.take_lags(y_lags if horizon is None else get_memory_lags(y_lags))
    return assemble_rows(y, past, x_taps, in_range, horizon)


def assemble_rows(
    y: Masked,
    past: Masked,
    x_taps: Masked,
    in_range: Bool[Array, "time"],
    horizon: Int[Array, ""] | None,
) -> Rows:
    """`build_rows`, given the lagged outputs."""
    if horizon is None:
        is_active, is_simulated = in_range & past.is_complete & x_taps.is_complete, None
    else:
        starts, is_active = split_windows(past.is_complete, in_range & x_taps.is_complete, horizon)
        is_simulated = is_active & ~starts
    return Rows(past.values, x_taps.values, y.values, y.known & is_active[:, None], is_simulated)


def _run_network(network: Network, rows: Rows, y_lags: tuple[int, ...]) -> tuple[Array, Array]:
    """The outputs at each step, and the taps that gave them."""
    if rows.is_simulated is None:
        taps = jax.vmap(join_taps)(rows.past, rows.x_taps)
        return jax.vmap(network)(taps), taps

    def step(memory: Array, row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        past, x_taps, is_simulated = row
        memory = jnp.where(is_simulated, memory, past)
        taps = join_taps(select_taps(memory, y_lags), x_taps)
        outputs = network(taps)
        return push_memory(memory, outputs), (outputs, taps)

    run_steps = compile_inline(partial(jax.lax.scan, step))
    return run_steps(rows.past[0], (rows.past, rows.x_taps, rows.is_simulated))[1]


def compute_errors(network: Network, rows: Rows, y_lags: tuple[int, ...]) -> Array:
    """Outputs minus targets, and zero where `used` is False."""
    return jnp.where(rows.used, _run_network(network, rows, y_lags)[0] - rows.target, 0)


def compute_mean_square(network: Network, rows: Rows, y_lags: tuple[int, ...]) -> Float[Array, ""]:
    squares = compute_errors(network, rows, y_lags) ** 2
    return jnp.sum(squares) / jnp.sum(rows.used, dtype=squares.dtype)


def compute_second_order_slope(
    compute_residuals: Callable[[Array], Array], weights: Float[Array, "n"], step: Float[Array, "n"]
) -> tuple[Float[Array, ""], Float[Array, "n"]]:
    """The sum of squares, and `J'r` for the residuals' second derivative `r` along `step`."""
    residuals, pull_back = jax.vjp(compute_residuals, weights)
    offsets = _DIFFERENCE_STEP * jnp.stack([step, -step])
    differences = jax.lax.map(compute_residuals, weights + offsets) - residuals
    return jnp.sum(residuals**2), pull_back(differences.sum(0) / _DIFFERENCE_STEP**2)[0]


def compute_error_moments(
    build_network: Callable[[Array], Network],
    weights: Float[Array, "n"],
    rows: Rows,
    y_lags: tuple[int, ...],
) -> Moments:
    """The moments of `compute_errors`.

    Given the simulated taps, reverse mode gives the direct derivatives of all steps at once. Only
    the linear recursion that carries them through the feedback is sequential. Forward mode
    through the whole loop would run the network once for each weight.
    """
    _, depth, width = rows.past.shape
    _, taps = _run_network(build_network(weights), rows, y_lags)

    def differentiate(taps: Array) -> tuple[tuple[Array, Array], Array]:
        def compute_outputs(weights: Array, taps: Array) -> tuple[Array, Array]:
            return (build_network(weights)(taps),) * 2

        return jax.jacrev(compute_outputs, (0, 1), has_aux=True)(weights, taps)

    def feed_back(memory: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        direct, gains, is_simulated = row
        memory = jnp.where(is_simulated, memory, 0)
        tapped = select_taps(memory, y_lags).reshape(-1, len(weights))
        total = direct + gains[:, : len(tapped)] @ tapped
        return push_memory(memory, total), total

    def linearize(memory: Array, block: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        taps, target, used, is_simulated = block
        (jacobian, gains), outputs = jax.vmap(differentiate)(taps)
        if is_simulated is not None:
            run_steps = compile_inline(partial(jax.lax.scan, feed_back))
            memory, jacobian = run_steps(memory, (jacobian, gains, is_simulated))
        return memory, jnp.where(used, outputs - target, 0), jnp.where(used[..., None], jacobian, 0)

    memory = jnp.zeros((depth, width, len(weights)), weights.dtype)
    return accumulate_moments(linearize, (taps, *rows[2:]), weights, memory)
