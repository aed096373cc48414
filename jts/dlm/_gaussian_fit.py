"""The fit of one Gaussian series, by the differenced likelihood or by the filter."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jts import kalman
from jts._core.arrays import (
    Tensor,
)
from jts._core.inputs import find_observed
from jts._core.status import Status, combine_statuses
from jts.dlm import _differenced as differenced
from jts.dlm._data import (
    build_panel,
    drop_collinear,
)
from jts.dlm._estimate import Likelihood, maximize_likelihood
from jts.dlm._model import DLM
from jts.dlm._result import DLMFit, compute_marginal_offset, read_coefficients
from jts.dlm._starts import compute_change_scale
from jts.dlm._system import (
    build_variance_mask,
    find_diffuse_columns,
    replace_zero_variances,
)
from jts.kalman.engine import compute_general_loglik, compute_score
from jts.optimize import bfgs, engine


@engine.guard_derivatives
def fit_gaussian(
    start_model: DLM, y: Array, *others: Any, gap_capacity: int, **options: Any
) -> DLMFit:
    """Fit again by the filter if float32 cannot resolve the differenced optimum."""
    run = functools.partial(_fit_series, start_model, y, *others, **options)
    result = run(gap_capacity=gap_capacity)
    if gap_capacity == differenced.GENERAL:
        return result
    is_accurate = differenced.is_search_accurate(result.model, y)
    if is_accurate is True:
        return result
    return jax.lax.cond(is_accurate, lambda: result, lambda: run(gap_capacity=differenced.GENERAL))


def _rescale_model(model: DLM, scale: Array) -> DLM:
    """The model of `scale * y`."""

    def rescale(path: Any, leaf: Array, is_variance: bool) -> Array:
        return leaf * scale ** (2 if is_variance else int(path[-1].name == "initial_mean"))

    return jax.tree.map_with_path(rescale, model, build_variance_mask(model))


def _fit_series(
    start_model: DLM,
    y: Array,
    columns: Tensor,
    fixed_mask: DLM,
    centre: Array,
    *,
    gap_capacity: int,
    optimizer: Any,
    **options: Any,
) -> DLMFit:
    columns, is_collinear = drop_collinear(start_model, y, columns)
    is_observed = find_observed(y, columns)
    scale = compute_change_scale(jax.lax.stop_gradient(y), is_observed)
    y = y / scale
    rounding = 8 * jnp.finfo(y.dtype).eps * jnp.max(jnp.where(is_observed, jnp.abs(y), 0))
    rounding += (jnp.finfo(centre.dtype).eps * jnp.abs(centre) / scale).astype(y.dtype)

    form = (
        None
        if gap_capacity == differenced.GENERAL
        else differenced.find_moving_average(start_model, len(y))
    )
    likelihood = Likelihood(
        lambda model: compute_score(build_panel(model, y, columns)),
        lambda model: compute_general_loglik(build_panel(model, y, columns)),
    )
    if form is not None:
        data = differenced.difference_series(form, y, columns, gap_capacity)
        score = functools.partial(differenced.compute_differenced_score, form, data=data)
        likelihood = Likelihood(score, lambda model: score(model).loglik[0])
    start = engine.restore_fixed(start_model, _rescale_model(start_model, 1 / scale), fixed_mask)
    optimizer = optimizer or bfgs(max_step=1.0, loss_scale=1.0)
    estimate: Any = maximize_likelihood(
        start, fixed_mask, likelihood, y, columns, rounding, optimizer=optimizer, **options
    )

    coef, stderr, loglik = None, None, estimate.loglik
    if gap_capacity == 0 and columns is None:
        assert form is not None
        residuals = differenced.compute_differenced_residuals(form, estimate.model, data)
    else:
        filterable, factor = replace_zero_variances(estimate.model)
        panel = build_panel(filterable, y, columns)
        filtered = kalman.filter(panel.model, y[:, None], mask=panel.mask)
        residuals = filtered.innovations[:, 0] / jnp.where(factor > 0, factor, jnp.nan)
        # Holes that leave a state undetermined shift the differenced likelihood by a constant.
        loglik = jnp.where(jnp.isfinite(loglik), filtered.loglik, loglik)
        if columns is not None:
            coef, stderr = read_coefficients(start_model, filtered, is_collinear, factor)
            coef, stderr = scale * coef, scale * stderr

    loglik -= estimate.nobs * jnp.log(scale)
    return DLMFit(
        model=engine.restore_fixed(_rescale_model(estimate.model, scale), start_model, fixed_mask),
        objective=-loglik,
        status=combine_statuses(
            estimate.status, jnp.where(is_collinear.any(), Status.COLLINEAR, Status.OK)
        ),
        steps=estimate.steps,
        loglik=loglik,
        nobs=estimate.nobs,
        num_params=estimate.num_params
        + jnp.sum(~is_collinear & find_diffuse_columns(start_model), dtype=jnp.int32),
        residuals=residuals,
        coef=coef,
        stderr=stderr,
        marginal_loglik=loglik + compute_marginal_offset(estimate.model, y, columns),
        num_diffuse=is_observed.sum(dtype=jnp.int32) - estimate.nobs,
    )
