"""Fitting given orders."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_flag, check_integer, check_optimizer
from jts._core.execution import map_series
from jts._core.fixed import check_fixed_values, fix_parameters
from jts._core.inputs import check_data, check_history, route_by_gaps
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.status import warn_statuses
from jts.sarima.engine import Order, build_blank_model, check_orders, pack_data
from jts.stats.engine import choose_box_cox
from jts.transfer._estimate import fit_series
from jts.transfer._filters import RationalFilter, mask_undefined_steps
from jts.transfer._model import TransferModel

_MAX_ORDER = 200


@apply_precision_policy("x", "start", keep_float64=("y",))
def fit(
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"],
    *,
    delay: int | Sequence[int] = 0,
    numerator_order: int | Sequence[int] = 0,
    denominator_order: int | Sequence[int] = 0,
    order: Order = (0, 0, 0),
    seasonal: Order = (0, 0, 0),
    period: int = 1,
    constant: bool | None = None,
    at_rest: bool | Sequence[bool] = False,
    box_cox: Float[Tensor, "*batch"] | Literal["auto"] | None = None,
    fixed: Any = None,
    start: TransferModel | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 500,
    dtype: DTypeLike | None = None,
) -> Fit[TransferModel]:
    """Fit a rational filter of each input, and SARIMA noise, by exact maximum likelihood.

    The filters are stable, and the noise is stationary and invertible. `delay`, the two orders of
    the filters and `at_rest` each take one value, or a list with one for each input.

    Args:
        y: The output, with NaN where a value is missing.
        x: The inputs. A step whose numerator needs a missing input counts as missing. An input
            that adds nothing gets coefficients of zero, and its series `Status.COLLINEAR`.
        delay: The number of steps before an input has any effect, b.
        numerator_order: s. The numerator `omega` has s + 1 coefficients.
        denominator_order: r, the number of coefficients in `delta`.
        order: `(p, d, q)` of the noise, with `seasonal`, `period`, `constant` and `box_cox` as in
            `jts.sarima.fit`. Differencing applies to the inputs too, and the transform does not.
        at_rest: Whether an input was constant before its first value, as an intervention is.
            Otherwise the first b + s steps are left out, and r initial states are estimated.
        fixed: Parameters to hold, such as `{"omega": [np.nan, 0.0], "ar": [0.5]}`, where NaN leaves
            an entry free. `"filters.0.omega"` names one input's. With `start`, names alone hold
            its values.
        start: A model with the same orders to start from, such as an earlier fit.
        optimizer: Any Optax transformation. The default is BFGS.
        max_steps: The most evaluations from one starting point.
        dtype: `float32` to compute in single precision.
    """
    order, seasonal, period = check_orders(order, seasonal, period)
    check_history(y)
    if (x := check_data(y, x)) is None:
        raise ValueError("x must have a column or more. Without inputs, use jts.sarima.fit.")
    options = {
        "delay": delay,
        "numerator_order": numerator_order,
        "denominator_order": denominator_order,
        "at_rest": at_rest,
    }
    columns = [_expand_option(value, name, x.shape[-1]) for name, value in options.items()]
    filters = [_build_blank_filter(dtype, *row) for row in zip(*columns, strict=True)]
    power = choose_box_cox(box_cox, y, period, dtype)
    noise = build_blank_model(order, seasonal, period, constant, None, power, dtype)
    model = TransferModel(tuple(filters), noise)
    if start is not None:
        model = _read_start(model, start)

    check_fixed_values(fixed, start, "{'delta': [0.5]}")
    model, fixed_mask = (model, None) if fixed is None else fix_parameters(model, fixed)
    y = mask_undefined_steps(filters, y, x)
    data = pack_data(y, x, dtype)
    run = map_series(
        fit_series,
        has_gaps=route_by_gaps(data.y),
        is_warm=start is not None,
        optimizer=check_optimizer(optimizer),
    )
    limit = np.int32(check_integer(max_steps, "max_steps", 1))
    result = run(
        start=(model, "model"),
        fixed=(fixed_mask, "model"),
        max_steps=(limit, None),
        **data.get_arguments(),
    )
    warn_statuses(result.status, "jts.transfer.fit")
    return result


def _expand_option(value: Any, name: str, input_count: int) -> list[Any]:
    values = list(value) if np.ndim(value) else [value] * input_count
    if len(values) != input_count:
        raise ValueError(
            f"{name} must be one value, or one for each of the {input_count} columns of x, got "
            f"{len(values)}."
        )
    return values


def _build_blank_filter(
    dtype: Any, delay: Any, numerator_order: Any, denominator_order: Any, at_rest: Any
) -> RationalFilter:
    s = check_integer(numerator_order, "numerator_order")
    r = check_integer(denominator_order, "denominator_order")
    if max(s, r) > _MAX_ORDER:
        raise ValueError(
            f"numerator_order and denominator_order must be at most {_MAX_ORDER}, got {s} and {r}."
        )
    return RationalFilter(
        np.zeros(s + 1, dtype),
        np.zeros(r, dtype) if r else None,
        delay=check_integer(delay, "delay"),
        at_rest=check_flag(at_rest, "at_rest"),
    )


def _read_start(blank: TransferModel, start: Any) -> TransferModel:
    """`start`, with the options of `blank`. Its Box-Cox power is kept unless `blank` has one."""
    if not isinstance(start, TransferModel) or start.label != blank.label:
        received = start.label if isinstance(start, TransferModel) else type(start).__name__
        raise ValueError(f"start must be a model with the orders {blank.label}, got {received}.")
    pairs = zip(blank.filters, start.filters, strict=True)
    filters = tuple(dataclasses.replace(old, at_rest=part.at_rest) for part, old in pairs)
    power = start.noise.box_cox if blank.noise.box_cox is None else blank.noise.box_cox
    return TransferModel(filters, dataclasses.replace(start.noise, box_cox=power))
