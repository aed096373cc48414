"""Results for each cell of a panel's history: fitted values, components and standard errors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jts import stats
from jts._core.display import expand_parameters
from jts._core.forecaster import Forecaster
from jts._core.pooling import take_batched
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.status import suppress_warnings
from jts._predict import predict_in_sample
from jts.frames._panel import Panel
from jts.frames._results import list_columns
from jts.frames._wall_clock import append_offsets, apply_on_wall_clock, fit_on_wall_clock

Arrays = dict[str, np.ndarray]


def map_history(function: Callable[..., Arrays], panel: Panel, model: Forecaster) -> Arrays:
    """Apply `function(model, y, x=)` to each block, and join its arrays over time by cell."""
    results: Arrays = {}
    ends = panel.lengths.cumsum()
    with suppress_warnings():
        for indices, y, regressors in panel.iterate_blocks():
            apply = functools.partial(function, take_batched(model, indices))
            if with_offsets := append_offsets(panel, indices, y, regressors, model.season_length):
                arrays = apply_on_wall_clock(apply, y, **with_offsets)
            else:
                arrays = apply(y, **regressors)
            lags = np.arange(y.shape[1], 0, -1)
            is_cell = lags <= panel.lengths[indices, None]
            cells = (
                slice(None) if len(indices) == len(ends) else (ends[indices, None] - lags)[is_cell]
            )
            for name, values in arrays.items():
                column = results.setdefault(name, np.full(ends[-1], np.nan))
                column[cells] = np.asarray(values)[is_cell]
    return results


def predict_history(panel: Panel, fit: Fit, names: list[str], levels: tuple[float, ...]) -> Arrays:
    """The fitted values and the ends of their intervals, under these `names`."""

    def predict(model: Forecaster, y: np.ndarray, **regressors: Any) -> Arrays:
        columns = list_columns(predict_in_sample(model, y, **regressors), levels)
        return dict(zip(names, columns, strict=True))

    return map_history(predict, panel, fit.model)


def decompose_history(panel: Panel, fit: Fit) -> Arrays:
    """The model's own components or, if it has none, those of STL."""
    period = round(fit.model.season_length if fit.model.season_length > 1 else panel.grid.period)

    def decompose(model: Forecaster, y: np.ndarray, **regressors: Any) -> Arrays:
        if parts := _decompose_model(model, y, **regressors):
            return parts
        # `mstl` leaves out a period that is too long, and its trend is then a straight line.
        result = stats.mstl(y, period if period > 1 else max(y.shape[1], 2))
        return {name: getattr(result, name) for name in ("trend", "seasonal", "remainder")}

    return map_history(decompose, panel, fit.model)


@apply_precision_policy("model", "y", "x")
def _decompose_model(model: Forecaster, y: Any, x: Any = None, *, dtype: Any = None) -> Arrays:
    return model.decompose(y) if x is None else model.decompose(y, x=x)


def estimate_standard_errors(panel: Panel, fit: Fit, regressors: tuple[str, ...]) -> Arrays:
    """A value for each series under the name of each parameter that has a standard error."""
    results: Arrays = {}
    with suppress_warnings():
        for indices, y, x in panel.iterate_blocks():
            block = take_batched(fit, indices)
            estimate = block.model.estimate_standard_errors
            if with_offsets := append_offsets(panel, indices, y, x, fit.model.season_length):
                estimate, x = functools.partial(fit_on_wall_clock, estimate), with_offsets
            errors = block.get_standard_errors() or estimate(y, **x)
            for name, values in expand_parameters(errors, indices.shape, regressors).items():
                results.setdefault(name, np.full(len(panel.ids), np.nan))[indices] = values
    return results
