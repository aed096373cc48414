"""The model, as a `Forecaster`."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jts._core.arrays import Tensor, as_float, get_namespace
from jts._core.forecast import Forecast
from jts._core.series import pad_left
from jts._core.status import Status
from jts.narx._coefficients import name_coefficients
from jts.narx._fields import MLP, AbstractNARX
from jts.narx._forecast import DEFAULT_PATHS, simulate_futures
from jts.narx._predict import predict_steps

_MAX_LISTED_LAGS = 4


class NARX(AbstractNARX):
    """`y[t] = y_mean + y_scale * network(taps)`, where the taps are standardised lagged values.

    The taps are one vector: the outputs at each of `y_lags`, then the inputs at each of `x_lags`.
    If each input has its own lags, they come input by input.

    A model with one output is a `jts.Forecaster`, whose forecasts are 1,000 paths from a fixed key.

    Attributes:
        network: An `MLP`, or any module from the taps to the standardised outputs.
        y_mean: The centre of each output.
        y_scale: The standard deviation of each output. 0 marks a constant, whose taps are 0.
        x_mean: The centre of each input, or `None` for a NAR model.
        x_scale: The standard deviation of each input, or `None`.
        noise_std: The standard deviation of each output's one-step error, or `None`.
        bounds: The lowest and the highest value of each output, to which it is clipped, or `None`.
        y_lags: The output lags, from 1.
        x_lags: The input lags, from 0, or a tuple of them for each input.
        nobs: How many one-step errors `noise_std` is estimated from, or `None`.
        dof: Their degrees of freedom. Without it, forecasts take the parameters as known.
    """

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        """`jts.narx.forecast` for `y` of shape `(..., time)`. A step that diverges is infinite."""
        futures, status = self._simulate(y, horizon, x, x_future, jax.random.key(0), DEFAULT_PATHS)
        result, xp = Forecast.from_paths(futures), get_namespace(futures)
        is_diverged = (status == Status.DIVERGED)[..., None] & xp.isnan(result.mean)
        return dataclasses.replace(result, mean=xp.where(is_diverged, np.inf, result.mean))

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **inputs: Tensor
    ) -> Tensor:
        """The paths of `jts.narx.forecast`, along the first axis. `inputs` are `x`, `x_future`."""
        futures, _ = self._simulate(y, horizon, inputs.get("x"), inputs.get("x_future"), key, paths)
        return get_namespace(futures).moveaxis(futures, -1, 0)

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        """`jts.narx.predict`, with normal errors of `noise_std`."""
        mean = predict_steps(self, self._add_output_axis(y), x)[..., 0]
        std = np.nan if self.noise_std is None else self.noise_std
        return Forecast.normal(mean, 0 * mean + std**2)

    @property
    def label(self) -> str:
        """The output lags and then the input lags, as in `"NARX(1,2; 0-24)"`."""
        lags = (sorted(set(jax.tree.leaves(lags))) for lags in (self.y_lags, self.x_lags))
        y_lags, x_lags = map(_format_lags, lags)
        return f"NARX({y_lags}; {x_lags})" if x_lags else f"NAR({y_lags})"

    def get_parameters(self) -> dict[str, Any]:
        """The linear coefficients in the data's units, such as `y_lag1` and `x_lag0`; `noise_std`.

        For a nonlinear network they are those of its tangent at the means of the data.
        """
        parameters = name_coefficients(self)
        if self.noise_std is not None:
            is_single = self.noise_std.shape[-1] == 1
            parameters["noise_std"] = self.noise_std[..., 0] if is_single else self.noise_std
        return parameters

    def list_notes(self) -> list[str]:
        """What the coefficients mean, and the bounds."""
        notes = []
        if not isinstance(self.network, MLP) or len(self.network.weights) > 1:
            notes.append("The coefficients are the network's tangent at the means of the data.")
        if self.bounds is not None and np.isfinite(self.bounds).any():
            intervals = (f"[{low:.6g}, {high:.6g}]" for low, high in self.bounds.T)
            notes.append(f"Outputs are clipped to {', '.join(intervals)}.")
        return notes

    def _add_output_axis(self, y: Any) -> Tensor:
        if (count := self.y_mean.shape[-1]) != 1:
            raise ValueError(
                f"model has {count} outputs, and a Forecaster has one. Use jts.narx.forecast."
            )
        return as_float(y, "y").astype(self.y_mean.dtype)[..., None]

    def _simulate(self, y: Any, horizon: int, x: Any, x_future: Any, *options: Any) -> tuple:
        """A history that is too short gives NaN, and not an error."""
        y = self._add_output_axis(y)
        if y.shape[-2] < self.max_lag:
            y, x = jax.tree.map(lambda a: pad_left(a, self.max_lag, axis=-2), (y, x))
        futures, status = simulate_futures(self, y, horizon, x, x_future, *options)
        return futures[..., 0, :], status


def _format_lags(lags: list[int]) -> str:
    is_long_range = len(lags) > _MAX_LISTED_LAGS and lags[-1] - lags[0] < len(lags)
    return f"{lags[0]}-{lags[-1]}" if is_long_range else ",".join(map(str, lags))
