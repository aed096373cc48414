"""The baseline models, in array operations that NumPy or JAX can run."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, accumulate_maximum, check_integer, get_namespace, safe_sqrt
from jts._core.constraints import positive
from jts._core.execution import get_batch_shape, is_off_host
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.inputs import check_data, take_last
from jts._core.parameters import parameter
from jts._core.random import draw_standard_normals
from jts._core.series import pad_left, pad_right


class RandomWalk(Forecaster):
    """`y[t] = y[t - lag] + drift + e[t]`: the naive, seasonal naive and drift forecasts.

    Attributes:
        sigma2: The variance of `e`.
        drift: The mean change over `lag` steps, or None.
        drift_variance: The variance of the estimate of `drift`, which widens the intervals.
        lag: 1, or the period for a seasonal naive forecast.
    """

    sigma2: Float[Tensor, "*batch"] = parameter(positive, default=1.0)
    drift: Float[Tensor, "*batch"] | None = parameter(default=None)
    drift_variance: Float[Tensor, "*batch"] | None = parameter(positive, default=None)
    lag: int = eqx.field(static=True, default=1)

    def __check_init__(self) -> None:
        check_integer(self.lag, "lag", 1)

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        check_data(y, x, 0)
        return Forecast.normal(*self._predict_future(y, horizon)[:2])

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        check_data(y, x, 0)
        return Forecast.normal(*self._predict(y, y.shape[-1])[:2])

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        check_data(y, regressors.get("x"), 0)
        length = horizon + -horizon % self.lag
        mean, _, jumps = self._predict_future(y, length)
        noise = draw_standard_normals(key, (paths, *mean.shape[:-1], length + 1), mean.dtype)
        xp = get_namespace(mean, noise)
        # The first season also spans any missing values at the end of `y`.
        increments = xp.where(np.arange(length) < self.lag, jumps, 1)
        shocks = noise[..., 1:] * safe_sqrt(self.sigma2[..., None] * increments)
        draws = mean + _split_cycles(shocks, self.lag).cumsum(-2).reshape(shocks.shape)
        if self.drift_variance is not None:
            draws = draws + noise[..., :1] * safe_sqrt(self.drift_variance)[..., None] * jumps
        return draws[..., :horizon]

    def _predict_future(self, y: Tensor, horizon: int) -> tuple[Tensor, Tensor, Tensor]:
        recent = y[..., -self.lag :]
        if not is_off_host(y) and np.isfinite(recent).all() and not np.isinf(y).any():
            y = recent  # No earlier step affects the result.
        return self._predict(pad_right(y, y.shape[-1] + horizon), horizon)

    @np.errstate(all="ignore")
    def _predict(self, y: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and variance of the last `count` steps, and the lags since their origins."""
        get_batch_shape(model=(self, "model"), y=(y, 1))
        xp, dtype = get_namespace(self, y), self.sigma2.dtype
        previous, jumps = find_previous_values(y, self.lag, count)
        mean, jumps = previous.astype(dtype), jumps.astype(dtype)
        variance = self.sigma2[..., None] * jumps
        if self.drift is not None:
            mean = mean + self.drift[..., None] * jumps
        if self.drift_variance is not None:
            variance = variance + self.drift_variance[..., None] * jumps**2
        is_defined = (jumps > 0) & ~xp.isinf(y).any(-1, keepdims=True)
        mean, variance = (xp.where(is_defined, part, xp.nan) for part in (mean, variance))
        return *xp.broadcast_arrays(mean, variance), jumps

    @property
    def label(self) -> str:
        name = "Naive" if self.lag == 1 else f"SeasonalNaive[{self.lag}]"
        return name if self.drift is None else f"{name} with drift"

    @property
    def season_length(self) -> int:
        return self.lag


class Mean(Forecaster):
    """`y[t] = mean + e[t]`.

    Attributes:
        mean: The forecast of every step.
        sigma2: The variance of `e`.
        mean_variance: The variance of the estimate of `mean`, which widens the intervals.
    """

    mean: Float[Tensor, "*batch"] = parameter(default=0.0)
    sigma2: Float[Tensor, "*batch"] = parameter(positive, default=1.0)
    mean_variance: Float[Tensor, "*batch"] = parameter(positive, default=0.0)

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        check_data(y, x, 0)
        xp, shape = get_namespace(self, y), get_batch_shape(model=(self, "model"), y=(y, 1))
        zeros = xp.zeros((*shape, horizon), self.mean.dtype)
        zeros = xp.where(xp.isinf(y).any(-1, keepdims=True), xp.nan, zeros)
        variance = self.sigma2 + self.mean_variance
        return Forecast.normal(zeros + self.mean[..., None], zeros + variance[..., None])

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        return self.forecast(y, y.shape[-1], x=x)

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        mean = self.forecast(y, horizon, **regressors).mean
        noise = draw_standard_normals(key, (paths, *mean.shape[:-1], horizon + 1), mean.dtype)
        mean_error = noise[..., :1] * safe_sqrt(self.mean_variance)[..., None]
        return mean + mean_error + noise[..., 1:] * safe_sqrt(self.sigma2)[..., None]


def find_previous_values(
    y: Float[Tensor, "*batch time"], lag: int, count: int
) -> tuple[Float[Tensor, "*batch count"], Int[Tensor, "*batch count"]]:
    """For the last `count` steps, the latest finite value a multiple of `lag` steps before.

    The second result is that multiple. Both are 0 where there is no such value.
    """
    xp, length = get_namespace(y), y.shape[-1] + -y.shape[-1] % lag + lag
    y = pad_left(y, length)
    time = np.arange(length, dtype=np.int32)
    indices = accumulate_maximum(_split_cycles(xp.where(xp.isfinite(y), time, -1), lag), -2)
    source = take_last(indices.reshape(y.shape)[..., :-lag], count)
    values = xp.take_along_axis(y, xp.maximum(source, 0), -1)
    jumps = (take_last(time, count) - source) // lag
    return xp.where(source < 0, 0, values), xp.where(source < 0, 0, jumps)


def _split_cycles(values: Any, lag: int) -> Tensor:
    return values.reshape(*values.shape[:-1], values.shape[-1] // lag, lag)
