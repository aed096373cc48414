"""The Theta model as a `Forecaster`."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts._core.arrays import Tensor, check_integer, get_namespace
from jts._core.constraints import interval, positive
from jts._core.execution import get_batch_shape, map_series
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.inputs import center_for_cast, check_data, pad_to_bucket, take_last
from jts._core.lengths import round_up_horizon
from jts._core.parameters import parameter
from jts._core.random import draw_standard_normals
from jts.theta._predict import RANDOM_STATE_COUNT, predict_series, simulate_series


class Theta(Forecaster):
    """Exponential smoothing plus a fraction of a linear trend, on the seasonally adjusted series.

    The line and the seasonal indices are computed from the history that each call is given.

    Attributes:
        alpha: The smoothing weight.
        drift_weight: The fraction of the trend, `1 - 1 / theta`. The standard method has 0.5.
        initial_offset: The initial level, less `1 - drift_weight` times the first adjusted value.
        sigma2: The variance of the one-step errors of the adjusted series.
        is_seasonal: 1 if the season is removed, else 0.
        period: The number of steps in a season.
        dynamic: Whether the line is refitted at each step, or once to the whole history.
    """

    alpha: Float[Tensor, "*batch"] = parameter(interval(0, 1), default=0.5)
    drift_weight: Float[Tensor, "*batch"] = parameter(interval(0, 1), default=0.5)
    initial_offset: Float[Tensor, "*batch"] = parameter(default=0.0)
    sigma2: Float[Tensor, "*batch"] = parameter(positive, default=1.0)
    is_seasonal: Float[Tensor, "*batch"] = parameter(constant=True, default=0.0)
    period: int = eqx.field(static=True, default=1)
    dynamic: bool = eqx.field(static=True, default=True)

    def __check_init__(self) -> None:
        check_integer(self.period, "period", 1)

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        run = map_series(predict_series, horizon=round_up_horizon(horizon))
        return Forecast.normal(*(part[..., :horizon] for part in run(**self._read_data(y, x))))

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        parts = map_series(predict_series, horizon=0)(**self._read_data(y, x))
        return Forecast.normal(*(take_last(part, y.shape[-1]) for part in parts))

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        arguments = self._read_data(y, regressors.get("x"))
        shape = *get_batch_shape(**arguments), RANDOM_STATE_COUNT + horizon, paths
        noise = draw_standard_normals(key, shape, self.alpha.dtype)
        draws = map_series(simulate_series)(**arguments, noise=(noise, 2))
        return get_namespace(draws).moveaxis(draws, -2, 0)

    def _read_data(self, y: Tensor, x: Tensor) -> dict[str, Any]:
        check_data(y, x, 0)
        y, offset = center_for_cast(y, self.alpha.dtype)
        return {"model": (self, "model"), "y": (pad_to_bucket(y)[0], 1), "offset": (offset, 0)}

    @property
    def label(self) -> str | np.ndarray:
        name = "DynamicTheta" if self.dynamic else "Theta"
        names = np.array([name, f"{name}[{self.period}]"], object)
        return names[(np.asarray(self.is_seasonal) > 0).astype(int)]

    @property
    def season_length(self) -> int:
        return self.period

    def get_parameters(self) -> dict[str, Any]:
        names = "alpha", "drift_weight", "initial_offset", "sigma2"
        return {name: getattr(self, name) for name in names}
