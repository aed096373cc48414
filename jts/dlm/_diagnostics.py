"""The standard tests of a state-space model's standardised one-step errors."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts import stats
from jts._core.arrays import Tensor, check_integer, get_namespace, safe_divide
from jts._core.display import Displayable, Table
from jts._core.execution import map_series
from jts._core.inputs import check_history, pad_to_bucket
from jts._core.precision import apply_precision_policy
from jts._core.results import take_series
from jts._core.status import classify_status, combine_statuses, suppress_warnings, warn_statuses
from jts.dlm._result import DLMFit
from jts.dlm._system import find_diffuse_columns
from jts.stats.engine import build_test_result

_SIGNIFICANCE = 0.05


class Diagnostics(Displayable):
    """Three tests, each of which unpacks as `statistic, pvalue`. It prints as a table.

    Attributes:
        independence: Ljung and Box's Q.
        homoscedasticity: H, the sum of squares of the last third of the errors over that of the
            first third, against both tails of an F distribution. Its `nobs` is that third.
        normality: N, the statistic of Bowman and Shenton, or Jarque and Bera.
        autocorrelations: Those of the errors, from lag 0 to the last lag of Q.
        period: The seasonal lag that the table shows beside lag 1.
    """

    independence: stats.TestResult
    homoscedasticity: stats.TestResult
    normality: stats.TestResult
    autocorrelations: Float[Tensor, "*batch lags+1"]
    period: int = eqx.field(static=True)

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, self.autocorrelations.shape[:-1])

    def build_table(self) -> Table:
        lags, shape = self.autocorrelations.shape[-1] - 1, self.autocorrelations.shape[:-1]
        third = "" if shape else f"({self.homoscedasticity.nobs})"
        tests = {
            f"independence, Q({lags})": self.independence,
            f"homoscedasticity, H{third}": self.homoscedasticity,
            "normality, N": self.normality,
        }
        if shape:
            counts = [
                (name, np.isfinite(pvalue).sum(), (pvalue < _SIGNIFICANCE).sum())
                for name, pvalue in ((name, np.asarray(t.pvalue)) for name, t in tests.items())
            ]
            header = ("", "tested", f"rejected at {_SIGNIFICANCE:.0%}")
            return Table(f"Residual tests of {np.prod(shape)} series", header, counts)
        shown = ", ".join(
            f"r({lag}) {self.autocorrelations[lag]:.3f}"
            for lag in sorted({1, self.period})
            if lag <= lags
        )
        note = f"{shown}; 95% band ±{2 / max(int(self.independence.nobs), 1) ** 0.5:.3f}"
        rows = [(name, *test) for name, test in tests.items()]
        return Table("", ("residual test", "statistic", "p-value"), rows, [note])


def diagnose_residuals(
    residuals: DLMFit | Float[Tensor, "*batch time"],
    lags: int | None = None,
    *,
    fitted: Any = None,
    dtype: DTypeLike | None = None,
) -> Diagnostics:
    """Test standardised one-step errors for independence, equal variance and normality.

    >>> tests = jts.dlm.diagnose_residuals([1, -1, 0.5, 0, 2, -2], lags=2)
    >>> print(tests.homoscedasticity.statistic)
    4.0

    Args:
        residuals: A result of `fit`, or errors such as `kalman.filter(...).innovations[..., 0]`.
        lags: For Q. By default two seasons of a fit, and at least 10.
        fitted: The degrees of freedom that Q loses. By default 0, or for a fit one less than the
            number of estimated variances and other parameters (Harvey 1989).
        dtype: `float32` to compute in single precision.
    """
    period = 1
    if isinstance(fit := residuals, DLMFit):
        if fit.residuals is None:
            raise ValueError("This fit keeps no residuals. Pass dlm.residuals(fit, y, x) instead.")
        residuals, period = fit.residuals, round(fit.model.season_length)
        fitted = count_lost_degrees(fit) if fitted is None else fitted
    lags = max(2 * period, 10) if lags is None else check_integer(lags, "lags", 1)
    return _run_tests(residuals, lags, 0 if fitted is None else fitted, period, dtype=dtype)


def count_lost_degrees(fit: DLMFit) -> Tensor:
    """The common scale of the variances and the coefficients cost Q no degree of freedom."""
    count: Tensor = fit.num_params
    xp = get_namespace(count)
    if fit.stderr is not None:
        count = count - (~xp.isnan(fit.stderr) & find_diffuse_columns(fit.model)).sum(-1)
    return xp.maximum(count - (fit.model.family is None), 0)


@apply_precision_policy("residuals")
def _run_tests(
    residuals: Float[Tensor, "*batch time"], lags: int, fitted: Any, period: int, *, dtype: Any
) -> Diagnostics:
    if residuals.ndim == 0:
        raise ValueError(f"residuals must have shape (..., time), got {residuals!r}.")
    check_history(residuals)
    with suppress_warnings():
        tests = (
            stats.ljung_box(residuals, lags, fitted=fitted, dtype=dtype),
            map_series(_test_variance_ratio)(residuals=(pad_to_bucket(residuals)[0], 1)),
            stats.jarque_bera(residuals, dtype=dtype),
        )
        autocorrelations = stats.acf(residuals, lags, dtype=dtype)
    warn_statuses(combine_statuses(*(test.status for test in tests)), "jts.dlm.diagnose_residuals")
    return Diagnostics(*tests, autocorrelations, period)


def _test_variance_ratio(residuals: Float[Array, "time"]) -> stats.TestResult:
    is_observed = ~jnp.isnan(residuals)
    values, ordinal = jnp.where(is_observed, residuals, 0), jnp.cumsum(is_observed)
    squares = safe_divide(values, jnp.abs(values).max()) ** 2
    third = (ordinal[-1] + 1) // 3
    first = jnp.sum(jnp.where(ordinal <= third, squares, 0))
    last = jnp.sum(jnp.where(ordinal > ordinal[-1] - third, squares, 0))
    # With equal degrees of freedom, the smaller share of the total has a symmetric beta law.
    shape = jnp.maximum(third, 1).astype(residuals.dtype) / 2
    share = safe_divide(jnp.minimum(first, last), first + last)
    pvalue = 2 * jax.scipy.special.betainc(shape, shape, share)
    checks = {"is_invalid": jnp.isinf(values).any(), "is_constant": first + last == 0}
    return build_test_result(last / first, pvalue, classify_status(nobs=third, **checks), third)
