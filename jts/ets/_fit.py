"""Fitting a given form, and choosing one for each series."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import (
    Tensor,
    as_float,
    check_choice,
    check_optimizer,
    is_traced,
)
from jts._core.checksum import record_checksum
from jts._core.fixed import check_fixed_values
from jts._core.inputs import check_data, check_history
from jts._core.precision import apply_precision_policy
from jts._core.regressor_names import replace_regressor_names
from jts._core.results import Fit, take_series
from jts._core.status import warn_statuses
from jts.ets import _arguments
from jts.ets._estimate import estimate_panel
from jts.ets._form import FORMS, Form, split_form
from jts.ets._model import ETS, ETSPanel, build_model
from jts.ets._recursion import Parameters
from jts.ets._search import Options


class AutoFit(Fit):
    """The result of `auto`. A panel's model is an `ETSPanel`, and one series' an `ETS`."""

    def __getitem__(self, index: Any) -> Self:
        result = take_series(self, index, np.shape(self.status))
        if np.ndim(result.status) or is_traced(result):
            return result
        model = build_model(result.model, FORMS[int(result.model.form_index)])
        model = replace_regressor_names(model, result.model.regressor_names)
        return dataclasses.replace(result, model=model)


@apply_precision_policy("x", "start", keep_float64=("y",))
@record_checksum(y_rank=1)
def fit(
    y: Float[Tensor, "*batch time"],
    form: str,
    period: int = 1,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    fixed: Any = None,
    max_beta: float = 1.0,
    start: ETS | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 500,
    dtype: DTypeLike | None = None,
) -> Fit[ETS]:
    """Fit one form to each series by maximum likelihood, with its initial states.

    The smoothing parameters stay in the default region of R's `ets`. A multiplicative form needs
    positive data: any other series gets `Status.INVALID`.

    >>> y = [0.0, 4, 9, 3, 0, 5, 9, 3, 1, 4, 8, 3, 0, 4, 9, 2]
    >>> jts.ets.fit(y, "ANA", period=4).model.initial_season.round(2)
    array([-3.75,  0.25,  4.75, -1.25])

    Args:
        y: Series along the last axis, with NaN where a value is missing.
        form: The error (A, M), trend (N, A, Ad, M, Md) and season (N, A, M), as in `"MAdM"`.
        period: The number of steps in a season. A form with no season ignores it.
        x: Regressors, whose effect is added to each prediction. One that adds nothing to a
            constant and the others gets a coefficient of zero, and its series `Status.COLLINEAR`.
        fixed: Parameters to hold, such as `{"alpha": 0.2}`. With `start`, names alone hold its
            values.
        max_beta: An upper bound on `beta`. A low one keeps the slope from following recent steps.
        start: A model of the same form to start from, such as yesterday's fit.
        optimizer: Any Optax transformation. The default is Gauss-Newton within the bounds.
        max_steps: The most evaluations from one starting point.
        dtype: `float32` to compute in single precision.
    """
    has_season = split_form(form)[2] != "N"
    period = _arguments.check_period(period, form, has_season)
    check_history(y)
    x = check_data(y, x)
    if start is not None and (not isinstance(start, ETS) or start.form != form):
        received = start.label if isinstance(start, ETS) else type(start).__name__
        raise ValueError(f"start must be an ETS of the form {form!r}, got {received}.")
    check_fixed_values(fixed, start, "{'alpha': 0.2}")
    blank = _arguments.build_blank_terms(period if has_season else 1, x, dtype)
    start_terms = _arguments.read_start(start, blank)
    fixed_terms = (
        blank if fixed is None else _arguments.read_fixed(start or build_model(blank, form), fixed)
    )
    request = _arguments.build_request(
        [form], fixed_terms, start_terms, max_beta, max_steps, is_compared=False
    )
    options = Options(Form.from_name(form).has_growth, optimizer=check_optimizer(optimizer))
    result = estimate_panel(y, x, request, options, dtype)
    warn_statuses(result.status, "jts.ets.fit")
    return dataclasses.replace(result, model=build_model(result.model, form))


@apply_precision_policy("x", "start", keep_float64=("y",))
@record_checksum(y_rank=1)
def auto(
    y: Float[Tensor, "*batch time"],
    period: int = 1,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    form: str | tuple[str, ...] = "ZZZ",
    criterion: Literal["aicc", "aic", "bic"] = "aicc",
    fixed: Mapping[str, float] | None = None,
    max_beta: float = 1.0,
    start: ETS | ETSPanel | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 500,
    dtype: DTypeLike | None = None,
) -> AutoFit:
    """Choose and fit a form for each series, by an information criterion.

    Multiplicative forms are tried only on positive series. A series that is too short to compare
    any form gets its mean, and `Status.TOO_SHORT`.

    >>> print(jts.ets.auto([0.0, 4, 9, 3, 0, 5, 9, 3, 1, 4, 8, 3, 0, 4, 9, 2], period=4).model)
    ETS(A,N,A)

    Args:
        y: Series along the last axis, with NaN where a value is missing.
        period: The number of steps in a season.
        x: Regressors, as in `fit`.
        form: The candidates: a form with Z for each part to choose, or a tuple of those. As in R,
            Z gives no multiplicative trend, and no additive error with a multiplicative season.
        criterion: What to minimise.
        fixed: Values of `alpha`, `beta`, `gamma` or `phi`, for each form that has them.
        max_beta: An upper bound on `beta`, as in `fit`.
        start: An earlier result. The search begins there, and compares only the forms that
            differ from it in one of error, trend and season.
        optimizer: Any Optax transformation. The default is Gauss-Newton within the bounds.
        max_steps: The most evaluations of one form from one starting point.
        dtype: `float32` to compute in single precision.
    """
    patterns: Any = form if isinstance(form, tuple | list) and form else [form]
    needs_season = all(split_form(pattern, wildcard="Z")[2] in "AM" for pattern in patterns)
    period = _arguments.check_period(period, form, needs_season)
    forms = [name for pattern in patterns for name in _arguments.expand_pattern(pattern)]
    check_history(y)
    x = check_data(y, x)
    if not isinstance(fixed, Mapping | None) or not set(fixed or ()) <= {*Parameters._fields[:4]}:
        raise ValueError(f"fixed must be a dict of alpha, beta, gamma or phi, got {fixed!r}.")
    blank = _arguments.build_blank_terms(period, x, dtype)
    values = {k: as_float(v, f"fixed[{k!r}]").astype(dtype) for k, v in (fixed or {}).items()}
    fixed_terms = dataclasses.replace(blank, **values)
    start_terms = _arguments.read_start(start, blank)
    request = _arguments.build_request(
        forms, fixed_terms, start_terms, max_beta, max_steps, is_compared=True
    )
    options = Options(
        allows_growth=any(Form.from_name(name).has_growth for name in forms),
        criterion=check_choice(criterion, "criterion", ("aicc", "aic", "bic")),
        optimizer=check_optimizer(optimizer),
    )
    result = estimate_panel(y, x, request, options, dtype)
    warn_statuses(result.status, "jts.ets.auto")
    terms, is_panel = result.model, np.ndim(result.status) or is_traced(result.status)
    model = (
        ETSPanel(**vars(terms)) if is_panel else build_model(terms, FORMS[int(terms.form_index)])
    )
    fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    return AutoFit(**fields | {"model": model})
