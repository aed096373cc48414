"""Totals over id columns: their ids, their summing matrix and their histories."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jts.frames._columns import Columns
from jts.frames._grid import Integers
from jts.frames._ids import join_ids, split_ids
from jts.frames._panel import Panel

# In a total, a missing value counts as the mean of this many earlier values of its series.
_IMPUTATION_WINDOW = 4


class Hierarchy(NamedTuple):
    """The totals of a table.

    Attributes:
        ids: Those of the totals, and then those of the table's series.
        groups: For each kind of total, the index in `ids` of the one that holds each series.
    """

    ids: np.ndarray
    groups: list[Integers]

    def build_summing_matrix(self) -> sparse.csr_array:
        count, series = len(self.ids), np.arange(len(self.groups[0]))
        rows = np.concatenate([*self.groups, series + count - len(series)])
        columns = np.tile(series, len(self.groups) + 1)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (count, len(series)))

    def prepend_means(self, values: np.ndarray) -> np.ndarray:
        """`values` for each series, after the mean of the finite ones in each total."""
        matrix, flat = self.build_summing_matrix(), values.reshape(len(values), -1)
        is_finite = np.isfinite(flat)
        with np.errstate(invalid="ignore"):
            means = matrix @ np.where(is_finite, flat, 0) / (matrix @ is_finite)
        return means.reshape(-1, *values.shape[1:])


def check_totals(totals: Any, ids: list[str]) -> tuple[tuple[str, ...], ...]:
    """Return each kind of total as the id columns that it keeps, in their order."""
    totals = () if totals is None else totals
    is_nested = isinstance(totals, list | tuple) and all(
        isinstance(kept, list | tuple) for kept in totals
    )
    if not is_nested or not all(set(kept) < set(ids) for kept in totals):
        raise ValueError(
            f"totals must be a list of lists, each with some but not all of the id columns {ids}, "
            f"as in {[ids[:1], []][len(ids) < 2 :]}, got {totals!r}."
        )
    return tuple(dict.fromkeys(tuple(name for name in ids if name in kept) for kept in totals))


def build_hierarchy(columns: Columns, ids: np.ndarray) -> Hierarchy:
    """The totals that `columns` asks for. A total's id is `None` where it sums."""
    parts, groups = split_ids(ids, len(columns.ids)), []
    all_ids: list[np.ndarray] = []
    for kept in columns.totals:
        group, total_ids = join_ids(
            [
                (codes if name in kept else np.full_like(codes, -1), values)
                for name, (codes, values) in zip(columns.ids, parts, strict=True)
            ]
        )
        groups.append(group + sum(map(len, all_ids)))
        all_ids.append(total_ids.to_numpy())
    return Hierarchy(np.concatenate([*all_ids, ids.astype(object)]), groups)


def prepend_totals(panel: Panel, hierarchy: Hierarchy) -> Panel:
    """A panel whose series end together, after their totals. Regressors are averaged."""
    count = len(hierarchy.ids) - len(panel.ids)
    lengths = np.zeros(count, int)
    for group in hierarchy.groups:
        np.maximum.at(lengths, group, panel.lengths)
    lags = panel.lengths.cumsum().repeat(panel.lengths) - np.arange(panel.values.shape[1])
    is_finite = np.isfinite(panel.values)
    terms = np.where(is_finite, panel.values, 0)
    terms[0] = _impute_target(panel)
    sums, counts = np.zeros((2, len(terms), lengths.sum()))
    for group in hierarchy.groups:
        cells = lengths.cumsum()[group].repeat(panel.lengths) - lags
        sums += [np.bincount(cells, column, lengths.sum()) for column in terms]
        counts += [np.bincount(cells, column, lengths.sum()) for column in is_finite]
    counts[0] = counts[0] > 0
    with np.errstate(all="ignore"):
        values = np.where(counts > 0, sums / counts, np.nan)
    return dataclasses.replace(
        panel,
        ids=hierarchy.ids,
        values=np.hstack([values, panel.values]),
        lengths=np.append(lengths, panel.lengths),
        last=np.full(len(hierarchy.ids), panel.last[0]),
        phase=np.full(len(hierarchy.ids), panel.phase[0]),
    )


def sum_actual_values(panel: Panel, hierarchy: Hierarchy, width: int) -> np.ndarray:
    """The last steps of every total and series. A total is NaN where a started series is."""
    y = panel.take_last(width)[0]
    has_started = np.arange(width) >= width - panel.lengths[:, None]
    totals = hierarchy.build_summing_matrix()[: -len(y)] @ np.where(has_started, y, 0)
    return np.vstack([totals, y])


def _impute_target(panel: Panel) -> np.ndarray:
    """Fill each gap from earlier values alone, so that a backtest sees nothing later."""
    y, is_observed = panel.values[0], np.isfinite(panel.values[0])
    missing = np.flatnonzero(~is_observed)
    if not len(missing) or not is_observed.any():
        return np.where(is_observed, y, 0)
    observed, series = np.flatnonzero(is_observed), panel.list_series()
    total, count, latest = np.zeros(()), np.zeros(()), is_observed.cumsum()[missing] - 1
    for lag in range(_IMPUTATION_WINDOW):
        cells = observed[np.maximum(latest - lag, 0)]
        is_own = (latest >= lag) & (series[cells] == series[missing])
        total, count = total + np.where(is_own, y[cells], 0), count + is_own
    result = y.copy()
    result[missing] = total / np.maximum(count, 1)
    return result
