"""The filter and smoother as associative scans (Särkkä & García-Fernández 2021).

They take logarithmic depth and a few times the work, which suits a long series on an accelerator.
Scans find every step's prediction, and the ordinary step then runs on all of them at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.kalman._algebra import matmul, symmetrize
from jts.kalman._backward import (
    BackwardPass,
    BeliefRecorder,
    SmootherState,
    build_final_state,
    save_update,
    smooth_step,
)
from jts.kalman._forward import ForwardPass, Recorder, score_update
from jts.kalman._gain import compute_closed_loop, compute_gain
from jts.kalman._recursion import Belief, Update, predict, update
from jts.kalman._system import Step, System
from jts.kalman._unknowns import Unknowns, build_prior, merge_unknowns, update_unknowns


class ScanElement(NamedTuple):
    """The effect of a run of steps on a first state `u + error`, of some reference covariance.

    Attributes:
        transition: The derivative in `u` of the prediction after the run.
        columns: That prediction at `u = 0`.
        cov: Its covariance, less the reference covariance of the step after the run.
        gradient: The gradient of the run's log-likelihood at `u = 0`.
        curvature: Its negative Hessian.
    """

    transition: Float[Array, "n n"]
    columns: Float[Array, "n c"]
    cov: Float[Array, "n n"]
    gradient: Float[Array, "n c"]
    curvature: Float[Array, "n n"]


def build_element(belief: Belief, step: Step, next_reference: Float[Array, "n n"]) -> ScanElement:
    result = update(belief, step)
    prediction, rows = predict(result.posterior, step), result.gain.decorrelate(step.loadings)
    weighted = rows.T * result.gain.precision
    return ScanElement(
        compute_closed_loop(result.gain, step),
        prediction.columns,
        prediction.cov - next_reference,
        matmul(weighted, result.innovations),
        matmul(weighted, rows),
    )


def combine_elements(first: ScanElement, second: ScanElement) -> ScanElement:
    size = len(first.cov)
    coupling = jnp.eye(size, dtype=first.cov.dtype) + matmul(first.cov, second.curvature)
    parts = [first.transition, first.cov, first.columns + matmul(first.cov, second.gradient)]
    solved = jnp.linalg.solve(coupling, jnp.concatenate(parts, 1))
    transition, cov, columns = jnp.split(solved, [size, 2 * size], 1)
    later_gradient = second.gradient - matmul(second.curvature, first.columns)
    return ScanElement(
        matmul(second.transition, transition),
        second.columns + matmul(second.transition, columns),
        symmetrize(second.cov + matmul(second.transition, cov, second.transition.T)),
        first.gradient + matmul(transition.T, later_gradient),
        symmetrize(first.curvature + matmul(transition.T, second.curvature, first.transition)),
    )


def _scan_prefixes(combine: Any, items: Any) -> Any:
    """Combine each item with all before it, by Sklansky's scan.

    Its rounds have one shape, so they compile once. `lax.associative_scan` compiles each apart.
    """
    length = len(jax.tree.leaves(items)[0])
    rounds = (length - 1).bit_length()
    half = jnp.arange(1 << max(rounds - 1, 0))

    def run_round(level: Any, items: Any) -> Any:
        # The upper half of each block is combined with the last item of the lower half.
        middle = ((half >> level) << (level + 1)) + (1 << level)
        upper = middle + (half & ((1 << level) - 1))
        is_valid = upper < length
        pairs = jnp.where(is_valid, middle - 1, 0), jnp.where(is_valid, upper, length - 1)
        combined = jax.vmap(combine)(*(_take(items, indices) for indices in pairs))
        return jax.tree.map(lambda a, b: a.at[upper].set(b, mode="drop"), items, combined)

    return jax.lax.fori_loop(0, rounds, run_round, items)


def _take(items: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], items)


def _shift_in(first: Any, rest: Any) -> Any:
    """Prepend `first`, and drop the last item."""
    return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), first, rest)


def _compute_predictions(belief: Belief, system: System) -> tuple[Array, Array]:
    """The columns and covariance that each step starts from."""
    noise_covs = system.map(lambda step: step.transition_cov)

    def is_deterministic(step: Step, cov: Array) -> Array:
        return jnp.any(step.is_observed & (compute_gain(cov, step).precision == 0))

    # If one step's noise leaves an observation deterministic, the reference needs more variance.
    needs_variance = jnp.any(system.map(is_deterministic, _shift_in(belief.cov, noise_covs)))
    extra_cov = jnp.where(needs_variance, _compute_reachable_cov(belief, system), 0)
    references = noise_covs + jax.lax.stop_gradient(extra_cov)
    zeros = jnp.zeros((len(references), *belief.columns.shape), references.dtype)

    def build(step: Step, columns: Array, cov: Array, next_reference: Array) -> ScanElement:
        return build_element(Belief(columns, cov, belief.unknowns), step, next_reference)

    starts = _shift_in((belief.columns, belief.cov), (zeros, references))
    prefixes = _scan_prefixes(combine_elements, system.map(build, *starts, references))
    return _shift_in((belief.columns, belief.cov), (prefixes.columns, prefixes.cov + references))


def _compute_reachable_cov(belief: Belief, system: System) -> Float[Array, "n n"]:
    """A covariance of the model's own scale that spans every state that noise can reach."""
    step = system.get_first_step()

    def propagate(_: Any, cov: Array) -> Array:
        return step.transform_cov(compute_gain(cov, step).cov) + cov / 2

    return jax.lax.fori_loop(0, len(belief.cov), propagate, belief.cov + step.transition_cov)


def _accumulate_unknowns(belief: Belief, updates: Update) -> Unknowns:
    """The posterior of the unknowns before each step."""
    size, weights = len(belief.unknowns.precision), updates.gain.precision
    if size == 0:
        return updates.prior.unknowns
    slopes, errors = jnp.split(updates.innovations, [size], -1)
    # Slopes that have decayed to a negligible size would underflow in a regression of their own.
    information = weights[..., None] * slopes**2
    is_negligible = information < jnp.finfo(slopes.dtype).eps ** 2 * jnp.max(information, (0, 1))
    rows = jnp.concatenate([jnp.where(is_negligible, 0, slopes), errors], -1)
    flat_prior = build_prior(jnp.zeros(size, slopes.dtype), errors.shape[-1])
    per_step = jax.vmap(lambda *data: update_unknowns(flat_prior, *data)[0])(rows, weights)
    return _scan_prefixes(merge_unknowns, _shift_in(belief.unknowns, per_step))


def _compute_updates(belief: Belief, system: System) -> Update:
    updates = system.map(
        lambda step, columns, cov: update(Belief(columns, cov, belief.unknowns), step),
        *_compute_predictions(belief, system),
    )
    priors = updates.prior._replace(unknowns=_accumulate_unknowns(belief, updates))
    return system.map(lambda step, prior, gain: update(prior, step, gain), priors, updates.gain)


def run_forward(belief: Belief, system: System, record: Recorder = lambda *_: None) -> ForwardPass:
    """The parallel form of `_forward.run_forward`."""
    updates = _compute_updates(belief, system)
    scores, records = system.map(lambda s, u: (score_update(u, s), record(u, s)), updates)
    last = predict(_take(updates.posterior, -1), system.get_step(-1))
    return ForwardPass(last, jax.tree.map(lambda leaf: leaf.sum(0), scores), records)


def run_backward(belief: Belief, system: System, record: BeliefRecorder) -> BackwardPass:
    """The parallel form of `_backward.run_backward`. Each state is affine in the next one."""
    updates = _compute_updates(belief, system)
    unknowns, final = _take(updates.posterior.unknowns, -1), build_final_state(belief)

    def build(step: Step, result: Update) -> tuple[Array, SmootherState]:
        state, _ = smooth_step(final, step, save_update(result, step), unknowns)
        return compute_closed_loop(result.gain, step), state

    def combine(later: Any, earlier: Any) -> tuple[Array, SmootherState]:
        (later_loop, state), (closed_loop, (gradient, curvature)) = later, earlier
        gradient += matmul(closed_loop.T, state.gradient)
        curvature += matmul(closed_loop.T, state.curvature, closed_loop)
        return matmul(later_loop, closed_loop), SmootherState(gradient, curvature)

    def smooth(step: Step, result: Update, later: SmootherState) -> Any:
        return record(smooth_step(later, step, save_update(result, step), unknowns)[1], step)

    reverse = slice(None, None, -1)
    _, states = _scan_prefixes(combine, _take(system.map(build, updates), reverse))
    records = system.map(smooth, updates, _take(_shift_in(final, states), reverse))
    return BackwardPass(_take(states, -1), records)
