"""Gaussian filters and smoothers: the Kalman recursions on a linearisation of each step.

The Kalman step gets the state's deviation from the linearisation point, so that a state far from
zero loses no digits in an offset.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import Tensor
from jts.kalman import Smoothed, engine
from jts.nonlinear._data import Data, build_data, drop_final_inputs
from jts.nonlinear._fixed_point import Iterate, find_fixed_point
from jts.nonlinear._methods import GaussianMethod, Linearization, Moments, drop_indefinite_entries
from jts.nonlinear._model import StateSpace, apply_observation, apply_transition


class Filtered(NamedTuple):
    """What the data up to each step say about it, by a Gaussian method.

    Attributes:
        mean: The mean of the state, given the observations up to and including its step.
        cov: Its covariance.
        prediction: The mean of each observation, given those of earlier steps.
        prediction_variance: Its variance.
        innovations: The errors of prediction, standardised as in `kalman.filter`. An iterated
            filter computes them, and the likelihood, from its last linearisation.
        loglik: The log-likelihood of all the data.
        next_mean: The mean of the state one step after the data. A model that has it as
            `initial_mean`, and `next_cov` as `initial_cov`, continues the filter.
        next_cov: Its covariance.
    """

    mean: Float[Tensor, "*batch time n"]
    cov: Float[Tensor, "*batch time n n"]
    prediction: Float[Tensor, "*batch time p"]
    prediction_variance: Float[Tensor, "*batch time p"]
    innovations: Float[Tensor, "*batch time p"]
    loglik: Float[Tensor, "*batch"]
    next_mean: Float[Tensor, "*batch n"]
    next_cov: Float[Tensor, "*batch n n"]


class _Update(NamedTuple):
    """A Kalman update, and the linearised observation that it used."""

    result: engine.Update
    step: engine.Step


class _Record(NamedTuple):
    """One step of the filter. `first` is the update that was linearised at the prior."""

    posterior: Moments
    first: _Update
    last: _Update


def _linearize(
    method: GaussianMethod, function: Callable[[Array], Array], state: Moments, point: Any
) -> tuple[Linearization, engine.Belief]:
    """Linearise at `point`, or at `state` if it is None, and give the deviation of `state`."""
    if point is None:
        point = state
    else:  # Sigma points must span each direction of `state`, even one that the data determine.
        share = float(jnp.finfo(state.cov.dtype).eps) ** 0.5
        state = Moments(state.mean, drop_indefinite_entries(state.cov))
        point = Moments(point.mean, drop_indefinite_entries(point.cov) + share * state.cov)
    deviation = engine.build_belief((state.mean - point.mean)[:, None], state.cov)
    return method.linearize(function, point), deviation


def _update(
    model: StateSpace, method: GaussianMethod, data: Data, prior: Moments, point: Moments | None
) -> Iterate:
    observe = functools.partial(apply_observation, model, x=data.observation_x)
    (value, matrix, error_cov), deviation = _linearize(method, observe, prior, point)
    unset: Any = None  # `_predict` sets the fields of the transition.
    noise_cov = model.observation_cov + error_cov
    step = engine.Step(unset, unset, matrix, noise_cov, unset, value, data.y[:, None])
    result, point = engine.update(deviation, step), point or prior
    columns, cov, _ = result.posterior
    posterior = Moments(point.mean + columns[:, 0], engine.symmetrize(cov))
    return Iterate(point, posterior, _Update(result, step))


def _predict(
    model: StateSpace, method: GaussianMethod, data: Data, record: _Record, point: Moments | None
) -> tuple[Moments, _Record]:
    move = functools.partial(apply_transition, model, x=data.transition_x)
    (value, matrix, error_cov), deviation = _linearize(method, move, record.posterior, point)
    step = record.last.step._replace(
        transition=data.select(matrix, jnp.eye(len(value), dtype=value.dtype)),
        transition_cov=model.transition_cov + error_cov,
        transition_offset=value,
    )
    columns, cov, _ = engine.predict(deviation, step)
    record = record._replace(last=_Update(record.last.result, step))
    return data.select(Moments(columns[:, 0], cov), record.posterior), record


def _run_filter(
    model: StateSpace,
    method: GaussianMethod,
    data: Data,
    extract: Callable[[_Record], Any],
    points: Moments | None = None,
) -> tuple[Moments, Any]:
    """The next state, and `extract` of each step. `points` fixes where each is linearised."""

    def filter_step(prior: Moments, inputs: tuple[Data, Any]) -> tuple[Moments, Any]:
        data, point = inputs
        update = functools.partial(_update, model, method, data, prior)
        first = update(point)
        last = find_fixed_point(update, first, method.iterations - 1 if point is None else 0)
        record = _Record(last.posterior, first.results, last.results)
        prior, record = _predict(model, method, data, record, point)
        return prior, extract(record)

    return jax.lax.scan(filter_step, Moments(model.initial_mean, model.initial_cov), (data, points))


def _compute_term(record: _Record) -> Float[Array, ""]:
    return engine.score_update(*record.last).loglik[0]


def compute_terms(
    model: StateSpace, y: Array, x: Tensor, mask: Tensor, *, method: GaussianMethod
) -> Float[Array, "time"]:
    """Each step's log-density, given the steps before it."""
    data = drop_final_inputs(build_data(model, y, x, mask))
    return _run_filter(model, method, data, _compute_term)[1]


def filter_series(
    model: StateSpace, y: Array, x: Tensor, mask: Tensor, *, method: GaussianMethod
) -> Filtered:
    def extract(record: _Record) -> tuple[Any, ...]:
        predicted = engine.record_prediction(*record.first)
        means = predicted.per_series["prediction"][:, 0]
        innovations = engine.record_innovations(*record.last).per_series["innovations"][:, 0]
        predictions = means, predicted.shared["prediction_variance"]
        return record.posterior, predictions, innovations, _compute_term(record)

    data = build_data(model, y, x, mask)
    last, (moments, predictions, innovations, terms) = _run_filter(model, method, data, extract)
    means, variances = map(data.mask_predictions, predictions)
    return Filtered(moments.mean, moments.cov, means, variances, innovations, terms.sum(), *last)


def smooth_series(
    model: StateSpace, y: Array, x: Tensor, mask: Tensor, *, method: GaussianMethod
) -> Smoothed:
    data = build_data(model, y, x, mask)
    start = engine.build_belief(model.initial_mean[:, None], model.initial_cov)

    def save_step(record: _Record) -> tuple[engine.Step, Any]:
        saved = engine.save_update(*record.last)
        return record.last.step, saved._replace(columns=record.posterior.mean[:, None])

    def smooth_step(later: Any, inputs: tuple[engine.Step, Any]) -> tuple[Any, Moments]:
        state, (columns, cov, _) = engine.smooth_step(later, *inputs, start.unknowns)
        return state, Moments(columns[:, 0], engine.symmetrize(cov))

    def run_smoother(points: Moments | None) -> Moments:
        steps, saved = _run_filter(model, method, data, save_step, points)[1]
        # The last move is not needed, and its input may be missing.
        is_last = jnp.arange(len(y))[:, None, None] == len(y) - 1
        steps = steps._replace(transition=jnp.where(is_last, 0, steps.transition))
        final = engine.build_final_state(start)
        return jax.lax.scan(smooth_step, final, (steps, saved), reverse=True)[1]

    def evaluate(points: Moments) -> Iterate:
        return Iterate(points, run_smoother(points))

    first = run_smoother(None)
    last = find_fixed_point(evaluate, Iterate(first, first), method.iterations - 1, mask)
    return Smoothed(*last.posterior)
