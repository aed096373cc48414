"""Reading the data and the options of a switching regression."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jts._core.arrays import Tensor, as_float, check_choice, check_integer
from jts._core.backtest_context import is_univariate_batch
from jts._core.dataframes import align_columns, check_row_order, find_column_names, select_series
from jts._core.execution import get_batch_shape, is_off_host
from jts._core.inputs import check_data, check_series
from jts._core.regressor_names import get_regressor_names
from jts.hmm._model import is_sequences, read_observations
from jts.hmm._switching.model import SwitchingRegression, list_columns

_MAX_STATES = 64


class RegressionData(NamedTuple):
    """`y` and `x` side by side, as `read_observations` gives them, and the names of `x`."""

    table: Tensor
    lengths: np.ndarray | None
    names: tuple[str, ...] | None


def read_regression_data(
    y: Any, x: Any, mask: Any, model: SwitchingRegression | int
) -> RegressionData:
    """`y` is `(..., time)`, `(..., time, 1)` or a list of sequences."""
    count = model.regressor_count if isinstance(model, SwitchingRegression) else None
    names: Any = list(get_regressor_names(model) or ()) or find_column_names(x)
    x, y = align_columns(x, names, "x"), select_series(y, "y")
    if not is_sequences(y, 1):
        table = _join_columns(y, x, count)
    elif x is None or (isinstance(x, list | tuple) and len(x) == len(y)):
        table = [_join_columns(part, x and x[i], count) for i, part in enumerate(y)]
    else:
        raise ValueError(f"y is a list of {len(y)} sequences, so x must be a list of as many.")
    has_names = names and all(isinstance(name, str) for name in names)
    return RegressionData(
        *read_observations(table, None, mask), tuple(names) if has_names else None
    )


def _join_columns(y: Any, x: Any, count: int | None) -> Tensor:
    check_row_order(y, x)
    y, x = as_float(y, "y"), as_float(x, "x")
    check_series(y)
    if y.ndim > 1 and y.shape[-1] == 1 and not is_univariate_batch(y.shape):
        y = y[..., 0]
    if (x := check_data(y, x, count)) is None:
        return y[..., None]
    xp: Any = jnp if is_off_host(y, x) else np
    shape = (*get_batch_shape(y=(y, 1), x=(x, 2)), y.shape[-1])
    return xp.concatenate([xp.broadcast_to(v, shape + v.shape[-1:]) for v in (y[..., None], x)], -1)


def build_template(
    model: SwitchingRegression | int, data: RegressionData, lags: Any, form: Any, switching: Any
) -> SwitchingRegression:
    """The model to fit. For a number of states its values are placeholders."""
    lags = None if lags is None else check_integer(lags, "lags")
    form = None if form is None else check_choice(form, "form", ("intercept", "mean"))
    if not isinstance(model, SwitchingRegression):
        if (count := check_integer(model, "model, the number of states,", 1)) > _MAX_STATES:
            raise ValueError(f"model must have at most {_MAX_STATES} states, got {count}.")
        if (lags or 0) > max(data.table.shape[-2], _MAX_STATES):
            raise ValueError(f"lags={lags} exceeds the {data.table.shape[-2]} steps of y.")
        model = SwitchingRegression(
            np.full((count, count), 1 / count),
            **{form or "intercept": np.zeros(count)},
            ar=np.zeros((count, lags or 0)),
            coef=np.zeros((count, data.table.shape[-1] - 1)),
            variance=np.ones(count),
        )
    elif lags not in (None, model.lags) or form not in (None, list_columns(model)[0]):
        raise ValueError(
            f"The start has lags={model.lags} and form={list_columns(model)[0]!r}, got "
            f"lags={lags} and form={form!r}."
        )
    if switching is None:
        return model
    return replace_static(model, shared=_read_switching(switching, model, data.names))


def _read_switching(
    switching: Any, model: SwitchingRegression, regressors: Sequence[str] | None
) -> tuple[str, ...]:
    """The columns that `switching` leaves out."""
    columns = list_columns(model)
    choices = {name: [columns[model.lags + 1 + i]] for i, name in enumerate(regressors or ())}
    choices |= {group: [c for c in columns if c.startswith(group)] for group in ("ar", "coef")}
    choices |= {column: [column] for column in columns}
    names = list(switching) if isinstance(switching, list | tuple | set) else [switching]
    if not all(isinstance(name, str) and name in choices for name in names):
        raise ValueError(f"switching must name some of {', '.join(choices)}, got {switching!r}.")
    shared = tuple(c for c in columns if not any(c in choices[name] for name in names))
    if len(shared) == len(columns) and model.num_states > 1:
        raise ValueError(f"switching must name a parameter of the model, got {switching!r}.")
    return shared


def replace_static(model: SwitchingRegression, **fields: tuple) -> SwitchingRegression:
    """The model with other values in static fields, which its constructor does not take."""
    result = copy.copy(model)
    vars(result).update(fields)
    return result
