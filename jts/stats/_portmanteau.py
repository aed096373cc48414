"""Tests that a series has no autocorrelation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, as_float, check_integer, is_traced, safe_divide
from jts._core.execution import map_series, mark_light
from jts._core.precision import apply_precision_policy
from jts._core.standardize import standardize
from jts.stats._correlation import compute_autocorrelations
from jts.stats._inputs import prepare_panel
from jts.stats._result import TestResult, build_test_result, report_statuses


@apply_precision_policy(keep_float64=("y",))
def ljung_box(
    y: Float[Tensor, "*batch time"], lags: int, *, fitted: Any = 0, dtype: Any = None
) -> TestResult:
    """Test that the first `lags` autocorrelations are all zero. A small p-value says they are not.

    `Q = n (n + 2) sum(r[k]**2 / (n - k))`, against chi-squared with `lags - fitted` degrees of
    freedom. In a series with gaps, `n - k` becomes the number of pairs at lag `k` (Stoffer and
    Toloi 1992), which keeps the test's size.

    Args:
        y: Series, usually a model's residuals.
        lags: How many autocorrelations to sum. Common choices are 10, or two seasons.
        fitted: How many ARMA coefficients were estimated: one number, or one for each series.
        dtype: The precision to compute in.

    >>> statistic, pvalue = jts.stats.ljung_box([10, 12, 11, 15, 16, 18, 17, 22], 2)
    >>> print(f"{statistic:.3f} {pvalue:.3f}")
    3.842 0.146
    """
    return report_statuses(_run_test(y, lags, fitted, dtype, small_sample=True), "ljung_box")


@apply_precision_policy(keep_float64=("y",))
def box_pierce(
    y: Float[Tensor, "*batch time"], lags: int, *, fitted: Any = 0, dtype: Any = None
) -> TestResult:
    """As `ljung_box`, with the simpler `Q = n sum(r[k]**2)`. R's `Box.test` defaults to it."""
    return report_statuses(_run_test(y, lags, fitted, dtype, small_sample=False), "box_pierce")


def _run_test(y: Tensor, lags: int, fitted: Any, dtype: Any, small_sample: bool) -> TestResult:
    lags = check_integer(lags, "lags", 1)
    fitted = as_float(fitted, "fitted").astype(dtype)
    if not is_traced(fitted):
        fitted = np.asarray(fitted)
        if np.any(fitted < 0) or np.any(fitted != np.round(fitted)):
            raise ValueError(f"fitted must be a non-negative integer, got {fitted}.")
        if fitted.ndim == 0 and fitted >= lags:
            raise ValueError(
                f"lags={lags} leaves no degrees of freedom after fitted={fitted:g}: raise lags."
            )
    run = map_series(_test_series, lags=lags, small_sample=small_sample)
    return run(y=(prepare_panel(y, dtype), 1), fitted=(fitted, 0))


@mark_light
def _test_series(y: Tensor, fitted: Tensor, *, lags: int, small_sample: bool) -> TestResult:
    sample = standardize(y)
    correlation, pairs, is_constant = compute_autocorrelations(sample, lags)
    n, r, pairs = sample.count, correlation[1:], pairs[1:]
    length = pairs + jnp.arange(1, lags + 1, dtype=y.dtype)  # The divisor of the covariances.
    weight = length * safe_divide(length * (n + 2), pairs * n) if small_sample else length
    statistic = jnp.sum(weight * r**2)
    # Gaps can leave a lag with no pairs, which removes one degree of freedom.
    degrees_of_freedom = jnp.sum(pairs > 0).astype(y.dtype) - fitted
    status = sample.classify_status((n <= lags) | (degrees_of_freedom < 1), is_constant)
    return build_test_result(
        statistic, compute_chi_squared_tail(statistic, degrees_of_freedom, lags), status, n, lags
    )


def compute_chi_squared_tail(
    statistic: Tensor, degrees_of_freedom: Tensor, max_degrees: int
) -> Tensor:
    """The upper tail of chi-squared, for integer degrees of freedom up to `max_degrees`.

    It is then a finite sum, which compiles and runs far faster than the incomplete gamma function.
    """
    from scipy.special import gammaln  # Slow to import, so not at the top.

    half = jnp.maximum(statistic / 2, np.finfo(statistic.dtype).tiny)
    is_odd = degrees_of_freedom % 2 == 1
    integers = np.arange((max_degrees + 1) // 2, dtype=statistic.dtype)
    power = jnp.where(is_odd, integers + 0.5, integers)
    log_factorial = jnp.where(is_odd, gammaln(integers + 1.5), gammaln(integers + 1))
    terms = jnp.exp(power * jnp.log(half) - half - log_factorial)
    tail = jnp.sum(jnp.where(2 * power < degrees_of_freedom, terms, 0))
    return jnp.minimum(tail + jnp.where(is_odd, jax.lax.erfc(jnp.sqrt(half)), 0), 1)
