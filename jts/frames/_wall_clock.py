"""Seasons of zoned hours and minutes, which follow the wall clock while rows follow elapsed time.

Each cell's UTC offset, in steps, is appended as a last regressor, so that a backtest cuts it into
windows with the rest. The functions here remove it, and shift the cells by it.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jts._core.forecast import Forecast
from jts._core.status import suppress_warnings
from jts._predict import forecast
from jts.frames._grid import Grid, Integers
from jts.frames._lock import hold_pandas_lock
from jts.frames._method import Method
from jts.frames._panel import Panel
from jts.frames._rows import Rows


def is_season_affected(grid: Grid, period: float) -> bool:
    """Whether a clock change would move a season of `period` steps by whole steps."""
    if grid.zone is None or grid.wall or grid.unit not in ("microsecond", "nanosecond"):
        return False
    return grid.step <= grid.hour < period * grid.step


def find_season_length(panel: Panel, method: Method) -> float:
    """The season of the method's models, from a fit of one series, if a clock change may matter."""
    if not is_season_affected(panel.grid, np.inf):
        return 1
    _, y, regressors = next(panel.iterate_blocks())
    regressors = {name: x[:1] for name, x in regressors.items()}
    with suppress_warnings():
        return method.fit(y[:1], default_period=panel.grid.period, **regressors).model.season_length


def check_clock_change(rows: Rows, grid: Grid, period: float) -> None:
    """Refuse text whose UTC offsets change, where a season would have to follow them."""
    if rows.has_clock_change and is_season_affected(grid, period):
        raise ValueError(
            f"The UTC offsets in {rows.columns.time} change, but they name no time zone for the "
            "season to follow. Before fitting, convert the column with pd.to_datetime(column, "
            "utc=True), and for local seasons then with .dt.tz_convert(zone)."
        )


@hold_pandas_lock
def append_offsets(
    panel: Panel,
    indices: Integers,
    y: np.ndarray,
    regressors: dict,
    period: float,
    horizon: int = 0,
) -> dict[str, np.ndarray] | None:
    """A block's regressors with the offsets, or None if no clock change affects its season."""
    if not is_season_affected(panel.grid, period):
        return None
    width, step = y.shape[1], panel.grid.step
    times = panel.get_times(np.arange(1 - width, horizon + 1), indices)
    offsets = panel.grid.to_index(times.ravel()).tz_localize(None).asi8.reshape(times.shape) - times
    steps, remainder = np.divmod(offsets - offsets[:, width - 1 : width], step)
    steps = np.where(remainder == 0, steps, 0.0)[..., None]
    if not steps.any():
        return None
    parts = {"x": steps[:, :width]} | ({"x_future": steps[:, width:]} if horizon else {})
    return {
        name: np.concatenate([regressors[name], part], -1) if regressors else part
        for name, part in parts.items()
    }


def fit_on_wall_clock(
    fit: Callable[..., Any], y: np.ndarray, *, x: np.ndarray, **options: Any
) -> Any:
    """`fit`, with a skipped hour missing and the later of two repeated hours."""
    positions = np.arange(y.shape[1]) + x[..., -1]
    y, x = _move_cells(y, x[..., :-1], positions, np.nanmax(positions, 1))
    return fit(y, x=x, **options) if x.shape[-1] else fit(y, **options)


def apply_on_wall_clock(
    function: Callable[..., dict[str, np.ndarray]], y: np.ndarray, *, x: np.ndarray
) -> dict[str, np.ndarray]:
    """`function`'s arrays over time, with each elapsed step given the entry of its local time."""
    positions = np.arange(y.shape[1]) + x[..., -1]
    lags = (positions.max(1, keepdims=True) - positions).astype(int)
    arrays = fit_on_wall_clock(function, y, x=x)
    return {name: np.take_along_axis(np.asarray(a), -1 - lags, 1) for name, a in arrays.items()}


def forecast_on_wall_clock(
    model: Any,
    y: np.ndarray,
    horizon: int,
    *,
    x: np.ndarray,
    x_future: np.ndarray,
) -> Forecast:
    """For each elapsed step, the forecast of the time that the wall clock shows then."""
    positions = np.arange(y.shape[1]) + x[..., -1]
    ends = np.nanmax(positions, 1)
    steps = (y.shape[1] + np.arange(horizon) + x_future[..., -1] - ends[:, None]).astype(int)
    is_repeat = steps <= np.maximum.accumulate(np.pad(steps, [(0, 0), (1, 0)]), 1)[:, :-1]

    def forecast_steps(is_selected: np.ndarray) -> Forecast:
        # A time that the history already has is forecast from the times before it.
        lags = 1 - np.min(steps, 1, where=is_selected, initial=1)
        past, past_x = _move_cells(y, x[..., :-1], positions, ends - lags)
        columns = np.where(is_selected, steps + lags[:, None] - 1, 0)
        future = np.zeros((len(y), int(columns.max()) + 1, past_x.shape[-1]))
        future[is_selected.nonzero()[0], columns[is_selected]] = x_future[is_selected, :-1]
        regressors = {"x": past_x, "x_future": future} if past_x.shape[-1] else {}
        result = forecast(model, past, future.shape[1], **regressors)
        return result[np.arange(len(y))[:, None], columns]

    result = forecast_steps(~is_repeat)
    if not is_repeat.any():
        return result
    # A repeated hour has regressors of its own, so it needs a second pass.
    both = jax.tree.map(lambda *leaves: np.stack(leaves), result, forecast_steps(is_repeat))
    return both[is_repeat.astype(int), *np.indices(is_repeat.shape)]


def _move_cells(
    y: np.ndarray, x: np.ndarray, positions: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move the observed cells to their positions, with each row's entry of `ends` last."""
    lags = ends[:, None] - positions
    is_kept = (lags >= 0) & ~np.isnan(y) & ~np.isnan(x).any(-1)
    width = max(int(np.nanmax(lags)) + 1, y.shape[1])
    cells = is_kept.nonzero()[0], width - 1 - lags[is_kept].astype(int)
    new_y, new_x = np.full((len(y), width), np.nan), np.full((len(y), width, x.shape[-1]), np.nan)
    new_y[cells], new_x[cells] = y[is_kept], x[is_kept]
    return new_y, new_x
