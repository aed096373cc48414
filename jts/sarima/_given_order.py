"""The fit of a given order to one series, with any parameters fixed."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool

from jts._core.fixed import count_free_parameters
from jts._core.polynomials import step_down
from jts._core.results import Fit
from jts._core.status import Status, classify_status
from jts.optimize import Minimum, engine
from jts.sarima import _estimate
from jts.sarima._model import SARIMA
from jts.sarima._options import build_default_optimizer
from jts.sarima._resolution import check_resolution
from jts.sarima._series import Series, align_for_model, build_mean, compute_row_weights
from jts.sarima._starts import build_starts
from jts.sarima._terms import POLYNOMIALS, get_lag_terms, get_widths
from jts.sarima._whiten import build_route


def is_invertible(terms: list[Array], fixed_masks: list[Array]) -> Bool[Array, ""]:
    """Fixing part of a moving average undoes the guarantee of `to_terms` that it is invertible."""
    pairs = zip(fixed_masks[1::2], terms[1::2], strict=True)
    return jnp.array([m.all() | (jnp.abs(step_down(-t)) <= 1).all() for m, t in pairs]).all()


@engine.guard_derivatives
def fit_series(
    start: SARIMA,
    fixed_mask: SARIMA | None,
    max_steps: Array,
    y: tuple,
    x: Array | None,
    *,
    has_gaps: bool,
    is_warm: bool,
    optimizer: optax.GradientTransformation | None,
) -> Fit[SARIMA]:
    """Fit the order of `start`, keeping its values where `fixed_mask` is true."""
    series, dtype = align_for_model(start, y, x), start.sigma2.dtype
    sizes, period, start_terms = get_widths(start), start.period, get_lag_terms(start)
    mask: Any = fixed_mask or jax.tree.map(lambda leaf: np.zeros(leaf.shape, bool), start)
    term_masks = None if fixed_mask is None else get_lag_terms(mask)
    sigma2 = None if fixed_mask is None else _estimate.FixedVariance(start.sigma2, mask.sigma2)
    known_coef = -compute_row_weights(start, series)[:-1]
    coef_mask = jnp.hstack(
        [np.zeros(0, bool), *jax.tree.leaves([mask.mean, mask.drift, mask.beta])]
    )
    route = build_route(series, start.differences(), period, has_gaps)
    problem = _estimate.build_problem(route, series, period, coef_mask, known_coef)
    dropped_count = jnp.sum(~problem.estimated & ~coef_mask, dtype=jnp.int32)
    num_params = count_free_parameters(start, mask) - dropped_count
    classify = functools.partial(
        classify_status,
        nobs=problem.count_observations(),
        min_nobs=num_params,
        is_invalid=~series.valid | (mask.sigma2 & ~(start.sigma2 > 0)),
        is_constant=problem.exact,
    )

    def build_terms(free: Array) -> list[Array]:
        return engine.restore_fixed(_estimate.to_terms(free, sizes), start_terms, term_masks)

    def compute_loss(terms: list[Array]) -> Array:
        loss = _estimate.compute_loss(terms, problem, period, sigma2)
        if term_masks is None:
            return loss
        return jnp.where(is_invertible(terms, term_masks), loss, jnp.inf)

    is_searchable = classify() == Status.OK
    points = _estimate.to_free(start_terms)[None] if is_warm else build_starts(sizes).astype(dtype)
    minimum = Minimum(points[0], jnp.zeros((), dtype), jnp.int32(Status.OK), jnp.int32(0))
    if points.size:
        minimum = engine.find_minimum(
            *(compute_loss, build_terms, points),
            optimizer=optimizer or build_default_optimizer(dtype),
            max_steps=jnp.where(is_searchable, max_steps, 0),
            polish=len(points) > 1,
            find_pinned=lambda free: _estimate.find_folds(free, sizes),
        )
    status = classify(minimum.status, is_collinear=dropped_count > 0)
    terms = build_terms(jnp.where(is_searchable, minimum.params, 0))
    result = _estimate.build_estimate(terms, problem, period, status, sigma2)
    result = check_resolution(result, problem, period)

    coef = jnp.where(coef_mask, known_coef, result.coef)
    model = build_model(start, series, result._replace(coef=coef), mask.mean)
    return Fit(
        model, -result.loglik, result.status, minimum.steps, result.loglik, result.nobs, num_params
    )


def build_model(
    start: SARIMA, series: Series, result: _estimate.Estimate, is_mean_fixed: Any = False
) -> SARIMA:
    """The model with the order of `start` and the values of `result`."""
    terms = [jnp.where(jnp.isnan(result.sigma2), jnp.nan, term) for term in result.terms]
    values: dict[str, Any] = dict(zip(POLYNOMIALS, terms, strict=True))
    coef = result.coef
    if start.mean is not None:
        (mean, residue), coef = build_mean(coef[0], series, start.box_cox), coef[1:]
        values.update(mean=jnp.where(is_mean_fixed, start.mean, mean), mean_residue=residue)
    if start.drift is not None:
        values["drift"], coef = coef[0], coef[1:]
    values.update(beta=coef, sigma2=result.sigma2, box_cox=start.box_cox)
    return SARIMA(**values, order=start.order, seasonal=start.seasonal, period=start.period)
