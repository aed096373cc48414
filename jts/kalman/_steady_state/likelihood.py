"""The likelihood of complete data, with no covariance recursion.

A filter that starts from the steady-state covariance has a constant gain, and so runs as matrix
products over blocks of steps. The true start differs from that one by a Gaussian term in the first
state, which is integrated out exactly. So the covariance need not converge within the series.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import safe_reciprocal
from jts._core.execution import is_off_host
from jts.kalman._algebra import factorize_cov, get_diagonal, get_rounding_tolerance, symmetrize
from jts.kalman._forward import Score
from jts.kalman._panel import KalmanPanel
from jts.kalman._records import Record
from jts.kalman._recursion import Belief
from jts.kalman._steady_state.mean_filter import MeanFilter, filter_blocks
from jts.kalman._steady_state.riccati import approximate_steady_cov, solve_riccati
from jts.kalman._system import Step, System

# With fewer steps than this, in all series together, the route does not repay its compilation.
MIN_STEADY_STEPS = 2048
# A filter that forgets much more slowly than the series is long has an ill-conditioned limit.
_EXTRA_DOUBLINGS = 7


def can_try_steady_loglik(panel: KalmanPanel) -> bool:
    """Whether the route may apply, as far as shapes and concrete values tell."""
    model, y = panel.model, panel.y
    has_inputs = model.transition_offset_t is not None or model.transition_input is not None
    if has_inputs or panel.mask is not None or not model.is_time_invariant or panel.steps < 32:
        return False
    # A concrete panel shares its covariances on the general route too.
    steps = y.size // y.shape[-2] if is_off_host(panel) and panel.shares_model else panel.steps
    return steps >= MIN_STEADY_STEPS and (is_off_host(y) or not np.isnan(y).any())


def record_steady_loglik(belief: Belief, system: System) -> Record:
    """The `loglik`, and whether it `is_accurate`. If not, the general filter must run.

    A mask may mark padding at the end, and nothing else.
    """
    steps = (
        system.varying["mask"].sum(dtype=jnp.int32) if "mask" in system.varying else len(system.y)
    )
    y = system.y - (system.constant | system.varying)["observation_offset"][..., None]
    zeros = jnp.zeros_like(y[0, :, :1])
    step = system.get_first_step()._replace(y=zeros, observation_offset=zeros[:, 0])
    doublings = len(y).bit_length() + _EXTRA_DOUBLINGS
    cov, is_stable = approximate_steady_cov(belief.cov, step, doublings)
    loglik, is_accurate = jax.lax.cond(
        is_stable & jnp.all(jnp.isfinite(y)),
        lambda: _compute_loglik(belief, y, steps, step, solve_riccati(cov, step, doublings)),
        lambda: (jnp.zeros_like(y[0, 0]), jnp.array(False)),
    )
    return Record({}, {"loglik": loglik, "is_accurate": is_accurate & jnp.isfinite(loglik)})


def _compute_curvature(closed_loop: Array, rows: Array, bits: Array) -> Float[Array, "n n"]:
    """The information about the first state in a number of steps, given its binary digits."""
    first = rows.T @ rows

    def extend(carry: tuple[Array, Array], bit: Array) -> tuple[tuple[Array, Array], None]:
        power, total = carry
        power, total = power @ power, total + power.T @ total @ power
        total += jnp.where(bit, power.T @ first @ power, 0)
        return (jnp.where(bit, closed_loop @ power, power), total), None

    start = jnp.where(bits[0], closed_loop, jnp.eye(len(first), dtype=first.dtype)), bits[0] * first
    return symmetrize(jax.lax.scan(extend, start, bits[1:])[0][1])


def _compute_loglik(belief: Belief, y: Array, steps: Any, step: Step, cov: Array) -> tuple:
    steady, size = MeanFilter.build(cov, step), len(belief.unknowns.precision)
    bits = (steps >> np.arange(len(y).bit_length(), dtype=np.int32)[::-1]) % 2 == 1
    curvature = _compute_curvature(steady.closed_loop, steady.whitening @ step.observation, bits)
    slopes, means = belief.columns[:, :size], belief.columns[:, size:]
    raw_squares, gradient = filter_blocks(steady, step, means, y, steps)

    # Integrate out the difference between the true start and the steady one, then the unknowns.
    excess = belief.cov - cov
    factors = jax.scipy.linalg.lu_factor(jnp.eye(len(cov), dtype=y.dtype) + curvature @ excess)
    solved = jax.scipy.linalg.lu_solve(factors, jnp.concatenate([curvature @ slopes, gradient], 1))
    squares = raw_squares - jnp.sum(gradient * (excess @ solved[:, size:]), 0)
    lu_pivots, tolerance = jnp.abs(get_diagonal(factors[0])), get_rounding_tolerance(y) ** 0.25
    steps = jnp.asarray(steps, y.dtype)
    log_det = jnp.log(lu_pivots).sum() - steps * jnp.log(steady.gain.precision).sum()
    count, is_accurate = steps * y.shape[1], jnp.all(lu_pivots > tolerance)
    if size:
        precision = belief.unknowns.precision
        information = slopes.T @ solved[:, :size] + jnp.diag(precision)
        _, inverse_lower, pivots = factorize_cov(information)
        is_accurate &= jnp.all(pivots > tolerance * get_diagonal(information))
        squares -= safe_reciprocal(pivots) @ (inverse_lower @ slopes.T @ solved[:, size:]) ** 2
        ratios = jnp.where(pivots > 0, pivots, 1) / jnp.where(precision > 0, precision, 1)
        log_det, count = log_det + jnp.log(ratios).sum(), count - jnp.sum(precision == 0)
    is_accurate &= jnp.all(tolerance * raw_squares <= squares + count)  # Little has cancelled.
    return Score(log_det, squares, count).loglik, is_accurate
