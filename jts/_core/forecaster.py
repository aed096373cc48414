"""The interface that tables, backtests, plots, summaries and files need from a model."""

import abc
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from jts._core.arrays import Tensor, check_model_type, get_namespace, to_host
from jts._core.forecast import Forecast
from jts._core.parameters import name_leaves
from jts._core.regressor_names import NamedRegressors
from jts._core.series import append_future, pad_left

# The most values of `y` that the default `predict_in_sample` passes to one call of `forecast`.
_MAX_PREFIX_VALUES = 1 << 22


class Forecaster(NamedRegressors):
    """A fitted model of univariate series. A subclass must define `forecast`, and may define more.

    The leaves of a panel's model have the panel's leading axes, and the methods take the whole
    panel. `y` is `(..., time)`, with NaN for a missing value or for padding on the left. Users call
    `jts.forecast`, `jts.predict_in_sample` and `jts.sample_paths`, which convert and check the
    arguments, apply the precision policy, and then call the method of the same name.
    """

    @abc.abstractmethod
    def forecast(
        self,
        y: Float[Tensor, "*batch time"],
        horizon: int,
        *,
        x: Float[Tensor, "*batch time k"] | None = None,
        x_future: Float[Tensor, "*batch horizon k"] | None = None,
    ) -> Forecast:
        """The distribution of the `horizon` steps after `y`, with shape `(..., horizon)`.

        `x` and `x_future` are passed only if the caller gave regressors.
        """

    def predict_in_sample(
        self, y: Float[Tensor, "*batch time"], *, x: Float[Tensor, "*batch time k"] | None = None
    ) -> Forecast:
        """Fitted values: the distribution of each step given the steps before it.

        The default forecasts one step from each prefix of `y`, in time quadratic in its length.
        """
        return predict_from_windows(self, y, x, y.shape[-1])

    def sample_paths(
        self,
        y: Float[Tensor, "*batch time"],
        horizon: int,
        *,
        key: PRNGKeyArray,
        paths: int,
        x: Float[Tensor, "*batch time k"] | None = None,
        x_future: Float[Tensor, "*batch horizon k"] | None = None,
    ) -> Float[Tensor, "paths *batch horizon"]:
        """Joint draws of the `horizon` steps after `y`.

        The default draws one step from `forecast`, appends it to the history, and repeats.
        """
        length, x = y.shape[-1], append_future(x, x_future)
        for step, step_key in enumerate(jax.random.split(key, horizon)):
            end, regressors = length + step, {}
            # The padding gives every step one shape, and so one compilation.
            if x is not None:
                history = pad_left(x[..., :end, :], length + horizon, axis=-2)
                regressors = {"x": history, "x_future": x[..., end : end + 1, :]}
            forecast = self.forecast(pad_left(y, length + horizon), 1, **regressors)
            shape = forecast.mean.shape if step else (paths, *forecast.mean.shape)
            eps = float(np.finfo(forecast.mean.dtype).eps)
            uniform = to_host(
                jax.random.uniform(step_key, shape, forecast.mean.dtype, eps, 1 - eps)
            )
            with np.errstate(all="ignore"):
                draw = forecast.get_distribution().quantile(uniform)
            xp = get_namespace(y, draw)
            y = xp.concatenate([xp.broadcast_to(y, (*shape[:-1], end)), draw], -1)
        return y[..., length:]

    def decompose(
        self, y: Float[Tensor, "*batch time"], *, x: Float[Tensor, "*batch time k"] | None = None
    ) -> dict[str, Float[Tensor, "*batch time"]]:
        """The model's components of `y` by name, for tables. By default there are none."""
        return {}

    def find_impossible_values(
        self, y: Float[Tensor, "*batch time"], *, x: Float[Tensor, "*batch time k"] | None = None
    ) -> Bool[Tensor, "*batch time"]:
        """The values outside the model's support, which make a failed forecast `INVALID`."""
        return get_namespace(y).isinf(y)

    @property
    def label(self) -> str | np.ndarray:
        """A name such as `"ARIMA(0,1,1)"`: a string, or an object array of one for each series."""
        return type(self).__name__

    @property
    def season_length(self) -> float:
        """The longest season in steps, or 1. If a fit chooses, the longest that it may choose."""
        return 1

    @property
    def arma_term_count(self) -> int:
        """The degrees of freedom that a test of one series' residual autocorrelation loses."""
        return 0

    def get_parameters(self) -> dict[str, Any]:
        """Parameter arrays by name, each with the panel's leading axes, for summaries and tables.

        NaN marks a series whose model lacks that parameter. `"beta"` holds the coefficients of
        the columns of `x`. The default is every float leaf.
        """
        return name_leaves(self)

    def list_notes(self) -> list[str]:
        """Further lines for the summary of one series."""
        return []

    def estimate_standard_errors(
        self, y: Float[Tensor, "*batch time"], *, x: Float[Tensor, "*batch time k"] | None = None
    ) -> dict[str, Any]:
        """Standard errors under the names of `get_parameters`. By default there are none."""
        return {}


def predict_from_windows(model: Forecaster, y: Tensor, x: Tensor, width: int) -> Forecast:
    """Forecast each step of `y` from the `width` steps before it."""
    length = y.shape[-1]
    last = {} if x is None else {"x": x, "x_future": x[..., -1:, :]}
    batch_shape = model.forecast(y, 1, **last).mean.shape[:-1]
    xp = get_namespace(y, x)
    y = pad_left(xp.broadcast_to(y, (*batch_shape, length)), width + length)
    if x is not None:
        x = pad_left(xp.broadcast_to(x, batch_shape + x.shape[-2:]), width + length, axis=-2)
    count = max(1, _MAX_PREFIX_VALUES * y.shape[-1] // (y.size * width))
    parts = []
    for starts in np.split(np.arange(length), np.arange(count, length, count)):
        indices = starts[:, None] + np.arange(width + 1)
        regressors = {}
        if x is not None:
            windows = xp.moveaxis(x[..., indices, :], -3, 0)
            regressors = {"x": windows[..., :-1, :], "x_future": windows[..., -1:, :]}
        prefixes = xp.moveaxis(y[..., indices[:, :-1]], -2, 0)
        parts.append(model.forecast(prefixes, 1, **regressors)[..., 0])
    xp = get_namespace(parts)
    return jax.tree.map(lambda *a: xp.moveaxis(xp.concatenate(a), 0, len(batch_shape)), *parts)


def check_forecaster(model: Any, name: str = "model") -> Forecaster:
    """Return `model`, or refuse it by name."""
    return check_model_type(model, Forecaster, "a jts.Forecaster", name)


def has_unbound_parameter(function: Callable[..., Any], name: str) -> bool:
    """Whether a fitting function takes this keyword, and `functools.partial` has not bound it.

    A function with `**options` takes the keywords that every fitting function has. A `horizon`
    with a default number, as in `narx.fit`, is a training option and not the steps to forecast.
    """
    parameters = inspect.signature(function).parameters
    if name == "horizon" and name in parameters and isinstance(parameters[name].default, int):
        return False
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    takes_name = name in parameters or (takes_any and name in ("period", "x"))
    return takes_name and name not in getattr(function, "keywords", ())


def bind_options(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A fitting function with each of `options` that is unbound in it, and is not None."""
    names = [name for name in options if has_unbound_parameter(function, name)]
    return functools.partial(function, **{k: options[k] for k in names if options[k] is not None})
