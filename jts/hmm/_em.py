"""Baum-Welch. One step, run by a compiled loop or, to spread rows over the cores, by Python."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jts._core.arrays import Tensor, flatten, get_namespace
from jts._core.execution import get_batch_shape, map_series, mark_heavy
from jts._core.status import Status, classify_status
from jts.chain.engine import MAX_INLINE_LABELS, TRANSITION_COUNTS, Chain, summarize_posterior
from jts.hmm._emissions import (
    Independent,
    Summarized,
    compute_extent,
    flatten_lanes,
    normalize_counts,
)
from jts.hmm._model import HMM, Steps, build_hmm_chain, get_step_ranks

_RUNNING = -1
# About a second of a CPU core, in multiplications. Python handles Ctrl-C only between calls.
_WORK_PER_CALL = 1 << 30
_NUMERICAL_UPDATE_COST = 30


class Counts(NamedTuple):
    """Observed or expected counts. The emission has a `summary` or per-step `weights`."""

    loglik: Float[Tensor, ""]
    starts: Float[Tensor, "states"]
    transitions: Float[Tensor, "states states"]
    summary: Any = None
    weights: Float[Tensor, "time states"] | None = None


class Run(NamedTuple):
    """The best model of one run of EM. `history` is NaN past the last step."""

    model: HMM
    loglik: Float[Tensor, ""]
    status: Int[Tensor, ""]
    steps: Int[Tensor, ""]
    history: Float[Tensor, "max_steps+1"]


def _run_e_step(model: HMM, steps: Steps, *, constrained: bool) -> Counts:
    if steps.valid_mask.shape[1:] == (1,):
        steps = jax.tree.map(lambda x: x[:, 0], steps)

    def compute_counts(chain: Chain, posterior: Any) -> Counts:
        is_first = (steps.valid_mask & ~steps.is_linked).astype(chain.scores.dtype)
        starts = (posterior.marginals * is_first[:, None]).sum(0).reshape(model.num_states, -1)
        loglik = jnp.sum(posterior.log_increments + chain.offset)
        counts = Counts(loglik, starts.sum(1), posterior.transition_counts)
        y, weights = jnp.moveaxis(steps.y, -1, 1), posterior.marginals
        if isinstance(model.emission, Independent):
            y = jnp.where(steps.is_observed[:, None], y, jnp.nan)
        else:
            weights *= steps.is_observed[:, None]
        if isinstance(model.emission, Summarized):
            return counts._replace(summary=model.emission.summarize(y, weights))
        return counts._replace(weights=flatten_lanes(weights))

    get_chain = functools.partial(build_hmm_chain, model, steps, constrained)
    return summarize_posterior(get_chain, TRANSITION_COUNTS, compute_counts)


_run_heavy_e_step = mark_heavy(functools.partial(_run_e_step))


def can_inline(model: HMM) -> bool:
    """Whether the expectation step is small enough to compile as one function on a CPU."""
    return isinstance(model.emission, Independent) and model.num_states <= MAX_INLINE_LABELS


def maximize(model: HMM, fixed: HMM, y: Float[Array, "time k"], counts: Counts) -> HMM:
    """With a summary, `y` need hold only the extent of the data."""
    emission: Any = model.emission
    if counts.summary is None:
        emission = emission.maximize(y, counts.weights, fixed.emission)
    else:
        emission = emission.update(counts.summary, y, fixed.emission)
    emission = jax.tree.map(jnp.where, fixed.emission, model.emission, emission)
    initial = _estimate_initial(counts.starts, model.initial, fixed.initial)
    transition = normalize_counts(counts.transitions, model.transition, fixed.transition)
    return flatten(model)[1].unflatten([initial, transition, *jax.tree.leaves(emission)])


def _estimate_initial(starts: Array, old: Array, fixed: Array) -> Array:
    """The maximum-likelihood probabilities, bounded by `min(old, 1 / (states * (sequences + 1)))`.

    Without that bound, a few sequences would rule out every state that they did not start in.
    """
    counts, available = jnp.where(fixed, 0, starts), 1 - jnp.where(fixed, old, 0).sum()
    floor = jnp.where(fixed, 0, jnp.minimum(old, available / (len(old) * (starts.sum() + 1))))
    # The solution is max(floor, counts / multiplier). Row j frees the states that leave their
    # floor no later than state j, and the multiplier is the largest that any such set needs.
    is_free = counts[None] * floor[:, None] >= counts[:, None] * floor[None]
    shares = available - jnp.where(is_free, 0, floor[None]).sum(1)
    multiplier = jnp.max(
        jnp.where(is_free, counts[None], 0).sum(1) / jnp.where(shares > 0, shares, 1)
    )
    estimate = jnp.maximum(floor, counts / jnp.where(multiplier > 0, multiplier, 1))
    return normalize_counts(jnp.where(multiplier > 0, estimate, 0), old, fixed)


def concatenate_steps(buckets: list[Steps]) -> Steps:
    """One row of all steps, from buckets that are one row or `(blocks, time, lanes)`."""
    if buckets[0].valid_mask.ndim == 3:
        buckets = jax.tree.map(lambda x: x.swapaxes(1, 2), buckets)
    return Steps(*map(concatenate_rows, map(list, zip(*buckets, strict=True)), (1, 0, 0, 0)))


def concatenate_rows(parts: list[Tensor], rank: int) -> Tensor:
    """The rows of all buckets on one axis, before the last `rank` axes."""
    parts = [part.reshape(-1, *part.shape[part.ndim - rank :]) for part in parts]
    return parts[0] if len(parts) == 1 else get_namespace(parts).concatenate(parts)


def _run_em_step(
    trial: HMM, run: Run, fixed: HMM, buckets: list, y: Tensor, limits: Any, constrained: bool
) -> Any:
    """A bucket is one row, or `(blocks, time, lanes)`."""
    if buckets[0].valid_mask.ndim == 1:
        counts = _run_e_step(trial, buckets[0], constrained=constrained)
    else:
        kernel = _run_e_step if can_inline(trial) else _run_heavy_e_step
        run_blocks = map_series(kernel, constrained=constrained)
        results = [run_blocks(model=(trial, None), y=(rows, get_step_ranks(1))) for rows in buckets]
        parts = [part._replace(weights=None) for part in results]
        counts = jax.tree.map(lambda *sums: sum(x.sum(0) for x in sums), *parts)
        if counts.summary is None:
            counts = counts._replace(weights=concatenate_rows([r.weights for r in results], 1))
    return map_series(_update_run)(all=((trial, run, fixed, y, counts, limits), None))


def _update_run(
    arguments: tuple[HMM, Run, HMM, Array, Counts, tuple[Array, Array]],
) -> tuple[HMM, Run]:
    trial, run, fixed, y, counts, (tolerance, nobs) = arguments
    gain, steps = counts.loglik - run.loglik, run.steps + 1
    is_better = jnp.isfinite(counts.loglik) & (gain >= 0)
    rounding = jnp.sqrt(jnp.finfo(gain.dtype).eps) * (nobs + jnp.abs(run.loglik))
    status = jnp.where(steps + 1 < len(run.history), _RUNNING, Status.NOT_CONVERGED)
    status = jnp.where(gain < tolerance * nobs, Status.OK, status)
    # EM cannot lower the likelihood, so a real fall means that an emission's update is wrong.
    status = jnp.where(gain >= -rounding, status, Status.NOT_CONVERGED)
    loglik = jnp.where(is_better, counts.loglik, run.loglik)
    status = jnp.where(loglik > -jnp.inf, status, Status.INVALID).astype(jnp.int32)
    best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), trial, run.model)
    run = Run(best, loglik, status, steps, run.history.at[steps].set(loglik))
    return maximize(trial, fixed, y, counts), run


def _finalize_run(run: Run, y: Array, nobs: Array) -> Run:
    has_ended = (run.status != Status.INVALID) & (run.status != _RUNNING)
    collapsed = has_ended & run.model.emission.collapsed(y)
    status = classify_status(run.status, nobs=nobs, is_constant=collapsed)
    loglik = jnp.where(run.status == Status.INVALID, jnp.nan, run.loglik)
    return run._replace(loglik=loglik, status=status)


def _initialize_run(model: HMM, max_steps: int, dtype: Any) -> Run:
    history = np.full(max_steps + 1, np.nan, dtype)
    return Run(model, dtype.type(-np.inf), np.int32(_RUNNING), np.int32(-1), history)


@mark_heavy
def _resume_run(
    trial: HMM,
    run: Run,
    fixed: HMM,
    buckets: list[Steps],
    tolerance: Tensor,
    last_step: Tensor,
    *,
    constrained: bool,
) -> tuple[HMM, Run]:
    """Advance a run until it ends or has taken `last_step`. Also returns its next trial model."""
    y = concatenate_rows([bucket.y for bucket in buckets], 1)
    nobs: Tensor = sum(bucket.is_observed.sum() for bucket in buckets)
    y = compute_extent(y) if isinstance(trial.emission, Summarized) else y
    state = trial, run

    def is_running(state: tuple[HMM, Run]) -> Tensor:
        return (state[1].status == _RUNNING) & (state[1].steps < last_step)

    def advance(state: tuple[HMM, Run]) -> tuple[HMM, Run]:
        return _run_em_step(
            *state, fixed, buckets, y, (tolerance, nobs.astype(y.dtype)), constrained
        )

    if isinstance(y, np.ndarray):
        while is_running(state):
            state = advance(state)
    else:
        state = jax.lax.while_loop(is_running, advance, state)
    return state[0], map_series(_finalize_run)(run=(state[1], None), y=(y, None), nobs=(nobs, None))


@mark_heavy
def run_baum_welch(
    model: HMM,
    fixed: HMM,
    buckets: list[Steps],
    tolerance: Tensor,
    *,
    max_steps: int,
    constrained: bool,
) -> Run:
    """Stops when a step gains less than `tolerance` for each observation, in any units."""
    run = _initialize_run(model, max_steps, buckets[0].y.dtype)
    return _resume_run(model, run, fixed, buckets, tolerance, max_steps, constrained=constrained)[1]


def count_steps_per_call(model: HMM, step_count: int, size: int) -> int:
    """How many updates on `step_count` observations of `size` components fit in one call."""
    emission_work = 16 * size if isinstance(model.emission, Independent) else 16 * size + size**2
    work = step_count * model.num_states * (model.num_states + emission_work)
    work *= 1 if isinstance(model.emission, Summarized) else _NUMERICAL_UPDATE_COST
    return max(1, _WORK_PER_CALL // work)


def run_in_segments(
    model: tuple[HMM, list[Any]],
    steps_per_call: int,
    *,
    max_steps: int,
    constrained: bool,
    **arguments: tuple[Any, Any],
) -> Run:
    """`map_series(baum_welch)` on concrete inputs, as several short calls."""
    (trial, ranks), resume = model, map_series(_resume_run, constrained=constrained)
    run = _initialize_run(trial, max_steps, arguments["tolerance"][0].dtype)
    # Every call gets a batch axis on the same leaves, so that they share one compilation.
    shape = get_batch_shape(model=model, **arguments)
    leaves, structure = flatten((trial, run))
    run_ranks = [*ranks, 0, 0, 0, 1]
    trial, run = structure.unflatten(
        get_namespace(x).broadcast_to(x, shape + x.shape[x.ndim - rank :])
        for x, rank in zip(leaves, ranks + run_ranks, strict=True)
    )
    last_step = np.int32(-1)
    while (run.status == _RUNNING).any():
        last_step = np.int32(last_step + steps_per_call)
        trial, run = resume(
            model=(trial, ranks), run=(run, run_ranks), **arguments, last_step=(last_step, None)
        )
    return run
