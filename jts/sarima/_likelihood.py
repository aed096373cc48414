"""The exact log-likelihood of a model."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_flag, is_traced
from jts._core.execution import call_in_double_word, is_true_in_any_lane, map_series
from jts._core.inputs import take_last
from jts._core.precision import apply_precision_policy
from jts._core.standardize import shift_left
from jts._core.status import warn_on_invalid_data
from jts.sarima import _arma
from jts.sarima._resolution import exceeds_float32
from jts.sarima._series import align_for_model, check_data, compute_row_weights, pack_data
from jts.sarima._terms import AbstractSARIMA, check_model, get_lag_terms
from jts.sarima._whiten import Route, build_route


@apply_precision_policy("model", "x", keep_float64=("y",))
@warn_on_invalid_data("jts.sarima.loglik", y_rank=1)
def loglik(
    model: AbstractSARIMA,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    per_step: bool = False,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch"]:
    """The exact Gaussian log-likelihood, given the d + mD observations that differencing uses up.

    It is -inf for a model that is not stationary, and NaN for a series with an infinite value.
    With `box_cox`, it is the likelihood of the transformed series.

    >>> model = jts.sarima.SARIMA(ar=[0.5], sigma2=1.0)
    >>> jts.sarima.loglik(model, [1.0, 2.0, 1.5]).round(4)
    np.float64(-4.5257)

    Args:
        model: Its batch axes broadcast with those of the data.
        y: The series, with NaN where a value is missing.
        x: Regressors, if the model has any. A row with a NaN counts as a missing value.
        per_step: Return each step's log-density given the steps before it, as `(..., time)`. It is
            0 at missing values, and at those that differencing uses up.
        dtype: `float32` to compute in single precision.
    """
    check_model(model)
    data = pack_data(y, check_data(y, x, model), dtype)

    def run(double_word: bool) -> Tensor:
        options = {"double_word": double_word, "per_step": check_flag(per_step, "per_step")}
        kernel = map_series(compute_series_loglik, has_gaps=data.route_by_gaps(), **options)
        result = kernel(model=(model, "model"), **data.get_arguments())
        return take_last(result, y.shape[-1]) if per_step else result

    if dtype != np.float32 or (model.ar is None and model.sar is None):
        return run(False)
    constants = jax.lax.stop_gradient(model) if is_traced(model) else model
    is_needed = map_series(_needs_double_word)(model=(constants, "model")).any()
    if not is_traced(is_needed):
        return run(bool(is_needed))
    return jax.lax.cond(is_true_in_any_lane(is_needed), lambda: run(True), lambda: run(False))


def _needs_double_word(model: AbstractSARIMA) -> Array:
    return exceeds_float32(get_lag_terms(model), model.period)


def compute_series_loglik(
    model: AbstractSARIMA,
    y: tuple,
    x: Array | None,
    *,
    has_gaps: bool,
    double_word: bool = False,
    per_step: bool = False,
) -> Float[Array, ""]:
    """`loglik` for one packed series. `double_word` gives float32 about twice its digits."""
    series, terms = align_for_model(model, y, x), get_lag_terms(model)
    weights = compute_row_weights(model, series)
    noisy = model.sigma2 != 0
    sigma2 = jnp.where(noisy, model.sigma2, 1)

    def compute_deviance(terms: list[Array], route: Route) -> tuple[Array, tuple[Array, ...]]:
        process = _arma.from_terms(terms, model.period)
        rows, variances = route.whiten(process, model.period, fitting=False)
        deviances = rows[0] ** 2 + jnp.log(variances)
        return deviances.sum(), (deviances, jnp.sum(rows**2), process.stationary)

    route = build_route(series, model.differences(), model.period, has_gaps)
    errors = jnp.sum(weights[:, None] * route.rows, 0, keepdims=True) / jnp.sqrt(sigma2)
    arguments = terms, route._replace(rows=errors)
    deviance, (deviances, squares, stationary) = (
        call_in_double_word(compute_deviance, *arguments)
        if double_word
        else compute_deviance(*arguments)
    )
    if per_step and double_word:  # Those terms are constants, so these give their derivatives.
        single = jnp.nan_to_num(compute_deviance(*arguments)[1][0])
        deviances += single - jax.lax.stop_gradient(single)
    nobs = route.is_counted.sum(dtype=sigma2.dtype)
    constant = jnp.log(2 * jnp.pi * sigma2)
    value = -(deviances + constant if per_step else deviance + nobs * constant) / 2
    exact = jnp.where(squares <= nobs * (16 * series.noise) ** 2, jnp.inf, -jnp.inf)
    value = jnp.where(stationary, jnp.where(noisy, value, exact), -jnp.inf)
    if per_step:
        start = series.first + (0 if has_gaps else model.differences().count_consumed(model.period))
        value = shift_left(jnp.where(route.is_counted, value, 0), -start)
    undefined = ~series.valid | jnp.isnan(jnp.concatenate(terms[::2])).any()
    return jnp.where(undefined, jnp.nan, value)
