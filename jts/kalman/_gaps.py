"""Missing steps while a state is diffuse.

Powers of a transition matrix lose all but their dominant direction to rounding. But a diffuse state
is still diffuse after an invertible transition, which only divides the likelihood by its
determinant. So diffuse states are frozen until the first observation, and smoothed back from there.
Any other gap is left to `_rebase`, which is slower.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.execution import is_off_host, is_true_in_any_lane
from jts._core.regression import back_substitute, orthogonalize
from jts.kalman._algebra import matmul, symmetrize
from jts.kalman._model import GaplessStateSpace, StateSpace
from jts.kalman._system import Step, System
from jts.kalman._unknowns import build_prior, update_unknowns

# Fewer incomplete steps than this lose about as many digits as the observed ones do.
_MIN_REBASED_STEPS = 4


def may_have_gap(model: StateSpace, y: Tensor, x: Tensor, mask: Tensor) -> bool:
    """False if `mark_gaps` is known to mark nothing."""
    diffuse_count = model.starts.count("diffuse")
    if not diffuse_count or isinstance(model, GaplessStateSpace):
        return False
    if is_off_host(y, x, mask):
        return True

    def find_incomplete(steps: int | None) -> np.ndarray:
        flags = np.isnan(y[..., :steps, :]).any(-1)
        return flags if x is None else flags | np.isnan(x[..., :steps, :]).any(-1)

    if mask is None and not find_incomplete(diffuse_count).any():
        return False
    is_valid = True if mask is None else np.asarray(mask)
    is_incomplete = find_incomplete(None)
    complete_count = np.cumsum(is_valid & ~is_incomplete, -1)
    in_gap = is_valid & is_incomplete & (complete_count < diffuse_count)
    return bool(
        np.any(in_gap.sum(-1) >= _MIN_REBASED_STEPS) or np.any(in_gap & (complete_count == 0))
    )


def mark_gaps(model: StateSpace, system: System) -> System:
    """Add the fields `frozen`, `log_det` and `rebase`, which act only where digits would be lost.

    Freezing is exact if the diffuse states evolve apart from the others, invertibly, and the data
    determine them all.
    """
    is_diffuse = np.array(model.starts) == "diffuse"
    is_valid, is_missing = system.varying.get("mask", True), jnp.isnan(system.y[..., 0])
    times, first = jnp.arange(len(system.y)), jnp.argmax(is_valid & ~is_missing.all(1))
    in_gap, is_incomplete = is_valid & (times < first), is_valid & is_missing.any(1)

    def inspect_step(transition: Array, cov: Array) -> tuple[Array, Array]:
        is_coupled = (is_diffuse[:, None] != is_diffuse) & ((transition != 0) | (cov != 0))
        parts = orthogonalize(_extract_block(transition, is_diffuse), len(transition))
        return jnp.log(parts.squares).sum(), parts.kept.all() & ~is_coupled.any()

    names = ("transition", "transition_cov")
    matrices = [(system.constant | system.varying)[name] for name in names]
    axes = tuple(0 if name in system.varying else None for name in names)
    log_det, is_regular = jax.vmap(inspect_step, axes, axis_size=len(in_gap))(*matrices)
    fixed = jax.lax.stop_gradient(system)
    end, is_determined = _find_diffuse_end(fixed, is_diffuse, first, is_incomplete.any())
    can_freeze = is_determined & jnp.all(is_regular | ~in_gap)
    is_frozen = _is_ill_conditioned(fixed, is_diffuse, 0, jnp.where(can_freeze, first, 0))
    in_gap &= is_frozen
    log_det = jnp.where(times == first, jnp.where(in_gap, log_det, 0).sum(), 0)
    fields = {"frozen": in_gap[:, None] & is_diffuse, "log_det": log_det}
    if is_diffuse.sum() > 1:
        start, candidates = jnp.where(is_frozen, first, 0), is_incomplete & ~in_gap & (times < end)
        end = jnp.where(candidates.sum() >= _MIN_REBASED_STEPS, end, start)
        is_needed = _is_ill_conditioned(fixed, is_diffuse, start, end)
        fields["rebase"] = is_needed & is_incomplete & ~in_gap
    return System(system.constant, system.varying | fields)


def _extract_block(transition: Array, is_selected: Tensor) -> Float[Array, "n n"]:
    """The block of the selected states, with the identity for the others."""
    identity = jnp.eye(len(transition), dtype=transition.dtype)
    return jnp.where(is_selected[:, None] & is_selected, transition, identity)


def _is_ill_conditioned(system: System, is_diffuse: np.ndarray, start: Any, stop: Any) -> Array:
    """Whether these steps' transitions would cost the diffuse states a quarter of their digits."""
    dtype = system.y.dtype
    slopes = jnp.asarray(np.eye(len(is_diffuse))[:, is_diffuse], dtype)
    slopes = jax.lax.fori_loop(
        start, stop, lambda t, a: system.get_step(t).apply_transition(a), slopes
    )
    parts = orthogonalize(slopes.T, slopes.shape[1])
    smallest, largest = jnp.minimum(parts.squares.min(), 1), jnp.maximum(jnp.sum(slopes**2), 1)
    return ~(parts.kept.all() & (smallest > jnp.finfo(dtype).eps ** 0.5 * largest))


def _find_diffuse_end(
    system: System, is_diffuse: np.ndarray, first: Array, is_needed: Array
) -> tuple[Array, Bool[Array, ""]]:
    """The step by which the data determine every state that is diffuse at `first`, if they do."""
    y = system.y

    def is_running(carry: Any) -> Array:
        return is_needed & (carry[0] < len(y)) & jnp.any(carry[2].precision == 0)

    def advance(carry: Any) -> Any:
        time, slopes, unknowns = carry
        step = system.get_step(time)
        rows, weights = matmul(step.loadings, slopes), step.is_observed.astype(y.dtype)
        return time + 1, step.apply_transition(slopes), update_unknowns(unknowns, rows, weights)[0]

    slopes = jnp.asarray(np.eye(len(is_diffuse))[:, is_diffuse], y.dtype)
    start = first, slopes, build_prior(jnp.zeros(is_diffuse.sum(), y.dtype), 0)
    end, _, unknowns = jax.lax.while_loop(is_running, advance, start)
    return end, jnp.all(unknowns.precision > 0)


def backcast_gap(
    system: System, means: Float[Array, "time n m"], covs: Float[Array, "time n n"] | None = None
) -> tuple[Array, Tensor]:
    """Correct the smoothed moments of frozen states, which are those at the first observation."""
    if "frozen" not in system.varying:
        return means, covs
    frozen = system.varying["frozen"]
    identity = jnp.eye(frozen.shape[1], dtype=means.dtype)

    def backcast_step(carry: Any, step: Step, is_frozen: Array, mean: Array, cov: Tensor) -> Any:
        # The state is `weights @ frozen state + offset`, plus an independent error.
        weights, offset, error_cov = carry
        parts = orthogonalize(_extract_block(step.transition, is_frozen), len(identity))
        inverse = back_substitute(parts.loadings, identity)
        inverse = matmul(parts.remainders.T / parts.squares, inverse.T)
        noise = jnp.where(is_frozen[:, None] & is_frozen, step.transition_cov, 0)
        weights = matmul(inverse, weights)
        offset = matmul(inverse, offset - jnp.where(is_frozen, step.transition_offset, 0))
        error_cov = matmul(inverse, error_cov + noise, inverse.T)
        has_moved = jnp.any(weights != identity) | jnp.any(error_cov != 0)
        if cov is not None:
            cov = jnp.where(has_moved, symmetrize(matmul(weights, cov, weights.T) + error_cov), cov)
        return (weights, offset, error_cov), (matmul(weights, mean) + offset[:, None], cov)

    def run_backcast() -> tuple[Array, Tensor]:
        start = identity, 0 * identity[0], 0 * identity
        unfrozen = system.drop_field("frozen")
        return unfrozen.scan(backcast_step, start, frozen, means, covs, reverse=True)[1]

    return jax.lax.cond(is_true_in_any_lane(frozen.any()), run_backcast, lambda: (means, covs))
