"""The figure for identifying a transfer function."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jts import sarima, stats
from jts._core.arrays import Tensor
from jts._core.results import Fit
from jts.plot._canvas import DATA_COLOR, WIDTH, compute_band_score, get_axes, to_series


def cross_correlation(
    x: Float[Tensor, "time"],
    y: Float[Tensor, "time"],
    lags: int | None = None,
    *,
    model: sarima.SARIMA | Fit | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """`stats.ccf`, on the band of two unrelated series of which one is white noise.

    >>> x = np.random.default_rng(0).normal(size=100)
    >>> ax = jts.plot.cross_correlation(x, np.roll(x, 3))

    Args:
        x: The input. Its effect on `y` shows at negative lags.
        y: The output.
        lags: The last lag on each side. By default `10 log10(n / 2)`, as in R.
        model: A model of `x`, with which `stats.prewhiten` first filters both series.
        level: The probability of the band.
        ax: Where to draw.
    """
    score = compute_band_score(level)
    x, y = to_series(x, "x"), to_series(y, "y")
    if len(x) != len(y):
        raise ValueError(f"x and y must have the same length, got {len(x)} and {len(y)}.")
    if model is not None:
        filtered = stats.prewhiten(model, x), stats.prewhiten(model, y)
        x, y = (to_series(values, "model") for values in filtered)
    if (count := np.sum(np.isfinite(x) & np.isfinite(y))) < 3:
        raise ValueError(f"x and y need at least 3 steps with both values, got {count}.")
    lags = min(int(10 * np.log10(count / 2)), int(count) - 1) if lags is None else lags
    values, steps = np.asarray(stats.ccf(x, y, lags)), np.arange(-lags, lags + 1)

    ax = get_axes(ax, (WIDTH, 2.8))
    ax.axhspan(-score / count**0.5, score / count**0.5, color="C0", alpha=0.2, linewidth=0)
    ax.axvline(0, color="0.85", linewidth=0.8, zorder=0)
    stems = ax.stem(steps, values)
    for artist in stems:
        artist.set(color=DATA_COLOR, linewidth=1)
    stems.markerline.set_markersize(3 if lags <= 30 else 1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_title("Cross-correlation" + " after prewhitening" * (model is not None))
    ax.set_xlabel("x leads   \N{LEFTWARDS ARROW}   lag   \N{RIGHTWARDS ARROW}   y leads")
    return ax
