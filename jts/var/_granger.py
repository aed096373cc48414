"""The test of Granger causality."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_integer, safe_divide
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts._core.regression import back_substitute
from jts._core.status import classify_status, warn_statuses
from jts.stats import TestResult
from jts.stats.engine import build_test_result
from jts.var._design import build_design
from jts.var._model import VAR, check_model, read_data


@apply_precision_policy("model", "y", "x")
def granger_causality(
    model: VAR,
    y: Float[Tensor, "*batch time k"],
    x: Float[Tensor, "*batch time m"] | None = None,
    *,
    causing: int | Sequence[int],
    caused: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> TestResult:
    """Test that no lag of `causing` helps to predict `caused`. A small p-value says that one does.

    It is the F test of Lütkepohl (2005), as in statsmodels' `test_causality`, and assumes that the
    variables are stationary. A model of order 0 has nothing to test, and gives `TOO_SHORT`.

    Args:
        model: A fit, or its model. It gives the order and the terms, and `y` the coefficients.
        y: The data that it was fitted to.
        x: Their regressors.
        causing: The index of a variable on the last axis of `y`, or a list of them.
        caused: The same. By default, every variable that is not in `causing`.
        dtype: `float32` to compute in single precision.
    """
    check_model(model)
    k = model.coef.shape[-1]
    causing = _read_indices(causing, "causing", k)
    caused = [i for i in range(k) if i not in causing] if caused is None else caused
    run = map_series(_test_series, causing=causing, caused=_read_indices(caused, "caused", k))
    result = run(model=(model, "model"), **read_data(y, x, model))
    warn_statuses(result.status, "jts.var.granger_causality")
    return result


def _read_indices(value: Any, name: str, k: int) -> tuple[int, ...]:
    indices = {check_integer(index, name) for index in (value if np.ndim(value) else [value])}
    if not indices or max(indices) >= k:
        raise ValueError(f"{name} must list one or more indices below {k}, got {value}.")
    return tuple(sorted(indices))


def _test_series(
    model: VAR, y: Array, x: Array | None, *, causing: tuple[int, ...], caused: tuple[int, ...]
) -> TestResult:
    design, (max_lags, k, _) = build_design(model, y, x), model.coef.shape
    # With the tested lags last among the regressors, their loadings give what they explain.
    size = len(design.rows) - k
    tested = [size - k * lag + index for lag in range(1, max_lags + 1) for index in causing]
    order = [i for i in range(size) if i not in tested] + tested + [size + i for i in caused]
    rows = jnp.stack([design.rows[index] for index in order])
    design = design._replace(rows=rows, row_lags=design.row_lags[order])
    parts, block = design.orthogonalize(model.lags, model.lags), slice(size - len(tested), size)

    inverse = back_substitute(parts.loadings[size:, size:], jnp.eye(len(caused), dtype=y.dtype))
    explained = (parts.loadings[block, size:] @ inverse) ** 2 * parts.squares[block, None]
    ratio = jnp.sum(explained / parts.squares[size:])
    nobs = design.is_complete[model.lags].sum()
    dof = jnp.maximum(nobs - parts.kept[:size].sum(), 1).astype(y.dtype)
    restriction_count = (parts.kept[block].sum() * len(caused)).astype(y.dtype)
    status = classify_status(
        nobs=nobs * (model.lags > 0),
        min_nobs=size - (max_lags - model.lags - 1) * k,
        is_invalid=design.is_invalid,
        is_constant=~parts.kept[size:].all() | (restriction_count == 0),
    )
    pvalue = jax.scipy.special.betainc(
        k * dof / 2, jnp.maximum(restriction_count, 1) / 2, k / (k + ratio)
    )
    statistic = safe_divide(dof * ratio, restriction_count)
    return build_test_result(statistic, pvalue, status, nobs, model.lags)
