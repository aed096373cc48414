"""Figures for choosing and checking a model: correlograms, residuals and roots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, MultipleLocator

from jts import sarima, stats
from jts._core.arrays import Tensor, check_integer
from jts._core.distributions import compute_normal_score
from jts._core.forecaster import Forecaster
from jts._core.results import Fit, get_model
from jts._predict import compute_residuals
from jts.plot._canvas import DATA_COLOR, WIDTH, draw_data, get_axes, get_axes_grid, to_series
from jts.plot._time import build_time_axis, format_time


def correlogram(
    y: Float[Tensor, "time"] | stats.Correlogram,
    lags: int | None = None,
    *,
    period: int = 1,
    level: float = 0.95,
    axes: Sequence[Axes] | None = None,
) -> np.ndarray:
    """The ACF and the PACF from lag 1, on the bands of `stats.correlogram`.

    >>> acf_axes, pacf_axes = jts.plot.correlogram(np.random.default_rng(0).normal(size=100))

    Args:
        y: One series, or its `stats.correlogram`, which brings its own level.
        lags: The last lag. By default `10 log10(n)`, as in R, or three seasons if that is more.
        period: The length of a season, whose multiples get the ticks.
        level: The probability of the bands.
        axes: Two, for the ACF and the PACF.
    """
    period = check_integer(period, "period", 1)
    if isinstance(y, stats.Correlogram):
        result = y
        to_series(result.acf, "y")
    else:
        y = to_series(y, "y")
        result = stats.correlogram(y, _choose_max_lag(y, lags, 3 * period), level=level)
    shown = slice(None if lags is None else check_integer(lags, "lags", 1) + 1)
    all_axes = get_axes_grid(axes, 1, 2, (WIDTH, 2.8), sharey=True)
    _draw_stems(all_axes[0], result.acf[shown], result.acf_band[shown], period, "ACF")
    _draw_stems(all_axes[1], result.pacf[shown], result.pacf_band[shown], period, "PACF")
    return all_axes


def residuals(
    residuals: Float[Tensor, "time"] | Forecaster | Fit,
    lags: int | None = None,
    *,
    y: Float[Tensor, "time"] | None = None,
    x: Float[Tensor, "time k"] | None = None,
    fitted: int = 0,
    period: int = 1,
    time: Any = None,
    axes: Sequence[Axes] | None = None,
) -> np.ndarray:
    """Four checks that residuals are normal white noise: the series, ACF, histogram and Q-Q plot.

    The titles give the p-values of `stats.ljung_box`, over the lags drawn, and `stats.jarque_bera`.

    >>> axes = jts.plot.residuals(np.random.default_rng(0).normal(size=100))

    Args:
        residuals: From `sarima.residuals`, `dlm.residuals` or any other model. NaN is missing.
            Or a `Forecaster` or its fit, which also sets `fitted` and `period`.
        lags: The last lag. By default `10 log10(n)`, or two seasons if that is more.
        y, x: The data, for a model.
        fitted: How many ARMA coefficients were estimated, for the Ljung-Box test.
        period: The length of a season, whose multiples get the ticks.
        time: Numbers or dates. By default the index of a pandas Series.
        axes: Four, in the order above.
    """
    if isinstance(model := get_model(residuals), Forecaster) and y is not None:
        fitted, period = fitted or model.arma_term_count, max(period, round(model.season_length))
        values = to_series(compute_residuals(model, to_series(y, "y"), x), "residuals")
    elif isinstance(residuals, Fit | Forecaster):
        raise TypeError("residuals takes a series, or a Forecaster or its fit with y=.")
    else:
        values, y = to_series(residuals, "residuals"), residuals
    lags = _choose_max_lag(values, lags, 2 * check_integer(period, "period", 1))
    time = build_time_axis(time, y, len(values))
    observed = np.sort(values[np.isfinite(values)])
    result = stats.correlogram(values, lags)
    is_testable = result.status == 0
    ljung_box_pvalue = normal = np.nan
    if lags > check_integer(fitted, "fitted") and is_testable:
        ljung_box_pvalue = stats.ljung_box(values, lags, fitted=fitted).pvalue
    if is_testable:
        normal = stats.jarque_bera(values).pvalue

    series, acf, histogram, quantiles = all_axes = get_axes_grid(axes, 2, 2, (WIDTH, 5.2))
    series.axhline(0, color="C0", linewidth=1)
    draw_data(series, time, values)
    series.set_title("Residuals")
    format_time(series)

    # The hypothesis is white noise, so the band is not Bartlett's.
    _draw_stems(
        acf,
        result.acf,
        result.pacf_band,
        period,
        "ACF" + _format_pvalue("Ljung-Box", ljung_box_pvalue),
    )

    mean, std = observed.mean(), observed.std()
    # Rice's rule ignores the spread, so that one outlier cannot ask for a billion bins.
    edges = np.unique(np.linspace(observed[0], observed[-1], 2 + int(2 * len(observed) ** (1 / 3))))
    if len(edges) == 1:
        histogram.axvline(mean, color="0.7", linewidth=8)
    else:
        histogram.hist(observed, edges, density=True, color="0.7", edgecolor="white", linewidth=0.5)
    if is_testable:
        z = np.linspace(-3.5, 3.5, 141)
        histogram.plot(mean + std * z, np.exp(-(z**2) / 2) / (std * np.sqrt(2 * np.pi)), "C0")
    histogram.set(title="Histogram", xlabel="residual", ylabel="density")

    scores = compute_normal_score((np.arange(len(observed)) + 0.5) / len(observed), float)
    quantiles.plot(scores, observed, ".", color=DATA_COLOR, markersize=4)
    quantiles.plot(scores[[0, -1]], mean + std * scores[[0, -1]], "C0", linewidth=1)
    title = "Q-Q" + _format_pvalue("Jarque-Bera", normal)
    quantiles.set(title=title, xlabel="normal quantile", ylabel="residual")
    return all_axes


def roots(model: sarima.SARIMA | Fit | sarima.Roots, *, ax: Axes | None = None) -> Axes:
    """The inverse AR and MA roots. A stationary, invertible model has all inside the unit circle.

    >>> ax = jts.plot.roots(jts.sarima.SARIMA(ar=[1.2, -0.7], ma=[0.4]))

    Args:
        model: One SARIMA model, its fit, or its `sarima.roots`.
        ax: Where to draw.
    """
    source: Any = get_model(model)
    result = source if isinstance(source, sarima.Roots) else sarima.roots(source)
    if max(np.ndim(part) for part in result) > 1:
        raise ValueError("model must be that of one series. Take one from a panel with fit[i].")

    ax = get_axes(ax, (4, 4))
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 361))
    ax.plot(circle.real, circle.imag, color=DATA_COLOR, linewidth=1)
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.85", linewidth=0.8, zorder=0)
    for name, values, style in (("AR", result.ar, "C0x"), ("MA", result.ma, "C1o")):
        if (inverse := 1 / values[np.isfinite(values)]).size:
            ax.plot(inverse.real, inverse.imag, style, fillstyle="none", label=name)
    ax.set(aspect="equal", title="Inverse roots", xlabel="real", ylabel="imaginary")
    ax.locator_params(nbins=5)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper right", fontsize="small", handletextpad=0, borderaxespad=0.2)
    return ax


def _choose_max_lag(values: Float[np.ndarray, "time"], lags: int | None, seasons: int) -> int:
    present = np.flatnonzero(np.isfinite(values))
    if len(present) < 2:
        raise ValueError(f"The series needs at least 2 values, got {len(present)}.")
    if lags is not None:
        return check_integer(lags, "lags", 1)
    return int(np.minimum(max(10 * float(np.log10(len(present))), seasons), np.ptp(present)))


def _draw_stems(ax: Axes, values: Tensor, band: Tensor, period: int, title: str) -> None:
    values, band = np.asarray(values)[1:], np.asarray(band)[1:]
    lags = np.arange(1, len(values) + 1)
    edges, band = (lags[:, None] + [-0.5, 0.5]).ravel(), band.repeat(2)
    ax.fill_between(edges, -band, band, color="C0", alpha=0.2, linewidth=0)
    ax.axhline(0, color=DATA_COLOR, linewidth=0.8)
    ax.vlines(lags, 0, values, color=DATA_COLOR, linewidth=1)
    ax.plot(lags, values, "o", color=DATA_COLOR, markersize=3 if len(lags) <= 60 else 1)
    seasons = len(lags) // period if period > 1 else 0
    ticks = MultipleLocator(period * -(-seasons // 8)) if seasons else MaxNLocator(6, integer=True)
    ax.xaxis.set_major_locator(ticks)
    ax.set(title=title, xlabel="lag", xlim=(0, len(lags) + 1))


def _format_pvalue(test: str, pvalue: Any) -> str:
    if np.isnan(pvalue):
        return ""
    return f", {test} p < 0.001" if pvalue < 0.001 else f", {test} p = {float(pvalue):.3f}"
