"""Fitting a given order, or the best one."""

import functools
from typing import Any, Literal

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_choice, check_integer
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts._core.status import warn_statuses
from jts.var._estimate import VARFit, compute_default_max_lags, fit_series
from jts.var._model import VAR, read_data

Trend = Literal["none", "constant", "linear"]

# The memory of a fit is quadratic in this, and a larger one usually means that `y` is transposed.
_MAX_REGRESSORS = 2000


@apply_precision_policy("y", "x")
def fit(
    y: Float[Tensor, "*batch time k"],
    lags: int,
    *,
    trend: Trend = "constant",
    x: Float[Tensor, "*batch time m"] | None = None,
    dtype: DTypeLike | None = None,
) -> VARFit:
    """Fit a VAR to each multivariate series by least squares, given its first `lags` rows.

    >>> y = np.random.default_rng(0).normal(size=(50, 2))
    >>> jts.var.fit(y, 3).model.coef.shape
    (3, 2, 2)

    Args:
        y: The variables, on the last axis. A step is left out if it or any of its lags has a NaN.
        lags: The order.
        trend: The deterministic terms: `"none"`, `"constant"` or `"linear"`.
        x: Regressors for every equation. One that adds nothing gets coefficients of zero, and its
            series `Status.COLLINEAR`.
        dtype: `float32` to compute in single precision.
    """
    result = _fit_panel(y, x, check_integer(lags, "lags"), trend, criterion=None, is_bounded=True)
    warn_statuses(result.status, "jts.var.fit")
    return result


@apply_precision_policy("y", "x")
def auto(
    y: Float[Tensor, "*batch time k"],
    max_lags: int | None = None,
    *,
    criterion: Literal["aic", "bic", "hqic"] = "aic",
    trend: Trend = "constant",
    x: Float[Tensor, "*batch time m"] | None = None,
    dtype: DTypeLike | None = None,
) -> VARFit:
    """Choose each series' order on one common sample, and fit it to all the rows that it can use.

    `fit.model.lags` is the order. A panel's `coef` is padded with zeros to the largest that was
    tried, and `fit[i]` takes one series' ordinary fit. The other arguments are those of `fit`.

    Args:
        max_lags: The largest order to try. By default `12 (n / 100) ** 0.25` for n complete rows,
            lowered until there are two rows for each coefficient of an equation.
        criterion: What to minimise.
    """
    criterion = check_choice(criterion, "criterion", ("aic", "bic", "hqic"))  # type: ignore[assignment]
    if is_bounded := max_lags is not None:
        lags = check_integer(max_lags, "max_lags")
    else:
        length, k = read_data(y, x)["y"][0].shape[-2:]
        lags = int(min(compute_default_max_lags(length), length // (2 * k + 1)))
    result = _fit_panel(y, x, lags, trend, criterion=criterion, is_bounded=is_bounded)
    warn_statuses(result.status, "jts.var.auto")
    return result.remove_padding()


def _fit_panel(y: Tensor, x: Tensor, lags: int, trend: str, **options: Any) -> VARFit:
    trend = check_choice(trend, "trend", ("none", "constant", "linear"))
    data = read_data(y, x)
    (y, _), (x, _) = data.values()
    k, dtype = y.shape[-1], y.dtype
    if (lags + 1) * k > _MAX_REGRESSORS:
        raise ValueError(
            f"y has {k} variables on its last axis, and with lags={lags} that is more than the "
            f"limit of {_MAX_REGRESSORS} columns. y must have shape (..., time, k)."
        )
    blank = _build_blank_model(lags, k, trend, 0 if x is None else x.shape[-1], dtype)
    return map_series(fit_series, **options)(blank=(blank, None), **data)


@functools.lru_cache(maxsize=32)  # Building a module takes longer than fitting a short series.
def _build_blank_model(lags: int, k: int, trend: str, regressor_count: int, dtype: Any) -> VAR:
    return VAR(
        np.zeros((lags, k, k), dtype),
        np.zeros((k, k), dtype),
        intercept=None if trend == "none" else np.zeros(k, dtype),
        slope=np.zeros(k, dtype) if trend == "linear" else None,
        beta=np.zeros((k, regressor_count), dtype) if regressor_count else None,
    )
