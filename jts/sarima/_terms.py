"""What the algorithms read from a SARIMA model: its coefficients, orders and differencing."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int

from jts._core.arrays import Tensor, check_integer
from jts._core.constraints import invertible, positive, stationary
from jts._core.parameters import parameter

Order = tuple[int, int, int]

POLYNOMIALS = ("ar", "ma", "sar", "sma")
# A state this long takes seconds a series to forecast. Daily data with two yearly lags fit inside.
MAX_LAG = 2000
MAX_ORDER = 60


class Differences(NamedTuple):
    """A flag for each factor `1 - B` and `1 - B^period`, which says whether it is applied."""

    regular: Bool[Tensor, "max_d"]
    seasonal: Bool[Tensor, "max_D"]

    def list_factors(self, period: int) -> list[tuple[int, Bool[Tensor, ""]]]:
        """The lag and the flag of each factor."""
        return [(period, flag) for flag in self.seasonal] + [(1, flag) for flag in self.regular]

    def count_factors(self) -> Int[Tensor, ""]:
        """d + D."""
        return self.regular.sum() + self.seasonal.sum()

    def count_consumed(self, period: int) -> Int[Tensor, ""]:
        """How many observations the differencing uses up."""
        return self.regular.sum() + period * self.seasonal.sum()


class AbstractSARIMA(eqx.Module):
    """The parameters that `SARIMA` and `SARIMAPanel` share."""

    ar: Float[Tensor, "*batch p"] | None = parameter(stationary, rank=1)
    ma: Float[Tensor, "*batch q"] | None = parameter(invertible, rank=1)
    sar: Float[Tensor, "*batch P"] | None = parameter(stationary, rank=1)
    sma: Float[Tensor, "*batch Q"] | None = parameter(invertible, rank=1)
    mean: Float[Tensor, "*batch"] | None = parameter()
    drift: Float[Tensor, "*batch"] | None = parameter()
    beta: Float[Tensor, "*batch k"] | None = parameter(rank=1)
    sigma2: Float[Tensor, "*batch"] = parameter(positive)
    box_cox: Float[Tensor, "*batch"] | None = parameter(constant=True)
    mean_residue: Float[Tensor, "*batch"] | None = parameter(constant=True, kw_only=True)
    period: int = eqx.field(static=True, kw_only=True)
    order: eqx.AbstractVar[Any]  # type: ignore[misc]
    seasonal: eqx.AbstractVar[Any]  # type: ignore[misc]

    @abc.abstractmethod
    def differences(self) -> Differences:
        """The differencing of one series, as flags."""


def flag_differences(d: Tensor, D: Tensor, bounds: tuple[int, int]) -> Differences:
    """Orders of differencing that are data, as flags."""
    return Differences(np.arange(bounds[0]) < d, np.arange(bounds[1]) < D)


def get_widths(model: AbstractSARIMA) -> tuple[int, int, int, int]:
    """How many coefficients each of the four polynomials holds."""
    return _get_size(model.ar), _get_size(model.ma), _get_size(model.sar), _get_size(model.sma)


def get_lag_terms(model: AbstractSARIMA) -> list[Tensor]:
    """The coefficients of the four polynomials of one series, empty where one is absent."""
    empty = np.zeros(0, model.sigma2.dtype)
    return [empty if term is None else term for term in (model.ar, model.ma, model.sar, model.sma)]


def get_lag_orders(model: AbstractSARIMA) -> tuple[Any, Any, Any, Any]:
    """The orders p, q, P and Q of one series."""
    return model.order[0], model.order[2], model.seasonal[0], model.seasonal[2]


def check_model(model: Any) -> None:
    """Refuse anything but a model."""
    if not isinstance(model, AbstractSARIMA):
        raise TypeError(f"model must be a SARIMA or a fit of one, got {type(model).__name__}.")


def check_orders(order: Any, seasonal: Any, period: Any) -> tuple[Order, Order, int]:
    """Validate orders, and return them as plain integers."""
    triples = []
    for name, value, letters in (
        ("order", order, "(p, d, q)"),
        ("seasonal", seasonal, "(P, D, Q)"),
    ):
        if np.shape(value) != (3,):
            hint = " Pass the season's length as period=." if name == "seasonal" else ""
            raise ValueError(f"{name} must be three integers {letters}, got {value!r}.{hint}")
        first, second, third = (check_integer(n, f"Each entry of {name}") for n in value)
        triples.append((first, second, third))
    (p, d, q), (P, D, Q) = order, seasonal = triples
    period = check_integer(period, "period", 1)
    if period == 1 and any(seasonal):
        raise ValueError(f"seasonal={seasonal} needs a period above 1, such as period=12.")
    longest = max(p + d + period * (P + D), q + period * Q)
    if longest > MAX_LAG or max(*order, *seasonal) > MAX_ORDER:
        raise ValueError(
            f"order={order}, seasonal={seasonal} and period={period} reach lag {longest}. The "
            f"limits are lag {MAX_LAG} and {MAX_ORDER} for each order. Model a long season "
            "with jts.stats.fourier terms in x."
        )
    return order, seasonal, period


def _get_size(vector: Tensor) -> int:
    return 0 if vector is None else vector.shape[-1]
