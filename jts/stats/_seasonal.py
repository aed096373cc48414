"""STL decomposition into trend, season and remainder, and the strength of the season."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, check_integer, get_namespace, safe_divide, to_host
from jts._core.execution import is_off_host, map_series
from jts._core.inputs import check_series
from jts._core.precision import apply_precision_policy
from jts._core.results import take_series
from jts._core.series import is_large_panel, pad_left
from jts._core.standardize import Standardized, shift_left, standardize, strip_padding
from jts._core.status import Status
from jts.stats._inputs import fit_line, prepare_panel
from jts.stats._interpolate import fill_gaps
from jts.stats._result import report_statuses
from jts.stats._stl import STLSettings, run_stl

# The threshold of R's forecast package.
_STRENGTH_THRESHOLD = 0.64
_MAX_MATRIX_LENGTH = 512
_BLOCK_ROWS = 256


class Decomposition(eqx.Module):
    """`y = trend + seasonal + remainder`. All are NaN in left padding, and the remainder in gaps.

    Attributes:
        status: A `Status` code. The parts are NaN for a series that is `INVALID` or `TOO_SHORT`.
    """

    trend: Float[Tensor, "*batch time"]
    seasonal: Float[Tensor, "*batch time"]
    remainder: Float[Tensor, "*batch time"]
    status: Int[Tensor, "*batch"]

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, np.shape(self.status))


@apply_precision_policy("y")
def stl(
    y: Float[Tensor, "*batch time"],
    period: int,
    *,
    seasonal_window: int = 11,
    seasonal_degree: int = 0,
    trend_window: int | None = None,
    robust: bool = False,
    dtype: Any = None,
) -> Decomposition:
    """Seasonal-trend decomposition by loess, with the defaults of R's `mstl`.

    A series needs more than two seasons. Gaps are filled by `interpolate` first.

    Args:
        y: Series.
        period: The number of steps in a season, at least 2.
        seasonal_window: How many seasons each local fit spans, an odd number. A wider window
            gives a steadier season.
        seasonal_degree: Whether those fits are constants (0) or lines (1).
        trend_window: How many steps each fit of the trend spans, an odd number. By default the
            first from `1.5 period / (1 - 1.5 / seasonal_window)`.
        robust: Whether to reweight, 15 times, so that outliers stay in the remainder.
        dtype: The precision to compute in.
    """
    period = check_integer(period, "period", 2)
    settings = STLSettings.from_period(
        period, _check_window(seasonal_window, "seasonal"), robust=robust
    )
    if trend_window is not None:
        settings = settings._replace(trend_window=_check_window(trend_window, "trend"))
    if check_integer(seasonal_degree, "seasonal_degree") > 1:
        raise ValueError(f"seasonal_degree must be 0 or 1, got {seasonal_degree}.")
    settings = settings._replace(seasonal_degree=seasonal_degree)
    check_series(y)
    # Without reweighting STL is linear, which a large panel of short series can use.
    is_large = is_large_panel(y) and y.shape[-1] <= _MAX_MATRIX_LENGTH
    run = (
        _decompose_by_matrix
        if is_large and not robust and not is_off_host(y)
        else _decompose_by_series
    )
    return report_statuses(Decomposition(*run(y, settings)), "stl")


def _decompose_by_series(y: Tensor, settings: STLSettings) -> list[Tensor]:
    padded = prepare_panel(y, y.dtype, center=False)
    run = map_series(_decompose_series, settings=settings)
    *parts, status = run(y=(padded, 1), filled=(fill_gaps(padded, settings.period), 1))
    return [*(x[..., padded.shape[-1] - y.shape[-1] :] for x in parts), status]


def _decompose_by_matrix(y: np.ndarray, settings: STLSettings) -> list[Tensor]:
    """Decompose the unit vectors of each common length once, and multiply the series by them."""
    rows = y.reshape(-1, y.shape[-1])
    starts = np.isnan(rows).argmin(1)
    lengths = rows.shape[1] - starts
    is_contiguous = (np.isfinite(rows).sum(1) == lengths) & (lengths > 2 * settings.period)
    is_common = is_contiguous & (np.bincount(lengths, is_contiguous)[lengths] > 2 * lengths)
    trend, seasonal, remainder = np.empty((3, *rows.shape), y.dtype)
    status = np.zeros(len(rows), np.int32)
    for length in np.unique(lengths[is_common]):
        basis = pad_left(np.eye(length, dtype=y.dtype), rows.shape[1])
        to_trend, to_season = _decompose_by_series(basis, settings)[
            :2
        ]  # NaN columns propagate the padding.
        group = np.flatnonzero(is_common & (lengths == length))
        for block in np.array_split(group, -(-len(group) // _BLOCK_ROWS)):
            last = rows[block, -1:]
            centered = rows[block] - last
            level, season = centered[:, -length:] @ to_trend, centered[:, -length:] @ to_season
            trend[block], seasonal[block] = level + last, season
            remainder[block] = centered - level - season
    parts = [trend, seasonal, remainder, status]
    if not is_common.all():
        for part, rest in zip(parts, _decompose_by_series(rows[~is_common], settings), strict=True):
            part[~is_common] = rest
    return [part.reshape(y.shape[:-1] + part.shape[1:]) for part in parts]


def _check_window(window: Any, part: str) -> int:
    if check_integer(window, f"{part}_window", 3) % 2 == 0:
        raise ValueError(f"{part}_window must be odd, got {window}.")
    return int(window)


def _decompose_standardized(
    filled: Tensor, settings: STLSettings
) -> tuple[Standardized, Tensor, Tensor, Tensor]:
    """The standardized series, its trend and season at the original indices, and its status."""
    sample = standardize(filled)
    trend = seasonal = jnp.zeros_like(filled)
    if len(filled) > 2 * settings.period:
        values, n = strip_padding(sample.values, sample.is_observed)
        trend, seasonal = (shift_left(x, n - len(x)) for x in run_stl(values, n, settings))
    return (
        sample,
        trend,
        seasonal,
        sample.classify_status(sample.count <= 2 * settings.period, False),
    )


def _decompose_series(y: Tensor, filled: Tensor, *, settings: STLSettings) -> tuple[Tensor, ...]:
    sample, trend, seasonal, status = _decompose_standardized(filled, settings)
    remainder = jnp.where(jnp.isnan(y), jnp.nan, sample.scale * (sample.values - trend - seasonal))
    parts = (sample.mean + sample.scale * trend, sample.scale * seasonal, remainder)
    return *(
        jnp.where(sample.is_observed & (status == Status.OK), x, jnp.nan) for x in parts
    ), status


@apply_precision_policy(keep_float64=("y",))
def seasonal_strength(
    y: Float[Tensor, "*batch time"], period: int, *, dtype: Any = None
) -> Float[Tensor, "*batch"]:
    """`1 - var(remainder) / var(seasonal + remainder)` of `stl`, clipped to [0, 1].

    It is 0 for a constant or a straight line, and NaN for a series that `stl` cannot take.
    """
    settings = STLSettings.from_period(check_integer(period, "period", 2))
    y = prepare_panel(y, dtype)
    return map_series(_compute_strength, settings=settings)(
        y=(y, 1), filled=(fill_gaps(y, period), 1)
    )


def _compute_strength(y: Tensor, filled: Tensor, *, settings: STLSettings) -> Tensor:
    sample, trend, seasonal, status = _decompose_standardized(filled, settings)
    is_observed = jnp.isfinite(y)

    def sum_squared_deviations(values: Tensor) -> Tensor:
        mean = safe_divide(
            jnp.where(is_observed, values, 0).sum(), is_observed.sum().astype(y.dtype)
        )
        return jnp.sum(jnp.where(is_observed, values - mean, 0) ** 2)

    detrended = sample.values - trend
    strength = jnp.clip(
        1
        - safe_divide(
            sum_squared_deviations(detrended - seasonal), sum_squared_deviations(detrended)
        ),
        0,
        1,
    )
    # STL finds a small season in a line, with an even smaller remainder.
    is_line = sample.is_rounding_error(jnp.sum((sample.values - fit_line(sample)) ** 2))
    return jnp.where(status == Status.OK, jnp.where(is_line, 0, strength), jnp.nan)


@apply_precision_policy(keep_float64=("y",))
def nsdiffs(
    y: Float[Tensor, "*batch time"], period: int, *, max_d: int = 1, dtype: Any = None
) -> Int[Tensor, "*batch"]:
    """How many seasonal differences each series needs, by the rule of R's `auto.arima`.

    It differences while `seasonal_strength` is above 0.64. The answer is 0 at period 1, for at
    most two seasons of data, and for a series with an infinite value.

    >>> print(jts.stats.nsdiffs([1, 5, 9, 3] * 6, period=4))
    1
    """
    period, max_d = check_integer(period, "period", 1), check_integer(max_d, "max_d")
    check_series(y)
    xp = get_namespace(y)
    count = xp.zeros(y.shape[:-1], np.int32)
    for d in range(max_d):
        if period == 1 or y.shape[-1] <= 2 * period:
            break
        is_seasonal = to_host(seasonal_strength(y, period, dtype=dtype)) > _STRENGTH_THRESHOLD
        with np.errstate(invalid="ignore"):
            y = y[..., period:] - y[..., :-period]
        # Gaps can leave no two values a period apart.
        count = count + (is_seasonal & (count == d) & (y == y).any(-1))
    return count
