"""Adding rows to a fit: checking them, fitting new series, and flagging outliers."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jts._core import boxcox
from jts._core.results import Fit
from jts._core.status import Status, combine_statuses
from jts.frames._anomalies import find_outliers
from jts.frames._dataset import Dataset
from jts.frames._expansion import expand_dataset
from jts.frames._grid import Integers
from jts.frames._ids import match_ids
from jts.frames._method import Method, build_methods, list_models
from jts.frames._recipe import rebuild_methods
from jts.frames._refit import extend_fit
from jts.frames._rows import Rows
from jts.frames._wall_clock import check_clock_change


class Update(NamedTuple):
    """The new fields of a `FrameFit`, and for each model the statuses of the series of `data`."""

    fields: dict[str, Any]
    statuses: list[Integers]
    data: Dataset


def update_fields(fitted: Any, df: Any, options: dict[str, Any]) -> Update:
    """The fields of a `FrameFit` with the rows of `df`. The statuses are what is newly wrong."""
    fits, old = list_models(fitted.fit), expand_dataset(fitted.data).data.panel
    total_count = len(old.ids) - len(fitted.data.panel.ids)

    def check_rows(rows: Rows, indices: Integers) -> None:
        for fit in fits:
            check_clock_change(rows, old.grid, fit.model.season_length)
            _check_box_cox_domain(fit, rows, np.where(indices < 0, -1, indices + total_count))

    @functools.cache
    def list_methods() -> list[Method]:
        methods = (
            build_methods(**{"model": None} | options)
            if options
            else rebuild_methods(fitted.recipe)
        )
        names = [list(m) if isinstance(m, dict) else None for m in (methods, fitted.fit)]
        if names[0] != names[1]:
            raise ValueError(f"model must have the names of the fit, {names[1]}, got {names[0]}.")
        return list_models(methods)

    source = fitted.data.append_rows(df, check_rows)
    data = expand_dataset(source).data
    panel, indices = data.panel, match_ids(old.ids, data.panel.ids)
    cells = old.find_cells(indices.repeat(panel.lengths), panel.list_positions())
    is_new = ~np.isnan(panel.values[0]) & ((cells < 0) | (old.values[0, cells] != panel.values[0]))
    if fitted.is_outlier is not None:
        is_new |= (cells >= 0) & fitted.is_outlier[cells]

    new_fits, statuses, is_outlier = [], [], np.zeros_like(is_new)
    can_retry = panel.find_any(is_new) & bool(options or fitted.recipe)
    for i, fit in enumerate(fits):
        # A series that was too short has no model either, and may have enough rows by now.
        is_kept = (indices >= 0) & ~(can_retry & (fit.status[indices] == Status.TOO_SHORT))
        get_method = functools.partial(lambda i: list_methods()[i], i)
        new_fits.append(extend_fit(panel, get_method, fit, np.where(is_kept, indices, -1)))
        statuses.append(np.where(is_kept, Status.OK, new_fits[-1].status))
        if fitted.selected is not None:
            is_kept &= fitted.selected[indices] == i
        is_outlier |= find_outliers(panel, new_fits[-1], is_new & is_kept.repeat(panel.lengths))
    fields = {
        "fit": dict(zip(fitted.fit, new_fits, strict=True))
        if isinstance(fitted.fit, dict)
        else new_fits[0],
        "data": source,
        "selected": None if fitted.selected is None else fitted.selected[indices] * (indices >= 0),
        "is_outlier": is_outlier if is_outlier.any() else None,
    }
    flags = Status.OUTLIER * panel.find_any(is_outlier)
    return Update(fields, [combine_statuses(status, flags) for status in statuses], data)


def _check_box_cox_domain(fit: Fit, rows: Rows, indices: Integers) -> None:
    """One value outside it would stay in the history, and make every later forecast NaN."""
    if (powers := getattr(fit.model, "box_cox", None)) is None:
        return
    series, y = indices[rows.series], rows.values[0]
    power = np.broadcast_to(powers, fit.status.shape)[series]
    with np.errstate(all="ignore"):
        is_outside = (series >= 0) & (y <= 0) & np.isinf(boxcox.transform(y, power))
    if (is_outside := is_outside & (fit.status[series] != Status.INVALID)).any():
        row = int(is_outside.argmax())
        rows.raise_error(
            row,
            f"where {rows.columns.target} is {y[row]:g}, which is outside the domain of the "
            f"model's box_cox={power[row]:g}. Correct it, leave it empty, or fit again without "
            "box_cox.",
        )
