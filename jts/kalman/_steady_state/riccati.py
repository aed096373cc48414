"""The steady-state covariance: the solution of the Riccati equation, with its derivatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts.kalman._algebra import get_diagonal, outer, symmetrize
from jts.kalman._gain import compute_gain
from jts.kalman._parallel import ScanElement, build_element, combine_elements
from jts.kalman._recursion import build_belief
from jts.kalman._start import compute_stationary_moments
from jts.kalman._steady_state.mean_filter import MeanFilter
from jts.kalman._system import Step

_MAX_NEWTON_STEPS = 3


def approximate_steady_cov(
    cov: Float[Array, "n n"], step: Step, doublings: int
) -> tuple[Float[Array, "n n"], Bool[Array, ""]]:
    """The limit of the predicted `cov`, by doubling, and whether its filter is stable."""
    cov, step = jax.lax.stop_gradient((cov, step))

    def is_running(carry: tuple[Any, ScanElement]) -> Array:
        count, element = carry
        return (count < doublings) & ~(jnp.max(jnp.abs(element.transition)) < 1e-20)

    def double(carry: tuple[Any, ScanElement]) -> tuple[Any, ScanElement]:
        count, element = carry
        return count + 1, combine_elements(element, element)

    first = build_element(build_belief(cov[:, :1], cov), step, cov)
    count, element = jax.lax.while_loop(is_running, double, (0, first))
    limit = cov + element.cov
    is_noisy = jnp.all(compute_gain(limit, step).precision * compute_gain(cov, step).precision > 0)
    return limit, (count < doublings) & is_noisy


def _solve_lyapunov(matrix: Array, constant: Array, doublings: int) -> Array:
    return compute_stationary_moments(matrix, jnp.zeros_like(matrix[0]), constant, doublings)[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def solve_riccati(start: Float[Array, "n n"], step: Step, doublings: int) -> Float[Array, "n n"]:
    """Newton's method from an approximate solution. The derivatives are those of the solution."""

    def take_step(carry: Any) -> Any:
        count, cov, _ = carry
        _, gain, closed_loop = MeanFilter.build(cov, step)
        residual = symmetrize(step.transform_cov(gain.cov) + step.transition_cov) - cov
        change, variances = _solve_lyapunov(closed_loop, residual, doublings), get_diagonal(cov)
        is_large = change**2 > jnp.finfo(cov.dtype).eps * outer(variances, variances)
        return count + 1, cov + change, is_large.any() & (count + 1 < _MAX_NEWTON_STEPS)

    return jax.lax.while_loop(lambda carry: carry[2], take_step, (0, start, True))[1]


@solve_riccati.defjvp
def _compute_jvp(doublings: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    cov, step = solve_riccati(*primals, doublings), primals[1]
    _, gain, closed_loop = MeanFilter.build(cov, step)

    # The gain minimises this covariance, so it can be held fixed in the first derivative.
    def predict_cov(step: Step) -> Array:
        weights = step.transition @ gain.matrix
        matrix = step.transition - weights @ step.observation
        noise_cov = weights @ step.observation_cov @ weights.T + step.transition_cov
        return matrix @ cov @ matrix.T + noise_cov

    change = jax.jvp(predict_cov, (step,), (tangents[1],))[1]
    return cov, _solve_lyapunov(closed_loop, change, doublings)
