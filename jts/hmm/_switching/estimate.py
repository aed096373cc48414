"""The fit of one series: its units, its starts, and its status."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts import optimize
from jts._core.regression import least_squares
from jts._core.results import Fit
from jts._core.standardize import standardize
from jts._core.status import Status, classify_status
from jts.hmm._em import concatenate_steps
from jts.hmm._model import Steps
from jts.hmm._switching.likelihood import Design, Parameters, build_design
from jts.hmm._switching.model import (
    SwitchingRegression,
    find_shared_columns,
    pack_parameters,
    unpack_parameters,
)
from jts.hmm._switching.search import Problem, has_collapsed, maximize_likelihood
from jts.optimize import engine

# The smallest standard deviation of a state, relative to that of `y`.
_MIN_RELATIVE_STD = 1e-10
_START_PERSISTENCE = 0.8


class _Units(NamedTuple):
    """The data are `center + scale * standardised`, for `y` and then each regressor."""

    center: Float[Array, "1+k"]
    scale: Float[Array, "1+k"]

    def invert(self) -> "_Units":
        return _Units(-self.center / self.scale, 1 / self.scale)

    def standardize(self, params: Parameters) -> Parameters:
        """The same model, for the standardised data."""
        gain = 1 if params.is_mean_form else 1 - params.ar.sum(1)
        constant = params.compute_levels(self.center[1:]) - gain * self.center[0]
        scale = self.scale[0]
        columns = constant / scale, params.ar, params.coef * self.scale[1:] / scale
        table = jnp.column_stack([*columns, params.variance / scale**2])
        return replace(params, table=table)


def _choose_units(values: Array, fixed_mask: Parameters, is_shared: Any) -> tuple[_Units, Array]:
    """The units, and the rounding error of `y` in them.

    A variable is centred only if the constants can absorb that, with their restrictions.
    """
    samples = jax.vmap(standardize, 1)(jax.lax.stop_gradient(values))
    std = jnp.sqrt(jnp.sum(samples.values**2, 1) / jnp.maximum(samples.count, 1))
    std = jnp.where(std > samples.noise, std, 1)
    lags = fixed_mask.lags
    is_uniform = [
        fixed_mask.is_mean_form or is_shared[1 : 1 + lags].all(),
        *is_shared[1 + lags : -1],
    ]
    can_center = (np.array(is_uniform) | ~is_shared[0]) & ~fixed_mask.table[:, 0].any()
    units = _Units(jnp.where(can_center, samples.mean, 0), samples.scale * std)
    return units, samples.noise[0] / std[0]


class _Baseline(NamedTuple):
    """Least-squares fits with one state, as rows of the table."""

    with_lags: Float[Array, "columns"]
    without_lags: Float[Array, "columns"]
    is_collinear: Bool[Array, "columns"]


def _fit_baseline(design: Design, fixed_mask: Parameters, noise: Array) -> _Baseline:
    lags, size = fixed_mask.lags, fixed_mask.table.shape[1] - 1
    y, *variables = jnp.where(design.is_counted, jax.lax.stop_gradient(design.variables), 0)
    # The regressors come in the order of the table, but for the lags, which are last.
    order = np.r_[0, 1 + lags : size, 1 : 1 + lags]
    is_free = ~fixed_mask.table.all(0)[order]
    regressors = jnp.stack(variables[lags:size] + variables[:lags]) * is_free[:, None]
    count = jnp.maximum(design.is_counted.sum(dtype=y.dtype), 1)

    def fit_subset(is_used: Array) -> tuple[Array, Array]:
        result = least_squares(regressors * is_used[:, None], y)
        variance = jnp.maximum(jnp.sum(result.residuals**2) / count, noise**2)
        is_dropped = (is_free & ~result.kept)[order.argsort()]
        return jnp.append(result.coef[order.argsort()], variance), jnp.append(is_dropped, False)

    rows, is_dropped = jax.lax.map(fit_subset, np.arange(size) < np.array([[size], [size - lags]]))
    if fixed_mask.is_mean_form:  # Its level is the regression without lags.
        is_level = np.arange(size + 1) == 0
        is_level[1 + lags : size] = True
        return _Baseline(jnp.where(is_level, rows[1], rows[0]), rows[1], is_dropped[0])
    return _Baseline(rows[0], rows[1], is_dropped[0])


def _build_start(problem: Problem, baseline: _Baseline, index: Array, draws: Array) -> Parameters:
    """The first three starts differ by level, by variance and by constant. The rest are random."""
    count, size = problem.fixed.table.shape
    row = jnp.where(index == 0, baseline.without_lags, baseline.with_lags)
    state_offsets = np.linspace(-1, 1, count, dtype=row.dtype)[:, None] * (count > 1)
    pattern = state_offsets * (jnp.arange(size) == jnp.where(index == 1, size - 1, 0))
    # A pattern in a shared column would leave the states equal, and so does not replace the draws.
    has_pattern = (index < 3) & jnp.any((pattern != 0) & ~problem.is_shared)
    noise = jnp.where(has_pattern, pattern + draws / 100, draws / 2) * ~problem.is_shared
    std = jnp.sqrt(row[-1])
    constant_std = jnp.sqrt(baseline.without_lags[-1]) if problem.fixed.is_mean_form else std
    coefficients = row[:-1] + noise[:, :-1] * jnp.where(np.arange(size - 1) == 0, constant_std, std)
    variance = row[-1] * jnp.exp(noise[:, -1]) * jnp.where(index == 1, 1, 0.5)
    transition = _START_PERSISTENCE * np.eye(count) + (1 - _START_PERSISTENCE) / count
    return problem.restrict(transition.astype(row.dtype), coefficients, variance)


def _sort_states(params: Parameters, is_shared: np.ndarray, is_enabled: Array) -> Parameters:
    """Order the states by variance or, if that is shared, by the first column that is not."""
    key = params.table[:, np.argmin(is_shared) if is_shared[-1] else -1]
    index = jnp.arange(len(key))
    is_earlier = (key < key[:, None]) | (key == key[:, None]) & (index < index[:, None])
    is_selected = index[:, None] == jnp.where(is_enabled, is_earlier.sum(1), index)

    def permute(rows: Array) -> Array:
        return jnp.where(is_selected[..., None], rows, 0).sum(1)

    transition = permute(permute(params.transition).T).T
    return replace(params, transition=transition, table=permute(params.table))


@engine.guard_derivatives
def fit_series(
    model: SwitchingRegression,
    fixed_mask: SwitchingRegression,
    buckets: list[Steps],
    is_random: Bool[Array, ""],
    num_params: Array,
    draws: Float[Array, "starts states columns"],
    limits: tuple[Array, Array],
    *,
    optimizer: Any,
) -> Fit[SwitchingRegression]:
    """`model` holds the fixed values and, unless `is_random`, the first start."""
    user_params, mask, steps = (
        pack_parameters(model),
        pack_parameters(fixed_mask),
        concatenate_steps(buckets),
    )
    is_shared, (tolerance, max_steps) = find_shared_columns(model), limits
    values = jnp.where(steps.is_observed[:, None], steps.y, jnp.nan)
    units, noise = _choose_units(values, mask, is_shared)
    design = build_design(user_params, steps._replace(y=(values - units.center) / units.scale))
    noise += _MIN_RELATIVE_STD
    baseline = _fit_baseline(design, mask, 2 * noise)

    # A failed fit may have left NaN, which the change of units would propagate.
    user_params = jax.tree.map(lambda x: jnp.where(jnp.isnan(x) & is_random, 1, x), user_params)
    start, is_dropped = units.standardize(user_params), baseline.is_collinear & ~mask.table
    is_fixed_transition = mask.transition | (user_params.transition == 0)
    problem = Problem(
        design,
        replace(start, table=jnp.where(is_dropped, 0, start.table)),
        replace(mask, transition=is_fixed_transition, table=mask.table | is_dropped),
        jnp.asarray(is_shared),
        noise**2,
    )
    warm = problem.restrict(start.transition, start.table[:, :-1], start.variance)

    def choose_start(index: Array, draws: Array) -> Parameters:
        cold = _build_start(problem, baseline, index - ~is_random, draws)
        return jax.tree.map(lambda a, b: jnp.where((index == 0) & ~is_random, a, b), warm, cold)

    nobs = design.is_counted.sum(dtype=jnp.int32)
    checks = {"nobs": nobs, "min_nobs": num_params, "is_invalid": design.is_invalid}
    min_gain: Any = jnp.maximum(tolerance, jnp.finfo(tolerance.dtype).eps)
    minimum = maximize_likelihood(
        problem,
        jax.vmap(choose_start)(jnp.arange(len(draws)), draws),
        optimizer or optimize.bfgs(tolerance=min_gain, max_step=0.5, rescale=False, loss_scale=1.0),
        jnp.where(classify_status(**checks) == Status.OK, max_steps, 0),
    )
    is_constant = has_collapsed(problem, minimum.params)
    status = classify_status(
        minimum.status, is_constant=is_constant, is_collinear=is_dropped.any(), **checks
    )
    params = engine.restore_fixed(units.invert().standardize(minimum.params), user_params, mask)
    has_labels = ~is_random | problem.fixed_mask.transition.any() | mask.table.any()
    params = _sort_states(params, is_shared, ~has_labels & (user_params.initial is None))
    loglik = -problem.count_steps() * (minimum.value + jnp.log(units.scale[0]))
    has_failed = (status == Status.INVALID) | (status == Status.TOO_SHORT)
    transition, table, loglik = (
        jnp.where(has_failed, jnp.nan, x) for x in (params.transition, params.table, loglik)
    )
    params = replace(params, transition=transition, table=table)
    return Fit(
        unpack_parameters(params, model), -loglik, status, minimum.steps, loglik, nobs, num_params
    )
