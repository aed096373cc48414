"""The models of a table's series, with the history that they forecast from."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import numpy as np

from jts._core.arrays import check_number
from jts._core.limits import check_horizon
from jts._core.results import Fit
from jts._core.status import Status, combine_statuses
from jts.frames._anomalies import score_history
from jts.frames._dataset import Dataset
from jts.frames._expansion import Expanded, Future, expand_dataset
from jts.frames._future import write_future
from jts.frames._history import decompose_history, predict_history
from jts.frames._ids import find_id
from jts.frames._method import list_models, map_models
from jts.frames._output import (
    Level,
    check_levels,
    list_forecast_names,
    warn_models,
    write_fits,
    write_history,
    write_predictions,
    write_rows,
)
from jts.frames._reconciled import forecast_totals
from jts.frames._results import forecast_panel
from jts.frames._totals import build_hierarchy
from jts.frames._update import update_fields


class FrameFit(eqx.Module):
    """A fitted model for each series of a table. `fitted[id]` is one series' ordinary `jts.Fit`.

    Attributes:
        fit: The fits of all the series, in the order of `ids`. A dict for a dict of models.
        data: The history, and the names and types of its columns.
        recipe: The fitting functions and their options, unless they hold code of your own.
        selected: After `select_models`, the index in `fit` of each series' model.
        is_outlier: For each step of the history, whether `update` flagged it.
    """

    fit: Fit | dict[str, Fit]
    data: Dataset
    recipe: dict[str, Any] | None = None
    selected: np.ndarray | None = None
    is_outlier: np.ndarray | None = None

    @property
    def ids(self) -> np.ndarray:
        """The ids, sorted, after those of any totals. A table without ids is the one series 0."""
        columns, ids = self.data.columns, self.data.panel.ids
        return build_hierarchy(columns, ids).ids if columns.totals else ids

    @property
    def freq(self) -> str:
        """The step between rows, in words, such as "1 month" or "15 minutes"."""
        return str(self.data.panel.grid)

    def forecast(
        self, horizon: int, *, future: Any = None, level: Level = (80, 95), as_of: Any = None
    ) -> Any:
        """The steps after each series' last row, or after `as_of`, as in `jts.frames.forecast`."""
        horizon, levels = check_horizon(horizon), check_levels(level)
        table, fits = expand_dataset(self.data.move_end(as_of)), self._get_flagged_fits()
        return write_forecasts(
            table, fits, table.read_future(horizon, future), levels, self.selected
        )

    def build_future(self, horizon: int, *, as_of: Any = None) -> Any:
        """The id and the time of each row that `forecast` needs in `future`."""
        return write_future(self.data.move_end(as_of), check_horizon(horizon))

    def update(self, df: Any, **options: Any) -> "FrameFit":
        """The same models with more history. Only series that have no model yet are fitted.

        A new value far outside its series' earlier errors is kept. The series then has the status
        `OUTLIER`, until a later update corrects the value or the table is fitted again.

        Args:
            df: New rows for old or new series, alone or with the old rows. A row replaces an
                earlier one with the same id and time.
            options: `model=` and its options, for new series. They are needed only if the fit was
                made by a function of your own, or had one among its options.

        Raises:
            ValueError: If a new value is outside the domain of its series' Box-Cox transform.
        """
        fields, statuses, data = update_fields(self, df, options)
        warn_models(data, statuses, fields["selected"], "FrameFit.update")
        return dataclasses.replace(self, **fields)

    def table(self, *, standard_errors: bool = False) -> Any:
        """A row for each series and model: its label, status, scores and parameters.

        With `standard_errors`, each parameter that has one is followed by a column `<name>_se`.
        """
        data = expand_dataset(self.data).data
        return write_fits(data, self._get_flagged_fits(), self.selected, standard_errors)

    def get_history(self) -> Any:
        """The stored rows: the id, the time, the target and the regressors. Totals come first."""
        if not self.data.columns.totals:
            return write_rows(self.data)
        return write_rows(expand_dataset(self.data).data)

    def predict_in_sample(self, *, level: Level = (80, 95)) -> Any:
        """Each step's `fitted` value from the steps before it, its intervals and its `residual`."""
        data, levels = expand_dataset(self.data).data, check_levels(level)
        names = ["fitted", *list_forecast_names(levels)[1:]]
        results = [predict_history(data.panel, fit, names, levels) for fit in list_models(self.fit)]
        for result in results:
            result["residual"] = data.panel.values[0] - result["fitted"]
        return write_history(data, results, self.fit, self.selected)

    def decompose(self) -> Any:
        """Each step's components: the model's own, or else the trend and season of STL."""
        data = expand_dataset(self.data).data
        results = [decompose_history(data.panel, fit) for fit in list_models(self.fit)]
        return write_history(data, results, self.fit, self.selected)

    def detect_anomalies(self, *, threshold: float = 4.0) -> Any:
        """The rows whose `score` exceeds `threshold` in size, with their `fitted` values.

        The score is the one-step error in robust standard deviations of its series. Flagged steps
        count as missing in later predictions, so that they neither conceal nor cause other errors.
        """
        data = expand_dataset(self.data).data
        threshold = check_number(threshold, "threshold", ends="()")
        results = [score_history(data.panel, fit, threshold) for fit in list_models(self.fit)]
        return write_history(data, results, self.fit, self.selected, threshold)

    def _get_flagged_fits(self) -> Any:
        """The fits, with the status `OUTLIER` for the series that `update` flagged."""
        if self.is_outlier is None:
            return self.fit
        status = Status.OUTLIER * expand_dataset(self.data).data.panel.find_any(self.is_outlier)

        def flag(fit: Fit) -> Fit:
            return eqx.tree_at(lambda fit: fit.status, fit, combine_statuses(fit.status, status))

        return map_models(flag, self.fit)

    def __getitem__(self, id: Any) -> Fit | dict[str, Fit]:
        index = find_id(self.ids, id)
        if self.selected is not None:
            return list_models(self.fit)[self.selected[index]][index]
        return map_models(lambda fit: fit[index], self.fit)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"FrameFit({len(self.ids)} series, at steps of {self.freq})"


def write_forecasts(
    table: Expanded,
    fits: Any,
    future: Future,
    levels: tuple[float, ...],
    selected: np.ndarray | None = None,
) -> Any:
    """Each series' forecasts at the times of `future`, which follow its last row, as a table."""
    data, names = table.data, list_forecast_names(levels)
    options: Any = {"horizon": future.times.shape[1], "x_future": future.x, "levels": levels}
    if table.hierarchy is None:
        predictions = map_models(functools.partial(forecast_panel, data.panel, **options), fits)
    elif selected is None:
        predictions = map_models(lambda fit: forecast_totals(table, [fit], **options), fits)
    else:
        joint = forecast_totals(table, list_models(fits), selected, **options)
        predictions = dict.fromkeys(fits, joint)
    times = [(data.columns.time, future.times)]
    return write_predictions(data, predictions, times, names, "jts.frames.forecast", selected)
