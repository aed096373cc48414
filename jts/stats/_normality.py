"""Tests that a sample is normal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace, is_traced, safe_divide
from jts._core.execution import map_series, mark_light
from jts._core.precision import apply_precision_policy
from jts._core.standardize import shift_left, standardize
from jts.stats._inputs import map_statistic, prepare_panel
from jts.stats._result import (
    TestResult,
    build_test_result,
    compute_normal_tail,
    evaluate_polynomial,
    report_statuses,
)

_MAX_SAMPLE_SIZE = 5000
# Royston's (1992, 1995) polynomials, highest power first: corrections to the two outermost
# weights, then the mean and log standard deviation of the transformed statistic.
_LAST_WEIGHT = (-2.706056, 4.434685, -2.07119, -0.147981, 0.221157, 0)
_SECOND_LAST_WEIGHT = (-3.582633, 5.682633, -1.752461, -0.293762, 0.042981, 0)
_SMALL_SAMPLE = (-6.714e-4, 0.025054, -0.39978, 0.544), (-0.0020322, 0.062767, -0.77857, 1.3822)
_LARGE_SAMPLE = (0.0038915, -0.083751, -0.31082, -1.5861), (0.0030302, -0.082676, -0.4803)


@apply_precision_policy(keep_float64=("y",))
def jarque_bera(y: Float[Tensor, "*batch time"], *, dtype: Any = None) -> TestResult:
    """Test for normality by skewness `S` and kurtosis `K`. A small p-value says it is not normal.

    The statistic is `n (S**2 + (K - 3)**2 / 4) / 6`, against chi-squared with 2 degrees of
    freedom. That is an asymptotic result: prefer `shapiro_wilk` below a few hundred points.
    """
    return report_statuses(map_statistic(_run_jarque_bera, y, dtype), "jarque_bera")


@mark_light
def _run_jarque_bera(y: Tensor) -> TestResult:
    sample = standardize(y)
    n, squares = sample.count, jnp.sum(sample.values**2)
    status = sample.classify_status(n < 3, sample.is_rounding_error(squares))
    scores = sample.values * jax.lax.rsqrt(jnp.where(status == 0, safe_divide(squares, n), 1))
    skewness, kurtosis = (safe_divide(jnp.sum(scores**power), n) for power in (3, 4))
    statistic = n * (skewness**2 + (kurtosis - 3) ** 2 / 4) / 6
    return build_test_result(statistic, jnp.exp(-statistic / 2), status, n)


@apply_precision_policy(keep_float64=("y",))
def shapiro_wilk(y: Float[Tensor, "*batch time"], *, dtype: Any = None) -> TestResult:
    """Test for normality by how straight a Q-Q plot is. A small p-value says it is not normal.

    The weights and the p-value are Royston's (1995), as in R and SciPy. They hold for 3 to
    5,000 observations, and a longer series is refused.

    >>> statistic, pvalue = jts.stats.shapiro_wilk([1, 2, 3, 4, 50])
    >>> print(f"{statistic:.3f} {pvalue:.4f}")
    0.603 0.0007
    """
    padded = prepare_panel(y, dtype)
    max_count = y.shape[-1]
    if max_count > _MAX_SAMPLE_SIZE and not is_traced(y):
        max_count = np.max(np.sum(y == y, -1), initial=0)
    if max_count > _MAX_SAMPLE_SIZE:
        raise ValueError(
            f"y has a series of {max_count} values, but the Shapiro-Wilk p-value is known only up "
            f"to {_MAX_SAMPLE_SIZE}. Use jarque_bera, or test a part of the series."
        )
    # NumPy's sort is many times faster than XLA's, so it is kept out of the kernel.
    ordered = get_namespace(padded).sort(padded, axis=-1)
    return report_statuses(map_series(_run_shapiro_wilk)(y=(ordered, 1)), "shapiro_wilk")


@mark_light
def _run_shapiro_wilk(ordered: Tensor) -> TestResult:
    sample = standardize(ordered)
    n, squares = jnp.maximum(sample.count, 3), jnp.sum(sample.values**2)
    weights = _compute_weights(n, len(ordered))
    # The p-value needs 1 - W, which is computed from residuals to avoid cancellation.
    residuals = sample.values - weights * jnp.sum(weights * sample.values)
    complement = safe_divide(jnp.sum(residuals**2), squares)
    status = sample.classify_status(sample.count < 3, sample.is_rounding_error(squares))
    return build_test_result(1 - complement, _compute_pvalue(complement, n), status, sample.count)


def _compute_weights(n: Tensor, length: int) -> Tensor:
    """Unit-length weights for the `n` order statistics, and zeros after them."""
    rank = jnp.arange(1, max(length // 2, 2) + 1, dtype=n.dtype)
    scores = -jax.scipy.special.ndtri(jnp.minimum((rank - 0.375) / (n + 0.25), 0.5))
    total = 2 * jnp.sum(scores**2)
    corrections = jnp.stack(
        [evaluate_polynomial(c, jax.lax.rsqrt(n)) for c in (_LAST_WEIGHT, _SECOND_LAST_WEIGHT)]
    )
    corrected = scores[:2] * jax.lax.rsqrt(total) + corrections
    outer = rank <= jnp.where(n > 5, 2, 1)
    ends = jnp.where(outer, jnp.pad(corrected, (0, len(rank) - 2)), 0)
    inner = jnp.where(outer, 0, scores)
    half = ends + inner * jnp.sqrt(safe_divide(0.5 - jnp.sum(ends**2), jnp.sum(inner**2)))
    half = jnp.where(n == 3, (rank == 1) * jnp.sqrt(n / 6), half)
    half = jnp.pad(half, (0, length - len(half)))
    return shift_left(half[::-1], length - n.astype(int)) - half


def _compute_pvalue(complement: Tensor, n: Tensor) -> Tensor:
    log_complement = jnp.log(jnp.maximum(complement, np.finfo(complement.dtype).tiny))

    def compute_score(value: Tensor, polynomials: Any, argument: Tensor) -> Tensor:
        mean, log_sd = (evaluate_polynomial(c, argument) for c in polynomials)
        return (value - mean) * jnp.exp(-log_sd)

    small_n = jnp.clip(n, 4, 11)
    small = compute_score(
        -jnp.log(jnp.maximum(0.459 * small_n - 2.273 - log_complement, 1e-30)),
        _SMALL_SAMPLE,
        small_n,
    )
    pvalue = compute_normal_tail(
        jnp.where(n < 12, small, compute_score(log_complement, _LARGE_SAMPLE, jnp.log(n)))
    )
    exact = 1 - 6 / np.pi * jnp.arcsin(jnp.exp(log_complement / 2))
    return jnp.where(n == 3, jnp.maximum(exact, 0), pvalue)
