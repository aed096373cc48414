"""Forecasts and impulse responses, from the companion form: a state of the last `lags` rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, check_flag, check_integer, get_namespace
from jts._core.execution import Routes, map_series
from jts._core.forecast import Forecast
from jts._core.inputs import check_regressors
from jts._core.ldl import compute_cov_root
from jts._core.lengths import round_up_horizon
from jts._core.precision import apply_precision_policy
from jts._core.series import pad_left, pad_right
from jts.var._design import compute_times, join_lags
from jts.var._model import VAR, check_model, read_data


@apply_precision_policy("model", "y", "x", "x_future")
def forecast(
    model: VAR,
    y: Float[Tensor, "*batch time k"],
    horizon: int,
    *,
    x: Float[Tensor, "*batch time m"] | None = None,
    x_future: Float[Tensor, "*batch horizon m"] | None = None,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """The distribution of each variable at the next steps, with shape `(..., horizon, k)`.

    It is exact for known parameters, also where the last rows have missing values. A history
    without `lags` consecutive complete rows has a mean of NaN and an infinite variance.

    >>> model = jts.var.VAR([[[0.5, 0.2], [0.0, 0.8]]], np.eye(2))
    >>> jts.var.forecast(model, [[2.0, 1.0]], 2).mean
    array([[1.2 , 0.8 ],
           [0.76, 0.64]])
    """
    check_model(model)
    data, steps = read_data(y, x, model), round_up_horizon(check_integer(horizon, "horizon", 1))
    count = 0 if model.beta is None else model.beta.shape[-1]
    if (x_future := check_regressors(x_future, "x_future", horizon, count)) is not None:
        x_future = pad_right(x_future, steps, axis=-2, fill=0)
    window = data["y"][0][..., -max(model.coef.shape[-3], 1) :, :]
    has_gaps = Routes((False, True), get_namespace(window).isnan(window).any((-2, -1)))
    run = map_series(_forecast_series, steps=steps, has_gaps=has_gaps)
    moments = run(model=(model, "model"), **data, x_future=(x_future, 2))
    return Forecast.normal(*(part[..., :horizon, :] for part in moments))


@apply_precision_policy("model")
def impulse_response(
    model: VAR, lags: int, *, orthogonal: bool = False, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch lags+1 k k"]:
    """Entry `[h, i, j]` is the response of variable i to a shock in variable j, h steps later.

    Args:
        model: A model, or its fit.
        lags: The last step.
        orthogonal: Use independent shocks of one standard deviation in place of unit ones. By the
            Cholesky factorisation, a shock moves only its own and later variables at step 0.
        dtype: `float32` to compute in single precision.
    """
    check_model(model)
    options = {"size": check_integer(lags, "lags") + 1}
    run = map_series(_compute_responses, orthogonal=check_flag(orthogonal, "orthogonal"), **options)
    return run(model=(model, "model"))


def _get_transition(model: VAR) -> Float[Array, "k n"]:
    """The first rows of the companion matrix. Order 0 gets one lag of zeros."""
    return join_lags(pad_right(model.coef, max(len(model.coef), 1), axis=0, fill=0))


def _compute_responses(model: VAR, *, size: int, orthogonal: bool) -> Array:
    transition = _get_transition(model)
    k, state_size = transition.shape
    cov = model.compute_noise_cov()
    shocks = compute_cov_root(cov) if orthogonal else jnp.eye(k, dtype=cov.dtype)

    def step(state: Array, _: None) -> tuple[Array, Array]:
        return jnp.concatenate([transition @ state, state[:-k]]), state[:k]

    return jax.lax.scan(step, pad_right(shocks, state_size, axis=0, fill=0), length=size)[1]


class _State(NamedTuple):
    """The distribution of the last rows, newest first. It is meaningless unless `is_known`."""

    mean: Float[Array, "n"]
    cov: Float[Array, "n n"]
    is_known: Bool[Array, ""]


def _advance_state(model: VAR, state: _State, time: Array, x: Array | None) -> _State:
    transition, k, is_known = _get_transition(model), len(model.cov), state.is_known
    mean = transition @ state.mean + (0 if model.intercept is None else model.intercept)
    if model.slope is not None:
        mean += model.slope * time
    if x is not None and model.beta is not None:
        mean += model.beta @ jnp.where(jnp.isfinite(x), x, 0)
        is_known &= jnp.isfinite(x).all()
    cross = transition @ state.cov
    top = jnp.hstack([cross @ transition.T + model.compute_noise_cov(), cross[:, :-k]])
    cov = jnp.vstack([top, jnp.hstack([cross[:, :-k].T, state.cov[:-k, :-k]])])
    return _State(jnp.concatenate([mean, state.mean[:-k]]), cov, is_known)


def _start_state(model: VAR, window: Float[Array, "lags k"]) -> _State:
    """The state that these last rows give, which is known if those that the model uses are."""
    is_finite, mean = jnp.isfinite(window[::-1]), window[::-1].ravel()
    is_known = (is_finite.all(1) | (np.arange(len(window)) >= model.lags)).all()
    cov = jnp.zeros((mean.size, mean.size), mean.dtype)
    return _State(jnp.where(is_finite.ravel(), mean, 0), cov, is_known)


def _filter_history(model: VAR, y: Array, x: Array | None, time: Array, empty: Array) -> _State:
    """Condition on each value since the last complete window, which screens off earlier ones."""

    def step(carry: tuple[_State, Array], inputs: Any) -> tuple[Any, None]:
        (state, window), (row, *others) = carry, inputs
        mean, cov, is_known = _advance_state(model, state, *others)
        tolerances = 100 * jnp.finfo(y.dtype).eps * jnp.diag(cov)[: len(row)]

        def update(moments: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], None]:
            mean, cov = moments
            is_used = jnp.isfinite(row[i]) & (cov[i, i] > tolerances[i])
            gain = jnp.where(is_used, cov[i], 0) / jnp.where(is_used, cov[i, i], 1)
            innovation = jnp.where(is_used, row[i], 0) - mean[i]
            return (mean + gain * innovation, cov - gain[:, None] * cov[i]), None

        filtered = _State(*jax.lax.scan(update, (mean, cov), jnp.arange(len(row)))[0], is_known)
        window = jnp.concatenate([window[1:], row[None]])
        restarted = _start_state(model, window)
        is_filtered = is_known & ~restarted.is_known
        return (optax.tree.where(is_filtered, filtered, restarted), window), None

    return jax.lax.scan(step, (_start_state(model, empty), empty), (y, time, x))[0][0]


def _forecast_series(
    model: VAR, y: Array, x: Array | None, x_future: Array | None, *, steps: int, has_gaps: bool
) -> tuple[Array, Array]:
    (length, k), lags = y.shape, max(len(model.coef), 1)
    time, window = compute_times(y, length + steps), pad_left(y[-lags:], lags, axis=0)
    if has_gaps:
        state = _filter_history(model, y, x, time[:length], jnp.full_like(window, jnp.nan))
    else:
        state = _start_state(model, window)

    def step(state: _State, inputs: Any) -> tuple[_State, tuple[Array, ...]]:
        state = _advance_state(model, state, *inputs)
        return state, (state.mean[:k], jnp.diag(state.cov[:k, :k]), state.is_known[None])

    mean, variance, is_known = jax.lax.scan(step, state, (time[length:], x_future))[1]
    is_valid = ~jnp.isinf(y).any() & ~jnp.isnan(variance)
    variance = jnp.where(state.is_known, jnp.maximum(variance, 0), jnp.inf)
    return jnp.where(is_known & is_valid, mean, jnp.nan), jnp.where(is_valid, variance, jnp.nan)
