"""From a table of forecasts to sums of losses, which add across partitions, and then to scores."""

import dataclasses
import re
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import special

from jts.frames._backends import factorize
from jts.frames._dataset import Dataset
from jts.frames._expansion import expand_dataset
from jts.frames._grid import Integers
from jts.frames._ids import factorize_codes, factorize_ids, factorize_values, match_ids, split_ids
from jts.frames._lock import hold_pandas_lock
from jts.frames._losses import compute_losses, list_probabilities
from jts.frames._naive import compute_naive_errors, forecast_naive
from jts.frames._rows import convert_to_floats, format_series_name
from jts.frames._tables import open_table

_ARGUMENT = "forecasts"


class Scoring(NamedTuple):
    """The options of `evaluate`. `keys` are the columns that identify a row of its result."""

    keys: list[str]
    period: int | None
    baseline: bool


class _Forecasts(NamedTuple):
    """One entry for each row of a table. `columns` is the mean and the ends of the intervals."""

    series: Integers
    model: Integers
    cutoffs: Integers
    steps: Integers
    actual: np.ndarray
    columns: np.ndarray


@hold_pandas_lock
def sum_losses(source: Dataset, table: Any, scoring: Scoring) -> pd.DataFrame:
    """A row for each value of the keys, with the counts and the sums that its scores need."""
    data = expand_dataset(source).data
    frame, _ = open_table(table, data.columns, _ARGUMENT)
    levels = [m[1] for name in frame.columns if (m := re.fullmatch(r"lo-([\d.]+)", str(name)))]
    rows, names = _read_forecasts(data, frame, levels)
    period, percentages = scoring.period or data.panel.grid.period, tuple(map(float, levels))
    parts, baseline = [rows], "seasonal_naive" if period > 1 else "naive"
    if scoring.baseline and baseline not in names:
        parts.append(_build_baseline(data, rows, period, percentages, len(names)))
        names.append(baseline)
    return pd.concat(_sum_rows(data, part, names, percentages, scoring, period) for part in parts)


def _read_forecasts(
    data: Dataset, frame: nw.DataFrame, levels: list[str]
) -> tuple[_Forecasts, list[str]]:
    columns, panel = data.columns, data.panel
    numbers = ["forecast", *(f"{end}-{level}" for level in levels for end in ("lo", "hi"))]
    if absent := [name for name in (*columns.keys, *numbers) if name not in frame.columns]:
        raise ValueError(
            f"forecasts has no column {absent[0]!r}. Pass a result of "
            "jts.frames.backtest first and df second, with the same id_col and time_col."
        )

    def read_positions(name: str) -> Integers:
        codes, values = factorize(frame.get_column(name))
        if not len(codes) or codes.min() < 0:
            raise ValueError(f"{_ARGUMENT} needs rows, each with a {name}.")
        return panel.grid.locate(data.read_times(values, name))[0][codes]

    def read_numbers(name: str) -> np.ndarray:
        return convert_to_floats(frame.get_column(name), lambda row: f"In row {row} (from 0)")

    positions, series = read_positions(columns.time), np.zeros(len(frame), int)
    if columns.ids:
        codes, ids = factorize_ids(frame, columns.ids, keep_nulls=True)
        if (indices := match_ids(panel.ids, ids.to_numpy())).min() < 0:
            raise ValueError(
                f"df has no {format_series_name(columns, ids, int(indices.argmin()))}, which "
                f"{_ARGUMENT} has. For totals, pass the same totals= as for the forecasts."
            )
        series = indices[codes]
    model, names = np.zeros_like(series), ["forecast"]
    if "model" in frame.columns and "model" not in columns.ids:
        model, values = factorize(frame.get_column("model"))
        names = values.tolist()
    if "cutoff" in frame.columns:
        cutoffs = read_positions("cutoff")
    else:
        first = np.full(len(panel.ids), positions.max())
        np.minimum.at(first, series, positions)
        cutoffs = first[series] - 1
    if (positions <= cutoffs).any():
        raise ValueError(f"In {_ARGUMENT}, each {columns.time} must be after its cutoff.")
    if columns.target in frame.columns:
        actual = read_numbers(columns.target)
    else:
        cells = panel.find_cells(series, positions)
        actual = np.where(cells < 0, np.nan, panel.values[0, cells])
    values = np.stack([read_numbers(name) for name in numbers])
    return _Forecasts(series, model, cutoffs, positions - cutoffs, actual, values), names


def _build_baseline(
    data: Dataset, rows: _Forecasts, period: int, levels: tuple[float, ...], model: int
) -> _Forecasts:
    first = factorize_codes(rows.series, rows.cutoffs, rows.steps)[1]
    series, cutoffs, steps = rows.series[first], rows.cutoffs[first], rows.steps[first]
    mean, seasons = forecast_naive(data.panel, series, cutoffs, steps, period)
    std = np.sqrt(seasons * compute_naive_errors(data.panel, series, cutoffs, period).squared)
    scores = special.ndtri(list_probabilities(levels))
    columns = np.vstack([mean, mean + scores[:, None] * std])
    return _Forecasts(
        series, np.full(len(first), model), cutoffs, steps, rows.actual[first], columns
    )


@np.errstate(all="ignore")
def _sum_rows(
    data: Dataset,
    rows: _Forecasts,
    names: list[str],
    levels: tuple[float, ...],
    scoring: Scoring,
    period: int,
) -> pd.DataFrame:
    """Sum within each series first, because MASE and RMSSE are means over series."""
    time_keys = {"cutoff": rows.cutoffs, "step": rows.steps}
    time_keys = {name: key for name, key in time_keys.items() if name in scoring.keys}
    groups, first = factorize_codes(rows.series, rows.model, *time_keys.values())
    is_known = np.isfinite(rows.actual)
    is_scored = is_known & np.isfinite(rows.columns).all(0)

    def add(values: Any, mask: np.ndarray = is_scored) -> np.ndarray:
        return np.bincount(groups, values if mask.all() else np.where(mask, values, 0))

    losses = compute_losses(rows.actual, list(rows.columns), levels)
    naive = compute_naive_errors(data.panel, rows.series, rows.cutoffs, period)
    is_scaled = is_scored & naive.is_usable
    scaled_count = np.maximum(np.bincount(groups, is_scaled), 1)
    sums = {
        "count": np.bincount(groups, is_scored),
        "failed": np.bincount(groups, is_known & ~is_scored),
        "series_count": np.bincount(groups, is_scaled) > 0,
        "magnitude": add(np.abs(rows.actual)),
        "mase": add(losses["mae"] / naive.absolute, is_scaled) / scaled_count,
        "rmsse": np.sqrt(add(losses["rmse"] / naive.squared, is_scaled) / scaled_count),
    } | {name: add(values) for name, values in losses.items()}

    series, panel, ids = rows.series[first], data.panel, data.columns.ids
    keys: dict[str, Any] = {
        "model": np.array(names, object)[rows.model[first]],
        "step": rows.steps[first],
    }
    if "cutoff" in scoring.keys:
        keys["cutoff"] = panel.grid.get_times(rows.cutoffs[first], panel.phase[series])
    if set(scoring.keys) & {*ids, "aggregation"}:
        parts = dict(zip(ids, split_ids(panel.ids, len(ids)), strict=True))
        for name, (codes, values) in parts.items():
            keys[name] = pd.Series(
                np.fromiter([*values.tolist(), None], object)[codes[series]], dtype=object
            )
        patterns, examples = factorize_codes(*(np.minimum(codes, 0) for codes, _ in parts.values()))
        labels = [", ".join(n for n in ids if parts[n][0][i] >= 0) or "total" for i in examples]
        keys["aggregation"] = np.array(labels, object)[patterns[series]]
    table = pd.DataFrame({name: keys[name] for name in scoring.keys} | sums)
    return table.groupby(scoring.keys, dropna=False, sort=False, as_index=False).sum()


@hold_pandas_lock
def write_scores(data: Dataset, sums: pd.DataFrame, scoring: Scoring) -> Any:
    """The scores as a table of the library of `data`, sorted by its keys."""
    parts = {name: factorize_values(sums[name].to_numpy(object)) for name in scoring.keys}
    groups, first = factorize_codes(*(codes for codes, _ in parts.values()))
    totals = {name: np.bincount(groups, sums[name]) for name in sums if name not in parts}
    count, failed, series_count, magnitude = (
        totals.pop(name) for name in ("count", "failed", "series_count", "magnitude")
    )
    with np.errstate(all="ignore"):
        scores = {name: total / count for name, total in totals.items()}
        scores |= {name: totals[name] / series_count for name in ("mase", "rmsse")}
        scores |= {"rmse": np.sqrt(scores["rmse"])}
        wape = np.where(magnitude > 0, totals["mae"] / magnitude, np.nan)
    columns: dict[str, Any] = {}
    for name, (codes, values) in parts.items():
        if name in data.columns.ids:
            columns[name] = data.build_id_column(name, values, codes[first])
        elif name == "cutoff":
            columns[name] = data.build_time_column(values[codes[first]])
        else:
            columns[name] = data.build_text_column(values, codes[first])
    columns |= {name: scores.pop(name) for name in ("mae", "rmse", "mase", "rmsse")}
    columns |= {"wape": wape} | scores | {"count": count.astype(int), "failed": failed.astype(int)}
    return dataclasses.replace(data.style, index=()).build_frame(columns)
