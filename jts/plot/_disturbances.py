"""Auxiliary residuals through time, in which outliers and breaks stand out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jts.kalman import Disturbance, Disturbances
from jts.plot._canvas import (
    DATA_COLOR,
    compute_band_score,
    escape_text,
    get_stacked_axes,
    to_series,
)
from jts.plot._time import build_time_axis, convert_time, format_time


def auxiliary_residuals(
    disturbances: Mapping[str, Disturbance] | Disturbances,
    *,
    level: float = 0.95,
    time: Any = None,
    axes: Sequence[Axes] | None = None,
) -> np.ndarray:
    """A panel for each disturbance, with the residuals outside the band in colour.

    >>> result = jts.dlm.smooth_disturbances(jts.dlm.Level() + jts.dlm.Noise(), [1.0, 3, 2, 9, 4])
    >>> [ax.get_ylabel() for ax in jts.plot.auxiliary_residuals(result)]
    ['level', 'noise']

    Args:
        disturbances: One series' result of `smooth_disturbances`, in `dlm` or `kalman`.
        level: The probability of the band at each step.
        time: Numbers or dates.
        axes: One for each panel.
    """
    if isinstance(disturbances, Disturbances):
        named = {
            f"{side} {index}": np.asarray(part.auxiliary_residual)[..., index]
            for side, part in disturbances._asdict().items()
            for index in range(part.mean.shape[-1])
        }
    elif isinstance(disturbances, Mapping) and set(map(type, disturbances.values())) == {
        Disturbance
    }:
        named = {name: part.auxiliary_residual for name, part in disturbances.items()}
    else:
        raise TypeError(
            f"disturbances must come from smooth_disturbances, got {type(disturbances).__name__}."
        )
    named = {name: to_series(values, "auxiliary_residual") for name, values in named.items()}
    limit = compute_band_score(level)
    time = build_time_axis(time, None, len(next(iter(named.values()))))

    all_axes = get_stacked_axes(axes, len(named))
    for ax, (name, values) in zip(all_axes, named.items(), strict=True):
        positions, is_outside = convert_time(ax, time), np.abs(values) > limit
        ax.axhspan(-limit, limit, color="C0", alpha=0.15, linewidth=0)
        ax.plot(positions[is_outside], values[is_outside], ".", color="C3", zorder=3)
        ax.vlines(positions, 0, np.nan_to_num(values), color=DATA_COLOR, linewidth=1)
        ax.use_sticky_edges = False
        ax.set_ylabel(escape_text(name))
        format_time(ax)
    return all_axes
