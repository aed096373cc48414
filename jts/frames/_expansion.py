"""What the models see of a table: its encoded regressors, and its totals as more series."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jts.frames._dataset import Dataset
from jts.frames._future import check_future, list_future_times, match_future
from jts.frames._interventions import encode_interventions
from jts.frames._lock import hold_pandas_lock
from jts.frames._regressors import encode_regressors
from jts.frames._totals import Hierarchy, build_hierarchy, prepend_totals


class Future(NamedTuple):
    """The times to forecast for each series, and any regressors at those times."""

    times: np.ndarray
    x: np.ndarray | None


class Expanded(NamedTuple):
    """A dataset with numeric regressors only, whose first series are the totals of `source`."""

    data: Dataset
    source: Dataset
    hierarchy: Hierarchy | None

    @hold_pandas_lock
    def read_future(self, horizon: int, future: Any) -> Future:
        source = self.source
        check_future(source.columns.regressors, future)
        times, x = list_future_times(source, horizon), None
        values = [] if future is None else match_future(source, future, times)
        if encoded := _encode_columns(source, values, lambda: times):
            x = np.stack(list(encoded.values()), -1)
        if self.hierarchy is None:
            return Future(times, x)
        times = np.broadcast_to(times[0], (len(self.hierarchy.ids), horizon))
        return Future(times, None if x is None else self.hierarchy.prepend_means(x))


@hold_pandas_lock
def expand_dataset(source: Dataset) -> Expanded:
    """Apply the `levels`, `calendar`, `holidays` and `totals` of a dataset's columns."""
    columns, panel, hierarchy = source.columns, source.panel, None
    if columns.levels or columns.calendar or columns.holidays:
        y, *x = panel.values
        encoded = _encode_columns(source, x, lambda: source.panel.list_cells()[1])
        panel = dataclasses.replace(panel, values=np.stack([y, *encoded.values()]))
        columns = dataclasses.replace(columns, regressors=tuple(encoded))
    if columns.totals:
        hierarchy = build_hierarchy(columns, panel.ids)
        panel = prepend_totals(panel, hierarchy)
    return Expanded(dataclasses.replace(source, columns=columns, panel=panel), source, hierarchy)


def _encode_columns(source: Dataset, values: Any, get_times: Any) -> dict[str, np.ndarray]:
    regressors = encode_regressors(source.columns, source.panel.grid, values, get_times)
    return regressors | encode_interventions(source, get_times)
