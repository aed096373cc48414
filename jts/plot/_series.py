"""Estimates through time, with their intervals: forecasts, components and states."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jts import _predict
from jts._core.arrays import Tensor, as_float, check_integer
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.results import Fit, get_model
from jts.kalman import Filtered, Smoothed
from jts.plot._canvas import (
    DATA_COLOR,
    draw_data,
    draw_fan,
    escape_legend_label,
    escape_text,
    get_axes,
    get_stacked_axes,
    ignore_diffuse_steps,
    to_series,
)
from jts.plot._time import build_time_axis, format_time
from jts.stats import Decomposition

Levels = float | Sequence[float]


def forecast(
    forecast: Forecast | Forecaster | Fit,
    y: Float[Tensor, "time"] | None = None,
    *,
    horizon: int | None = None,
    x: Float[Tensor, "time k"] | None = None,
    x_future: Float[Tensor, "horizon k"] | None = None,
    actual: Float[Tensor, "horizon"] | None = None,
    level: Levels = (0.8, 0.95),
    time: Any = None,
    last: int | None = None,
    label: str = "forecast",
    ax: Axes | None = None,
) -> Axes:
    """A fan chart: the mean forecast and its intervals, after the history.

    >>> y = [10.0, 12, 11, 15, 16, 18, 17, 22]
    >>> model = jts.sarima.SARIMA(drift=1.7, order=(0, 1, 0))
    >>> ax = jts.plot.forecast(model, y, horizon=4)

    Args:
        forecast: The forecast of one series. Or a `Forecaster`, or its fit, to forecast from `y`.
        y: The history. The index of a pandas Series is the default `time`.
        horizon, x, x_future: For a model, as in `jts.forecast`.
        actual: What happened in the first steps ahead, or in all of them.
        level: The probability of each interval. `()` draws none.
        time: Numbers or dates for `y`, which are extended, or for `y` and the forecasts.
        last: Show only this many steps of the history.
        label: The forecast's name in the legend.
        ax: Where to draw. Several forecasts can share one.
    """
    if isinstance(model := get_model(forecast), Forecaster) and horizon is not None:
        forecast = _predict.forecast(model, y, horizon, x=x, x_future=x_future)
    elif not isinstance(forecast, Forecast):
        raise TypeError(
            "forecast must be a jts.Forecast, or a model with horizon=, and comes before y. "
            f"Got {type(forecast).__name__}."
        )
    elif any(option is not None for option in (horizon, x, x_future)):
        raise ValueError("horizon, x and x_future are for a model: leave them out with a Forecast.")
    horizon, levels = len(to_series(forecast.mean, "forecast")), _check_levels(level)
    past = np.zeros(0) if y is None else to_series(y, "y")
    actual_values = np.zeros(0) if actual is None else to_series(actual, "actual")
    if len(actual_values) > horizon:
        raise ValueError(f"actual has {len(actual_values)} steps, but the forecast only {horizon}.")
    first = 0 if last is None else max(len(past) - check_integer(last, "last"), 0)
    past_times, future_times = np.split(build_time_axis(time, y, len(past), horizon), [len(past)])

    ax = get_axes(ax)
    used_labels = ax.get_legend_handles_labels()[1]

    def get_unused_label(name: str) -> str | None:
        return None if name in used_labels else name

    if first < len(past):
        draw_data(ax, past_times[first:], past[first:], label=get_unused_label("observed"))
    bands = _draw_fan(ax, future_times, forecast, levels, label=escape_legend_label(label))
    for band, probability in zip(bands, levels, strict=True):
        band.set_label(get_unused_label(f"{100 * probability:g}% interval"))
    if len(actual_values):
        draw_data(
            ax,
            future_times[: len(actual_values)],
            actual_values,
            linestyle=":",
            label=get_unused_label("actual"),
        )
    if getattr(y, "name", None) not in (None, ""):
        ax.set_ylabel(escape_text(y.name))  # type: ignore[union-attr]
    format_time(ax)
    ax.legend(fontsize="small")
    return ax


def components(
    parts: Mapping[str, Forecast] | Decomposition,
    y: Float[Tensor, "time"] | None = None,
    *,
    overlay: str | Sequence[str] = (),
    level: Levels = 0.95,
    time: Any = None,
    axes: Sequence[Axes] | None = None,
) -> np.ndarray:
    """A panel for each component of a series, with its interval if it has one.

    >>> y = [1.0, 3, 2, 5, 4, 7]
    >>> parts = jts.dlm.decompose(jts.dlm.Level() + jts.dlm.Noise(), y)
    >>> [ax.get_ylabel() for ax in jts.plot.components(parts, y)]
    ['observed', 'level', 'noise']

    Args:
        parts: From `dlm.decompose` or `stats.stl`, or a dict of your own series.
        y: The data, for a first panel.
        overlay: The names of parts to draw over `y`, and not in panels of their own.
        level: The probability of each interval.
        time: Numbers or dates. By default the index of a pandas `y`.
        axes: One for each panel.
    """
    named: Any = parts
    if isinstance(parts, Decomposition):
        named = {name: getattr(parts, name) for name in ("trend", "seasonal", "remainder")}
    if not isinstance(named, Mapping) or not named:
        raise TypeError(
            "parts must come from dlm.decompose or stats.stl, or be a dict of series. "
            f"Got {type(parts).__name__}."
        )
    rows: list[tuple[Any, Any]] = [*([] if y is None else [("observed", y)]), *named.items()]
    means = [
        to_series(part.mean if isinstance(part, Forecast) else part, "y" if part is y else "part")
        for _, part in rows
    ]
    lengths = {len(mean) for mean in means}
    if len(lengths) > 1:
        raise ValueError(f"y and the parts must have one length, got {sorted(lengths)}.")
    time, levels = build_time_axis(time, y, lengths.pop()), _check_levels(level)

    overlay = np.ravel(overlay).tolist()
    if overlay and (y is None or not set(overlay) <= named.keys()):
        raise ValueError(f"overlay needs y, and names among {list(named)}, got {overlay}.")
    all_axes = get_stacked_axes(axes, len(rows) - len(set(overlay)))
    unused_axes = iter(all_axes)
    for index, ((name, part), mean) in enumerate(zip(rows, means, strict=True)):
        is_overlaid = index > 0 and name in overlay
        ax = all_axes[0] if is_overlaid else next(unused_axes)
        style: Any = {"label": escape_legend_label(name)} if is_overlaid else {}
        if isinstance(part, Forecast):
            _draw_fan(ax, time, part, levels, linewidth=1 + is_overlaid / 2, **style)
        else:
            draw_data(ax, time, mean, **style, color=None if is_overlaid else DATA_COLOR)
        if is_overlaid:
            ax.legend(fontsize="small")
        else:
            ax.set_ylabel(escape_text(name))
            format_time(ax)
    return all_axes


def states(
    *estimates: Filtered | Smoothed | Forecast,
    which: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    actual: Float[Tensor, "time n"] | None = None,
    level: Levels = 0.95,
    time: Any = None,
    axes: Sequence[Axes] | None = None,
) -> np.ndarray:
    """A panel for each state, with its estimates and their intervals.

    Diffuse steps are left out, and a filter's first, wide intervals do not set the limits.

    >>> model, y = jts.kalman.StateSpace([[1.0]], [[1.0]], [[1.0]], [[2.0]]), [1.0, 3, 2, 5]
    >>> axes = jts.plot.states(jts.kalman.filter(model, y), jts.kalman.smooth(model, y))

    Args:
        estimates: The results of `kalman.filter` and `kalman.smooth` for one series, or one
            component's entry of `dlm.states`.
        which: The indices of the states to draw. By default all.
        names: A name for each state that is drawn.
        actual: The true values of all the states, as from `kalman.simulate`.
        level: The probability of each interval.
        time: Numbers or dates.
        axes: One for each state that is drawn.
    """
    if not estimates or not all(isinstance(e, Filtered | Smoothed | Forecast) for e in estimates):
        raise TypeError(
            "states takes the results of kalman.filter and kalman.smooth, or dlm.states(...)[name]."
        )
    shapes = {np.shape(estimate.mean) for estimate in estimates}
    if actual is not None:
        actual = np.asarray(as_float(actual, "actual"))
        actual = actual[:, None] if actual.ndim == 1 else actual
        shapes.add(actual.shape)
    if len(shapes) > 1 or len(min(shapes)) != 2:
        raise ValueError(
            f"The states must be those of one series, all of one shape (time, n), got {shapes}."
        )
    length, count = shapes.pop()
    which = range(count) if which is None else np.ravel(which).tolist()
    if not all(isinstance(i, int) and -count <= i < count for i in which):
        raise ValueError(f"which must hold indices of the {count} states, got {which}.")
    names = [f"state {i % count}" for i in which] if names is None else np.ravel(names).tolist()
    if len(names) != len(which):
        raise ValueError(f"names must have {len(which)} entries, one a panel, got {len(names)}.")
    time, levels = build_time_axis(time, None, length), _check_levels(level)

    all_axes = get_stacked_axes(axes, len(which))
    for ax, i, name in zip(all_axes, which, names, strict=True):
        for estimate in estimates:
            is_filtered = isinstance(estimate, Filtered)
            label = "filtered" if is_filtered else "smoothed"
            _draw_fan(ax, time, _select_state(estimate, i), levels, is_filtered, label=label)
        if actual is not None:
            draw_data(ax, time, actual[:, i], linestyle=":", label="actual")
        ax.set_ylabel(escape_text(name))
        format_time(ax)
    all_axes[0].legend(fontsize="small", ncols=3)
    return all_axes


def _select_state(estimate: Filtered | Smoothed | Forecast, i: int) -> Forecast:
    variance = estimate.variance[:, i] if isinstance(estimate, Forecast) else estimate.cov[:, i, i]
    mean = np.where(np.isfinite(variance), estimate.mean[:, i], np.nan)
    return Forecast.normal(mean, np.maximum(variance, 0))


def _check_levels(level: Levels) -> list[float]:
    levels = sorted(np.ravel(as_float(level, "level")).tolist())
    if not all(isinstance(p, float) and 0 < p < 1 for p in levels):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, got {level}.")
    return levels


def _draw_fan(
    ax: Axes,
    time: Any,
    estimate: Forecast,
    levels: list[float],
    is_filtered: bool = False,
    **style: Any,
) -> list[Any]:
    estimate = jax.tree.map(np.asarray, estimate)
    with np.errstate(invalid="ignore"):
        intervals = [estimate.interval(probability) for probability in levels]
    limits = ignore_diffuse_steps(ax, estimate.mean, intervals)
    with limits if is_filtered else contextlib.nullcontext():
        return draw_fan(ax, time, estimate.mean, intervals, **style)
