"""Kernels for one segment of a series: the full recursion, or that of the means alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jts._core.arrays import Tensor
from jts.kalman._backward import (
    BackwardPass,
    BeliefRecorder,
    SmootherState,
    run_backward,
    save_update,
    smooth_step,
)
from jts.kalman._forward import ForwardPass, Recorder, run_forward, score_update
from jts.kalman._records import Record
from jts.kalman._recursion import Belief, build_belief, predict, update
from jts.kalman._steady_state.mean_filter import MeanFilter, run_linear_recursion
from jts.kalman._system import Step, System
from jts.kalman._unknowns import Unknowns, find_undetermined, resolve_unknowns


class FilteredSegment(NamedTuple):
    """A segment's forward pass.

    Attributes:
        resolved: `result.belief`, with the unknowns replaced by their means.
        is_steady: Whether the covariance has converged and the unknowns have ceased to matter.
        predictions: Each step's predicted means, if the segment was steady.
    """

    result: ForwardPass
    resolved: Belief
    is_steady: Tensor
    predictions: Tensor = None


class _CompleteStep(Step):
    """A step with no missing value, so that `vmap` shares its matrices over time."""

    @property
    def is_observed(self) -> Tensor:
        return np.ones(len(self.y), bool)


def _map_steps(system: System, body: Any, *inputs: Any) -> Any:
    unmasked = system.drop_field("mask")
    return unmasked.map(lambda step, *rest: body(_CompleteStep(*step), *rest), *inputs)


def _has_converged(cov: Tensor, *neighbours: Tensor) -> Tensor:
    std = jnp.sqrt(jnp.abs(jnp.diagonal(cov)))
    tolerance = 64 * jnp.finfo(cov.dtype).eps * std[:, None] * std
    return jnp.all(jnp.abs(cov - jnp.stack(neighbours)) <= tolerance)


def _add_time_axis(shared: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[None], shared)


def _predict_means(steady: MeanFilter, means: Tensor, system: System) -> Tensor:
    inputs = _map_steps(system, lambda step: steady.advance(jnp.zeros_like(means), step))
    return run_linear_recursion(steady.closed_loop, inputs, means)[1]


def filter_full(belief: Belief, system: System, *, record: Recorder) -> FilteredSegment:
    result, step = run_forward(belief, system, record), system.get_first_step()
    last = result.belief
    next_cov = predict(update(last, step).posterior, step).cov
    means, root = resolve_unknowns(last.unknowns, last.columns)
    is_known = jnp.sum(root**2, 1) <= jnp.finfo(means.dtype).eps ** 2 * jnp.diagonal(last.cov)
    is_known &= ~find_undetermined(last.unknowns, last.columns)
    is_steady = is_known.all() & _has_converged(last.cov, belief.cov, next_cov)
    return FilteredSegment(result, build_belief(means, last.cov), is_steady)


def filter_steady(belief: Belief, system: System, *, record: Recorder) -> FilteredSegment:
    """The segment has no missing value, and only the padding at its end is masked."""
    mask, first = system.varying["mask"], system.get_first_step()
    steady = MeanFilter.build(belief.cov, first)
    predictions = _predict_means(steady, belief.columns, system)

    def record_step(step: Step, means: Tensor, is_valid: Tensor) -> Any:
        result = steady.update(means, step)
        score = jax.tree.map(lambda leaf: jnp.where(is_valid, leaf, 0), score_update(result, step))
        return score, record(result, step).per_series

    scores, per_series = _map_steps(system, record_step, predictions, mask)
    shared = _add_time_axis(record(steady.update(belief.columns, first), first).shared)
    index = mask.sum() - 1
    means = steady.advance(predictions[index], system.drop_field("mask").get_step(index))
    last, total = belief._replace(columns=means), jax.tree.map(lambda leaf: leaf.sum(0), scores)
    result = ForwardPass(last, total, Record(shared, per_series))
    return FilteredSegment(result, last, jnp.array(True), predictions)


def smooth_full(
    belief: Belief, system: System, later: SmootherState, unknowns: Unknowns, *, record: Any
) -> tuple[BackwardPass, Tensor]:
    """The backward pass, and whether its curvature has converged."""
    result, step = run_backward(belief, system, record, (later, unknowns)), system.get_first_step()
    earlier, _ = smooth_step(result.state, step, save_update(update(belief, step), step), unknowns)
    return result, _has_converged(result.state.curvature, later.curvature, earlier.curvature)


def smooth_steady(
    belief: Belief,
    system: System,
    later: SmootherState,
    unknowns: Unknowns,
    *,
    record: BeliefRecorder,
) -> tuple[BackwardPass, Tensor]:
    mask, first = system.varying["mask"], system.get_first_step()
    steady, zeros = MeanFilter.build(belief.cov, first), jnp.zeros_like(later.gradient)
    predictions = _predict_means(steady, belief.columns, system)

    def smooth(step: Step, means: Tensor, gradient: Tensor = zeros) -> tuple[SmootherState, Belief]:
        saved = save_update(steady.update(means, step), step)
        return smooth_step(later._replace(gradient=gradient), step, saved, unknowns)

    inputs = _map_steps(system, lambda *arguments: smooth(*arguments)[0].gradient, predictions)
    # `later.gradient` enters at the first step of padding, of which there is always one.
    is_entry = jnp.arange(len(mask)) == mask.sum()
    inputs = jnp.where(mask[:, None, None], inputs, is_entry[:, None, None] * later.gradient)
    _, gradients = run_linear_recursion(steady.closed_loop.T, inputs, zeros, reverse=True)
    per_series = _map_steps(
        system, lambda s, *rest: record(smooth(s, *rest)[1], s).per_series, predictions, gradients
    )
    earlier, smoothed = smooth(first, predictions[0], gradients[0])
    records = Record(_add_time_axis(record(smoothed, first).shared), per_series)
    return BackwardPass(later._replace(gradient=earlier.gradient), records), jnp.array(True)
