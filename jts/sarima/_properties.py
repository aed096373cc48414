"""What a model implies without any data."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Complex, Float

from jts._core.arrays import Tensor, check_integer, is_traced
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts._core.results import get_model
from jts.kalman import StateSpace
from jts.sarima import _arma
from jts.sarima._terms import AbstractSARIMA, check_model


class Roots(NamedTuple):
    """The roots of the autoregressive and the moving-average polynomials, smallest first."""

    ar: Complex[np.ndarray, "*batch p+mP"]
    ma: Complex[np.ndarray, "*batch q+mQ"]


def roots(model: AbstractSARIMA) -> Roots:
    """The characteristic roots in B, seasonal ones included and those of differencing left out.

    The model is stationary if all of `ar` lie outside the unit circle, and invertible if all of
    `ma` do. A last coefficient of zero gives a root at infinity. This runs on the host, so it
    cannot be traced.

    >>> jts.sarima.roots(jts.sarima.SARIMA(ar=[0.5])).ar
    array([2.+0.j])
    """
    check_model(model := get_model(model))
    if is_traced(model):
        raise TypeError("roots needs a concrete model. Call it outside jit, vmap and grad.")

    def compute_roots(regular: Tensor, seasonal: Tensor, sign: int) -> np.ndarray:
        unit_roots = np.exp(2j * np.pi * np.arange(model.period) / model.period)
        seasonal_roots = (
            _compute_inverse_roots(seasonal, sign)[..., None] ** (1 / model.period) * unit_roots
        )
        parts = (
            _compute_inverse_roots(regular, sign),
            seasonal_roots.reshape(
                *seasonal_roots.shape[:-2], seasonal_roots.shape[-2] * model.period
            ),
        )
        shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        inverse = np.concatenate([np.broadcast_to(p, shape + p.shape[-1:]) for p in parts], -1)
        inverse = np.take_along_axis(inverse, np.argsort(-np.abs(inverse), kind="stable"), -1)
        with np.errstate(all="ignore"):
            return np.where(inverse == 0, np.inf, 1 / inverse)

    return Roots(compute_roots(model.ar, model.sar, 1), compute_roots(model.ma, model.sma, -1))


def _compute_inverse_roots(coefficients: Tensor, sign: int) -> np.ndarray:
    if coefficients is None:
        return np.zeros(0, complex)
    values = sign * np.asarray(coefficients, float)
    companion = np.zeros((*values.shape, values.shape[-1])) + np.eye(values.shape[-1], k=-1)
    valid = np.isfinite(values).all(-1, keepdims=True)
    companion[..., 0, :] = np.where(valid, values, 0)
    return np.where(valid, np.linalg.eigvals(companion).astype(complex), np.nan)


@apply_precision_policy("model")
def ma_weights(
    model: AbstractSARIMA, lags: int, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch lags+1"]:
    """The MA(∞) form `y[t] = Σ psi[j] e[t - j]`, differencing included, from `psi[0] = 1`.

    >>> jts.sarima.ma_weights(jts.sarima.SARIMA(ar=[0.5]), 3)
    array([1.   , 0.5  , 0.25 , 0.125])
    """
    return _map_expansion(model, lags, "ma")


@apply_precision_policy("model")
def ar_weights(
    model: AbstractSARIMA, lags: int, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch lags+1"]:
    """The AR(∞) form `Σ pi[j] y[t - j] = e[t]`, differencing included, from `pi[0] = 1`.

    >>> jts.sarima.ar_weights(jts.sarima.SARIMA(ma=[0.5]), 3)
    array([ 1.   , -0.5  ,  0.25 , -0.125])
    """
    return _map_expansion(model, lags, "ar")


@apply_precision_policy("model")
def acf(
    model: AbstractSARIMA, lags: int, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch lags+1"]:
    """The autocorrelations of the differenced series, from lag 0. NaN if it is not stationary.

    >>> jts.sarima.acf(jts.sarima.SARIMA(ma=[0.5]), 2)
    array([1. , 0.4, 0. ])
    """
    return _map_expansion(model, lags, "acf")


def _map_expansion(model: AbstractSARIMA, lags: int, form: str) -> Tensor:
    check_model(model)
    return map_series(_expand_power_series, size=check_integer(lags, "lags") + 1, form=form)(
        model=(model, "model")
    )


def _expand_power_series(model: AbstractSARIMA, *, size: int, form: str) -> Array:
    process = _arma.from_model(model)
    if form == "acf":
        covariances = _arma.divide(process.covariances, process.ar, size)
        return jnp.where(process.stationary, covariances / covariances[0], jnp.nan)
    ar = _arma.integrate(process.ar, model.differences(), model.period)
    return (
        _arma.divide(process.ma, ar, size) if form == "ma" else _arma.divide(ar, process.ma, size)
    )


@apply_precision_policy("model")
def state_space(model: AbstractSARIMA, *, dtype: DTypeLike | None = None) -> StateSpace:
    """See `SARIMA.state_space`."""
    return map_series(_build_state_space)(model=(model, "model"))


def _build_state_space(model: AbstractSARIMA) -> StateSpace:
    process, dtype = _arma.from_model(model), model.sigma2.dtype
    lags = -_arma.integrate(jnp.ones(1, dtype), model.differences(), model.period)[1:]
    r = process.covariances.size
    size = r + lags.size
    first, newest = (jnp.asarray(np.arange(size) == i, dtype) for i in (0, r))
    shifts = np.eye(size, k=1) * (np.arange(size) < r) + np.eye(size, k=-1) * (np.arange(size) >= r)
    observation = first + _arma.resize(lags, size, r)
    feedback = _arma.resize(-process.ar[1:], size)
    noise = _arma.resize(process.ma, size)
    # Differencing turns a drift into a constant, which each step adds to the level.
    step = 0 if model.drift is None else model.drift * lags.size
    return StateSpace(
        transition=shifts.astype(dtype) + feedback[:, None] * first + newest[:, None] * observation,
        transition_cov=model.sigma2 * noise[:, None] * noise,
        transition_offset=step * newest,
        observation=observation[None],
        observation_cov=jnp.zeros((1, 1), dtype),
        observation_offset=jnp.full(1, step if model.mean is None else model.mean, dtype),
        observation_input=None if model.beta is None else model.beta[None],
        start=("stationary",) * r + ("diffuse",) * lags.size,
    )
