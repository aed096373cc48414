"""The likelihood's gradient, computed by the smoother (Koopman & Shephard 1992).

Differentiating the filter itself takes several times the memory, time and compilation.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from jts.kalman._algebra import matmul
from jts.kalman._backward import (
    SavedUpdate,
    SmootherState,
    build_final_state,
    compute_smoothing_errors,
    save_update,
    smooth_step,
)
from jts.kalman._forward import run_forward
from jts.kalman._recursion import Belief
from jts.kalman._system import Step, System
from jts.kalman._unknowns import resolve_unknowns


@jax.custom_jvp
def compute_series_loglik(belief: Belief, system: System) -> Float[Array, ""]:
    """The log-likelihood of one series. `belief.unknowns` counts as a constant."""
    return run_forward(belief, system).score.loglik[0]


def _compute_cov_gradient(gradient: Array, curvature: Array) -> Array:
    return (matmul(gradient, gradient.T) - curvature) / 2


def _compute_step_gradient(
    later: SmootherState, step: Step, saved: SavedUpdate, states: Array
) -> Step:
    """The columns are a covariance's square root and a mean, so `a @ b.T` is an expectation."""
    gain, cov = saved.gain.matrix, saved.gain.cov
    errors, error_curvature = compute_smoothing_errors(later, step, saved)
    gain_curvature = matmul(matmul(step.transition, gain).T, later.curvature)
    return Step(
        transition=matmul(later.gradient, states.T) - matmul(later.curvature, step.transition, cov),
        transition_cov=_compute_cov_gradient(*later),
        observation=matmul(errors, states.T)
        - gain.T
        + matmul(matmul(gain_curvature, step.transition), cov),
        observation_cov=_compute_cov_gradient(errors, error_curvature),
        transition_offset=later.gradient[:, -1],
        observation_offset=errors[:, -1],
        y=-errors[:, -1:],
        bands=step.bands,
        log_det=None if step.log_det is None else jnp.full_like(step.log_det, -0.5),
    )


def _differentiate_by_smoother(belief: Belief, system: System) -> tuple[Array, Belief, System]:
    last, score, updates, _ = run_forward(belief, system, save_update)
    identity = jnp.eye(belief.columns.shape[1], dtype=belief.cov.dtype)
    mean, root = resolve_unknowns(last.unknowns, identity)
    posterior = jnp.concatenate([root, mean], 1)

    def run_step(carry: Any, inputs: Any) -> tuple[Any, Any]:
        (later, sums), (time_slice, saved) = carry, inputs
        if len(identity) > 1:
            columns, innovations = (
                matmul(a, posterior) for a in (saved.columns, saved.innovations)
            )
            saved = SavedUpdate(columns, saved.gain, innovations)
        step, pull_back = jax.vjp(System.build_step, System(system.constant, {}), time_slice)
        earlier, smoothed = smooth_step(later, step, saved, last.unknowns)
        shared, varying = pull_back(_compute_step_gradient(later, step, saved, smoothed.columns))
        sums = jax.tree.map(jnp.add, sums, shared.constant)
        return (earlier, sums), System({}, varying).drop_flags().varying

    start = build_final_state(belief), jax.tree.map(jnp.zeros_like, system.constant)
    (first, sums), varying = jax.lax.scan(run_step, start, (system.varying, updates), reverse=True)
    columns, cov = first.gradient * identity[-1], _compute_cov_gradient(*first)
    return score.loglik[0], Belief(columns, cov, belief.unknowns), System(sums, varying)


def _differentiate_filter(belief: Belief, system: System) -> tuple[Array, Belief, System]:
    """After a change of basis the smoother's terms cancel, so the filter is differentiated."""

    def compute_loglik(belief: Belief, floats: System) -> Array:
        complete = System(floats.constant, system.varying | floats.varying)
        return run_forward(belief, complete).score.loglik[0]

    value, gradients = jax.value_and_grad(compute_loglik, (0, 1))(belief, system.drop_flags())
    return value, *gradients


def _compute_value_and_gradient(belief: Belief, system: System) -> tuple[Array, Belief, System]:
    if "rebase" not in system.varying:
        return _differentiate_by_smoother(belief, system)
    return jax.lax.cond(
        system.varying["rebase"].any(),
        lambda: _differentiate_filter(belief, system),
        lambda: _differentiate_by_smoother(belief, system.drop_field("rebase")),
    )


def _compute_jvp(primals: tuple[Belief, System], tangents: tuple[Belief, System]) -> tuple:
    value, belief, system = _compute_value_and_gradient(*primals)
    pairs = [(belief.columns, tangents[0].columns), (belief.cov, tangents[0].cov)]
    for gradients, changes in zip(system, tangents[1], strict=True):
        pairs += [(gradients[name], changes[name]) for name in gradients if name != "bands"]
    # A gradient whose tangent is a symbolic zero is left out, and so is never computed.
    terms = [jnp.sum(a * b) for a, b in pairs if not isinstance(b, SymbolicZero)]
    return value, sum(terms, jnp.zeros_like(value))


compute_series_loglik.defjvp(_compute_jvp, symbolic_zeros=True)
