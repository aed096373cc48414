"""Predictions and fits as the columns of a table, with rows sorted by series and then by model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jts._core.display import expand_parameters
from jts._core.results import Fit
from jts._core.status import reduce_statuses
from jts.frames._dataset import Dataset
from jts.frames._grid import Integers
from jts.frames._history import Arrays, estimate_standard_errors
from jts.frames._lock import hold_pandas_lock
from jts.frames._method import list_models
from jts.frames._results import Predictions

Level = float | Sequence[float] | None

_SCORES = ("nobs", "loglik", "aic", "aicc", "bic")


class Layout(NamedTuple):
    """The rows of a table of results, of which each model has one array over the same items.

    Attributes:
        series: Each row's series.
        rows: Each row's index in the concatenated arrays of the models.
        names: Those of the models, if the table has a `model` column.
    """

    series: Integers
    rows: Integers | slice
    names: list[str] | None
    item_count: int

    @classmethod
    def from_series(cls, series: Integers, models: Any, selected: Integers | None) -> "Layout":
        """`series` has the series of each item, and `selected` the model of each series."""
        if not isinstance(models, Mapping):
            return cls(series, slice(None), None, len(series))
        if selected is not None:
            rows = selected[series] * len(series) + np.arange(len(series))
        else:
            rows = np.argsort(np.tile(series, len(models)), kind="stable")
        return cls(series[rows % len(series)], rows, list(models), len(series))

    def join(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """One column from an array for each model, or from one array for them all."""
        if len(arrays) == 1:
            is_repeated = len(self.names or ()) > 1
            return np.ravel(arrays[0])[self.rows % self.item_count if is_repeated else self.rows]  # type: ignore[operator]
        return np.concatenate([np.ravel(array) for array in arrays])[self.rows]

    def join_by_name(self, results: Sequence[Arrays]) -> Arrays:
        """A column for each name. It is NaN for a model that lacks the name."""
        names = dict.fromkeys(name for result in results for name in result)
        missing = np.full(self.item_count, np.nan)
        return {
            name: self.join([result.get(name, missing) for result in results]) for name in names
        }

    def filter(self, is_kept: np.ndarray) -> "Layout":
        rows = self.rows[is_kept] if isinstance(self.rows, np.ndarray) else np.flatnonzero(is_kept)
        return self._replace(series=self.series[is_kept], rows=rows)

    def write(self, data: Dataset, columns: list[tuple[str, Any]]) -> Any:
        """A table with the id, the name of any model, and `columns`."""
        if self.names is not None:
            codes = np.asarray(self.rows) // self.item_count
            columns = [
                ("model", data.build_text_column(self.names, codes)),
                *columns,
            ]
        return data.write(self.series, columns)


def check_levels(level: Level) -> tuple[float, ...]:
    """Percentages, without repeats."""
    levels = np.ravel(() if level is None else level)
    if levels.dtype.kind not in "iuf" or not np.all((levels >= 1) & (levels < 100)):
        raise ValueError(f"level must hold percentages, from 1 to under 100, got {level!r}.")
    return tuple(dict.fromkeys(levels.tolist()))


def list_forecast_names(levels: tuple[float, ...]) -> list[str]:
    """The names of the columns that hold a forecast."""
    return ["forecast", *(f"{end}-{level:.10g}" for level in levels for end in ("lo", "hi"))]


def warn_models(
    data: Dataset, statuses: list[Integers], selected: Integers | None, caller: str
) -> None:
    """Warn once about the worst status of each series, or that of its selected model."""
    table = np.stack(statuses)
    table = table if selected is None else np.take_along_axis(table, selected[None], 0)
    data.warn_statuses(reduce_statuses(table, 0), caller)


def write_predictions(
    data: Dataset,
    predictions: Predictions | dict[str, Predictions],
    times: list[tuple[str, np.ndarray]],
    names: list[str],
    caller: str,
    selected: Integers | None = None,
) -> Any:
    """Warn about failures, and write a table. Each of `times` has shape `(series, steps)`."""
    results = list_models(predictions)
    warn_models(data, [result.series_status for result in results], selected, caller)
    series = np.arange(len(data.panel.ids)).repeat(results[0].status[0].size)
    layout = Layout.from_series(series, predictions, selected)
    numbers = map(layout.join, zip(*(result.columns for result in results), strict=True))
    columns = [
        *((name, data.build_time_column(layout.join([values]))) for name, values in times),
        *zip(names, numbers, strict=True),
        ("status", data.build_status_column(layout.join([result.status for result in results]))),
    ]
    return layout.write(data, columns)


def write_history(
    data: Dataset, results: Any, models: Any, selected: Integers | None, min_score: float = 0
) -> Any:
    """A row for each cell and model: the time, the target, and the `Arrays` in `results`."""
    series, times = data.panel.list_cells()
    layout = Layout.from_series(series, models, selected)
    if min_score:
        layout = layout.filter(np.abs(layout.join([part["score"] for part in results])) > min_score)
    columns = [
        (data.columns.time, data.build_time_column(layout.join([times]))),
        (data.columns.target, layout.join([data.panel.values[0]]).copy()),
        *layout.join_by_name(results).items(),
    ]
    return layout.write(data, columns)


@hold_pandas_lock
def write_rows(data: Dataset) -> Any:
    """The cells of a dataset that have any value, with the levels of its categories as text."""
    series, times = data.panel.list_cells()
    is_kept, levels = ~np.isnan(data.panel.values).all(0), dict(data.columns.levels or ())
    columns: list[tuple[str, Any]] = [(data.columns.time, data.build_time_column(times[is_kept]))]
    for name, values in zip(data.columns.numbers, data.panel.values[:, is_kept], strict=True):
        if name in levels:
            codes = np.where(np.isnan(values) | (values == 0) * (levels[name][0] == ""), -1, values)
            values = data.build_text_column(levels[name], codes)
        columns.append((name, values))
    return data.write(series[is_kept], columns)


def write_fits(
    data: Dataset, fits: Fit | dict[str, Fit], selected: Integers | None, standard_errors: bool
) -> Any:
    """A row for each fit of each series. A parameter or a score that a fit lacks is NaN."""
    shape, results, regressors = data.panel.ids.shape, list_models(fits), data.columns.regressors
    layout = Layout.from_series(np.arange(shape[0]), fits, selected)
    labels = [np.broadcast_to(np.array(fit.model.label, object), shape) for fit in results]
    codes, distinct_labels = pd.factorize(layout.join(labels))
    values = []
    for fit in results:
        errors = estimate_standard_errors(data.panel, fit, regressors) if standard_errors else {}
        row = {name: getattr(fit, name) for name in _SCORES if getattr(fit, name) is not None}
        for name, estimates in expand_parameters(fit.get_parameters(), shape, regressors).items():
            row |= {name: estimates} | ({f"{name}_se": errors[name]} if name in errors else {})
        values.append(row)
    columns = [
        ("label" if layout.names else "model", data.build_text_column(distinct_labels, codes)),
        ("status", data.build_status_column(layout.join([fit.status for fit in results]))),
        *sorted(layout.join_by_name(values).items(), key=lambda item: item[0] not in _SCORES),
    ]
    return layout.write(data, columns)
