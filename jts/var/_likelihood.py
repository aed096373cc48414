"""The one-step errors of a given model, and their likelihood."""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, check_flag
from jts._core.execution import map_series
from jts._core.inputs import take_last
from jts._core.ldl import factorize_ldl
from jts._core.precision import apply_precision_policy
from jts._core.series import as_table
from jts._core.status import warn_on_invalid_data
from jts.var._design import build_design, join_weights
from jts.var._model import VAR, check_model, read_data


@apply_precision_policy("model", "y", "x")
@warn_on_invalid_data("jts.var.loglik", y_rank=2)
def loglik(
    model: VAR,
    y: Float[Tensor, "*batch time k"],
    x: Float[Tensor, "*batch time m"] | None = None,
    *,
    per_step: bool = False,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch"]:
    """The Gaussian log-likelihood of each complete row given its lags, if they are complete too.

    With `per_step`, the result is each step's term, as `(..., time)`, and 0 at the other steps.
    """
    check_model(model)
    run = map_series(_compute_series_loglik, per_step=check_flag(per_step, "per_step"))
    result = run(model=(model, "model"), **read_data(y, x, model))
    return take_last(result, as_table(y, "y").shape[-2]) if per_step else result


@apply_precision_policy("model", "y", "x")
def residuals(
    model: VAR,
    y: Float[Tensor, "*batch time k"],
    x: Float[Tensor, "*batch time m"] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch time k"]:
    """The one-step errors at the steps that `loglik` counts, and NaN at the others."""
    check_model(model)
    errors = map_series(_compute_residuals)(model=(model, "model"), **read_data(y, x, model))
    return take_last(errors, as_table(y, "y").shape[-2]).mT


def _compute_errors(
    model: VAR, y: Array, x: Array | None
) -> tuple[Float[Array, "k time"], Bool[Array, "time"], Bool[Array, ""]]:
    design, k = build_design(model, y, x), y.shape[1]
    errors = design.rows[-k:] - jnp.sum(join_weights(model)[:, :, None] * design.rows[:-k], 1)
    return errors, design.is_complete[model.lags], design.is_invalid


def _compute_residuals(model: VAR, y: Array, x: Array | None) -> Array:
    errors, is_counted, is_invalid = _compute_errors(model, y, x)
    return jnp.where(is_counted & ~is_invalid, errors, jnp.nan)


def _compute_series_loglik(model: VAR, y: Array, x: Array | None, *, per_step: bool) -> Array:
    errors, is_counted, is_invalid = _compute_errors(model, y, x)
    factors = factorize_ldl((model.cov + model.cov.T) / 2)
    squares = jnp.sum(factors.inverse_lower[:, :, None] * errors, 1) ** 2 / factors.pivots[:, None]
    terms = -(squares.sum(0) + jnp.log(2 * jnp.pi * factors.pivots).sum()) / 2
    terms = jnp.where(is_invalid, jnp.nan, jnp.where(is_counted, terms, 0))
    return terms if per_step else terms.sum()
