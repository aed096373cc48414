"""The MSTL model as a `Forecaster`."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts._core.arrays import Tensor, get_namespace
from jts._core.distributions import Distribution
from jts._core.execution import get_batch_shape
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster, check_forecaster
from jts._core.inputs import center_for_cast, check_data, check_regressors
from jts._core.parameters import parameter
from jts._core.series import list_last_season
from jts.stats.engine import decompose_seasons, find_usable_periods


class Shifted(Distribution):
    """The distribution of `offset` plus a draw from `base`."""

    base: Distribution
    offset: Float[Tensor, "*shape"]

    def quantile(self, probability: Tensor) -> Tensor:
        return self.offset + self.base.quantile(probability)

    def cdf(self, value: Tensor) -> Tensor:
        return self.base.cdf(value - self.offset)


class MSTL(Forecaster):
    """`y = x @ beta + seasons + adjusted`. Each season repeats its last cycle.

    The seasons are computed by `stats.mstl` from the history that each call is given.

    Attributes:
        trend: The model of the adjusted series, which also gives the intervals.
        has_season: For each period, 1 if its season is in the model, else 0.
        beta: The coefficients of the regressors, or None.
        periods: The number of steps in each season.
    """

    trend: Forecaster
    has_season: Float[Tensor, "*batch periods"] = parameter(rank=1, constant=True)
    beta: Float[Tensor, "*batch k"] | None = parameter(rank=1, default=None)
    periods: tuple[int, ...] = eqx.field(static=True, kw_only=True)

    def __check_init__(self) -> None:
        check_forecaster(self.trend, "trend")
        if np.shape(self.has_season)[-1:] != np.shape(self.periods):
            raise ValueError(f"has_season must have one entry for each of periods={self.periods}.")

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        adjusted, offset = self._split_series(y, horizon, x, x_future)
        return _shift_forecast(self.trend.forecast(adjusted, horizon), offset)

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        adjusted, offset = self._split_series(y, 0, x, x)
        return _shift_forecast(self.trend.predict_in_sample(adjusted), offset)

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        adjusted, offset = self._split_series(y, horizon, **regressors)
        return self.trend.sample_paths(adjusted, horizon, key=key, paths=paths) + offset

    @np.errstate(invalid="ignore")
    def _split_series(
        self, y: Tensor, horizon: int, x: Tensor = None, x_future: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """The adjusted series, and the seasons plus the regression at the predicted steps.

        Those are the `horizon` steps after `y`, or the steps of `y` if `horizon` is 0.
        """
        length, count = y.shape[-1], 0 if self.beta is None else self.beta.shape[-1]
        x = check_data(y, x, count)
        x_future = check_regressors(x_future, "x_future", horizon or length, count)
        model = (self.has_season, self.beta), 1
        get_batch_shape(model=model, y=(y, 1), x=(x, 2), x_future=(x_future, 2))
        errors, is_in_model = y - compute_regression(x, self.beta), self.has_season > 0
        xp, dtype = get_namespace(self, errors), self.has_season.dtype
        is_used = is_in_model & find_usable_periods(errors, self.periods)
        adjusted, seasons = remove_seasons(errors, self.periods, is_used, dtype)
        offset = xp.zeros((*adjusted.shape[:-1], horizon or length), dtype)
        for index, period in enumerate(self.periods):
            steps = list_last_season(length, period, horizon) if horizon else slice(None)
            offset = offset + seasons[..., index, :][..., steps]
        # A history that is too short for a season of the model determines no step.
        is_too_short = (is_in_model & ~is_used).any(-1, keepdims=True)
        adjusted = xp.where(is_too_short & ~xp.isinf(adjusted), xp.nan, adjusted)
        offset = xp.where(is_too_short, xp.nan, offset + compute_regression(x_future, self.beta))
        return adjusted, offset

    @property
    def label(self) -> str | np.ndarray:
        masks = np.asarray(self.has_season) > 0
        names = np.empty(masks.shape[:-1], object)
        for index in np.ndindex(names.shape):
            periods = np.array(self.periods)[masks[index]]
            names[index] = f"MSTL[{','.join(map(str, periods))}] + " if len(periods) else ""
        return names + np.array(self.trend.label, object)

    @property
    def season_length(self) -> int:
        return max(self.periods, default=1)

    @property
    def arma_term_count(self) -> int:
        return self.trend.arma_term_count

    def get_parameters(self) -> dict[str, Any]:
        parameters = {f"trend.{name}": x for name, x in self.trend.get_parameters().items()}
        return parameters if self.beta is None else parameters | {"beta": self.beta}


def compute_regression(x: Tensor, beta: Tensor) -> Tensor:
    """`x @ beta`, or 0 without regressors. It is NaN at a step with a missing regressor."""
    if x is None:
        return 0
    xp = get_namespace(x, beta)
    total = (xp.where(xp.isnan(x), 0, x) * beta[..., None, :]).sum(-1)
    return xp.where(xp.isnan(x).any(-1), xp.nan, total)


def remove_seasons(
    y: Tensor, periods: tuple[int, ...], is_used: Tensor, dtype: Any
) -> tuple[Float[Tensor, "*batch time"], Float[Tensor, "*batch periods time"]]:
    """The seasonally adjusted series, and the seasons with 0 where they are undefined."""
    seasons = decompose_seasons(center_for_cast(y, dtype)[0], periods, is_used).seasons
    xp = get_namespace(seasons)
    seasons = xp.where(xp.isnan(seasons), 0, seasons)
    return y - seasons.sum(-2), seasons


def _shift_forecast(forecast: Forecast, offset: Tensor) -> Forecast:
    xp = get_namespace(forecast, offset)
    offset = xp.broadcast_to(offset, forecast.mean.shape)
    if forecast.transform is None and forecast.paths is None and forecast.distribution is None:
        return Forecast.normal(forecast.mean + offset, forecast.variance)
    distribution = Shifted(forecast.get_distribution(), offset)
    mean, median = forecast.mean + offset, forecast.median + offset
    return Forecast(mean, median, forecast.variance, distribution=distribution)
