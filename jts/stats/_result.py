"""The result of a hypothesis test, and shared functions for p-values."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor
from jts._core.results import take_series
from jts._core.status import Status, warn_statuses


class TestResult(eqx.Module):
    """A test's outcome for each series. It unpacks as `statistic, pvalue`.

    Attributes:
        statistic: The test statistic, or NaN where the status is not OK.
        pvalue: The probability of so extreme a statistic under the null hypothesis, or NaN.
        status: A `Status` code: `CONSTANT` where only rounding is left to test, `TOO_SHORT`,
            or `INVALID` for infinite values.
        nobs: How many observations the test used.
        lags: How many lags it used, or `None` if it has none.
    """

    __test__ = False  # Tells pytest that this is not a test class.

    statistic: Float[Tensor, "*batch"]
    pvalue: Float[Tensor, "*batch"]
    status: Int[Tensor, "*batch"]
    nobs: Int[Tensor, "*batch"]
    lags: Int[Tensor, "*batch"] | None = None

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.statistic, self.pvalue))

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, np.shape(self.status))

    def __repr__(self) -> str:
        return eqx.tree_pformat(self, short_arrays=False)


def build_test_result(
    statistic: Tensor, pvalue: Tensor, status: Tensor, nobs: Tensor, lags: Tensor = None
) -> TestResult:
    """One series' result, with NaN unless its status is OK."""
    statistic, pvalue = (jnp.where(status == Status.OK, x, jnp.nan) for x in (statistic, pvalue))
    nobs, lags = (x if x is None else jnp.asarray(x).astype(np.int32) for x in (nobs, lags))
    return TestResult(statistic, pvalue, status, nobs, lags)


def report_statuses(result: Any, name: str) -> Any:
    """Warn about the series of a result that are not OK, and return it."""
    warn_statuses(result.status, f"jts.stats.{name}")
    return result


def compute_normal_tail(score: Tensor) -> Tensor:
    """The probability that a standard normal variable is above `score`."""
    return jax.lax.erfc(score * 0.5**0.5) / 2


def evaluate_polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """`jnp.polyval` without its loop, and in the dtype of `x`. The highest power comes first."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)
