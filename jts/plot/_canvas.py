"""What every figure shares: its axes, its inputs, and text that stays text."""

import contextlib
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jts._core.arrays import as_float, check_number
from jts._core.distributions import compute_normal_score
from jts.plot._time import convert_time

WIDTH = 7.5  # Inches.
DATA_COLOR = "0.2"  # The data. Colours are kept for what a model says.
MAX_PANELS = 24
# A filter has settled once its interval is at most this many times as wide as the median one.
_MAX_WIDTH_RATIO = 3


def get_axes_grid(
    axes: Any, rows: int, columns: int, size: tuple[float, float], **options: Any
) -> Any:
    """The caller's axes or new ones, as a flat array."""
    count = rows * columns
    if axes is None:
        from matplotlib import pyplot  # Picks a backend, which a caller with axes may not want.

        axes = pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]
    all_axes = np.ravel(np.array(axes, object))
    if len(all_axes) != count or not all(isinstance(ax, Axes) for ax in all_axes):
        kinds = ", ".join(sorted({type(ax).__name__ for ax in all_axes}))
        raise ValueError(f"This plot needs {count} matplotlib Axes, got {len(all_axes)} ({kinds}).")
    return all_axes


def get_axes(ax: Axes | None, size: tuple[float, float] = (WIDTH, 3.4)) -> Axes:
    """The caller's axes, or new ones."""
    return get_axes_grid(ax, 1, 1, size)[0]


def get_stacked_axes(axes: Any, count: int) -> Any:
    """Panels above one another, on one time axis."""
    if axes is None and not 0 < count <= MAX_PANELS:
        raise ValueError(
            f"A figure holds 1 to {MAX_PANELS} panels, but this needs {count}. Pick some of them, "
            "or pass your own axes."
        )
    return get_axes_grid(axes, count, 1, (WIDTH, 1 + 1.4 * count), sharex=True)


def escape_text(text: Any) -> str:
    """A user's text, which matplotlib would otherwise read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else str(text)


def escape_legend_label(text: Any) -> str:
    """The same for a legend, which would skip a label that starts with an underscore."""
    return ("\N{ZERO WIDTH SPACE}" if str(text).startswith("_") else "") + escape_text(text)


def to_series(values: Any, name: str) -> Float[np.ndarray, "time"]:
    """A vector or a single column, as float64."""
    array = np.asarray(as_float(values, name), float)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or not array.size:
        raise ValueError(
            f"{name} must be one series, got shape {array.shape}. Take one from a panel with "
            f"{name}[i], or one variable with {name}[:, j]."
        )
    return array


def compute_band_score(level: Any) -> float:
    """The half-width of the standard normal interval with probability `level`."""
    level = check_number(level, "level", 0, 1, ends="()")
    return float(compute_normal_score(np.array((1 + level) / 2), float))


def mask_infinite(values: Any) -> Float[np.ndarray, "..."]:
    """Infinite values, such as the ends of a diffuse interval, become gaps."""
    return np.where(np.isfinite(values), values, np.nan)


def draw_data(ax: Axes, time: Any, values: Float[np.ndarray, "time"], **style: Any) -> None:
    """A line, with a dot for each point that gaps on both sides would otherwise hide."""
    observed = np.pad(np.isfinite(values), 1)
    is_isolated = observed[1:-1] & ~observed[:-2] & ~observed[2:]
    dots: Any = {"marker": ".", "markevery": is_isolated} if is_isolated.any() else {}
    ax.plot(
        convert_time(ax, time),
        mask_infinite(values),
        **{"color": DATA_COLOR, "linewidth": 1, **dots, **style},
    )


@contextlib.contextmanager
def ignore_diffuse_steps(ax: Axes, mean: Any, intervals: list[Any]) -> Iterator[None]:
    """Keep the first steps of a filter out of the y limits, while they are still far from settled.

    Just after a diffuse or vague start, an interval can be wider than the whole series.
    """
    earlier = ax.dataLim.intervaly.copy()
    yield
    ends = mask_infinite([np.ravel(end) for end in (mean, *(intervals[-1] if intervals else ()))])
    widths = np.ptp(ends, axis=0)
    if not np.any(widths > 0):
        return
    settled = ends[:, np.argmax(widths <= _MAX_WIDTH_RATIO * np.nanmedian(widths)) :]
    low, high = min(earlier[0], np.nanmin(settled)), max(earlier[1], np.nanmax(settled))
    ax.dataLim.intervaly = low, high
    ax.autoscale_view()


def draw_fan(ax: Axes, time: Any, mean: Any, intervals: list[Any], **style: Any) -> list[Any]:
    """Draw a mean, and return a band for each pair of ends in `intervals`, the first darkest."""
    time = convert_time(ax, time)
    is_single_step = len(time) == 1  # One step makes no line and no area.
    (line,) = ax.plot(time, mask_infinite(mean).ravel(), marker="o" * is_single_step, **style)
    bands: list[Any] = []
    for i, interval in enumerate(intervals):
        lower, upper = (mask_infinite(end).ravel() for end in interval)
        band_style: Any = {"color": line.get_color(), "alpha": 0.22 / (1 + i / 2), "zorder": 1}
        if is_single_step:
            ends = np.concatenate([lower, upper])
            bands += ax.plot(
                time.repeat(2), ends, linewidth=10, solid_capstyle="butt", **band_style
            )
        else:
            bands.append(ax.fill_between(time, lower, upper, linewidth=0, **band_style))
    return bands
