"""The SARIMA model, and the padded form in which each series of a panel has its own order."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray

from jts._core.arrays import Tensor, as_float, get_namespace
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.regressor_names import replace_regressor_names
from jts._core.results import LikelihoodBasis, take_series
from jts.kalman import StateSpace
from jts.sarima import _predict
from jts.sarima._prewhiten import prewhiten
from jts.sarima._properties import state_space
from jts.sarima._stderr import stderr
from jts.sarima._terms import (
    POLYNOMIALS,
    AbstractSARIMA,
    Differences,
    Order,
    check_orders,
    flag_differences,
    get_lag_orders,
    get_widths,
)


class _SARIMAForecaster(AbstractSARIMA, Forecaster):  # type: ignore[misc]
    """The methods that `SARIMA` and `SARIMAPanel` share."""

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        return _predict.forecast(self, y, horizon, x=x, x_future=x_future)

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        return _predict.predict_in_sample(self, y, x)

    def sample_paths(
        self,
        y: Tensor,
        horizon: int,
        *,
        key: PRNGKeyArray,
        paths: int,
        x: Tensor = None,
        x_future: Tensor = None,
    ) -> Tensor:
        return _predict.simulate(self, horizon, key=key, y=y, x=x, x_future=x_future, paths=paths)

    def estimate_standard_errors(
        self, y: Tensor, *, x: Tensor = None, fixed: Any = None
    ) -> dict[str, Any]:
        return stderr(self, y, x, fixed=fixed).get_parameters()

    def get_parameters(self) -> dict[str, Any]:
        return {name: a for name, a in super().get_parameters().items() if name != "mean_residue"}

    def prewhiten(self, y: Tensor) -> Tensor:
        """The method behind `jts.stats.prewhiten`, which converts and checks its arguments."""
        return prewhiten(self, y)

    def describe_likelihood(self) -> LikelihoodBasis:
        """The transform and the differencing, for `jts.compare_fits`."""
        d, D = (np.asarray(order)[..., 1] for order in (self.order, self.seasonal))
        return LikelihoodBasis(1 if self.box_cox is None else self.box_cox, d, self.period * D)

    @property
    def arma_term_count(self) -> int:
        return int(sum(get_lag_orders(self)))


class SARIMA(_SARIMAForecaster):
    """Regression with seasonal ARIMA errors, with the signs of R's `arima`.

        (1 - ar B - ...)(1 - sar B^m - ...) w = (1 + ma B + ...)(1 + sma B^m + ...) e

    Here `w` is `y - mean - drift t - x beta`, differenced d times at lag 1 and D times at lag m,
    and `e` is normal with variance `sigma2`. Terms that are absent are `None`.

    >>> print(jts.sarima.SARIMA(ma=[-0.4], sar=[0.6], order=(0, 1, 1), period=12))
    ARIMA(0,1,1)(1,0,0)[12]

    Args:
        ar, ma, sar, sma: Coefficients, from the first lag on.
        mean: The level of an undifferenced series.
        drift: The slope for each step, when d + D = 1.
        beta: Regression coefficients.
        sigma2: The variance of the innovations.
        box_cox: A Box-Cox power (0 is the log). The model then describes the transformed series.
        mean_residue: What rounding took from a fitted Box-Cox `mean`. In extreme units that is all
            that distinguishes it from `-1 / box_cox`.
        order: `(p, d, q)`. By default d is 0, and p and q are the numbers of coefficients.
        seasonal: `(P, D, Q)`, with the same default.
        period: The number of steps in a season, m.
    """

    order: Order = eqx.field(static=True, kw_only=True)
    seasonal: Order = eqx.field(static=True, kw_only=True)

    def __init__(
        self,
        ar: Any = None,
        ma: Any = None,
        sar: Any = None,
        sma: Any = None,
        *,
        mean: Any = None,
        drift: Any = None,
        beta: Any = None,
        sigma2: Any = 1.0,
        box_cox: Any = None,
        mean_residue: Any = None,
        order: Order | None = None,
        seasonal: Order | None = None,
        period: int = 1,
    ) -> None:
        self.ar, self.ma, self.sar, self.sma = map(_as_vector, (ar, ma, sar, sma), POLYNOMIALS)
        self.beta = _as_vector(beta, "beta")
        self.mean, self.drift, self.sigma2, self.box_cox = mean, drift, sigma2, box_cox
        mean_residue = as_float(mean_residue, "mean_residue")
        self.mean_residue = None if mean is None else mean_residue
        p, q, P, Q = get_widths(self)
        self.order, self.seasonal, self.period = check_orders(
            (p, 0, q) if order is None else order,
            (P, 0, Q) if seasonal is None else seasonal,
            period,
        )
        for name, given, expected in zip(
            POLYNOMIALS, (p, q, P, Q), get_lag_orders(self), strict=True
        ):
            if given != expected:
                raise ValueError(f"The orders call for {expected} {name} terms, but got {given}.")
        total = self.order[1] + self.seasonal[1]
        if (mean is not None and total != 0) or (drift is not None and total != 1):
            raise ValueError(
                f"mean needs d + D = 0 and drift needs d + D = 1, but d + D = {total}."
            )

    def differences(self) -> Differences:
        """The differencing, as flags."""
        return Differences(np.ones(self.order[1], bool), np.ones(self.seasonal[1], bool))

    def state_space(self, *, dtype: Any = None) -> StateSpace:
        """The same model for `jts.kalman`, with any regressors as its inputs `x`.

        The states are the stationary ARMA state and then the last d + mD levels, which start
        diffuse. With `box_cox` it describes the transformed series.
        """
        return state_space(self, dtype=dtype)

    def __str__(self) -> str:
        return self.label

    @property
    def season_length(self) -> int:
        return self.period if any(self.seasonal) else 1

    @property
    def label(self) -> str:
        name = "ARIMA({},{},{})".format(*self.order)
        if any(self.seasonal):
            name += "({},{},{})[{}]".format(*self.seasonal, self.period)
        extras = [term for term in ("mean", "drift") if getattr(self, term) is not None]
        if self.beta is not None:
            extras.append(f"{self.beta.shape[-1]} regressor{'s' * (self.beta.shape[-1] > 1)}")
        return f"{name} with {' and '.join(extras)}" if extras else name


class SARIMAPanel(_SARIMAForecaster):
    """A model for each series of a panel, with its orders as data: what `auto` chooses.

    Coefficients are padded with zeros to the bounds of the search. It forecasts, scores and
    simulates as a `SARIMA` does, and `fit[i].model` is the ordinary model of one series.

    Attributes:
        order: `(p, d, q)` for each series.
        seasonal: `(P, D, Q)` for each series.
        constant: Whether each series has a mean (d + D = 0) or a drift (d + D = 1).
        max_differences: The bounds on d and D.
    """

    order: Int[Tensor, "*batch 3"] = eqx.field(metadata={"rank": 1}, kw_only=True)
    seasonal: Int[Tensor, "*batch 3"] = eqx.field(metadata={"rank": 1}, kw_only=True)
    constant: Bool[Tensor, "*batch"] = eqx.field(metadata={"rank": 0}, kw_only=True)
    max_differences: tuple[int, int] = eqx.field(static=True, kw_only=True)

    def differences(self) -> Differences:
        """The differencing of one series, as flags."""
        return flag_differences(self.order[1], self.seasonal[1], self.max_differences)

    def unpadded(self) -> SARIMA:
        """The ordinary model, once this holds one series."""
        order, seasonal = (tuple(np.asarray(o).tolist()) for o in (self.order, self.seasonal))
        lags = (order[0], order[2], seasonal[0], seasonal[2])
        terms = {
            name: getattr(self, name)[:n] for name, n in zip(POLYNOMIALS, lags, strict=True) if n
        }
        if self.constant:
            name = "drift" if order[1] + seasonal[1] else "mean"
            terms[name] = getattr(self, name)
        terms.update(beta=self.beta, sigma2=self.sigma2, box_cox=self.box_cox)
        terms.update(mean_residue=self.mean_residue)
        model = SARIMA(**terms, order=order, seasonal=seasonal, period=self.period)
        return replace_regressor_names(model, self.regressor_names)

    @property
    def season_length(self) -> int:
        return self.period

    @property
    def label(self) -> np.ndarray:
        shape = np.shape(self.constant)
        flat = jax.tree.map(lambda leaf: np.reshape(leaf, (-1, *leaf.shape[len(shape) :])), self)
        keys = np.column_stack([flat.order, flat.seasonal, flat.constant])
        packed = np.ravel_multi_index(tuple(keys.T), keys.max(0) + 1)
        _, firsts, codes = np.unique(packed, return_index=True, return_inverse=True)
        labels = [take_series(flat, index, packed.shape).unpadded().label for index in firsts]
        return np.array(labels, object)[codes].reshape(shape)

    def get_parameters(self) -> dict[str, Any]:
        parameters = super().get_parameters()
        order, seasonal = np.asarray(self.order), np.asarray(self.seasonal)
        is_differenced = order[..., 1] + seasonal[..., 1] > 0
        masks = {"mean": self.constant & ~is_differenced, "drift": self.constant & is_differenced}
        counts = order[..., :1], order[..., 2:], seasonal[..., :1], seasonal[..., 2:]
        for name, count in zip(POLYNOMIALS, counts, strict=True):
            masks[name] = np.arange(count.max()) < count
        for name in masks.keys() & parameters.keys():
            values = parameters[name]
            values = values[..., : masks[name].shape[-1]] if name in POLYNOMIALS else values
            parameters[name] = np.where(masks[name], values, np.nan)
        return {name: a for name, a in parameters.items() if np.any(masks.get(name, True))}


def _as_vector(value: Any, name: str) -> Tensor:
    if value is None:
        return None
    if isinstance(value, list | tuple) and get_namespace(value) is not np:
        value = get_namespace(value).asarray(value)
    value = as_float(value, name)
    value = value if value.ndim else value[None]
    return value if value.shape[-1] else None
