"""Maximum likelihood for one series.

The search moves the denominators and the ARMA coefficients. The numerators, the initial state, the
constant and `sigma2` are concentrated out by SARIMA's generalised least squares.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jts._core.checksum import attach_checksum
from jts._core.polynomials import step_down
from jts._core.results import Fit
from jts.optimize.engine import fit_model, guard_derivatives, restore_fixed
from jts.sarima import engine as arima
from jts.transfer._filters import Filters, build_regressors, count_initial_states, prepare_inputs
from jts.transfer._model import TransferModel
from jts.transfer._regression import is_differenced

# A denominator can have a local optimum at a slow and at an alternating response, besides near 0.
_START_ROOTS = (0.85, -0.6)
# The parameters of the noise that are not coefficients of regressors.
_NOISE_FIELDS = ("ar", "ma", "sar", "sma", "sigma2")


class _Trial(NamedTuple):
    """The coefficients that the search moves. The filters' `omega` are placeholders."""

    terms: list[Array]
    filters: Filters


@guard_derivatives
def fit_series(
    start: TransferModel,
    fixed_mask: TransferModel | None,
    max_steps: Array,
    y: tuple,
    x: Array,
    *,
    has_gaps: bool,
    is_warm: bool,
    optimizer: optax.GradientTransformation | None,
) -> Fit[TransferModel]:
    """Fit the orders of `start`, keeping its values where `fixed_mask` is true.

    `y` is packed, and has been through `mask_undefined_steps`.
    """
    noise, inputs = start.noise, prepare_inputs(y[0], x)
    widths, period = arima.get_widths(noise), noise.period
    mask: Any = fixed_mask or jax.tree.map(lambda leaf: np.zeros(leaf.shape, bool), start)
    term_masks = None if fixed_mask is None else arima.get_lag_terms(mask.noise)
    sigma2 = None if fixed_mask is None else arima.FixedVariance(noise.sigma2, mask.noise.sigma2)
    # An estimated mean absorbs the steady state of the first inputs.
    has_level = not is_differenced(noise) if noise.mean is None else mask.noise.mean
    # The regressors are any constant, the lags of each input, and then the initial states.
    has_constant = noise.mean is not None or noise.drift is not None
    boundaries = np.cumsum([has_constant, *(len(part.lags) for part in start.filters)])

    def align_regressors(filters: Filters) -> tuple[Any, Any]:
        series = arima.align_for_model(noise, y, build_regressors(filters, inputs, has_level).T)
        return series, arima.build_route(series, noise.differences(), period, has_gaps)

    # Inverting a denominator loses no rank, so the regressors are screened once, without any.
    series, route = align_regressors([_replace_delta(part, 0) for part in start.filters])
    is_fixed, fixed_coef = _join_fixed_coefficients(start, mask, series)
    screened = arima.build_problem(route, series, period, is_fixed, fixed_coef)
    is_used = screened.estimated | (fixed_coef != 0)
    is_active = [part.any() for part in jnp.split(is_used, boundaries)[1:-1]]
    orders = [a * part.denominator_order for a, part in zip(is_active, start.filters, strict=True)]
    state_count = sum(r for r, part in zip(orders, start.filters, strict=True) if not part.at_rest)
    index = np.arange(len(is_fixed))
    is_state = index >= boundaries[-1]
    is_estimated = jnp.where(is_state, index < boundaries[-1] + state_count, screened.estimated)

    def build_problem(filters: Filters) -> arima.Problem:
        rows = align_regressors(filters)[1].rows / screened.scales[:, None]
        problem = screened._replace(route=route._replace(rows=rows), estimated=is_estimated)
        return problem.fix_coefficients(~is_estimated, fixed_coef)

    def build_trial(free: Array) -> _Trial:
        sizes = [sum(widths), *(part.denominator_order for part in start.filters)]
        arma, *denominators = jnp.split(free, np.cumsum(sizes)[:-1])
        filters = [
            _replace_delta(part, flag * arima.to_terms(values, (len(values), 0, 0, 0))[0])
            for part, values, flag in zip(start.filters, denominators, is_active, strict=True)
        ]
        terms = restore_fixed(arima.to_terms(arma, widths), arima.get_lag_terms(noise), term_masks)
        return _Trial(terms, restore_fixed(tuple(filters), start.filters, mask.filters))

    def compute_loss(trial: _Trial) -> Array:
        loss = arima.compute_loss(trial.terms, build_problem(trial.filters), period, sigma2)
        if term_masks is None:
            return loss
        is_valid = arima.is_invertible(trial.terms, term_masks)
        return jnp.where(is_valid & _is_stable(trial.filters, mask.filters), loss, jnp.inf)

    pairs = zip(is_active, mask.filters, strict=True)
    delta_count = sum(flag * (~part.delta).sum() for flag, part in pairs if part.delta is not None)
    noise_masks = jax.tree.leaves([getattr(mask.noise, name) for name in _NOISE_FIELDS])
    points = _convert_to_free(start)[None] if is_warm else _build_starts(start).astype(x.dtype)
    search = fit_model(
        *(compute_loss, build_trial, points),
        nobs=screened.count_observations(),
        num_params=is_estimated.sum() + delta_count + sum((~part).sum() for part in noise_masks),
        is_invalid=inputs.is_invalid | ~series.valid | (mask.noise.sigma2 & ~(noise.sigma2 > 0)),
        is_constant=screened.exact,
        is_collinear=~(screened.estimated | is_state | is_fixed).all(),
        max_steps=max_steps,
        optimizer=optimizer or arima.build_default_optimizer(x.dtype),
        polish=len(points) > 1,
        find_pinned=lambda free: jnp.append(
            arima.find_folds(free[: sum(widths)], widths), np.zeros(len(free) - sum(widths), bool)
        ),
    )
    terms, filters = search.model
    problem = build_problem(filters)
    result = arima.build_estimate(terms, problem, period, search.status, sigma2)
    result = arima.check_resolution(result, problem, period)
    coef = jnp.where(is_fixed, fixed_coef, result.coef)
    constant, *omegas, initial = jnp.split(
        jnp.where(jnp.isnan(result.sigma2), jnp.nan, coef), boundaries
    )
    filters = [dataclasses.replace(part, omega=w) for part, w in zip(filters, omegas, strict=True)]
    if noise.mean is not None:
        states = zip(filters, inputs.first_values, strict=True)
        constant -= sum(f.omega.sum() * f.compute_steady_state(value) for f, value in states)
    noise = arima.build_model(noise, series, result._replace(coef=constant), mask.noise.mean)
    model = TransferModel(tuple(filters), noise, initial if initial.size else None)
    scores = result.loglik, result.nobs, search.num_params
    return attach_checksum(Fit(model, -result.loglik, result.status, search.steps, *scores), y[0])


def _join_fixed_coefficients(start: TransferModel, mask: Any, series: Any) -> tuple[Array, Array]:
    """Which regressors have a fixed coefficient, and its value, which is 0 for the others."""
    padding = np.zeros(count_initial_states(start.filters), bool)
    flags = [mask.noise.mean, mask.noise.drift, [part.omega for part in mask.filters], padding]
    constant = -arima.compute_row_weights(start.noise, series)[:-1]
    values = jnp.hstack([constant, *(part.omega for part in start.filters), padding])
    is_fixed = jnp.hstack(jax.tree.leaves(flags))
    return is_fixed, jnp.where(is_fixed, values, 0)


def _is_stable(filters: Filters, masks: Filters) -> Array:
    """Fixing part of a denominator undoes the guarantee of `to_terms` that it is stable."""
    deltas, delta_masks = (jax.tree.leaves([f.delta for f in part]) for part in (filters, masks))
    pairs = zip(deltas, delta_masks, strict=True)
    return jnp.array([m.all() | (jnp.abs(step_down(d)) < 1).all() for d, m in pairs]).all()


def _replace_delta(part: Any, delta: Any) -> Any:
    if part.delta is None:
        return part
    return dataclasses.replace(part, delta=jnp.zeros_like(part.delta) + delta)


def _convert_to_free(model: TransferModel) -> Float[Array, "n"]:
    terms = arima.get_lag_terms(model.noise)
    deltas = [part.delta for part in model.filters if part.delta is not None]
    denominators = [arima.to_free([delta, *[delta[:0]] * 3]) for delta in deltas]
    return jnp.concatenate([arima.to_free(terms), *denominators])


def _build_starts(model: TransferModel) -> Float[np.ndarray, "starts n"]:
    """SARIMA's starts with no denominators, and then white noise with a root in each of them."""
    arma = arima.build_starts(arima.get_widths(model.noise))
    is_first = np.concatenate([np.arange(part.denominator_order) == 0 for part in model.filters])
    roots = np.arcsin(_START_ROOTS if is_first.size else ())[:, None] * is_first
    return np.block(
        [
            [arma, np.zeros((len(arma), len(is_first)))],
            [np.zeros((len(roots), arma.shape[1])), roots],
        ]
    )
