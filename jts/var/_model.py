"""The model, and the checks of the arguments that go with it."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, check_model_type
from jts._core.constraints import covariance
from jts._core.execution import get_batch_shape
from jts._core.inputs import check_regressors, pad_to_bucket
from jts._core.parameters import parameter
from jts._core.regressor_names import NamedRegressors
from jts._core.series import as_table, is_large_panel


class VAR(NamedRegressors):
    """A vector autoregression of k variables, in which `e` is normal with covariance `cov`:

        y[t] = intercept + slope t + beta x[t] + coef[0] y[t - 1] + ... + e[t]

    `t` is 1 at the first row with an observation. Terms that are absent are `None`.

    Attributes:
        coef: A matrix for each lag. Entry `[i, j]` is the weight of variable j in equation i.
        cov: From a fit, the maximum-likelihood value.
        variance_factor: Multiplies `cov` in forecasts and impulse responses. A fit sets it to
            correct for the degrees of freedom.
        lag_mask: In a panel from `auto`, 1 for each lag that a series uses, and 0 for the padding.
    """

    coef: Float[Tensor, "*batch lags k k"] = parameter(rank=3)
    cov: Float[Tensor, "*batch k k"] = parameter(covariance, rank=2)
    intercept: Float[Tensor, "*batch k"] | None = parameter(rank=1, default=None)
    slope: Float[Tensor, "*batch k"] | None = parameter(rank=1, default=None)
    beta: Float[Tensor, "*batch k m"] | None = parameter(rank=2, default=None)
    variance_factor: Float[Tensor, "*batch"] | None = parameter(constant=True, default=None)
    lag_mask: Float[Tensor, "*batch lags"] | None = parameter(rank=1, constant=True, default=None)

    def __check_init__(self) -> None:
        if np.ndim(self.coef) < 3 or self.coef.shape[-1] != self.coef.shape[-2]:
            raise ValueError(f"coef must have shape (..., lags, k, k), got {np.shape(self.coef)}.")
        lags, k = self.coef.shape[-3:-1]
        shapes: Any = {"cov": (k, k), "intercept": (k,), "slope": (k,), "lag_mask": (lags,)}
        shapes |= {} if self.beta is None else {"beta": (k, *self.beta.shape[-1:])}
        for name, expected in shapes.items():
            value = getattr(self, name)
            if (value is not None or name == "cov") and (
                np.shape(value)[-len(expected) :] != expected
            ):
                raise ValueError(f"{name} must end in the shape {expected}, got {np.shape(value)}.")

    @property
    def lags(self) -> Any:
        """The order, or in a panel from `auto` that of each series."""
        if self.lag_mask is None:
            return self.coef.shape[-3]
        return (self.lag_mask > 0.5).sum(-1, dtype=np.int32)

    @property
    def label(self) -> Any:
        """A name such as `"VAR(2)"`: a string, or an object array of one for each series."""
        return np.frompyfunc("VAR({})".format, 1, 1)(np.asarray(self.lags))

    def get_parameters(self) -> dict[str, Any]:
        """The parameter arrays by name, with NaN for the lags that a series does not use."""
        values = {name: getattr(self, name) for name in ("intercept", "slope", "beta", "coef")}
        if self.lag_mask is not None:
            values["coef"] = np.where(self.lag_mask[..., None, None] > 0.5, self.coef, np.nan)
        return {name: a for name, a in (values | {"cov": self.cov}).items() if a is not None}

    def compute_noise_cov(self) -> Float[Tensor, "*batch k k"]:
        """`cov` times any `variance_factor`. This is `sigma_u` of statsmodels."""
        factor = self.variance_factor
        return self.cov if factor is None else self.cov * factor[..., None, None]


def check_model(model: Any) -> None:
    """Refuse anything but a model."""
    check_model_type(model, VAR, "a VAR")


def read_data(y: Tensor, x: Tensor, model: VAR | None = None) -> dict[str, Any]:
    """Check `y` and `x`, against a model if there is one, and pad them for `map_series`."""
    width = count = None
    if model is not None:
        width, count = model.coef.shape[-1], 0 if model.beta is None else model.beta.shape[-1]
    y = as_table(y, "y", width)
    x = check_regressors(x, "x", y.shape[-2], count)
    get_batch_shape(y=(y, 2), x=(x, 2))
    y, x = pad_to_bucket(y, x, axis=-2, exact=is_large_panel(y[..., 0]))
    return {"y": (y, 2), "x": (x, 2)}
