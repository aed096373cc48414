"""Maximum likelihood for one series, with the regression and `sigma2` concentrated out."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.polynomials import step_down, step_up
from jts._core.regression import back_substitute, orthogonalize
from jts._core.status import Status
from jts.sarima import _arma
from jts.sarima._series import Series
from jts.sarima._whiten import Route

Widths = tuple[int, int, int, int]

_MAX_FOLD_DISTANCE = 1e-4


def split_terms(vector: Float[Array, "n"], widths: Widths) -> list[Float[Array, "_"]]:
    """Cut a vector into its `ar`, `ma`, `sar` and `sma` parts."""
    ends = np.cumsum([0, *widths])
    return [vector[start:end] for start, end in zip(ends, ends[1:], strict=False)]


def get_max_partial(dtype: jnp.dtype) -> float:
    """The largest partial autocorrelation. Closer to 1, rounding dominates the covariances."""
    return 1 - 1e-7 if dtype == jnp.float64 else 1 - 1e-4


def to_terms(free: Float[Array, "n"], widths: Widths) -> list[Float[Array, "_"]]:
    """Stationary and invertible coefficients, through their partial autocorrelations.

    An autoregression's go through a sine, which makes their information constant. A moving
    average's likelihood is often highest on the unit circle, where it is symmetric, so those fold
    back at ±1. An optimum on either boundary is then a finite point.
    """
    is_ar = np.repeat([True, False, True, False], widths)
    folds = jnp.round(free / 2)
    folded = (free - 2 * folds) * (1 - 2 * (folds - 2 * jnp.floor(folds / 2)))
    partials = split_terms(
        get_max_partial(free.dtype) * jnp.where(is_ar, jnp.sin(free), folded), widths
    )
    return [sign * step_up(part) for sign, part in zip((1, -1, 1, -1), partials, strict=True)]


def find_folds(free: Float[Array, "n"], widths: Widths) -> Bool[Array, "n"]:
    """Which coordinates put a moving-average root on the unit circle, to the search's accuracy."""
    distance = jnp.abs(jnp.mod(free, 2) - 1)
    return np.repeat([False, True, False, True], widths) & (distance < _MAX_FOLD_DISTANCE)


def to_free(terms: Sequence[Float[Array, "_"]]) -> Float[Array, "n"]:
    """The inverse of `to_terms`. Coefficients outside its range are pulled inside."""
    parts = []
    for sign, term in zip((1, -1, 1, -1), terms, strict=True):
        limit = get_max_partial(term.dtype)
        partial = jnp.clip(jnp.nan_to_num(step_down(sign * term)) / limit, -limit, limit)
        parts.append(jnp.arcsin(partial) if sign > 0 else partial)
    return jnp.concatenate(parts)


class Problem(NamedTuple):
    """A series scaled by its largest magnitude, with the regression that is to be estimated.

    Attributes:
        route: Its rows are the regressors, zeroed unless `estimated`, and then `y`.
        scales: What each row was divided by.
        estimated: Which regressors get a coefficient.
        exact: Whether the regression alone leaves nothing but rounding error.
    """

    route: Route
    scales: Float[Array, "rows"]
    estimated: Bool[Array, "k"]
    exact: Bool[Array, ""]

    def count_observations(self) -> Int[Array, ""]:
        """How many observations the likelihood counts."""
        return self.route.is_counted.sum(dtype=jnp.int32)

    def to_loglik(self, loss: Float[Array, ""]) -> Float[Array, ""]:
        """The log-likelihood in the data's units, from `compute_loss`."""
        constant = jnp.log(self.scales[-1]) + (1 + float(np.log(2 * np.pi))) / 2
        return -self.count_observations().astype(loss.dtype) * (loss + constant)

    def fix_coefficients(self, fixed_mask: Bool[Array, "k"], coef: Float[Array, "k"]) -> "Problem":
        """The same problem with some coefficients known, in the units of the data."""
        rows = self.route.rows
        known = jnp.where(fixed_mask, coef * self.scales[:-1] / self.scales[-1], 0)
        target = rows[-1] - jnp.sum(known[:, None] * rows[:-1], 0)
        rows = jnp.concatenate([jnp.where(fixed_mask[:, None], 0, rows[:-1]), target[None]])
        return self._replace(
            route=self.route._replace(rows=rows), estimated=self.estimated & ~fixed_mask
        )


def build_problem(
    route: Route, series: Series, period: int, fixed_mask: Bool[Array, "k"], coef: Float[Array, "k"]
) -> Problem:
    """Scale a series, subtract known coefficients, and leave out regressors that add nothing."""
    dtype, k = route.rows.dtype, len(route.rows) - 1
    scales = jnp.max(jnp.abs(jnp.where(series.observed, series.levels, 0)), 1)
    scales = jax.lax.stop_gradient(jnp.where(scales > 0, scales, 1))
    route = route._replace(rows=route.rows / scales[:, None])
    problem = Problem(route, scales, jnp.ones(k, bool), jnp.array(False)).fix_coefficients(
        fixed_mask, coef
    )

    rows = problem.route.compute_differences(period)
    nobs, eps = problem.count_observations().astype(dtype), jnp.finfo(dtype).eps
    parts = orthogonalize(rows, k, floor=jnp.full(k, nobs * eps**1.5))
    rounding = nobs * (4 * series.noise / scales[-1]) ** 2 + (16 * eps) ** 2 * jnp.sum(
        rows[-1] ** 2
    )
    exact = jnp.sum(parts.remainders[-1] ** 2) <= rounding
    return problem.fix_coefficients(~parts.kept, jnp.zeros_like(coef))._replace(exact=exact)


class FixedVariance(NamedTuple):
    """`sigma2` in the units of the data, which is estimated instead unless `is_fixed`."""

    value: Float[Array, ""]
    is_fixed: Bool[Array, ""]


def _regress(rows: Float[Array, "rows time"]) -> tuple[Float[Array, "k"], Float[Array, "time"]]:
    """The coefficients and the errors of the last row's regression on the others."""
    k = len(rows) - 1
    loadings = orthogonalize(rows, k).loadings
    coef = back_substitute(loadings[:, :k], loadings[:, k:])[:, 0]
    return coef, rows[-1] - jnp.sum(coef[:, None] * rows[:-1], 0)


@jax.custom_jvp
def _sum_squared_errors(rows: Float[Array, "rows time"]) -> Float[Array, ""]:
    return jnp.sum(_regress(rows)[1] ** 2)


@_sum_squared_errors.defjvp
def _differentiate_squared_errors(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """At the best coefficients the sum is flat in them, so its first derivative omits theirs."""
    (coef, errors), (change,) = _regress(*primals), tangents
    error_change = change[-1] - jnp.sum(coef[:, None] * change[:-1], 0)
    return jnp.sum(errors**2), jnp.sum(2 * errors * error_change)


def _normalize_loss(
    squares: Array, log_determinant: Array, problem: Problem, sigma2: FixedVariance | None
) -> Float[Array, ""]:
    count = jnp.maximum(problem.count_observations(), 1).astype(squares.dtype)
    mean_square = squares / count
    if sigma2 is None:
        return (jnp.log(mean_square) + log_determinant / count) / 2
    variance = jnp.where(sigma2.is_fixed, sigma2.value / problem.scales[-1] ** 2, mean_square)
    return (jnp.log(variance) + mean_square / variance - 1 + log_determinant / count) / 2


def compute_loss(
    terms: Sequence[Array], problem: Problem, period: int, sigma2: FixedVariance | None = None
) -> Float[Array, ""]:
    """`-loglik / nobs` less constants, after generalised least squares.

    Its Hessian in the coordinates of `to_terms` is near the identity.
    """
    process = _arma.from_terms(terms, period)
    whitened = problem.route.whiten(process, period, fitting=True)
    squares = _sum_squared_errors(whitened.rows)
    loss = _normalize_loss(squares, whitened.compute_log_determinant(), problem, sigma2)
    return jnp.where(process.stationary, loss, jnp.inf)


class Estimate(NamedTuple):
    """What a fit reports, in the units of the data."""

    terms: list[Float[Array, "_"]]
    coef: Float[Array, "k"]
    sigma2: Float[Array, ""]
    loglik: Float[Array, ""]
    nobs: Int[Array, ""]
    status: Int[Array, ""]


def build_estimate(
    terms: list[Array],
    problem: Problem,
    period: int,
    status: Array,
    fixed_sigma2: FixedVariance | None = None,
) -> Estimate:
    """Finish a fit at these ARMA coefficients. What the data cannot give is NaN."""
    process, nobs, scale = (
        _arma.from_terms(terms, period),
        problem.count_observations(),
        problem.scales[-1],
    )
    whitened = problem.route.whiten(process, period, fitting=False)
    coef, errors = _regress(whitened.rows)
    squares = jnp.sum(errors**2)
    loss = _normalize_loss(squares, whitened.compute_log_determinant(), problem, fixed_sigma2)
    loglik = problem.to_loglik(jnp.where(process.stationary, loss, jnp.inf))
    is_exact = status == Status.CONSTANT
    sigma2 = jnp.where(is_exact, 0, squares / nobs.astype(scale.dtype) * scale**2)
    if fixed_sigma2 is not None:
        sigma2 = jnp.where(fixed_sigma2.is_fixed, fixed_sigma2.value, sigma2)
        is_exact &= ~fixed_sigma2.is_fixed
    loglik = jnp.where(is_exact, jnp.inf, loglik)
    # A fixed value may be the NaN of an earlier fit that failed.
    status = jnp.where((status == Status.OK) & jnp.isnan(loglik), Status.INVALID, status)

    failed = (status == Status.TOO_SHORT) | (status == Status.INVALID)
    coef = coef * scale / problem.scales[:-1]
    coef = jnp.where((status == Status.INVALID) | (nobs == 0), jnp.nan, coef)
    sigma2, loglik = (jnp.where(failed, jnp.nan, value) for value in (sigma2, loglik))
    return Estimate(terms, coef, sigma2, loglik, nobs, status.astype(jnp.int32))
