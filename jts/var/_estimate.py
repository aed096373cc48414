"""Least squares and the choice of the order, for one series."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, get_namespace, is_traced, safe_divide, safe_sqrt
from jts._core.checksum import attach_checksum
from jts._core.ldl import factorize_ldl
from jts._core.regression import back_substitute
from jts._core.regressor_names import replace_regressor_names
from jts._core.results import Fit
from jts._core.status import Status, classify_status
from jts.optimize.engine import guard_derivatives
from jts.var._design import Design, build_design, split_weights
from jts.var._model import VAR


class VARFit(Fit[VAR]):
    """A fitted VAR. `nobs` counts rows, and `num_params` includes the covariance.

    Attributes:
        stderr: A model that holds the standard error of each coefficient, and NaN as `cov`.
        criteria: From `auto`, the criterion of each order from 0 on one common sample, as
            statsmodels scales it. It is +inf for an order that the data do not allow.
    """

    stderr: Any = None
    criteria: Float[Tensor, "*batch max_lags+1"] | None = None

    def __getitem__(self, index: Any) -> Self:
        return super().__getitem__(index).remove_padding()

    def remove_padding(self) -> Self:
        """The fit of one concrete series without its unused lags. Any other is unchanged."""
        if self.model.lag_mask is None or np.ndim(self.status) or is_traced(self):
            return self
        model, stderr = (
            dataclasses.replace(part, coef=part.coef[: int(self.model.lags)], lag_mask=None)
            for part in (self.model, self.stderr)
        )
        model = replace_regressor_names(model, self.model.regressor_names)
        return dataclasses.replace(self, model=model, stderr=stderr)

    def get_standard_errors(self) -> dict[str, Tensor]:
        return self.stderr.get_parameters()

    def _compute_criterion(self, name: str) -> Tensor:
        if name != "aicc":
            return super()._compute_criterion(name)
        # Bedrick & Tsai (1994). With one variable it is the usual formula.
        loglik: Tensor = self.loglik
        xp, k = get_namespace(loglik), self.model.cov.shape[-1]
        n, count = (xp.asarray(value, loglik.dtype) for value in (self.nobs, self.num_params))
        margin = n - count / k - (k + 1) / 2
        return xp.where(margin > 0, 2 * safe_divide(n * count, margin) - 2 * loglik, xp.inf)


@guard_derivatives
def fit_series(
    blank: VAR, y: Array, x: Array | None, *, criterion: str | None, is_bounded: bool
) -> VARFit:
    """Fit the terms of `blank`. With a `criterion`, its order is only the largest to try."""
    design, (max_lags, k, _) = build_design(blank, y, x), blank.coef.shape
    lags, criteria, lag_mask = max_lags, None, None
    if criterion is not None:
        criteria = _compute_criteria(design, y, criterion, is_bounded)
        lags = jnp.argmin(criteria)
        lag_mask = (np.arange(max_lags) < lags).astype(y.dtype)

    parts, size = design.orthogonalize(lags, lags), len(design.rows) - k
    inverse = back_substitute(parts.loadings[:size, :size], jnp.eye(size, dtype=y.dtype))
    is_kept, residual_loadings = parts.kept[:size], parts.loadings[size:, size:]
    is_counted, rank = design.is_complete[lags], is_kept.sum(dtype=jnp.int32)
    nobs, regressor_count = is_counted.sum(dtype=jnp.int32), size - (max_lags - lags) * k
    status = classify_status(
        nobs=nobs,
        min_nobs=regressor_count + k,
        is_invalid=design.is_invalid,
        is_constant=~parts.kept[size:].all(),
        is_collinear=rank < regressor_count,
    )

    n, dof = (jnp.maximum(count, 1).astype(y.dtype) for count in (nobs, nobs - rank))
    pivots = parts.squares[size:] / n
    root = residual_loadings * safe_sqrt(jnp.where(parts.kept[size:], pivots, 0))[:, None]
    cov = jnp.sum(root[:, :, None] * root[:, None], 0)
    loglik = -n / 2 * jnp.sum(jnp.log(2 * jnp.pi * pivots) + 1)
    loglik = jnp.where(status == Status.CONSTANT, jnp.inf, loglik)
    weights = (inverse @ parts.loadings[:size, size:]).T
    inverse_gram = inverse**2 @ jnp.where(is_kept, 1 / parts.squares[:size], 0)
    errors = safe_sqrt(jnp.diag(cov)[:, None] * n / dof) * safe_sqrt(inverse_gram)
    errors = jnp.where(is_kept, errors, jnp.nan)

    has_failed = (status == Status.INVALID) | (status == Status.TOO_SHORT)
    weights, errors, cov, loglik = (
        jnp.where(has_failed, jnp.nan, value) for value in (weights, errors, cov, loglik)
    )
    terms = split_weights(blank, weights)
    fit = VARFit(
        VAR(cov=cov, variance_factor=n / dof, lag_mask=lag_mask, **terms),
        *(-loglik, status, jnp.int32(0), loglik, nobs, k * rank + k * (k + 1) // 2),
        stderr=VAR(cov=jnp.full_like(cov, jnp.nan), **split_weights(blank, errors)),
        criteria=criteria,
    )
    return attach_checksum(fit, jnp.where(is_counted[:, None], y, 0).ravel())


def compute_default_max_lags(length: Any) -> Any:
    """The rule of Schwert (1989), rounded as in statsmodels."""
    return get_namespace(length).round(12 * (length / 100) ** 0.25)


def _compute_criteria(design: Design, y: Array, criterion: str, is_bounded: bool) -> Array:
    """The criterion of each order, on the steps that the largest feasible order can use."""
    k, orders = y.shape[1], np.arange(len(design.is_complete))
    size, counts = len(design.rows) - k, design.is_complete.sum(1)
    regressor_counts = size - (orders[-1] - orders) * k
    is_allowed = counts >= regressor_counts + k
    if not is_bounded:  # With few degrees of freedom, every criterion prefers the largest order.
        is_allowed &= counts >= 2 * regressor_counts + k
        is_allowed &= orders <= compute_default_max_lags(counts[0].astype(y.dtype))
    limit = jnp.maximum(is_allowed.sum() - 1, 0)
    parts, n = design.orthogonalize(limit, limit), jnp.maximum(counts[limit], 1).astype(y.dtype)

    # The lags are in order, so leaving out the last ones adds their part to the residuals.
    # A variable that the others determine exactly would give every order a score of -inf.
    is_random = parts.kept[size:]
    root = parts.loadings[:, size:] * safe_sqrt(parts.squares * parts.kept / n)[:, None] * is_random

    def compute_log_determinant(regressor_count: Array) -> Array:
        rest = jnp.where((np.arange(len(root)) >= regressor_count)[:, None], root, 0)
        cov = jnp.sum(rest[:, :, None] * rest[:, None], 0) + jnp.diag(~is_random).astype(y.dtype)
        return jnp.log(factorize_ldl(cov).pivots).sum()

    penalties = {"aic": 2, "bic": jnp.log(n), "hqic": 2 * jnp.log(jnp.log(jnp.maximum(n, 3)))}
    scores = jax.lax.map(compute_log_determinant, regressor_counts)
    scores += penalties[criterion] * (k * regressor_counts).astype(y.dtype) / n
    return jnp.where((orders <= limit) & ~jnp.isnan(scores), scores, jnp.inf)
