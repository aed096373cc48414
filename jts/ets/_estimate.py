"""The kernel behind `fit` and `auto`: one compilation serves every form of a period."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool

from jts._core.arrays import Tensor, flatten, safe_divide
from jts._core.execution import compile_separately, get_batch_shape, map_series
from jts._core.regression import orthogonalize
from jts._core.results import Fit
from jts._core.series import broadcast_batch
from jts._core.status import Status, classify_status
from jts.ets._form import FORMS, NON_SEASONAL_COUNT
from jts.ets._objective import compute_loss
from jts.ets._problem import BOUNDED_COUNT, Problem
from jts.ets._recursion import (
    Parameters,
    State,
    compute_errors,
    convert_units,
    filter_series,
    get_error_unit,
)
from jts.ets._search import Choice, Options, Request, restrict_to_neighbors, search_forms
from jts.ets._series import Series, build_series, pack_data
from jts.ets._terms import Terms
from jts.optimize import engine


def estimate_panel(y: Tensor, x: Tensor, request: Request, options: Options, dtype: Any) -> Fit:
    """Fit each series. The arrays of `request` may have the panel's axes."""
    ranks = Parameters(0, 0, 0, 0, State(0, 0, 1), None if x is None else 1)
    request_ranks = jax.tree.leaves((1, 0, (ranks, 0), ranks, 0, 0))
    data = pack_data(y, x, dtype)
    shape = get_batch_shape(request=(request, request_ranks), **data)
    # With the panel's axes on every array, cold starts, warm starts and refits compile once.
    leaves, structure = flatten(request)
    request = structure.unflatten(
        map(broadcast_batch, leaves, [shape] * len(leaves), request_ranks)
    )
    return map_series(_estimate_series, options=options)(request=(request, request_ranks), **data)


@engine.guard_derivatives
def _estimate_series(
    request: Request, y: Array, offset: Array, x: Array | None, *, options: Options
) -> Fit[Terms]:
    fixed = request.constraints.fixed
    series = build_series(y, offset, x, len(fixed.initial.season))
    is_collinear = jnp.array(False)
    if fixed.coef is not None:
        is_dropped = _find_collinear(series) & jnp.isnan(fixed.coef)
        fixed = fixed._replace(coef=jnp.where(is_dropped, 0, fixed.coef))
        request = request._replace(constraints=request.constraints._replace(fixed=fixed))
        is_collinear = is_dropped.any()
    choice = _choose_form(*jax.lax.stop_gradient((series, request)), options)
    is_found = choice.form_index >= 0
    index = jnp.where(request.is_compared, 0, jnp.argmax(request.is_candidate).astype(jnp.int32))
    index = jnp.where(is_found, choice.form_index, index)

    def evaluate(point: Array, series: Series, index: Array, constraints: Any) -> Any:
        problem = Problem.from_index(series, index, constraints, options.allows_growth)
        return compute_loss(point, problem), problem.build_parameters(point)

    point, data = choice.minimum.params, (series, index, request.constraints)
    is_pinned = (np.arange(len(point)) < BOUNDED_COUNT) & (jnp.abs(point - 0.5) > 0.5 - 1e-6)
    problem = Problem.from_index(*data, options.allows_growth)
    # The gradient is not zero where admissibility limits beta, so there the derivative is NaN.
    optimum = problem.build_parameters(point)
    is_stationary = problem.is_admissible(optimum._replace(beta=1.001 * optimum.beta))
    status = jnp.where(is_stationary, choice.minimum.status, Status.NOT_CONVERGED)
    minimum = choice.minimum._replace(status=status.astype(jnp.int32))
    minimum = engine.differentiate_minimum(evaluate, minimum, *data, pinned=is_pinned)
    form, count, parameter_count = problem.form, series.nobs, problem.count_parameters()
    point = jnp.where(is_found, minimum.params, _build_mean_point(series, len(point)))
    parameters = problem.build_parameters(point)
    filtered = filter_series(parameters, form, series)
    errors = compute_errors(filtered, form, series.offset, series.steps)
    sigma2 = safe_divide(jnp.sum(errors.values**2), count) * get_error_unit(form, series) ** 2

    lacks_positive_data = ~series.is_positive & ~_has_additive_candidate(request)
    is_constant = minimum.value <= problem.get_min_loss()
    status = classify_status(
        choice.minimum.status,
        nobs=count,
        min_nobs=jnp.where(is_found, parameter_count, 1),
        is_invalid=~series.is_valid | lacks_positive_data,
        is_constant=is_constant,
        is_collinear=is_collinear,
    )
    # With too few observations to compare forms, `auto` falls back on the mean.
    is_mean = request.is_compared & ~is_found & (status == Status.TOO_SHORT) & (count > 0)
    has_likelihood = is_found & (status != Status.TOO_SHORT)
    loglik = jnp.where(is_constant, jnp.inf, problem.to_loglik(minimum.value))
    loglik = jnp.where(has_likelihood, loglik, jnp.nan)
    has_variance = has_likelihood | (is_mean & (count > 1))
    sigma2 = jnp.where(has_variance, jnp.where(is_constant, 0, sigma2), jnp.nan)
    degrees_of_freedom = count - jnp.where(is_mean, 1, parameter_count - 1).astype(count.dtype)
    parameters = convert_units(parameters, form, series.offset, series.scale)
    parameters = jax.tree.map(lambda leaf: jnp.where(is_found | is_mean, leaf, jnp.nan), parameters)
    checksums = jnp.where(is_found, series.compute_checksums(), jnp.nan)
    variance_factor = safe_divide(count, degrees_of_freedom)
    terms = Terms.from_parameters(
        index, parameters, sigma2, variance_factor, checksums, options.allows_growth
    )
    return Fit(
        terms, -loglik, status, minimum.steps, loglik, count.astype(jnp.int32), parameter_count
    )


def _choose_form(series: Series, request: Request, options: Options) -> Choice:
    """Search the forms without a season first: they have few parameters, and set a bound."""

    def drop_season(parameters: Parameters) -> Parameters:
        initial = parameters.initial
        return parameters._replace(initial=initial._replace(season=initial.season[:1]))

    def search(indices: range, *arguments: Any) -> Choice:
        return compile_separately(functools.partial(search_forms, indices, options))(*arguments)

    request = restrict_to_neighbors(series, request, options)
    constraints = request.constraints._replace(fixed=drop_season(request.constraints.fixed))
    short = request._replace(constraints=constraints, start=drop_season(request.start))
    bound = jnp.array(jnp.inf, series.scale.dtype)
    plain = search(range(NON_SEASONAL_COUNT), series.drop_season(), short, bound)
    if series.period == 1:
        return plain
    seasonal = search(range(NON_SEASONAL_COUNT, len(FORMS)), series, request, plain.score)
    head, coef = jnp.split(plain.minimum.params, [BOUNDED_COUNT + 2])
    point = jnp.concatenate([head, jnp.zeros(series.period - 1, head.dtype), coef])
    plain = plain._replace(minimum=plain.minimum._replace(params=point))
    was_skipped = plain.minimum.status == Status.TOO_SHORT
    best = optax.tree.where((seasonal.score < plain.score) | was_skipped, seasonal, plain)
    steps = plain.minimum.steps + seasonal.minimum.steps
    return best._replace(minimum=best.minimum._replace(steps=steps))


def _find_collinear(series: Series) -> Bool[Array, "k"]:
    """The regressors that add nothing to a constant and to those before them."""
    steps = jax.lax.stop_gradient(series.steps)
    x = steps.x.reshape(steps.y.size, -1).T
    x = safe_divide(x, jnp.max(jnp.abs(x), 1, keepdims=True))
    rows = jnp.concatenate([steps.is_observed.reshape(1, -1).astype(x.dtype), x])
    return ~orthogonalize(rows, len(rows)).kept[1:]


def _has_additive_candidate(request: Request) -> Bool[Array, ""]:
    return (request.is_candidate & np.array(["M" not in name for name in FORMS])).any()


def _build_mean_point(series: Series, size: int) -> Array:
    """The point with the least smoothing, and the mean of the series as its level."""
    mean = safe_divide(series.steps.y.sum(), series.nobs)
    return jnp.where(np.arange(size) == BOUNDED_COUNT, mean, 0)
