"""The two exact routes from a series to its innovations, and the choice between them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core import toeplitz
from jts.sarima import _filter
from jts.sarima._arma import ARMA, apply_ar, from_terms
from jts.sarima._filter_adjoint import compute_leading_innovations
from jts.sarima._series import Series
from jts.sarima._terms import Differences


class Whitened(NamedTuple):
    """Innovations scaled to a common variance, and the variance that each had."""

    rows: Float[Array, "rows time"]
    variances: Float[Array, "time"]

    def compute_log_determinant(self) -> Float[Array, ""]:
        """That of the covariance matrix of the series."""
        if self.variances.dtype == jnp.float64:
            return toeplitz.sum_logs(self.variances)
        return jnp.log(self.variances).sum()  # Near a unit root, a product overflows float32.


class DifferencedRoute(NamedTuple):
    """A series without gaps: difference it, and take the O(r) Chandrasekhar recursion."""

    rows: Float[Array, "rows time"]
    is_counted: Bool[Array, "time"]

    def whiten(self, process: ARMA, period: int, *, fitting: bool) -> Whitened:
        """The innovations of each row. With `fitting`, faster but for reverse mode only."""
        rows = apply_ar(process, self.rows, period)
        arguments = (process.covariances, process.get_feedback(), rows.T)
        if fitting:
            outputs = toeplitz.leading_innovations(*arguments, self.is_counted.sum(dtype=jnp.int32))
        else:
            outputs = toeplitz.innovations(*arguments)
        return _standardize(*outputs, self.is_counted)

    def compute_differences(self, period: int) -> Float[Array, "rows time"]:
        """The innovations of each row when the ARMA part is white noise."""
        return self.rows


class FilteredRoute(NamedTuple):
    """A series with gaps, which differencing would widen: filter its levels, in O(r²)."""

    rows: Float[Array, "rows time"]
    is_counted: Bool[Array, "time"]
    observed: Bool[Array, "time"]
    differences: Differences
    diffuse: _filter.Diffuse

    def whiten(self, process: ARMA, period: int, *, fitting: bool) -> Whitened:
        """The innovations of each row. With `fitting`, faster but for reverse mode only."""
        recursion = _filter.build_recursion(
            process, self.differences, period, self.observed, self.diffuse
        )
        run = compute_leading_innovations if fitting else _filter.compute_innovations
        return _standardize(*run(recursion, self.rows.T, self.observed), self.is_counted)

    def compute_differences(self, period: int) -> Float[Array, "rows time"]:
        """The innovations of each row when the ARMA part is white noise."""
        white_noise = from_terms([jnp.zeros(0, self.rows.dtype)] * 4, period)
        return self.whiten(white_noise, period, fitting=False).rows


Route = DifferencedRoute | FilteredRoute


def _standardize(errors: Array, variances: Array, is_counted: Array) -> Whitened:
    variances = jnp.where(is_counted, variances, 1)
    return Whitened(jnp.where(is_counted, errors.T, 0) * jax.lax.rsqrt(variances), variances)


def build_route(series: Series, differences: Differences, period: int, has_gaps: bool) -> Route:
    """The series in the form that its route takes."""
    observed = series.observed
    if not has_gaps:
        is_counted = jnp.arange(observed.size) < series.length - differences.count_consumed(period)
        return DifferencedRoute(series.changes, is_counted)
    diffuse = _filter.compute_diffuse_start(observed, differences, period, series.levels.dtype)
    rows = jnp.where(observed, series.levels, 0)
    return FilteredRoute(rows, observed & ~diffuse.unknown, observed, differences, diffuse)
