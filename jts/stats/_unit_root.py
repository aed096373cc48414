"""Tests whose null hypothesis is a unit root."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, check_choice, check_integer, safe_divide
from jts._core.execution import map_series, mark_light
from jts._core.precision import apply_precision_policy
from jts._core.regression import Orthogonalized, back_substitute, orthogonalize
from jts._core.standardize import Standardized, standardize
from jts._core.status import Status
from jts.stats._inputs import prepare_panel
from jts.stats._kpss import check_bandwidth, choose_bandwidth, estimate_long_run_variance
from jts.stats._result import (
    TestResult,
    build_test_result,
    compute_normal_tail,
    evaluate_polynomial,
    report_statuses,
)
from jts.stats._tall_regression import orthogonalize_tall

_TERMS = {"none": 0, "constant": 1, "linear": 2}
# MacKinnon (1994): the p-value is the normal distribution function of a polynomial in the
# statistic. For each trend: the minimum statistic, the threshold between two polynomials, the
# maximum, and the coefficients below and above the threshold.
_MACKINNON = {
    "none": (
        -19.04,
        -1.04,
        np.inf,
        (0.6344, 1.2378, 0.032496),
        (0.4797, 0.93557, -0.06999, 0.033066),
    ),
    "constant": (
        -18.83,
        -1.61,
        2.74,
        (2.1659, 1.4412, 0.038269),
        (1.7339, 0.93202, -0.12745, -0.010368),
    ),
    "linear": (
        -16.18,
        -2.89,
        0.7,
        (3.2512, 1.6047, 0.049588),
        (2.5261, 0.61654, -0.37956, -0.060285),
    ),
}


@apply_precision_policy(keep_float64=("y",))
def adf(
    y: Float[Tensor, "*batch time"],
    *,
    trend: str = "constant",
    lags: int | str = "aic",
    max_lags: int | None = None,
    dtype: Any = None,
) -> TestResult:
    """The augmented Dickey-Fuller test. A small p-value says that the series is stationary.

    The statistic is the t-ratio of `y[t - 1]` in a regression of `y[t] - y[t - 1]` on it, the
    trend and lagged differences. The p-value is MacKinnon's (1994). The defaults and the choice
    of lags are those of statsmodels' `adfuller`. A gap removes each row that needs it.

    Args:
        y: Series.
        trend: The deterministic terms: "none", "constant" or "linear".
        lags: How many lagged differences to use, or "aic" or "bic" to choose for each series.
        max_lags: The largest number to consider: by default `12 (n / 100)**0.25`, rounded up. It is
            lowered for a series in which it would cost more than half of the rows.
        dtype: The precision to compute in.
    """
    trend = check_choice(trend, "trend", tuple(_TERMS))
    if isinstance(lags, str):
        lags = check_choice(lags, "lags", ("aic", "bic"))
        max_lags = None if max_lags is None else check_integer(max_lags, "max_lags")
    elif max_lags is None:
        lags = check_integer(lags, "lags")
    else:
        raise ValueError("max_lags bounds a search: leave it out, or set lags to 'aic' or 'bic'.")
    run = map_series(_run_adf, trend=trend, lags=lags, max_lags=max_lags)
    return report_statuses(run(y=(prepare_panel(y, dtype, center=trend != "none"), 1)), "adf")


@apply_precision_policy(keep_float64=("y",))
def phillips_perron(
    y: Float[Tensor, "*batch time"],
    *,
    trend: str = "constant",
    lags: int | str = "short",
    dtype: Any = None,
) -> TestResult:
    """Phillips and Perron's Z(t) test. A small p-value says that the series is stationary.

    It corrects the plain Dickey-Fuller t-ratio by the residuals' long-run variance, in place of
    adding lags to the regression. With `trend="linear"` the statistic is that of R's `PP.test`, up
    to a term in `1 / n**2`. The p-value is MacKinnon's (1994).

    Args:
        y: Series.
        trend: The deterministic terms: "none", "constant" or "linear".
        lags: How many autocovariances go into the long-run variance, as in `kpss`.
        dtype: The precision to compute in.
    """
    trend = check_choice(trend, "trend", tuple(_TERMS))
    run = map_series(_run_phillips_perron, trend=trend, lags=check_bandwidth(lags))
    y = prepare_panel(y, dtype, center=trend != "none")
    return report_statuses(run(y=(y, 1)), "phillips_perron")


class _DickeyFullerRegression:
    """The Dickey-Fuller regressions of one series, with any number of lags up to `max_lags`."""

    def __init__(self, sample: Standardized, trend: str, max_lags: int) -> None:
        self.sample, self.term_count, self.max_lags = sample, _TERMS[trend], max_lags
        length = len(sample.is_observed) - 1
        level = sample.values[:-1] + (sample.mean / sample.scale if trend == "none" else 0)
        has_change = sample.is_observed[1:] & sample.is_observed[:-1]
        change = jnp.where(has_change, jnp.diff(sample.values), 0)
        time = jnp.arange(length)
        # Row `t` can have as many lags as there are consecutive observed changes before it.
        self.available_lags = time - 1 - jax.lax.cummax(jnp.where(has_change, -1, time))
        padded = jnp.pad(change, (max_lags, 0))
        lagged = jax.vmap(lambda k: jax.lax.dynamic_slice_in_dim(padded, max_lags - k, length))
        polynomial = np.linspace(-1, 0, length) ** np.arange(self.term_count)[:, None]
        self.variables = jnp.concatenate(
            [
                polynomial.astype(level.dtype),
                level[None],
                lagged(np.arange(1, max_lags + 1)),
                change[None],
            ]
        )
        deviation = change - safe_divide(change.sum(), self.count_rows(0))
        self.is_line = sample.is_rounding_error(jnp.sum(jnp.where(has_change, deviation, 0) ** 2))

    def count_rows(self, lags: Tensor) -> Tensor:
        return jnp.sum(self.available_lags >= lags).astype(self.sample.count.dtype)

    def solve(self, lags: Tensor) -> Orthogonalized:
        index = np.arange(len(self.variables))
        is_included = (index <= self.term_count + lags) | (index == index[-1])
        mask = is_included[:, None] & (self.available_lags >= lags)
        variables = jnp.where(mask, self.variables, 0)
        floor = (index[:-1] >= self.term_count) * self.count_rows(lags) * self.sample.noise**2
        if self.max_lags == 0:  # The Phillips-Perron test needs the residuals themselves.
            return orthogonalize(variables, len(index) - 1, floor=floor)
        return orthogonalize_tall(variables, floor)

    def compute_t_ratio(self, parts: Orthogonalized, lags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The level's t-ratio, its variance at unit noise, and the series' status."""
        rows, level = self.count_rows(lags), self.term_count
        squares = jnp.sum(parts.remainders[-1] ** 2)
        residual_dof = rows - parts.kept.sum().astype(rows.dtype)
        is_too_short = rows <= self.term_count + 1 + lags
        is_exact = self.sample.is_rounding_error(squares, rows) | self.is_line | ~parts.kept[level]
        status = self.sample.classify_status(is_too_short, is_exact)
        # The level's row of the inverse of the loadings gives its coefficient and its variance.
        unit = (np.arange(len(parts.kept)) == level).astype(rows.dtype)
        flipped = parts.loadings[:, :-1].T[::-1, ::-1]
        weights = back_substitute(flipped, jnp.asarray(unit[::-1, None]))[::-1, 0]
        coef = jnp.sum(weights * parts.loadings[:, -1])
        unit_variance = jnp.sum(jnp.where(parts.kept, weights**2 / parts.squares, 0))
        variance = jnp.where(status == 0, safe_divide(squares, residual_dof) * unit_variance, 1)
        return coef * jax.lax.rsqrt(variance), unit_variance, status


def _run_adf(y: Tensor, *, trend: str, lags: int | str, max_lags: int | None) -> TestResult:
    sample = standardize(y)
    if isinstance(lags, str):
        limit = int(np.ceil(12 * (len(y) / 100) ** 0.25)) if max_lags is None else max_lags
        regression = _DickeyFullerRegression(sample, trend, min(limit, len(y) // 2))
        lag_count = _choose_lags(regression, lags, by_length=max_lags is None)
    else:
        regression = _DickeyFullerRegression(sample, trend, min(lags, len(y)))
        lag_count = jnp.asarray(lags)
    statistic, _, status = regression.compute_t_ratio(regression.solve(lag_count), lag_count)
    pvalue, nobs = _compute_pvalue(statistic, trend), regression.count_rows(lag_count)
    return build_test_result(statistic, pvalue, status, nobs, lag_count)


def _choose_lags(regression: _DickeyFullerRegression, criterion: str, by_length: bool) -> Tensor:
    """Compare every number of lags on the same rows. One regression fits all nested models."""
    n, term_count = regression.sample.count, regression.term_count
    lags = jnp.arange(regression.max_lags + 1)
    rows = jax.vmap(regression.count_rows)(lags)
    is_allowed = (2 * rows >= rows[0]) & (rows > lags + term_count + max(term_count, 1))
    if by_length:
        is_allowed &= lags - 1 < 12 * jnp.sqrt(jnp.sqrt(n / 100))
    max_lags = jnp.maximum(is_allowed.sum() - 1, 0)
    parts = jax.lax.stop_gradient(regression.solve(max_lags))
    explained = (parts.loadings[:, -1] ** 2 * parts.squares)[term_count:]
    omitted_squares = jnp.sum(jnp.where(lags > lags[:, None], explained, 0), 1)
    squares = jnp.sum(parts.remainders[-1] ** 2) + omitted_squares
    # Exact fits tie at the rounding level, so that the penalty chooses the fewest lags.
    squares = jnp.maximum(squares, rows[max_lags] * regression.sample.noise**2)
    penalty = 2 if criterion == "aic" else jnp.log(rows[max_lags])
    score = rows[max_lags] * jnp.log(squares) + penalty * lags.astype(n.dtype)
    return jnp.argmin(jnp.where(lags <= max_lags, score, jnp.inf))


@mark_light
def _run_phillips_perron(y: Tensor, *, trend: str, lags: int | str) -> TestResult:
    regression = _DickeyFullerRegression(standardize(y), trend, 0)
    parts, n = regression.solve(0), regression.count_rows(0)
    ratio, unit_variance, status = regression.compute_t_ratio(parts, 0)
    residuals, lag_count = parts.remainders[-1], choose_bandwidth(lags, n)
    is_too_short = (n <= lag_count) | (status == Status.TOO_SHORT)
    status = regression.sample.classify_status(is_too_short, status != 0)
    short_run = safe_divide(jnp.sum(residuals**2), n)
    variances = short_run, estimate_long_run_variance(residuals, n, lag_count), unit_variance
    short_run, long_run, unit_variance = (jnp.where(status == 0, x, 1) for x in variances)
    correction = (long_run - short_run) * n * jnp.sqrt(unit_variance) / 2
    statistic = (jnp.sqrt(short_run) * ratio - correction) / jnp.sqrt(long_run)
    return build_test_result(statistic, _compute_pvalue(statistic, trend), status, n, lag_count)


def _compute_pvalue(statistic: Tensor, trend: str) -> Tensor:
    minimum, threshold, maximum, *polynomials = _MACKINNON[trend]
    low, high = (evaluate_polynomial(each[::-1], statistic) for each in polynomials)
    pvalue = compute_normal_tail(-jnp.where(statistic <= threshold, low, high))
    return jnp.where(statistic < minimum, 0, jnp.where(statistic > maximum, 1, pvalue))
