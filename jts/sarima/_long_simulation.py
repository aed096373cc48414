"""Simulation without a history, by the model's own difference equation.

The Kalman filter, which continues a history, costs O(r²) a step. Here only the first state does,
and each step then costs one operation for each coefficient.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import safe_sqrt
from jts._core.ldl import factorize_ldl
from jts._core.toeplitz import shift
from jts.sarima import _arma
from jts.sarima._terms import AbstractSARIMA, get_lag_terms, get_widths

# Below this length the filter is as fast, since a call's fixed cost dominates.
MIN_STEPS = 1024


def count_states(model: AbstractSARIMA) -> int:
    """r, the size of the ARMA state."""
    p, q, P, Q = get_widths(model)
    return max(p + model.period * P, q + model.period * Q + 1)


def simulate_series(
    model: AbstractSARIMA, x: Array | None, noise: Float[Array, "paths r+steps"]
) -> Float[Array, "paths steps"]:
    """Paths of a model without a transform. The first r normals of each draw its initial state."""
    process, size, differences = _arma.from_model(model), count_states(model), model.differences()
    ar, ma, sar, sma = get_lag_terms(model)
    values, steps = noise[:, size:], noise.shape[1] - size
    for terms, lag in ((ma, 1), (sma, model.period)):
        lagged = (c * shift(values, -min(j * lag, steps)) for j, c in enumerate(terms, 1))
        values = sum(lagged, values)

    # What the shocks before the first step leave in the state is one more input to the recursion.
    cov, weights = _arma.compute_state_covariance(process, size), _arma.resize(process.ma, size)
    tolerances = jnp.full(size, 100 * jnp.finfo(cov.dtype).eps * cov[0, 0])
    lower, _, pivots = factorize_ldl(cov - weights[:, None] * weights, tolerances=tolerances)
    root = lower * safe_sqrt(jnp.where(pivots > tolerances, pivots, 0))
    initial = jnp.sum(noise[:, None, :size] * root, 2)
    values += jax.vmap(lambda state: _arma.resize(state, steps))(initial)

    factors = [(ar, 1), (sar, model.period)]
    for lag, flag in differences.list_factors(model.period):
        factors.append((jnp.full(1, flag, values.dtype), lag))
    for terms, lag in factors:
        values = _invert_factor(values, terms, lag) if terms.size else values

    mean, drift = (0 if term is None else term for term in (model.mean, model.drift))
    time = jnp.arange(steps, dtype=values.dtype)
    level = jnp.where(differences.count_factors() == 0, mean, drift * time)
    is_defined = process.stationary
    if x is not None and model.beta is not None:
        level += jnp.sum(jnp.where(jnp.isfinite(x), x, 0) * model.beta, 1)
        is_defined &= jnp.isfinite(x).all(1)
    return jnp.where(is_defined, level + jnp.sqrt(model.sigma2) * values, jnp.nan)


def _invert_factor(values: Float[Array, "paths steps"], terms: Array, lag: int) -> Array:
    """Divide by `1 - terms[0] B^lag - ...`, `lag` steps at a time."""
    paths, steps = values.shape
    blocks = jnp.pad(values, [(0, 0), (0, -steps % lag)]).T.reshape(-1, lag, paths)

    def step(state: Array, block: Array) -> tuple[Array, Array]:
        output = block + state[..., 0]
        return shift(state) + output[..., None] * terms, output

    outputs = jax.lax.scan(step, jnp.zeros((lag, paths, terms.size), values.dtype), blocks)[1]
    return outputs.reshape(-1, paths)[:steps].T
