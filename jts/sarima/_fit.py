"""Fitting a given order."""

from typing import Any, Literal

import equinox as eqx
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_integer, check_optimizer
from jts._core.checksum import record_checksum
from jts._core.execution import map_series
from jts._core.fixed import check_fixed_values, fix_parameters
from jts._core.inputs import check_history
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.status import warn_statuses
from jts.sarima._given_order import fit_series
from jts.sarima._model import SARIMA, SARIMAPanel
from jts.sarima._options import check_constant
from jts.sarima._series import check_data, pack_data
from jts.sarima._terms import POLYNOMIALS, Order, check_orders
from jts.stats.engine import choose_box_cox


@apply_precision_policy("x", "start", keep_float64=("y",))
@record_checksum(y_rank=1)
def fit(
    y: Float[Tensor, "*batch time"],
    order: Order,
    seasonal: Order = (0, 0, 0),
    period: int = 1,
    *,
    constant: bool | None = None,
    x: Float[Tensor, "*batch time k"] | None = None,
    box_cox: Float[Tensor, "*batch"] | Literal["auto"] | None = None,
    fixed: Any = None,
    start: SARIMA | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 500,
    dtype: DTypeLike | None = None,
) -> Fit[SARIMA]:
    """Fit one order to each series by exact maximum likelihood.

    The result is stationary and invertible. A series that cannot be fitted gets a `Status` and
    NaN parameters, and leaves the others alone.

    >>> y = [10.0, 12, 11, 15, 16, 18, 17, 22]
    >>> jts.sarima.fit(y, (0, 1, 0), constant=True).model.drift.round(4)
    np.float64(1.7143)

    Args:
        y: Series along the last axis, with NaN where a value is missing.
        order: `(p, d, q)`.
        seasonal: `(P, D, Q)`.
        period: The number of steps in a season.
        constant: Whether to fit a mean (d + D = 0) or a drift (d + D = 1). By default there is a
            mean and no drift.
        x: Regressors, `(time, k)` for the whole panel or `(..., time, k)` for each series. One
            that adds nothing gets a coefficient of zero, and its series `Status.COLLINEAR`.
        box_cox: A power to transform by (0 is the log), or `"auto"` to choose one for each series.
        fixed: Parameters to hold, such as `{"ar": [np.nan, 0.0], "mean": 5.0}`, where NaN leaves
            an entry free. With `start`, names alone hold its values.
        start: A model of the same order to start from, such as yesterday's fit. Its Box-Cox
            power is kept unless `box_cox` is given.
        optimizer: Any Optax transformation. The default is BFGS.
        max_steps: The most evaluations from one starting point.
        dtype: `float32` to compute in single precision.
    """
    order, seasonal, period = check_orders(order, seasonal, period)
    x = check_data(y, x)
    check_history(y)
    check_integer(max_steps, "max_steps", 1)
    blank = build_blank_model(
        order, seasonal, period, constant, x, choose_box_cox(box_cox, y, period, dtype), dtype
    )
    model = blank if start is None else _read_start(blank, start)
    fixed_mask = None
    if fixed is not None:
        check_fixed_values(fixed, start, "{'mean': 0.0}")
        model, fixed_mask = fix_parameters(model, fixed)
    data = pack_data(y, x, dtype)
    run = map_series(
        fit_series,
        has_gaps=data.route_by_gaps(),
        is_warm=start is not None,
        optimizer=check_optimizer(optimizer),
    )
    limit = (np.int32(max_steps), None)
    result = run(
        start=(model, "model"), fixed=(fixed_mask, "model"), max_steps=limit, **data.get_arguments()
    )
    warn_statuses(result.status, "jts.sarima.fit")
    return result


def build_blank_model(
    order: Order, seasonal: Order, period: int, constant: Any, x: Any, box_cox: Any, dtype: Any
) -> SARIMA:
    """A model of this order whose coefficients are zero."""
    total = order[1] + seasonal[1]
    check_constant(constant)
    if constant and total > 1:
        raise ValueError(f"constant=True needs d + D of 0 or 1, got {total}. Put a trend in x.")
    sizes = (order[0], order[2], seasonal[0], seasonal[2], 0 if x is None else x.shape[-1])
    terms = {
        name: np.zeros(n, dtype) for name, n in zip((*POLYNOMIALS, "beta"), sizes, strict=True)
    }
    if constant or (constant is None and total == 0):
        terms["drift" if total else "mean"] = np.zeros((), dtype)
    terms.update(sigma2=np.ones((), dtype), box_cox=box_cox)
    return SARIMA(**terms, order=order, seasonal=seasonal, period=period)


def _read_start(blank: SARIMA, start: Any) -> SARIMA:
    if isinstance(start, SARIMAPanel):
        raise ValueError(
            "start must have one order, but auto chose one for each series: use fit[i]."
        )
    if not isinstance(start, SARIMA) or str(start) != str(blank):
        raise ValueError(f"start must be a model of the order asked for, {blank}, got {start}.")
    if blank.box_cox is None:
        return start
    return eqx.tree_at(
        lambda model: model.box_cox, start, blank.box_cox, is_leaf=lambda x: x is None
    )
